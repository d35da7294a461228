# Smooth activations in a fit to derivatives, which needs their second derivatives too. It ends with every
# activation's table.

from gemm.product cimport KEEP, SCALE
from platform.indexing cimport Index, Span
from program.types cimport ABSENT, AS_PANEL, BY_UNITS, Buffer, Call, Chunk, Op, panel_at
from simd.vector cimport LANES, add_run, fused, if_less, load, magnitude, one, real, splat, store, vec, zero
# from simd/elementary.pxi use Dual, normal_tail
# from program/binding.pxi use OpKind, register_op
# from program/planner.pxi use Plan
# from ops/shared.pxi use plan_slope
# from ops/activation.pxi use ACTIVATION_CODES, ELU, GELU, MISH, SIGMOID, SILU, SINE, SOFTPLUS, TANH, Activation,
#     ActivationCode, ActivationFunction, bind_activation, elu, gelu, mish, plan_plain_activation, sigmoid, silu, sine,
#     softplus, tanh

cdef struct Curved:  # three panels, one after another, for all activations that have changed a buffer
    real* slope
    real* curvature
    real* extra_delta  # by way of the slope's part in the Jacobian

ctypedef vec (*Curvature)(vec x, Dual at, vec setting) noexcept nogil


cdef inline Curved curved_at(const Chunk* chunk, Index panel, Index width) noexcept nogil:
    return Curved(panel_at(chunk, panel, 0), panel_at(chunk, panel, width), panel_at(chunk, panel, 2 * width))


cdef inline vec elu_curvature(vec x, Dual at, vec setting) noexcept nogil:
    return if_less(zero(), x, zero(), at.slope)


cdef inline vec tanh_curvature(vec x, Dual at, vec setting) noexcept nogil:
    return splat(-2) * at.value * at.slope


cdef inline vec sigmoid_curvature(vec x, Dual at, vec setting) noexcept nogil:
    return at.slope * fused(splat(-2), at.value, one())


cdef inline vec silu_curvature(vec x, Dual at, vec setting) noexcept nogil:
    cdef Dual gate = sigmoid(x, setting)
    return fused(x, sigmoid_curvature(x, gate, setting), gate.slope + gate.slope)


cdef inline vec softplus_curvature(vec x, Dual at, vec setting) noexcept nogil:
    return sigmoid(x, setting).slope


cdef inline vec gelu_curvature(vec x, Dual at, vec setting) noexcept nogil:
    cdef vec density = normal_tail(magnitude(x)).slope
    return fused(-x * density, x, density + density)


cdef inline vec mish_curvature(vec x, Dual at, vec setting) noexcept nogil:
    cdef Dual soft = softplus(x, setting), gate = tanh(soft.value, setting)
    cdef vec bend = one() - soft.slope * fused(splat(2), gate.value, one())
    return gate.slope * soft.slope * fused(x, bend, splat(2))


cdef inline vec sine_curvature(vec x, Dual at, vec setting) noexcept nogil:
    return -setting * setting * at.value


cdef inline void curve(
    ActivationFunction function, Curvature curvature, const Call* call, const Chunk* chunk, Span units
) noexcept nogil:
    cdef vec setting = splat((<const Activation*>call.op.arguments).setting), x
    cdef Curved kept = curved_at(chunk, call.op.saved, call.target.width)
    cdef real* values = chunk.space + call.target.panel
    cdef Index i = units.start * chunk.stride, stop = units.stop * chunk.stride
    cdef Dual result
    while i < stop:
        x = load(values + i)
        result = function(x, setting)
        store(kept.curvature + i, curvature(x, result, setting))
        store(values + i, result.value)
        store(kept.slope + i, result.slope)
        store(kept.extra_delta + i, zero())
        i += LANES


cdef void activate_curved(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef ActivationCode code = (<const Activation*>call.op.arguments).code
    if code == ELU:
        curve(elu, elu_curvature, call, chunk, units)
    elif code == TANH:
        curve(tanh, tanh_curvature, call, chunk, units)
    elif code == SIGMOID:
        curve(sigmoid, sigmoid_curvature, call, chunk, units)
    elif code == SILU:
        curve(silu, silu_curvature, call, chunk, units)
    elif code == SOFTPLUS:
        curve(softplus, softplus_curvature, call, chunk, units)
    elif code == GELU:
        curve(gelu, gelu_curvature, call, chunk, units)
    elif code == MISH:
        curve(mish, mish_curvature, call, chunk, units)
    elif code == SINE:
        curve(sine, sine_curvature, call, chunk, units)


cdef void chain_curved(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef Curved inner = curved_at(chunk, call.target.slope, call.target.width)
    cdef Curved outer = curved_at(chunk, call.op.saved, call.target.width)
    cdef Index i
    for i in range(units.start * chunk.stride, units.stop * chunk.stride):
        inner.curvature[i] = outer.curvature[i] * inner.slope[i] * inner.slope[i] + outer.slope[i] * inner.curvature[i]
        inner.slope[i] *= outer.slope[i]


cdef void add_extra_delta(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef Index start = units.start * chunk.stride
    add_run(
        chunk.space + call.target.panel + start, curved_at(chunk, call.op.saved, call.target.width).extra_delta + start,
        units.stop * chunk.stride - start,
    )


cdef int plan_activation(Plan plan, Op* op) except -1:
    cdef Buffer* x = op.target
    if not plan.request.jacobians:
        return plan_plain_activation(plan, op)
    if (<const Activation*>op.arguments).code not in (ELU, TANH, SIGMOID, SILU, SOFTPLUS, GELU, MISH, SINE):
        raise ValueError("the kernels have no second derivative of this activation")
    plan.need(x, AS_PANEL)
    plan.add_call(activate_curved, "activate_curved", op, x, x, BY_UNITS)
    plan.produce(x, AS_PANEL)
    op.saved, x.gate = plan.reserve_panel(3 * x.width), KEEP if x.delta == NULL else SCALE
    if x.slope == ABSENT:
        x.slope = op.saved
    else:
        plan.add_call(chain_curved, "chain_curved", op, x, x, BY_UNITS)
    return 0


cdef int plan_activation_backward(Plan plan, Op* op) except -1:
    cdef Buffer* delta = op.target.delta
    plan_slope(plan, op)
    if plan.request.jacobians and op.saved == op.target.slope:
        plan.need(delta, AS_PANEL)
        plan.add_call(add_extra_delta, "add_extra_delta", op, delta, delta, BY_UNITS)
        plan.produce(delta, AS_PANEL)
    return 0


for activation_name in ACTIVATION_CODES:
    register_op(activation_name, OpKind(
        bind=bind_activation, plan_forward=plan_activation, plan_backward=plan_activation_backward,
        arity=1, in_place=True, applies_gate=False,
    ))
