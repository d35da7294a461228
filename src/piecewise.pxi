# The piecewise-linear embedding: each output is a ramp from 0 to 1 along one input, scaled and shifted.

cdef inline const real* ramp_row(const Stage* stage, int row) noexcept nogil:
    """For each output: its input (row 0), where its ramp starts (1), and the ramp's slope (2)."""
    return <const real*>stage.table + row * stage.outputs


cdef void piecewise_forward(const Net* net, int s, const Chunk* chunk, Span rows) noexcept nogil:
    cdef const Stage* stage = &net.stages[s]
    cdef const real* sources = ramp_row(stage, 0)
    cdef const real* starts = ramp_row(stage, 1)
    cdef const real* slopes = ramp_row(stage, 2)
    cdef const real* gain = net.parameters + stage.weight
    cdef const real* bias = net.parameters + stage.bias
    cdef Index stride = chunk.stride, kept = net.places[s].kept, row = rows.start, unit
    cdef const real* x
    cdef real* y
    cdef vec ramp
    while row < rows.stop:
        x, y = chunk.space + net.places[s - 1].output + row, chunk.space + net.places[s].output + row
        for unit in range(stage.outputs):
            ramp = (load(x + <Index>sources[unit] * stride) - splat(starts[unit])) * splat(slopes[unit])
            ramp = at_most(at_least(ramp, zero()), one())
            store(y + unit * stride, fused(ramp, splat(gain[unit]), splat(bias[unit])))
            if kept != ABSENT:
                store(at(chunk, kept, unit) + row, ramp)
        row += LANES


cdef void piecewise_backward(const Net* net, int s, const Chunk* chunk, Span rows) noexcept nogil:
    """Sets the delta below, still without its slope."""
    cdef const Stage* stage = &net.stages[s]
    cdef const real* gain = net.parameters + stage.weight
    cdef Index row = rows.start, unit
    cdef real* below
    cdef vec ramp, slope
    while row < rows.stop:
        for unit in range(stage.inputs):
            store(at(chunk, net.places[s - 1].delta, unit) + row, zero())
        for unit in range(stage.outputs):
            ramp = load(at(chunk, net.places[s].kept, unit) + row)
            slope = if_less(zero(), ramp * (one() - ramp), splat(gain[unit] * ramp_row(stage, 2)[unit]), zero())
            below = at(chunk, net.places[s - 1].delta, <Index>ramp_row(stage, 0)[unit]) + row
            store(below, fused(load(at(chunk, net.places[s].delta, unit) + row), slope, load(below)))
        row += LANES
