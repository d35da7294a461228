# The gradient of a dense op's weight: for each of its rows and columns, a sum over a chunk's rows.
#
# The buffer that goes with the weight's rows is read as a panel, whose zeros can be skipped, and the other as rows.
# For a weight that lies input by input, a mirrored product takes them the other way round and transposes its result:
# many inputs fill the lanes better than few outputs, and the deltas have the zeros.

from gemm.product cimport Product, new_product
from platform.indexing cimport Index, Span, ceil_div, partition
from program.types cimport (
    AS_PANEL, AS_ROWS, MIRRORED, TILED, WHOLE_ROWS, Buffer, Chunk, Op, ParameterBlock, Tensor, panel_at, rows_at,
)
from simd.vector cimport HAS_PAIRS, LANES, real, vec
# from platform/tuning.pxi use tuning
# from simd/transpose.pxi use add_transposed, transpose
# from gemm/packing.pxi use paired_block
# from gemm/matmul.pxi use multiply_block
# from gemm/dots.pxi use prefers_dots
# from gemm/skipping.pxi use READY, SKIP_ROWS, multiply_skipping
# from program/planner.pxi use Plan
# from ops/shared.pxi use bias_gradient

cdef enum:
    SQUARE_VECTORS = SKIP_ROWS * SKIP_ROWS // LANES

cdef struct Dense:
    Tensor weight, bias
    bint input_major


cdef inline Buffer* buffer_of_rows(const Op* op) noexcept nogil:
    return op.sources[0] if (<const Dense*>op.arguments).input_major else op.target.delta


cdef inline Buffer* buffer_of_columns(const Op* op) noexcept nogil:
    return op.target.delta if (<const Dense*>op.arguments).input_major else op.sources[0]


cdef inline void set_factors(
    Product* p, const Chunk* chunk, const Buffer* left, Index row, const Buffer* right, Index column
) noexcept nogil:
    p.a, p.a_row, p.a_step = panel_at(chunk, left.panel, row), chunk.stride, 1
    p.b, p.b_step, p.depth = rows_at(chunk, right, column), right.row_stride, chunk.rows


cdef inline Product weight_product(
    const ParameterBlock* block, const Chunk* chunk, real* gradient, Index stride, bint accumulate
) noexcept nogil:
    cdef Product p = new_product(gradient, stride, block.rows, block.columns)
    set_factors(&p, chunk, buffer_of_rows(block.call.op), block.row, buffer_of_columns(block.call.op), block.column)
    p.accumulate = accumulate
    return p


cdef void weight_gradient_tiled(
    const ParameterBlock* block, const Chunk* chunk, real* gradient, Index stride, bint accumulate
) noexcept nogil:
    cdef Product p = weight_product(block, chunk, gradient, stride, accumulate)
    multiply_block(&p)


cdef void weight_gradient_paired(
    const ParameterBlock* block, const Chunk* chunk, real* gradient, Index stride, bint accumulate
) noexcept nogil:
    cdef Product p = weight_product(block, chunk, gradient, stride, accumulate)
    paired_block(&p)


cdef void weight_gradient_skipping(
    const ParameterBlock* block, const Chunk* chunk, real* gradient, Index stride, bint accumulate
) noexcept nogil:
    cdef Product p = weight_product(block, chunk, gradient, stride, accumulate)
    multiply_skipping(&p, chunk.rows, READY)


cdef void weight_gradient_mirrored(
    const ParameterBlock* block, const Chunk* chunk, real* gradient, Index stride, bint accumulate
) noexcept nogil:
    cdef vec square[SQUARE_VECTORS]
    cdef Product p = new_product(<real*>&square[0], SKIP_ROWS, 0, 0)
    cdef const Op* op = block.call.op
    cdef Index strips = ceil_div(block.rows, SKIP_ROWS), strip_number, column
    cdef Span rows
    for strip_number in range(strips):
        rows, column = partition(block.rows, strip_number, strips, LANES), 0
        while column < block.columns:
            p.rows, p.columns = min(block.columns - column, <Index>SKIP_ROWS), rows.stop - rows.start
            set_factors(
                &p, chunk, buffer_of_columns(op), block.column + column, buffer_of_rows(op), block.row + rows.start
            )
            multiply_skipping(&p, chunk.rows, READY)
            if accumulate:
                add_transposed(p.c, p.c_row, gradient + rows.start * stride + column, stride, p.rows, p.columns)
            else:
                transpose(p.c, p.c_row, gradient + rows.start * stride + column, stride, p.rows, p.columns)
            column += p.rows


cdef inline bint gains_by_skipping(Index columns, Index rows) noexcept:
    return ceil_div(columns, LANES) >= tuning.skip_vectors and rows >= tuning.skip_rows


cdef bint is_paired(Plan plan, const Op* op) noexcept:
    cdef Index inputs = op.sources[0].width
    return (
        plan.request.bfloat16 and min(inputs, op.target.width) >= tuning.pair_width
        and not prefers_dots(plan.request.rows, inputs)
    )


cdef bint is_mirrored(Plan plan, const Op* op) noexcept:
    cdef const Dense* dense = <const Dense*>op.arguments
    cdef Index rows = plan.request.rows
    if not dense.input_major or is_paired(plan, op) or not gains_by_skipping(dense.weight.rows, rows):
        return False
    return not (op.sources[0].has_zeros and gains_by_skipping(dense.weight.columns, rows))


cdef int keep_inputs(Plan plan, Op* op) except -1:
    """In the forward pass, have them in the layout that the gradient will read."""
    cdef Buffer* x = op.sources[0]
    cdef bint input_major = (<const Dense*>op.arguments).input_major
    plan.minds_zeros |= input_major
    if is_mirrored(plan, op) == input_major:
        return plan.need(x, AS_ROWS)
    plan.need(x, AS_PANEL)
    if x.delta != NULL:
        x.delta.panel = plan.reserve_panel(x.width)  # and not x's own
    return 0


cdef int plan_weight_gradient(Plan plan, Op* op) except -1:
    cdef const Dense* dense = <const Dense*>op.arguments
    if is_mirrored(plan, op) != dense.input_major:
        plan.need(op.target.delta, AS_ROWS)
    plan.need(op.target.delta, AS_PANEL)
    if is_mirrored(plan, op):
        plan.add_gradient(weight_gradient_mirrored, "weight_gradient_mirrored", op, dense.weight, MIRRORED)
    elif HAS_PAIRS and is_paired(plan, op):
        plan.add_gradient(weight_gradient_paired, "weight_gradient_paired", op, dense.weight, TILED)
    elif buffer_of_rows(op).has_zeros and gains_by_skipping(dense.weight.columns, plan.request.rows):
        plan.add_gradient(weight_gradient_skipping, "weight_gradient_skipping", op, dense.weight, TILED)
    else:
        plan.add_gradient(weight_gradient_tiled, "weight_gradient_tiled", op, dense.weight, TILED)
    return plan.add_gradient(bias_gradient, "bias_gradient", op, dense.bias, WHOLE_ROWS)
