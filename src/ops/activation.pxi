# Each activation gives its value and its slope at once. Where no slope is wanted, the compiler
# drops its arithmetic. `setting` is the layer's one number, such as LeakyReLU's slope.

from libc cimport math

from gemm.product cimport KEEP, MASK, RECTIFY, SCALE
from platform.indexing cimport Index, Span, round_up
from program.types cimport ABSENT, AS_PANEL, AS_ROWS, BY_UNITS, Buffer, Call, Chunk, Op, panel_at, rows_at
from simd.vector cimport (
    LANES, any_less, at_least, at_most, fused, if_less, lane, load, magnitude, one, real, splat, store, vec,
    with_sign_of, zero,
)
# from simd/elementary.pxi use Dual, exp_negative, expm1_negative, log1p_unit, normal_tail, sine_cosine, sine_limit
# from program/binding.pxi use BoundOp
# from program/planner.pxi use Plan
# from ops/shared.pxi use multiply_panels

cpdef enum ActivationCode:  # each is an op of the same name, in lower case
    RELU
    LEAKY_RELU
    ELU
    SELU
    TANH
    SIGMOID
    SILU
    SOFTPLUS
    GELU
    MISH
    SINE


cdef inline Dual relu(vec x, vec setting) noexcept nogil:
    return Dual(at_least(x, zero()), if_less(zero(), x, one(), zero()))


cdef inline Dual leaky_relu(vec x, vec setting) noexcept nogil:
    cdef vec slope = if_less(zero(), x, one(), setting)
    return Dual(x * slope, slope)


cdef inline Dual elu(vec x, vec setting) noexcept nogil:
    cdef vec below = setting * expm1_negative(at_most(x, zero()))
    return Dual(if_less(zero(), x, x, below), if_less(zero(), x, one(), below + setting))


cdef inline Dual selu(vec x, vec setting) noexcept nogil:
    cdef Dual plain = elu(x, splat(1.6732632423543772))
    cdef vec scale = splat(1.0507009873554805)
    return Dual(scale * plain.value, scale * plain.slope)


cdef inline Dual tanh(vec x, vec setting) noexcept nogil:
    cdef vec e = expm1_negative(splat(-2) * magnitude(x))
    cdef vec size = e / (splat(-2) - e)
    return Dual(with_sign_of(magnitude(size), x), fused(-size, size, one()))


cdef inline Dual sigmoid(vec x, vec setting) noexcept nogil:
    cdef vec e = exp_negative(-magnitude(x))
    cdef vec high = one() / (one() + e)
    return Dual(if_less(x, zero(), e * high, high), e * high * high)


cdef inline Dual silu(vec x, vec setting) noexcept nogil:
    cdef Dual gate = sigmoid(x, setting)
    return Dual(x * gate.value, fused(x, gate.slope, gate.value))


cdef inline Dual softplus(vec x, vec setting) noexcept nogil:
    return Dual(at_least(x, zero()) + log1p_unit(exp_negative(-magnitude(x))), sigmoid(x, setting).value)


cdef inline Dual gelu(vec x, vec setting) noexcept nogil:
    cdef Dual tail = normal_tail(magnitude(x))
    cdef vec gate = if_less(x, zero(), tail.value, one() - tail.value)
    return Dual(x * gate, fused(x, tail.slope, gate))


cdef inline Dual mish(vec x, vec setting) noexcept nogil:
    # tanh(softplus(x)) = n / (n + 2) with n = e^x (e^x + 2); beyond 21 it rounds to 1.
    cdef vec bounded = at_most(x, splat(21))
    cdef vec e = exp_negative(bounded)
    cdef vec n = e * (e + splat(2))
    cdef vec inverse = one() / (n + splat(2))
    cdef vec gate = n * inverse
    return Dual(x * gate, fused(bounded, splat(4) * (n - e) * inverse * inverse, gate))


cdef Dual far_sine_cosine(vec x, Dual near) noexcept nogil:
    cdef real sines[LANES]
    cdef real cosines[LANES]
    cdef int i
    for i in range(LANES):
        sines[i], cosines[i] = <real>math.sin(lane(x, i)), <real>math.cos(lane(x, i))
    return Dual(
        if_less(sine_limit(), magnitude(x), load(sines), near.value),
        if_less(sine_limit(), magnitude(x), load(cosines), near.slope),
    )


cdef inline Dual sine(vec x, vec setting) noexcept nogil:
    cdef vec angle = setting * x
    cdef Dual wave = sine_cosine(angle)
    if any_less(sine_limit(), magnitude(angle)):
        wave = far_sine_cosine(angle, wave)
    return Dual(wave.value, setting * wave.slope)


