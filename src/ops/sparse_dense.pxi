# The dense op on sparse inputs. Each non-zero adds one input's weights to its row, so those
# weights should lie together: callers transpose them whenever that pays (`input_major`).

from libc.stdint cimport int32_t
from libc.string cimport memset

from platform.indexing cimport Index, Span, ceil_div
from program.dataset cimport Dataset, SparseMatrix, source_row
from program.types cimport (
    AS_PANEL, AS_ROWS, BY_UNITS, COARSE, WHOLE_ROWS, Buffer, Call, Chunk, Op, ParameterBlock, Tensor, rows_at,
    values_of,
)
from simd.vector cimport LANES, fused, load, load_up_to, real, splat, store, store_up_to, vec
# from program/binding.pxi use BoundOp, OpKind, register_op
# from program/planner.pxi use Plan
# from ops/shared.pxi use bias_gradient

cdef struct SparseDense:
    Tensor weight, bias
    bint input_major


cdef inline void add_nonzeros(
    const real* weights, Index outputs, const real* bias, const SparseMatrix* x, Index row, real* result, int width
) noexcept nogil:
    """`width` vectors of one row's result. May read and write up to a vector too far."""
    cdef vec sums[8]
    cdef Index i
    cdef int j
    for j in range(width):
        sums[j] = load(bias + j * LANES)
    for i in range(x.starts[row], x.starts[row + 1]):
        for j in range(width):
            sums[j] = fused(splat(x.values[i]), load(weights + x.columns[i] * outputs + j * LANES), sums[j])
    for j in range(width):
        store(result + j * LANES, sums[j])


cdef void sparse_dense(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef const SparseDense* dense = <const SparseDense*>call.op.arguments
    cdef const SparseMatrix* x = &chunk.context.data.sparse
    cdef const real* weights = values_of(chunk, dense.weight)
    cdef const real* bias = values_of(chunk, dense.bias)
    cdef Index outputs = call.target.width, position, row, unit, i, left
    cdef real* result
    for position in range(chunk.rows):
        row = source_row(&chunk.context.data, chunk.first + position)
        result = rows_at(chunk, call.target, 0) + position * call.target.row_stride
        unit = units.start
        while unit < units.stop:
            left = ceil_div(units.stop - unit, LANES)
            if not dense.input_major:
                result[unit] = bias[unit]
                for i in range(x.starts[row], x.starts[row + 1]):
                    result[unit] += x.values[i] * weights[unit * dense.weight.columns + x.columns[i]]
                unit += 1
            elif left >= 8:
                add_nonzeros(weights + unit, outputs, bias + unit, x, row, result + unit, 8)
                unit += 8 * LANES
            elif left >= 4:
                add_nonzeros(weights + unit, outputs, bias + unit, x, row, result + unit, 4)
                unit += 4 * LANES
            elif left >= 2:
                add_nonzeros(weights + unit, outputs, bias + unit, x, row, result + unit, 2)
                unit += 2 * LANES
            else:
                add_nonzeros(weights + unit, outputs, bias + unit, x, row, result + unit, 1)
                unit += LANES


cdef inline Index first_at_least(const int32_t* columns, Index start, Index stop, Index bound) noexcept nogil:
    cdef Index middle
    while start < stop:
        middle = (start + stop) >> 1
        if columns[middle] < bound:
            start = middle + 1
        else:
            stop = middle
    return start


cdef void sparse_weight_gradient(
    const ParameterBlock* block, const Chunk* chunk, real* gradient, Index stride, bint accumulate
) noexcept nogil:
    """For the weights of some inputs, as (inputs, outputs)."""
    cdef const Dataset* data = &chunk.context.data
    cdef const SparseMatrix* x = &data.sparse
    cdef const Buffer* deltas = block.call.op.target.delta
    cdef Span inputs = Span(block.row, block.row + block.rows)
    cdef Index outputs = block.columns, position, row, i, unit
    cdef const real* delta
    cdef real* target
    cdef vec value
    if not accumulate:
        memset(gradient, 0, (inputs.stop - inputs.start) * outputs * sizeof(real))
    for position in range(chunk.rows):
        row = source_row(data, chunk.first + position)
        delta = rows_at(chunk, deltas, 0) + position * deltas.row_stride
        i = first_at_least(x.columns, x.starts[row], x.starts[row + 1], inputs.start)
        while i < x.starts[row + 1] and x.columns[i] < inputs.stop:
            target, value, unit = gradient + (x.columns[i] - inputs.start) * outputs, splat(x.values[i]), 0
            while unit < outputs:
                store_up_to(
                    target + unit, fused(value, load(delta + unit), load_up_to(target + unit, outputs - unit)),
                    outputs - unit,
                )
                unit += LANES
            i += 1


cdef int bind_sparse_dense(Op* op, BoundOp given) except -1:
    cdef SparseDense* dense = <SparseDense*>given.arguments(sizeof(SparseDense))
    dense.input_major = given.setting("input_major") != 0
    if dense.input_major:
        dense.weight = given.parameter("weight", given.inputs, given.outputs)
    else:
        dense.weight = given.parameter("weight", given.outputs, given.inputs)
    dense.bias = given.parameter("bias", 1, given.outputs)
    op.row_work, op.nonzero_work = 0, (8.0 if dense.input_major else 8.0 * LANES) * ceil_div(given.outputs, LANES)
    return 0


cdef int plan_sparse_forward(Plan plan, Op* op) except -1:
    plan.add_call(sparse_dense, "sparse_dense", op, op.sources[0], op.target, BY_UNITS)
    plan.produce(op.target, AS_ROWS)
    return 0


cdef int plan_sparse_backward(Plan plan, Op* op) except -1:
    cdef const SparseDense* dense = <const SparseDense*>op.arguments
    if op.sources[0].delta != NULL or not dense.input_major:
        raise ValueError("the kernels were asked for the gradient of sparse rows, or of weights not transposed")
    plan.need(op.target.delta, AS_ROWS)
    plan.need(op.target.delta, AS_PANEL)
    plan.add_gradient(sparse_weight_gradient, "sparse_weight_gradient", op, dense.weight, COARSE)
    plan.add_gradient(bias_gradient, "bias_gradient", op, dense.bias, WHOLE_ROWS)
    return 0


register_op("sparse_dense", OpKind(
    bind=bind_sparse_dense, plan_forward=plan_sparse_forward, plan_backward=plan_sparse_backward,
    arity=1, in_place=False, applies_gate=False,
))
