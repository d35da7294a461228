# The embedding: a row of its table for each id, side by side, and after them the other columns of x.
# Ids are read from the caller's array, so that they never pass through the network's dtype.

from libc.string cimport memset

from platform.indexing cimport Index, Span
from platform.system cimport atomic_add
from program.dataset cimport Dataset, source_row, value_at
from program.table cimport IdColumn, Table, table_row
from program.types cimport AS_ROWS, BY_ROWS, Call, Chunk, Op, rows_at
from simd.vector cimport copy_values, prefetch_run, real
# from platform/tuning.pxi use CHUNK_ROWS
# from program/moves.pxi use check_finite
# from program/binding.pxi use BoundOp, OpKind, register_op
# from program/planner.pxi use Plan

cdef struct Embedding:
    const Index* others  # the columns of x that are no ids


cdef void look_up(const Call* call, const Chunk* chunk, Span rows) noexcept nogil:
    cdef const Table* table = &call.op.table
    cdef const Index* others = (<const Embedding*>call.op.arguments).others
    cdef const Dataset* data = &chunk.context.data
    cdef Index width = table.width, stride = call.target.row_stride, looked_up = table.lookups * width, row, i, source
    cdef real* y = rows_at(chunk, call.target, 0)
    cdef const real* found[CHUNK_ROWS]
    for i in range(table.lookups):
        for row in range(rows.start, rows.stop):  # all misses of the cache at once
            source = table_row(&table.columns[i], &data.x, source_row(data, chunk.first + row))
            if source < 0 and chunk.context.checked:
                atomic_add(&chunk.context.faults, 1)
            found[row] = chunk.context.table + max(source, 0) * width
            prefetch_run(found[row], width)
        for row in range(rows.start, rows.stop):
            copy_values(found[row], y + row * stride + i * width, width)
    for row in range(rows.start, rows.stop):
        source = source_row(data, chunk.first + row)
        for i in range(call.target.width - looked_up):
            y[row * stride + looked_up + i] = <real>value_at(&data.x, source, others[i])
    y += rows.start * stride + looked_up
    check_finite(chunk, y, stride, rows.stop - rows.start, call.target.width - looked_up)


cdef void look_up_backward(const Call* call, const Chunk* chunk, Span rows) noexcept nogil:
    """An id has no derivative, and gets 0."""
    cdef const Index* others = (<const Embedding*>call.op.arguments).others
    cdef Index looked_up = call.op.table.lookups * call.op.table.width, row, i
    cdef real* input_delta
    for row in range(rows.start, rows.stop):
        input_delta = rows_at(chunk, call.target, row * call.target.row_stride)
        memset(input_delta, 0, call.target.width * sizeof(real))
        for i in range(call.source.width - looked_up):
            input_delta[others[i]] = rows_at(chunk, call.source, row * call.source.row_stride)[looked_up + i]


cdef int bind_embedding(Op* op, BoundOp given) except -1:
    levels, columns = given.given.settings["levels"], given.given.settings["columns"]
    cdef Index width = <Index>given.setting("width"), first = 0, i
    cdef IdColumn* ids = <IdColumn*>given.allocate(len(levels) * sizeof(IdColumn))
    cdef Index* others = <Index*>given.allocate(given.inputs * sizeof(Index))
    rest = sorted(set(range(given.inputs)).difference(columns))
    given.require(len(levels) == len(columns) == given.inputs - len(rest) and min(width, *levels) > 0)
    given.require(given.outputs == len(levels) * width + len(rest))
    for i in range(len(levels)):
        ids[i] = IdColumn(columns[i], levels[i], first)
        first += ids[i].levels
    for i in range(len(rest)):
        others[i] = rest[i]
    (<Embedding*>given.arguments(sizeof(Embedding))).others = others
    op.table.columns, op.table.lookups, op.row_work = ids, len(levels), 8 * given.outputs
    return given.bind_table(first, width)


cdef int plan_embedding_forward(Plan plan, Op* op) except -1:
    plan.add_call(look_up, "look_up", op, op.sources[0], op.target, BY_ROWS)
    plan.produce(op.target, AS_ROWS)
    return 0


cdef int plan_embedding_backward(Plan plan, Op* op) except -1:
    if op.learns:
        plan.add_table_gradient(op)
    if op.sources[0].delta != NULL:
        plan.need(op.target.delta, AS_ROWS)
        plan.add_call(look_up_backward, "look_up_backward", op, op.target.delta, op.sources[0].delta, BY_ROWS)
        plan.produce(op.sources[0].delta, AS_ROWS)
    return 0


register_op("embedding", OpKind(
    bind=bind_embedding, plan_forward=plan_embedding_forward, plan_backward=plan_embedding_backward,
    arity=1, in_place=False, applies_gate=False,
))
