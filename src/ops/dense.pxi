# The dense op, y = Wx + b. Weights are read where they lie, as (outputs, inputs), so there is no packed copy
# to go stale. Each of its three products has a kernel for the register tile and one that skips zeros.

from gemm.product cimport (
    GATHERED, KEEP, MASK, PAIRED, RECTIFY, SCALE, STRIP_COLUMNS, UNPACKED, Product, new_product, tile_height,
)
from platform.indexing cimport Index, Span, ceil_div, round_up
from program.types cimport (
    AS_PANEL, AS_ROWS, BY_UNITS, INPUTS, TILED, WHOLE_ROWS, Buffer, Call, Chunk, Layout, Op, ParameterBlock, Tensor,
    panel_at, rows_at, values_of,
)
from simd.vector cimport HAS_PAIRS, LANES, LINE, TILE_VECTORS, at_least, copy_values, load_up_to, real, store, vec, zero
# from platform/tuning.pxi use tuning
# from gemm/packing.pxi use paired_block
# from gemm/matmul.pxi use block_terms, multiply, multiply_block
# from gemm/dots.pxi use DOTS_LIMIT, Dots, dot_one_row, dot_rows, prefers_dots
# from gemm/skipping.pxi use COLUMNS, READY, ROWS, multiply_skipping
# from program/binding.pxi use BoundOp, OpKind, register_op
# from program/planner.pxi use Plan
# from ops/shared.pxi use bias_gradient

cdef struct Dense:
    Tensor weight, bias


cdef inline const Dense* dense_of(const Call* call) noexcept nogil:
    return <const Dense*>call.op.arguments


