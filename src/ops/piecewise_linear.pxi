# The piecewise-linear embedding: each output is a ramp from 0 to 1 along one input, scaled and shifted.

from platform.indexing cimport Index, Span
from program.types cimport ABSENT, BY_ROWS, Call, Chunk, Op, panel_at, values_of
from simd.vector cimport LANES, at_least, at_most, fused, if_less, load, one, real, splat, store, vec, zero
# from program/binding.pxi use BoundOp, OpKind, register_op
# from program/planner.pxi use Plan
# from ops/shared.pxi use Affine, bind_affine, plan_affine_backward, plan_panel_forward

cdef struct Ramps:
    Affine affine
    Index* inputs  # for each output
    const real* starts
    const real* slopes


cdef void ramps_forward(const Call* call, const Chunk* chunk, Span rows) noexcept nogil:
    cdef Ramps ramps = (<const Ramps*>call.op.arguments)[0]
    cdef const real* gain = values_of(chunk, ramps.affine.weight)
    cdef const real* bias = values_of(chunk, ramps.affine.bias)
    cdef Index stride = chunk.stride, saved = call.op.saved, row = rows.start, unit
    cdef const real* x
    cdef real* y
    cdef vec ramp
    while row < rows.stop:
        x, y = chunk.space + call.source.panel + row, chunk.space + call.target.panel + row
        for unit in range(call.target.width):
            ramp = (load(x + ramps.inputs[unit] * stride) - splat(ramps.starts[unit])) * splat(ramps.slopes[unit])
            ramp = at_most(at_least(ramp, zero()), one())
            store(y + unit * stride, fused(ramp, splat(gain[unit]), splat(bias[unit])))
            if saved != ABSENT:
                store(panel_at(chunk, saved, unit) + row, ramp)
        row += LANES


cdef void ramps_backward(const Call* call, const Chunk* chunk, Span rows) noexcept nogil:
    cdef Ramps ramps = (<const Ramps*>call.op.arguments)[0]
    cdef const real* gain = values_of(chunk, ramps.affine.weight)
    cdef Index row = rows.start, unit
    cdef real* input_delta
    cdef vec ramp, slope
    while row < rows.stop:
        for unit in range(call.target.width):
            store(panel_at(chunk, call.target.panel, unit) + row, zero())
        for unit in range(call.source.width):
            ramp = load(panel_at(chunk, call.op.saved, unit) + row)
            slope = if_less(zero(), ramp * (one() - ramp), splat(gain[unit] * ramps.slopes[unit]), zero())
            input_delta = panel_at(chunk, call.target.panel, ramps.inputs[unit]) + row
            store(input_delta, fused(load(panel_at(chunk, call.source.panel, unit) + row), slope, load(input_delta)))
        row += LANES


cdef int bind_ramps(Op* op, BoundOp given) except -1:
    cdef Ramps* ramps = <Ramps*>given.arguments(sizeof(Ramps))
    cdef const real* inputs = given.array("inputs", given.outputs)
    cdef Index unit
    ramps.affine, ramps.inputs = bind_affine(given), <Index*>given.allocate(given.outputs * sizeof(Index))
    ramps.starts, ramps.slopes = given.array("starts", given.outputs), given.array("slopes", given.outputs)
    for unit in range(given.outputs):
        given.require(0 <= inputs[unit] < given.inputs)
        ramps.inputs[unit] = <Index>inputs[unit]
    return 0


cdef int plan_ramps_forward(Plan plan, Op* op) except -1:
    return plan_panel_forward(plan, op, ramps_forward, "piecewise_linear", BY_ROWS, op.target.width)


cdef int plan_ramps_backward(Plan plan, Op* op) except -1:
    cdef Affine affine = (<const Ramps*>op.arguments).affine
    return plan_affine_backward(plan, op, ramps_backward, "piecewise_linear_backward", affine)


register_op("piecewise_linear", OpKind(
    bind=bind_ramps, plan_forward=plan_ramps_forward, plan_backward=plan_ramps_backward,
    arity=1, in_place=False, applies_gate=False,
))
