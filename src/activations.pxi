# Each activation gives its value and its slope at once. Where no slope is wanted, the compiler
# drops its arithmetic. `setting` is the layer's one number, such as LeakyReLU's slope.

cdef inline Pair relu(vec x, vec setting) noexcept nogil:
    return Pair(at_least(x, zero()), if_less(zero(), x, one(), zero()))


cdef inline Pair leaky_relu(vec x, vec setting) noexcept nogil:
    cdef vec slope = if_less(zero(), x, one(), setting)
    return Pair(x * slope, slope)


cdef inline Pair elu(vec x, vec setting) noexcept nogil:
    cdef vec below = setting * expm1_negative(at_most(x, zero()))
    return Pair(if_less(zero(), x, x, below), if_less(zero(), x, one(), below + setting))


cdef inline Pair selu(vec x, vec setting) noexcept nogil:
    cdef Pair plain = elu(x, splat(1.6732632423543772))
    cdef vec scale = splat(1.0507009873554805)
    return Pair(scale * plain.value, scale * plain.slope)


cdef inline Pair tanh(vec x, vec setting) noexcept nogil:
    cdef vec e = expm1_negative(splat(-2) * magnitude(x))
    cdef vec size = e / (splat(-2) - e)
    return Pair(with_sign_of(magnitude(size), x), fused(-size, size, one()))


cdef inline Pair sigmoid(vec x, vec setting) noexcept nogil:
    cdef vec e = exp_negative(-magnitude(x))
    cdef vec high = one() / (one() + e)
    return Pair(if_less(x, zero(), e * high, high), e * high * high)


cdef inline Pair silu(vec x, vec setting) noexcept nogil:
    cdef Pair gate = sigmoid(x, setting)
    return Pair(x * gate.value, fused(x, gate.slope, gate.value))


cdef inline Pair softplus(vec x, vec setting) noexcept nogil:
    return Pair(at_least(x, zero()) + log1p_unit(exp_negative(-magnitude(x))), sigmoid(x, setting).value)


cdef inline Pair gelu(vec x, vec setting) noexcept nogil:
    cdef Pair tail = normal_tail(magnitude(x))
    cdef vec gate = if_less(x, zero(), tail.value, one() - tail.value)
    return Pair(x * gate, fused(x, tail.slope, gate))


cdef inline Pair mish(vec x, vec setting) noexcept nogil:
    # tanh(softplus(x)) = n / (n + 2) with n = e^x (e^x + 2); beyond 21 it rounds to 1.
    cdef vec bounded = at_most(x, splat(21))
    cdef vec e = exp_negative(bounded)
    cdef vec n = e * (e + splat(2))
    cdef vec inverse = one() / (n + splat(2))
    cdef vec gate = n * inverse
    return Pair(x * gate, fused(bounded, splat(4) * (n - e) * inverse * inverse, gate))


cdef Pair far_sine_cosine(vec x, Pair near) noexcept nogil:
    cdef real sines[LANES]
    cdef real cosines[LANES]
    cdef int i
    for i in range(LANES):
        sines[i], cosines[i] = <real>math.sin(lane(x, i)), <real>math.cos(lane(x, i))
    return Pair(
        if_less(sine_limit(), magnitude(x), load(sines), near.value),
        if_less(sine_limit(), magnitude(x), load(cosines), near.slope),
    )


cdef inline Pair sine(vec x, vec setting) noexcept nogil:
    cdef vec angle = setting * x
    cdef Pair wave = sine_cosine(angle)
    if any_less(sine_limit(), magnitude(angle)):
        wave = far_sine_cosine(angle, wave)
    return Pair(wave.value, setting * wave.slope)


cdef struct Sheet:  # `lines` runs of `length` values, `stride` apart
    const real* source
    real* values
    real* slopes  # or NULL
    Index lines, length, stride
    real setting

ctypedef Pair (*Activation)(vec x, vec setting) noexcept nogil


cdef inline void apply(Activation function, Sheet sheet) noexcept nogil:
    cdef vec setting = splat(sheet.setting)
    cdef Pair result
    cdef Index line, i, stop
    for line in range(sheet.lines):
        i = line * sheet.stride
        stop = i + sheet.length
        if sheet.slopes == NULL:
            while i < stop:
                store(sheet.values + i, function(load(sheet.source + i), setting).value)
                i += LANES
        while i < stop:
            result = function(load(sheet.source + i), setting)
            store(sheet.values + i, result.value)
            store(sheet.slopes + i, result.slope)
            i += LANES


# The position is the code that activate() goes by.
ACTIVATIONS = (
    None, "relu", "leaky_relu", "elu", "selu", "tanh", "sigmoid", "silu", "softplus", "gelu", "mish", "sine"
)


cdef void activate(int code, Sheet sheet) noexcept nogil:
    """Works in whole vectors, so lines must have room up to the next multiple of LANES."""
    if sheet.length == sheet.stride:
        sheet.length, sheet.lines = sheet.length * sheet.lines, 1
    if code == RELU:
        apply(relu, sheet)
    elif code == 2:
        apply(leaky_relu, sheet)
    elif code == 3:
        apply(elu, sheet)
    elif code == 4:
        apply(selu, sheet)
    elif code == 5:
        apply(tanh, sheet)
    elif code == 6:
        apply(sigmoid, sheet)
    elif code == 7:
        apply(silu, sheet)
    elif code == 8:
        apply(softplus, sheet)
    elif code == 9:
        apply(gelu, sheet)
    elif code == 10:
        apply(mish, sheet)
    elif code == 11:
        apply(sine, sheet)
