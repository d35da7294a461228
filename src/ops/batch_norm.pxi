# Batch normalisation by its running statistics, as in a prediction. bindings/batch_statistics.pxi trains it.

from platform.indexing cimport Index, Span
from program.types cimport BY_UNITS, Call, Chunk, Op, values_of
from simd.vector cimport LANES, fused, load, load_up_to, real, splat, store, vec
# from program/binding.pxi use BoundOp, OpKind, register_op
# from program/planner.pxi use Plan
# from ops/shared.pxi use Affine, bind_affine, inverse_deviation, plan_panel_forward

cdef struct BatchNorm:
    Affine affine
    const real* means
    const real* variances
    double epsilon


cdef void batch_norm_forward(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef const BatchNorm* norm = <const BatchNorm*>call.op.arguments
    cdef const real* x = chunk.space + call.source.panel
    cdef const real* biases = values_of(chunk, norm.affine.bias)
    cdef real* y = chunk.space + call.target.panel
    cdef real gains[LANES]
    cdef vec mean, gain, bias
    cdef Index unit, i
    for unit in range(units.start, units.stop):
        if unit % LANES == 0:
            gain = inverse_deviation(load_up_to(norm.variances + unit, units.stop - unit), norm.epsilon)
            store(gains, load(values_of(chunk, norm.affine.weight) + unit) * gain)
        mean, gain, bias = splat(norm.means[unit]), splat(gains[unit % LANES]), splat(biases[unit])
        i = unit * chunk.stride
        while i < unit * chunk.stride + chunk.rows:
            store(y + i, fused(load(x + i) - mean, gain, bias))
            i += LANES


cdef int bind_batch_norm(Op* op, BoundOp given) except -1:
    cdef BatchNorm* norm = <BatchNorm*>given.arguments(sizeof(BatchNorm))
    norm.affine, norm.epsilon = bind_affine(given), given.setting("epsilon")
    norm.means = given.array("running_mean", given.outputs)
    norm.variances = given.array("running_variance", given.outputs)
    return given.require(given.inputs == given.outputs)


cdef int plan_batch_norm(Plan plan, Op* op) except -1:
    return plan_panel_forward(plan, op, batch_norm_forward, "batch_norm", BY_UNITS, 0)


register_op("batch_norm", OpKind(
    bind=bind_batch_norm, plan_forward=plan_batch_norm, plan_backward=NULL, arity=1, in_place=False, applies_gate=False
))
