# Layer normalisation. With rows along the lanes, a row's statistics are plain vector sums.

cdef inline vec inverse_deviation(vec variance, double epsilon) noexcept nogil:
    # Adding variance - variance turns an overflow into NaN, where it would give zeros.
    return one() / root(variance + splat(epsilon)) + (variance - variance)


cdef void layer_norm_forward(const Net* net, int s, const Chunk* chunk, Span rows) noexcept nogil:
    cdef const Stage* stage = &net.stages[s]
    cdef const real* gain = net.parameters + stage.weight
    cdef const real* bias = net.parameters + stage.bias
    cdef Index width = stage.outputs, stride = chunk.stride, kept = net.places[s].kept, row = rows.start, unit
    cdef const real* x
    cdef real* y
    cdef vec mean, variance, inverse, value
    while row < rows.stop:
        x, y = chunk.space + net.places[s - 1].output + row, chunk.space + net.places[s].output + row
        mean = variance = zero()
        for unit in range(width):
            mean += load(x + unit * stride)
        mean /= splat(width)
        for unit in range(width):
            value = load(x + unit * stride) - mean
            variance = fused(value, value, variance)
        inverse = inverse_deviation(variance / splat(width), stage.epsilon)
        for unit in range(width):
            value = (load(x + unit * stride) - mean) * inverse
            store(y + unit * stride, fused(value, splat(gain[unit]), splat(bias[unit])))
            if kept != ABSENT:
                store(at(chunk, kept, unit) + row, value)
        if kept != ABSENT:
            store(at(chunk, kept, width) + row, inverse)
        row += LANES


cdef void layer_norm_backward(const Net* net, int s, const Chunk* chunk, Span rows) noexcept nogil:
    """Sets the delta below, still without its slope."""
    cdef const real* gain = net.parameters + net.stages[s].weight
    cdef Index width = net.stages[s].outputs, stride = chunk.stride, row = rows.start, unit
    cdef const real* delta
    cdef const real* normal
    cdef real* below
    cdef vec mean, along, inverse, value
    while row < rows.stop:
        delta, normal = chunk.space + net.places[s].delta + row, chunk.space + net.places[s].kept + row
        below = chunk.space + net.places[s - 1].delta + row
        mean = along = zero()
        for unit in range(width):
            value = load(delta + unit * stride) * splat(gain[unit])
            mean += value
            along = fused(value, load(normal + unit * stride), along)
        mean, along, inverse = mean / splat(-width), along / splat(-width), load(normal + width * stride)
        for unit in range(width):
            value = fused(load(delta + unit * stride), splat(gain[unit]), mean)
            store(below + unit * stride, inverse * fused(load(normal + unit * stride), along, value))
        row += LANES