cdef struct Lines:  # `count` runs of `length` values, `stride` apart
    const real* source
    real* values
    real* slopes  # or NULL
    Index count, length, stride
    real setting

ctypedef Dual (*ActivationFunction)(vec x, vec setting) noexcept nogil


cdef inline void apply_to_lines(ActivationFunction function, Lines lines) noexcept nogil:
    cdef vec setting = splat(lines.setting)
    cdef Dual result
    cdef Index line, i, stop
    for line in range(lines.count):
        i = line * lines.stride
        stop = i + lines.length
        if lines.slopes == NULL:
            while i < stop:
                store(lines.values + i, function(load(lines.source + i), setting).value)
                i += LANES
        while i < stop:
            result = function(load(lines.source + i), setting)
            store(lines.values + i, result.value)
            store(lines.slopes + i, result.slope)
            i += LANES


cdef void activate(ActivationCode code, Lines lines) noexcept nogil:
    """Works in whole vectors, so lines must have room up to the next multiple of LANES."""
    if lines.length == lines.stride:
        lines.length, lines.count = lines.length * lines.count, 1
    if code == RELU:
        apply_to_lines(relu, lines)
    elif code == LEAKY_RELU:
        apply_to_lines(leaky_relu, lines)
    elif code == ELU:
        apply_to_lines(elu, lines)
    elif code == SELU:
        apply_to_lines(selu, lines)
    elif code == TANH:
        apply_to_lines(tanh, lines)
    elif code == SIGMOID:
        apply_to_lines(sigmoid, lines)
    elif code == SILU:
        apply_to_lines(silu, lines)
    elif code == SOFTPLUS:
        apply_to_lines(softplus, lines)
    elif code == GELU:
        apply_to_lines(gelu, lines)
    elif code == MISH:
        apply_to_lines(mish, lines)
    elif code == SINE:
        apply_to_lines(sine, lines)


cdef struct Activation:
    ActivationCode code
    real setting


cdef void activate_rows(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef const Activation* activation = <const Activation*>call.op.arguments
    cdef real* rows = rows_at(chunk, call.target, units.start)
    activate(activation.code, Lines(
        rows, rows, NULL, chunk.rows, units.stop - units.start, call.target.row_stride, activation.setting
    ))


cdef void activate_panel(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef const Activation* activation = <const Activation*>call.op.arguments
    cdef real* panel = panel_at(chunk, call.target.panel, units.start)
    cdef real* slopes = NULL
    if call.op.saved != ABSENT:
        slopes = panel_at(chunk, call.op.saved, units.start)
    activate(activation.code, Lines(
        panel, panel, slopes, units.stop - units.start, round_up(chunk.rows, LANES), chunk.stride, activation.setting
    ))


cdef void chain_slopes(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    multiply_panels(chunk, call.target.slope, call.op.saved, units)


cdef int bind_activation(Op* op, BoundOp given) except -1:
    cdef Activation* activation = <Activation*>given.arguments(sizeof(Activation))
    activation.code = ACTIVATION_CODES[given.name]
    for name in given.given.settings:
        activation.setting = given.setting(name)
    return 0


cdef int plan_plain_activation(Plan plan, Op* op) except -1:
    cdef Buffer* x = op.target
    cdef bint rectifies = (<const Activation*>op.arguments).code == RELU
    x.has_zeros = rectifies
    if x.delta != NULL:
        x.delta.has_zeros |= rectifies
        # A ReLU's values tell its slope, if they last until the product that needs it.
        x.gate = MASK if rectifies and x.gate == KEEP and plan.next_applies_gate(op) else SCALE
    if x.gate != SCALE and rectifies and plan.fuse_epilogue(x, RECTIFY):
        return 0
    if x.gate != SCALE and not x.layouts & AS_PANEL:
        plan.need(x, AS_ROWS)
        plan.add_call(activate_rows, "activate_rows", op, x, x, BY_UNITS)
        return 0
    plan.need(x, AS_PANEL)
    plan.add_call(activate_panel, "activate_panel", op, x, x, BY_UNITS)
    plan.produce(x, AS_PANEL)
    if x.gate == SCALE:
        op.saved = plan.reserve_panel(x.width)
        if x.slope == ABSENT:
            x.slope = op.saved
        else:
            plan.add_call(chain_slopes, "chain_slopes", op, x, x, BY_UNITS)
    return 0


cdef dict ACTIVATION_CODES = {member.name.lower(): member.value for member in ActivationCode}
