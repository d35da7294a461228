# Layer normalisation. With rows along the lanes, a row's statistics are plain vector sums.

from platform.indexing cimport Index, Span
from program.types cimport ABSENT, BY_ROWS, Call, Chunk, Op, panel_at, values_of
from simd.vector cimport LANES, fused, load, real, splat, store, vec, zero
# from program/binding.pxi use BoundOp, OpKind, register_op
# from program/planner.pxi use Plan
# from ops/shared.pxi use Affine, bind_affine, inverse_deviation, plan_affine_backward, plan_panel_forward

cdef struct LayerNorm:
    Affine affine
    double epsilon


cdef void layer_norm_forward(const Call* call, const Chunk* chunk, Span rows) noexcept nogil:
    """Saves the standardised values, and after them each row's inverse deviation."""
    cdef const LayerNorm* norm = <const LayerNorm*>call.op.arguments
    cdef const real* gain = values_of(chunk, norm.affine.weight)
    cdef const real* bias = values_of(chunk, norm.affine.bias)
    cdef Index width = call.target.width, stride = chunk.stride, saved = call.op.saved, row = rows.start, unit
    cdef const real* x
    cdef real* y
    cdef vec mean, variance, inverse, value
    while row < rows.stop:
        x, y = chunk.space + call.source.panel + row, chunk.space + call.target.panel + row
        mean = variance = zero()
        for unit in range(width):
            mean += load(x + unit * stride)
        mean /= splat(width)
        for unit in range(width):
            value = load(x + unit * stride) - mean
            variance = fused(value, value, variance)
        inverse = inverse_deviation(variance / splat(width), norm.epsilon)
        for unit in range(width):
            value = (load(x + unit * stride) - mean) * inverse
            store(y + unit * stride, fused(value, splat(gain[unit]), splat(bias[unit])))
            if saved != ABSENT:
                store(panel_at(chunk, saved, unit) + row, value)
        if saved != ABSENT:
            store(panel_at(chunk, saved, width) + row, inverse)
        row += LANES


cdef void layer_norm_backward(const Call* call, const Chunk* chunk, Span rows) noexcept nogil:
    cdef const real* gain = values_of(chunk, (<const LayerNorm*>call.op.arguments).affine.weight)
    cdef Index width = call.target.width, stride = chunk.stride, row = rows.start, unit
    cdef const real* delta
    cdef const real* normal
    cdef real* input_delta
    cdef vec mean, along, inverse, value
    while row < rows.stop:
        delta, normal = chunk.space + call.source.panel + row, chunk.space + call.op.saved + row
        input_delta = chunk.space + call.target.panel + row
        mean = along = zero()
        for unit in range(width):
            value = load(delta + unit * stride) * splat(gain[unit])
            mean += value
            along = fused(value, load(normal + unit * stride), along)
        mean, along, inverse = mean / splat(-width), along / splat(-width), load(normal + width * stride)
        for unit in range(width):
            value = fused(load(delta + unit * stride), splat(gain[unit]), mean)
            store(input_delta + unit * stride, inverse * fused(load(normal + unit * stride), along, value))
        row += LANES


cdef int bind_layer_norm(Op* op, BoundOp given) except -1:
    cdef LayerNorm* norm = <LayerNorm*>given.arguments(sizeof(LayerNorm))
    norm.affine, norm.epsilon = bind_affine(given), given.setting("epsilon")
    return given.require(given.inputs == given.outputs)


cdef int plan_layer_norm_forward(Plan plan, Op* op) except -1:
    return plan_panel_forward(plan, op, layer_norm_forward, "layer_norm", BY_ROWS, op.target.width + 1)


cdef int plan_layer_norm_backward(Plan plan, Op* op) except -1:
    cdef Affine affine = (<const LayerNorm*>op.arguments).affine
    return plan_affine_backward(plan, op, layer_norm_backward, "layer_norm_backward", affine)


register_op("layer_norm", OpKind(
    bind=bind_layer_norm, plan_forward=plan_layer_norm_forward, plan_backward=plan_layer_norm_backward,
    arity=1, in_place=False, applies_gate=False,
))
