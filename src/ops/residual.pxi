# A residual block: `branch` starts the way that leaves x, and `add` joins it to x again.
#
# Both passes of both ops are one kernel: a sum of one or two buffers, with an epilogue.

from gemm.product cimport KEEP, MASK, RECTIFY, SCALE, Epilogue, after_epilogue
from platform.indexing cimport Index, Span
from program.types cimport AS_PANEL, AS_ROWS, Buffer, Call, Chunk, Layout, Op, panel_at, rows_at
from simd.vector cimport LANES, load, real, store, vec
# from program/binding.pxi use BoundOp, OpKind, register_op
# from program/planner.pxi use Plan

cdef struct Sum:  # `lines` runs of `length` values, `stride` apart
    const real* first
    const real* second  # or NULL
    const real* gate
    real* target
    Index lines, length, stride


cdef inline void sum_lines(Sum job, Epilogue epilogue) noexcept nogil:
    cdef Index line, i
    cdef vec value
    for line in range(job.lines):
        i = line * job.stride
        while i < line * job.stride + job.length:
            value = load(job.first + i)
            if job.second != NULL:
                value += load(job.second + i)
            store(job.target + i, after_epilogue(epilogue, value, job.gate, i))
            i += LANES


cdef inline real* first_line(const Call* call, const Chunk* chunk, const Buffer* buffer, Index unit) noexcept nogil:
    return panel_at(chunk, buffer.panel, unit) if call.layout == AS_PANEL else rows_at(chunk, buffer, unit)


cdef void sum_buffers(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef Index unit = units.start, width = units.stop - units.start
    cdef Sum job = Sum(
        first_line(call, chunk, call.source, unit), NULL, NULL, first_line(call, chunk, call.target, unit),
        1, width * chunk.stride, 0,
    )
    if call.layout == AS_ROWS:
        job.lines, job.length, job.stride = chunk.rows, width, call.target.row_stride
    if call.other != NULL:
        job.second = first_line(call, chunk, call.other, unit)
    if call.epilogue == MASK:
        job.gate = first_line(call, chunk, call.target.primal, unit)
        sum_lines(job, MASK)
    elif call.epilogue == SCALE:
        job.gate = panel_at(chunk, call.target.primal.slope, unit)
        sum_lines(job, SCALE)
    elif call.epilogue == RECTIFY:
        sum_lines(job, RECTIFY)
    else:
        sum_lines(job, KEEP)


cdef Call* plan_sum(Plan plan, const char* name, Op* op, Buffer* source, Buffer* other, Buffer* target) except NULL:
    """In a layout that its first source has. A delta goes through its gate on the way."""
    cdef Buffer* primal = target.primal
    cdef Layout layout = AS_ROWS if source.layouts == AS_ROWS else AS_PANEL
    if primal != NULL and primal.gate == SCALE:
        layout = AS_PANEL
    plan.need(source, layout)
    if other != NULL:
        plan.need(other, layout)
    if primal != NULL and primal.gate == MASK:
        plan.need(primal, layout)
    cdef Call* call = plan.add_unitwise(sum_buffers, name, op, source, target)
    call.other, call.layout = other, layout
    if primal != NULL:
        call.epilogue, primal.gate = primal.gate, KEEP
    plan.produce(target, layout)
    return call


cdef void alias(Buffer* buffer, const Buffer* original) noexcept:
    buffer.layouts = original.layouts
    if original.layouts & AS_PANEL:
        buffer.panel = original.panel
    if original.layouts & AS_ROWS:
        buffer.rows = original.rows


cdef int bind_same_widths(Op* op, BoundOp given) except -1:
    return given.require(all([source.width == given.outputs for source in given.given.sources]))


cdef int plan_branch_forward(Plan plan, Op* op) except -1:
    cdef Buffer* x = op.sources[0]
    if not x.layouts:
        plan.need(x, AS_ROWS)
    op.target.has_zeros = x.has_zeros
    if op.number + 1 < len(plan.bound) and (<BoundOp>plan.bound[op.number + 1]).kind.in_place:
        plan_sum(plan, "branch", op, x, NULL, op.target)
    else:
        alias(op.target, x)
        if x.gate == MASK:
            op.target.delta.panel = plan.reserve_panel(x.width)  # or it would overwrite the mask
    return 0


cdef int plan_branch_backward(Plan plan, Op* op) except -1:
    cdef Buffer* x = op.sources[0]
    if x.delta != NULL:
        plan_sum(plan, "branch_backward", op, op.target.delta, x.bypass, x.delta)
    return 0


cdef int plan_add_forward(Plan plan, Op* op) except -1:
    plan_sum(plan, "add", op, op.sources[1], op.sources[0], op.target).takes_epilogue = True
    return 0


cdef int plan_add_backward(Plan plan, Op* op) except -1:
    cdef Buffer* y = op.sources[1]
    op.sources[0].bypass = op.target.delta
    if not op.target.delta.layouts:
        plan.need(op.target.delta, AS_PANEL)
    if y.delta != NULL and y.gate == KEEP:
        alias(y.delta, op.target.delta)
    elif y.delta != NULL:
        plan_sum(plan, "add_backward", op, op.target.delta, NULL, y.delta)
    return 0


register_op("branch", OpKind(
    bind=bind_same_widths, plan_forward=plan_branch_forward, plan_backward=plan_branch_backward,
    arity=1, in_place=False, applies_gate=True,
))
register_op("add", OpKind(
    bind=bind_same_widths, plan_forward=plan_add_forward, plan_backward=plan_add_backward,
    arity=2, in_place=False, applies_gate=True,
))