cdef void dense_tiled(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    """output[unit][row] = bias[unit] + sum over i of W[unit][i] * input[i][row]"""
    cdef Index inputs = call.source.width
    cdef Product p = new_product(
        panel_at(chunk, call.target.panel, units.start), chunk.stride,
        units.stop - units.start, round_up(chunk.rows, LANES),
    )
    p.a, p.a_row, p.a_step = values_of(chunk, dense_of(call).weight) + units.start * inputs, inputs, 1
    p.b, p.b_step = chunk.space + call.source.panel, chunk.stride
    p.bias, p.epilogue = values_of(chunk, dense_of(call).bias) + units.start, call.epilogue
    p.ahead_step = tile_height(TILE_VECTORS)  # the next tile's weights
    p.ahead = p.ahead_step * inputs
    multiply(&p, inputs, call.packing)


cdef void dense_dots(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    """The same from rows to rows, by dot products along the inputs."""
    cdef const real* weight = values_of(chunk, dense_of(call).weight)
    cdef const real* bias = values_of(chunk, dense_of(call).bias)
    cdef Index inputs = call.source.width, unit = units.start, row, left
    cdef vec products[DOTS_LIMIT]
    cdef vec value
    cdef bint together = chunk.rows > 1 and 2 * inputs >= tuning.long_row
    cdef Dots dots
    while unit < units.stop:
        left = units.stop - unit
        dots = Dots(weight + unit * inputs, left, inputs, rows_at(chunk, call.source, 0), call.source.row_stride)
        if together:
            dot_rows(&dots, chunk.rows, products)
        for row in range(chunk.rows):
            if not together:
                products[row] = dot_one_row(dots)
                dots.inputs += dots.stride
            value = load_up_to(bias + unit, left) + products[row]
            if call.epilogue == RECTIFY:
                value = at_least(value, zero())
            store(rows_at(chunk, call.target, unit) + row * call.target.row_stride, value)
        unit += LANES


cdef void dense_skipping(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    """The same from rows to rows, leaving out the inputs that are zero."""
    cdef Index inputs = call.source.width, row
    cdef const real* bias = values_of(chunk, dense_of(call).bias) + units.start
    cdef Product p = new_product(
        rows_at(chunk, call.target, units.start), call.target.row_stride, chunk.rows, units.stop - units.start
    )
    p.a, p.a_row = rows_at(chunk, call.source, 0), call.source.row_stride
    p.b, p.b_step = values_of(chunk, dense_of(call).weight) + units.start * inputs, inputs
    p.accumulate, p.epilogue = True, call.epilogue
    for row in range(chunk.rows):
        copy_values(bias, p.c + row * p.c_row, p.columns)
    multiply_skipping(&p, inputs, COLUMNS)


cdef void dense_backward_tiled(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    """input's delta[i][row] = gate * sum over unit of W[unit][i] * delta[unit][row], for i in `units`"""
    cdef const Buffer* x = call.target.primal
    cdef Product p = new_product(
        panel_at(chunk, call.target.panel, units.start), chunk.stride,
        units.stop - units.start, round_up(chunk.rows, LANES),
    )
    p.a, p.a_row, p.a_step = values_of(chunk, dense_of(call).weight) + units.start, 1, x.width
    p.b, p.b_step = chunk.space + call.source.panel, chunk.stride
    if call.epilogue != KEEP:
        p.epilogue, p.gate = call.epilogue, panel_at(chunk, x.slope if call.epilogue == SCALE else x.panel, units.start)
    p.ahead, p.ahead_step = 2 * LINE, x.width
    multiply(&p, call.source.width, call.packing)


cdef inline Product product_into_rows(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    """The same with the inputs along the lanes, but for its `a`."""
    cdef Product p = new_product(
        rows_at(chunk, call.target, units.start), call.target.row_stride, chunk.rows, units.stop - units.start
    )
    p.b, p.b_step = values_of(chunk, dense_of(call).weight) + units.start, call.target.width
    if call.epilogue == MASK:
        p.epilogue, p.gate = MASK, rows_at(chunk, call.target.primal, units.start)
    return p


cdef void dense_backward_rows(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef Product p = product_into_rows(call, chunk, units)
    p.a, p.a_row, p.a_step = chunk.space + call.source.panel, 1, chunk.stride
    multiply(&p, call.source.width, UNPACKED)


cdef void dense_backward_skipping(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef Product p = product_into_rows(call, chunk, units)
    p.a, p.a_row = rows_at(chunk, call.source, 0), call.source.row_stride
    multiply_skipping(&p, call.source.width, ROWS)


cdef inline Product weight_product(
    const ParameterBlock* block, const Chunk* chunk, real* gradient, Index stride, bint accumulate
) noexcept nogil:
    """gradient[unit][i] = sum over rows of delta[unit][row] * input[row][i]"""
    cdef const Op* op = block.call.op
    cdef Product p = new_product(gradient, stride, block.rows, block.columns)
    p.a, p.a_row, p.a_step = panel_at(chunk, op.target.delta.panel, block.row), chunk.stride, 1
    p.b, p.b_step = rows_at(chunk, op.sources[0], block.column), op.sources[0].row_stride
    p.depth, p.accumulate = chunk.rows, accumulate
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


cdef int bind_dense(Op* op, BoundOp given) except -1:
    cdef Dense* dense = <Dense*>given.arguments(sizeof(Dense))
    dense.weight = given.parameter("weight", given.outputs, given.inputs)
    dense.bias = given.parameter("bias", 1, given.outputs)
    op.row_work = given.inputs * given.outputs
    return 0


cdef struct DenseChoice:
    bint dots, paired
    bint skips_inputs, skips_deltas, skips_in_gradient


cdef inline bint gains_by_skipping(Index columns, Index rows) noexcept:
    return ceil_div(columns, LANES) >= tuning.skip_vectors and rows >= tuning.skip_rows


cdef DenseChoice choose_products(Plan plan, const Op* op) noexcept:
    cdef Index rows = plan.request.rows, inputs = op.sources[0].width, outputs = op.target.width
    # Training needs the inputs as rows in any case; a forward pass alone has them to transpose as well.
    cdef bint reused = inputs * outputs >= tuning.skip_reuse * (1 if plan.request.backward else 2) * (inputs + outputs)
    cdef DenseChoice choice = DenseChoice(prefers_dots(rows, inputs), False, False, False, False)
    choice.paired = plan.request.bfloat16 and not choice.dots and min(inputs, outputs) >= tuning.pair_width
    if choice.dots or choice.paired:
        return choice
    if reused and gains_by_skipping(outputs, rows):
        choice.skips_inputs = op.sources[0].has_zeros
        plan.minds_zeros |= op.sources[0].origin == INPUTS
    if op.target.delta != NULL and gains_by_skipping(inputs, rows):
        choice.skips_in_gradient = op.target.delta.has_zeros
        choice.skips_deltas = reused and choice.skips_in_gradient
    return choice


cdef int plan_dense_forward(Plan plan, Op* op) except -1:
    cdef Buffer* x = op.sources[0]
    cdef DenseChoice choice = choose_products(plan, op)
    cdef Layout layout = AS_ROWS if choice.dots or choice.skips_inputs else AS_PANEL
    cdef Call* call
    if op.learns:
        plan.need(x, AS_ROWS)
    if not plan.is_read(op):
        return 0
    plan.need(x, layout)
    if choice.dots:
        call = plan.add_call(dense_dots, "dense_dots", op, x, op.target, BY_UNITS)
    elif choice.skips_inputs:
        call = plan.add_call(dense_skipping, "dense_skipping", op, x, op.target, BY_UNITS)
    elif choice.paired:
        call = plan.add_call(dense_tiled, "dense_paired", op, x, op.target, BY_UNITS)
        call.packing = PAIRED
    else:
        call = plan.add_call(dense_tiled, "dense_tiled", op, x, op.target, BY_UNITS)
    call.takes_epilogue = True
    plan.produce(op.target, layout)
    return 0


cdef int plan_dense_backward(Plan plan, Op* op) except -1:
    cdef const Dense* dense = <const Dense*>op.arguments
    cdef DenseChoice choice = choose_products(plan, op)
    if op.sources[0].delta != NULL and choice.skips_deltas:
        plan.need(op.target.delta, AS_ROWS)
    if op.learns or not choice.skips_deltas:
        plan.need(op.target.delta, AS_PANEL)
    if op.learns:
        if choice.skips_in_gradient:
            plan.add_gradient(weight_gradient_skipping, "weight_gradient_skipping", op, dense.weight, TILED)
        elif HAS_PAIRS and choice.paired:
            plan.add_gradient(weight_gradient_paired, "weight_gradient_paired", op, dense.weight, TILED)
        else:
            plan.add_gradient(weight_gradient_tiled, "weight_gradient_tiled", op, dense.weight, TILED)
        plan.add_gradient(bias_gradient, "bias_gradient", op, dense.bias, WHOLE_ROWS)
    if op.sources[0].delta != NULL:
        plan_input_delta(plan, op, choice)
    return 0


cdef int plan_input_delta(Plan plan, Op* op, DenseChoice choice) except -1:
    cdef Buffer* x = op.sources[0]
    cdef Buffer* delta = op.target.delta
    cdef Layout layout = AS_ROWS if choice.dots or choice.skips_deltas else AS_PANEL
    cdef Call* call
    if x.gate == MASK:
        plan.need(x, layout)
    if choice.dots:
        call = plan.add_call(dense_backward_rows, "dense_backward_rows", op, delta, x.delta, BY_UNITS)
    elif choice.skips_deltas:
        call = plan.add_call(dense_backward_skipping, "dense_backward_skipping", op, delta, x.delta, BY_UNITS)
    elif choice.paired:
        call = plan.add_call(dense_backward_tiled, "dense_backward_paired", op, delta, x.delta, BY_UNITS)
        call.packing = PAIRED
    elif plan.request.rows > STRIP_COLUMNS and x.width * delta.width >= tuning.gather_weights:
        call = plan.add_call(dense_backward_tiled, "dense_backward_gathered", op, delta, x.delta, BY_UNITS)
        call.packing = GATHERED
    else:
        call = plan.add_call(dense_backward_tiled, "dense_backward_tiled", op, delta, x.delta, BY_UNITS)
    if x.gate == MASK and layout == AS_PANEL and delta.width > block_terms(call.packing):
        x.delta.panel = plan.reserve_panel(x.width)  # partial sums would overwrite the mask
    if x.gate == MASK or layout == AS_PANEL:  # a slope lies as a panel only
        call.epilogue, x.gate = x.gate, KEEP
    plan.produce(x.delta, layout)
    return 0


register_op("dense", OpKind(
    bind=bind_dense, plan_forward=plan_dense_forward, plan_backward=plan_dense_backward,
    arity=1, in_place=False, applies_gate=True,
))
