# The dense op on sparse inputs. Each non-zero adds one input's weights to its row, so where those lie together
# (`input_major`) they are a table. Otherwise they are picked one by one, which serves only a few rows' prediction.

from libc.stdint cimport int32_t

from gemm.product cimport RECTIFY
from platform.indexing cimport Index, Span, ceil_div
from platform.system cimport prefetch
from program.dataset cimport SparseMatrix, source_row
from program.types cimport (
    ABSENT, AS_PANEL, AS_ROWS, BY_UNITS, WHOLE_ROWS, Call, Chunk, Op, Tensor, bias_of, rows_at, values_of,
)
from simd.vector cimport LANES, at_least, fused, load, prefetch_run, real, splat, store, vec, zero
# from platform/tuning.pxi use tuning
# from program/binding.pxi use BoundOp, OpKind, register_op
# from program/planner.pxi use Plan
# from ops/shared.pxi use bias_gradient

cdef struct SparseDense:
    Tensor weight, bias


cdef struct Nonzeros:  # of one row
    const real* values
    const int32_t* columns
    Index count


cdef inline Nonzeros nonzeros_at(const Chunk* chunk, Index position) noexcept nogil:
    cdef const SparseMatrix* x = &chunk.context.data.sparse
    cdef Index row = source_row(&chunk.context.data, chunk.first + position)
    return Nonzeros(x.values + x.starts[row], x.columns + x.starts[row], x.starts[row + 1] - x.starts[row])


cdef inline void add_nonzeros(
    const Call* call, const Chunk* chunk, Nonzeros x, Index unit, real* result, int width
) noexcept nogil:
    """`width` vectors of one row's result. May read and write up to a vector too far."""
    cdef const real* weights = chunk.context.table + unit
    cdef const real* bias = bias_of(chunk, (<const SparseDense*>call.op.arguments).bias, unit)
    cdef Index outputs = call.target.width, i
    cdef vec sums[8]
    cdef int j
    for j in range(width):
        sums[j] = zero() if bias == NULL else load(bias + j * LANES)
    for i in range(x.count):
        for j in range(width):
            sums[j] = fused(splat(x.values[i]), load(weights + x.columns[i] * outputs + j * LANES), sums[j])
    for j in range(width):
        store(result + unit + j * LANES, at_least(sums[j], zero()) if call.epilogue == RECTIFY else sums[j])


cdef void sparse_dense(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef Index outputs = call.target.width, position, unit, i, left
    cdef bint far = call.op.table.rows * outputs > tuning.cached_table
    cdef Nonzeros x
    cdef real* result
    for position in range(chunk.rows):
        x = nonzeros_at(chunk, position)
        prefetch(x.values)
        prefetch(x.columns)
    for position in range(chunk.rows):
        if far and position + 1 < chunk.rows:
            x = nonzeros_at(chunk, position + 1)
            for i in range(x.count):
                prefetch_run(chunk.context.table + x.columns[i] * outputs + units.start, units.stop - units.start)
        x, unit = nonzeros_at(chunk, position), units.start
        result = rows_at(chunk, call.target, position * call.target.row_stride)
        while unit < units.stop:
            left = ceil_div(units.stop - unit, LANES)
            if left >= 8:
                add_nonzeros(call, chunk, x, unit, result, 8)
                unit += 8 * LANES
            elif left >= 4:
                add_nonzeros(call, chunk, x, unit, result, 4)
                unit += 4 * LANES
            elif left >= 2:
                add_nonzeros(call, chunk, x, unit, result, 2)
                unit += 2 * LANES
            else:
                add_nonzeros(call, chunk, x, unit, result, 1)
                unit += LANES


cdef void sparse_dense_picking(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef const SparseDense* dense = <const SparseDense*>call.op.arguments
    cdef const real* bias = bias_of(chunk, dense.bias, 0)
    cdef const real* weights
    cdef Index position, unit, i
    cdef Nonzeros x
    cdef real total
    for position in range(chunk.rows):
        x = nonzeros_at(chunk, position)
        for unit in range(units.start, units.stop):
            weights = values_of(chunk, dense.weight) + unit * dense.weight.columns
            total = 0 if bias == NULL else bias[unit]
            for i in range(x.count):
                total += x.values[i] * weights[x.columns[i]]
            rows_at(chunk, call.target, unit)[position * call.target.row_stride] = total


cdef int bind_sparse_dense(Op* op, BoundOp given) except -1:
    cdef SparseDense* dense = <SparseDense*>given.arguments(sizeof(SparseDense))
    if given.setting("input_major"):
        given.bind_table(given.inputs, given.outputs)
    else:
        dense.weight = given.parameter("weight", given.outputs, given.inputs)
    dense.bias = given.optional_bias()
    op.row_work, op.nonzero_work = 0, (4.0 if op.table.rows else 8.0 * LANES) * ceil_div(given.outputs, LANES)
    return 0


cdef int plan_sparse_forward(Plan plan, Op* op) except -1:
    if op.table.rows:
        plan.add_call(sparse_dense, "sparse_dense", op, op.sources[0], op.target, BY_UNITS).takes_epilogue = True
    else:
        plan.add_call(sparse_dense_picking, "sparse_dense_picking", op, op.sources[0], op.target, BY_UNITS)
    plan.produce(op.target, AS_ROWS)
    return 0


cdef int plan_sparse_backward(Plan plan, Op* op) except -1:
    cdef Tensor bias = (<const SparseDense*>op.arguments).bias
    if op.sources[0].delta != NULL or not op.table.rows:
        raise ValueError("the kernels were asked for the gradient of sparse rows, or of weights not transposed")
    plan.add_table_gradient(op)
    if bias.offset != ABSENT:
        plan.need(op.target.delta, AS_PANEL)
    return plan.add_gradient(bias_gradient, "bias_gradient", op, bias, WHOLE_ROWS)


register_op("sparse_dense", OpKind(
    bind=bind_sparse_dense, plan_forward=plan_sparse_forward, plan_backward=plan_sparse_backward,
    arity=1, in_place=False, applies_gate=False,
))
