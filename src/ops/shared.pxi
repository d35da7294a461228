# What several ops have in common: a bias or a gain for each unit, and the slope of a change in place.

from gemm.product cimport KEEP, SCALE
from platform.indexing cimport Index, Span
from program.types cimport (
    ABSENT, AS_PANEL, BY_ROWS, BY_UNITS, WHOLE_ROWS, Buffer, Call, Chunk, Kernel, Op, ParameterBlock, Split, Tensor,
    panel_at,
)
from simd.lanes cimport sum_each
from simd.vector cimport (
    LANES, if_less, lane_numbers, load, load_up_to, one, opaque, real, root, splat, store, store_up_to, vec, zero,
)
# from program/binding.pxi use BoundOp
# from program/planner.pxi use Plan

cdef struct Affine:  # a weight and a bias for each output
    Tensor weight, bias


cdef inline void add_rows(
    vec* sums, const real* values, Index stride, Index factors, Index units, Index rows
) noexcept nogil:
    """One vector of each unit. `factors` is how far on they lie, or 0."""
    cdef vec value
    cdef int i
    for i in range(LANES):
        if i < units:
            value = load(values) * load(values + factors) if factors else load(values)
            values = opaque(values + stride)
            sums[i] += value if rows >= LANES else if_less(lane_numbers(), splat(rows), value, zero())


cdef inline vec sum_units(const Chunk* chunk, Index panel, Index factors, Index unit, Index units) noexcept nogil:
    cdef vec sums[LANES]
    cdef const real* values = panel_at(chunk, panel, unit)
    cdef Index row = 0, stride = chunk.stride, rows = chunk.rows, jump = 0 if factors == ABSENT else factors - panel
    cdef int i
    for i in range(LANES):
        sums[i] = zero()
    while row + LANES <= rows:
        add_rows(sums, values + row, stride, jump, units, LANES)
        row += LANES
    if row < rows:
        add_rows(sums, values + row, stride, jump, units, rows - row)
    return sum_each(sums)


cdef void sum_over_rows(
    const Chunk* chunk, Index panel, Index factors, Index units, real* totals, bint accumulate
) noexcept nogil:
    """For each unit, the sum over all rows of a panel, times a second panel if there is one."""
    cdef Index unit = 0
    cdef vec total
    while unit < units:
        if factors == ABSENT:  # a panel has room for whole squares
            total = sum_units(chunk, panel, ABSENT, unit, LANES)
        else:
            total = sum_units(chunk, panel, factors, unit, units - unit)
        if accumulate:
            total += load_up_to(totals + unit, units - unit)
        store_up_to(totals + unit, total, units - unit)
        unit += LANES


cdef void bias_gradient(
    const ParameterBlock* block, const Chunk* chunk, real* gradient, Index stride, bint accumulate
) noexcept nogil:
    sum_over_rows(chunk, block.call.op.target.delta.panel, ABSENT, block.columns, gradient, accumulate)


cdef void gain_gradient(
    const ParameterBlock* block, const Chunk* chunk, real* gradient, Index stride, bint accumulate
) noexcept nogil:
    cdef const Op* op = block.call.op
    sum_over_rows(chunk, op.target.delta.panel, op.saved, block.columns, gradient, accumulate)


cdef Affine bind_affine(BoundOp given) except *:
    return Affine(given.parameter("weight", 1, given.outputs), given.parameter("bias", 1, given.outputs))


cdef int plan_panel_forward(Plan plan, Op* op, Kernel kernel, const char* name, Split split, Index saved) except -1:
    """For a kernel from panel to panel. It gets `saved` units to fill, if a backward pass follows."""
    plan.need(op.sources[0], AS_PANEL)
    plan.add_call(kernel, name, op, op.sources[0], op.target, split)
    plan.produce(op.target, AS_PANEL)
    if op.target.delta != NULL:
        op.saved = plan.reserve_panel(saved)
    return 0


cdef int plan_affine_backward(Plan plan, Op* op, Kernel kernel, const char* name, Affine affine) except -1:
    """For an op that has saved its values from before the weight, and whose kernel goes from delta to delta."""
    plan.need(op.target.delta, AS_PANEL)
    if op.learns:
        plan.add_gradient(gain_gradient, "gain_gradient", op, affine.weight, WHOLE_ROWS)
        plan.add_gradient(bias_gradient, "bias_gradient", op, affine.bias, WHOLE_ROWS)
    if op.sources[0].delta != NULL:
        plan.add_call(kernel, name, op, op.target.delta, op.sources[0].delta, BY_ROWS)
        plan.produce(op.sources[0].delta, AS_PANEL)
    return 0


cdef void multiply_panels(const Chunk* chunk, Index panel, Index factors, Span units) noexcept nogil:
    cdef real* values = chunk.space + panel
    cdef const real* others = chunk.space + factors
    cdef Index i = units.start * chunk.stride, stop = units.stop * chunk.stride
    while i < stop:
        store(values + i, load(values + i) * load(others + i))
        i += LANES


cdef void apply_slope(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    multiply_panels(chunk, call.target.panel, call.target.primal.slope, units)


cdef int plan_slope(Plan plan, Op* op) except -1:
    """The backward pass of an op in place, unless a product above it has made that its epilogue."""
    cdef Buffer* delta = op.target.delta
    if op.target.gate == SCALE:
        plan.need(delta, AS_PANEL)
        plan.add_call(apply_slope, "apply_slope", op, delta, delta, BY_UNITS)
        plan.produce(delta, AS_PANEL)
        op.target.gate = KEEP
    return 0


cdef inline vec inverse_deviation(vec variance, double epsilon) noexcept nogil:
    # Adding variance - variance turns an overflow into NaN, where it would give zeros.
    return one() / root(variance + splat(epsilon)) + (variance - variance)
