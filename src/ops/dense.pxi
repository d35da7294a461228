# The dense op, y = Wx + b. Weights are read where they lie, so there is no packed copy to go stale.
#
# They lie as (outputs, inputs), or in a very wide first layer as (inputs, outputs). Either way, one pass sums
# along their rows and the other across them, and the kernels here serve both: from the source of a call to its
# target. Each product has a kernel for the register tile and one that skips zeros.

from gemm.product cimport (
    GATHERED, KEEP, MASK, PAIRED, RECTIFY, SCALE, STREAMED, STRIP_COLUMNS, UNPACKED, Product, new_product, tile_height,
)
from platform.indexing cimport Index, Span, round_up
from program.types cimport (
    AS_PANEL, AS_ROWS, BY_UNITS, INPUTS, Buffer, Call, Chunk, Layout, Op, bias_of, panel_at, rows_at, values_of,
)
from simd.vector cimport LANES, LINE, TILE_VECTORS, at_least, copy_values, load_up_to, real, store, vec, zero
# from platform/tuning.pxi use CHUNK_ROWS, tuning
# from gemm/packing.pxi use PACK_DEPTH
# from gemm/matmul.pxi use block_terms, multiply
# from gemm/dots.pxi use DOTS_LIMIT, Dots, dot_one_row, dot_rows, prefers_dots
# from gemm/skipping.pxi use COLUMNS, READY, ROWS, SKIP_VECTORS, multiply_skipping
# from program/binding.pxi use BoundOp, OpKind, register_op
# from program/planner.pxi use Plan
# from ops/dense_gradient.pxi use Dense, gains_by_skipping, is_paired, keep_inputs, plan_weight_gradient


cdef inline const Dense* dense_of(const Call* call) noexcept nogil:
    return <const Dense*>call.op.arguments


cdef inline bint sums_along(const Call* call) noexcept nogil:
    return (call.target.primal == NULL) != dense_of(call).input_major


cdef inline const real* weights_from(const Call* call, const Chunk* chunk, Index unit) noexcept nogil:
    return values_of(chunk, dense_of(call).weight) + unit * (call.source.width if sums_along(call) else 1)


cdef inline const real* bias_from(const Call* call, const Chunk* chunk, Index unit) noexcept nogil:
    if call.target.primal != NULL:
        return NULL
    return bias_of(chunk, dense_of(call).bias, unit)


cdef void dense_tiled(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    """target[unit][row] = epilogue(bias[unit] + sum over k of W[unit, k] * source[k][row])"""
    cdef const Buffer* x = call.target.primal
    cdef Index depth = call.source.width
    cdef Product p = new_product(
        panel_at(chunk, call.target.panel, units.start), chunk.stride,
        units.stop - units.start, round_up(chunk.rows, LANES),
    )
    p.a, p.b, p.b_step = weights_from(call, chunk, units.start), chunk.space + call.source.panel, chunk.stride
    p.bias, p.epilogue = bias_from(call, chunk, units.start), call.epilogue
    if call.epilogue in (MASK, SCALE):
        p.gate = panel_at(chunk, x.slope if call.epilogue == SCALE else x.panel, units.start)
    if sums_along(call):
        p.a_row, p.a_step, p.ahead_step = depth, 1, tile_height(TILE_VECTORS)  # the next tile's weights
        p.ahead = p.ahead_step * depth
    else:
        p.a_row, p.a_step, p.ahead, p.ahead_step = 1, call.target.width, 2 * LINE, call.target.width
    multiply(&p, depth, call.packing)


cdef void dense_dots(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    """The same from rows to rows, by dot products along the weights."""
    cdef const real* bias = bias_from(call, chunk, 0)
    cdef Index depth = call.source.width, unit = units.start, row, left
    cdef const real* weights = weights_from(call, chunk, 0)
    cdef vec products[DOTS_LIMIT]
    cdef vec value
    cdef bint together = chunk.rows > 1 and 2 * depth >= tuning.long_row
    cdef Dots dots
    while unit < units.stop:
        left = units.stop - unit
        dots = Dots(weights + unit * depth, left, depth, rows_at(chunk, call.source, 0), call.source.row_stride)
        if together:
            dot_rows(&dots, chunk.rows, products)
        for row in range(chunk.rows):
            if not together:
                products[row] = dot_one_row(dots)
                dots.inputs += dots.stride
            value = products[row] if bias == NULL else load_up_to(bias + unit, left) + products[row]
            if call.epilogue == RECTIFY:
                value = at_least(value, zero())
            store(rows_at(chunk, call.target, unit) + row * call.target.row_stride, value)
        unit += LANES


cdef inline Product product_into_rows(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    """The same with the units along the lanes, but for its `a`."""
    cdef const real* bias = bias_from(call, chunk, units.start)
    cdef Product p = new_product(
        rows_at(chunk, call.target, units.start), call.target.row_stride, chunk.rows, units.stop - units.start
    )
    cdef Index row
    p.b, p.b_step = weights_from(call, chunk, units.start), dense_of(call).weight.columns
    p.accumulate, p.epilogue = bias != NULL, call.epilogue
    if call.epilogue == MASK:
        p.gate = rows_at(chunk, call.target.primal, units.start)
    for row in range(chunk.rows if p.accumulate else 0):
        copy_values(bias, p.c + row * p.c_row, p.columns)
    return p


cdef void dense_few_rows(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    """Across the weights. Each is used too few times to be packed, so long rows are read from end to end."""
    cdef Product p = product_into_rows(call, chunk, units)
    if call.layout == AS_PANEL:
        p.a, p.a_row, p.a_step = chunk.space + call.source.panel, 1, chunk.stride
    else:
        p.a, p.a_row, p.a_step = rows_at(chunk, call.source, 0), call.source.row_stride, 1
    multiply(&p, call.source.width, STREAMED if 2 * p.b_step >= tuning.long_row else UNPACKED)


cdef void dense_skipping(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    """From rows, leaving out the values that are zero."""
    cdef Product p = product_into_rows(call, chunk, units)
    p.a, p.a_row = rows_at(chunk, call.source, 0), call.source.row_stride
    cdef bint tidy = p.b_step <= SKIP_VECTORS * LANES and (p.b_step * sizeof(real) | <size_t>p.b) % sizeof(vec) == 0
    if sums_along(call):
        multiply_skipping(&p, call.source.width, COLUMNS)
    else:
        multiply_skipping(&p, call.source.width, READY if tidy else ROWS)


cdef int bind_dense(Op* op, BoundOp given) except -1:
    cdef Dense* dense = <Dense*>given.arguments(sizeof(Dense))
    dense.input_major = not given.given.array("weight").flags.c_contiguous
    given.require(not dense.input_major or given.given.sources[0].number == 0)  # no gate lies below
    if dense.input_major:
        dense.weight = given.parameter("weight", given.inputs, given.outputs)
    else:
        dense.weight = given.parameter("weight", given.outputs, given.inputs)
    dense.bias = given.optional_bias()
    op.row_work = given.inputs * given.outputs
    return 0


cdef enum Method:
    TILE
    PAIRED_TILE
    GATHERED_TILE
    DOTS
    FEW_ROWS
    SKIPPING


cdef Method choose_method(Plan plan, const Op* op, const Buffer* source, const Buffer* target) noexcept:
    cdef Index rows = plan.request.rows, inputs = op.sources[0].width, outputs = op.target.width
    cdef bint input_major = (<const Dense*>op.arguments).input_major, along = (target.primal == NULL) != input_major
    # Training needs the inputs as rows in any case; a forward pass alone has them to transpose as well.
    cdef bint reused = inputs * outputs >= tuning.skip_reuse * (1 if plan.request.backward else 2) * (inputs + outputs)
    if prefers_dots(rows, inputs):
        return DOTS if along else FEW_ROWS
    if is_paired(plan, op):
        return PAIRED_TILE
    if input_major and not along and gains_by_skipping(target.width, CHUNK_ROWS):  # whatever the zeros, from rows
        return SKIPPING if gains_by_skipping(target.width, rows) else FEW_ROWS
    if reused and gains_by_skipping(target.width, rows):
        plan.minds_zeros |= source.origin == INPUTS
        if source.has_zeros:
            return SKIPPING
    # Across rows that are a multiple of 1 KiB apart, a tile's weights crowd into a few of the cache's sets.
    cdef bint crowded = target.width % (16 * LINE) == 0 and source.width >= PACK_DEPTH
    cdef bint gathers = not along and rows > STRIP_COLUMNS and (crowded or inputs * outputs >= tuning.gather_weights)
    return GATHERED_TILE if gathers else TILE


cdef inline Layout target_layout(Method method) noexcept:
    return AS_ROWS if method in (DOTS, FEW_ROWS, SKIPPING) else AS_PANEL


cdef Call* add_product(Plan plan, Op* op, Buffer* source, Buffer* target, Method method) except NULL:
    cdef Call* call
    cdef Layout layout = AS_PANEL if method == FEW_ROWS and source.layouts == AS_PANEL else target_layout(method)
    plan.need(source, layout)
    if method == DOTS:
        return plan.add_call(dense_dots, "dense_dots", op, source, target, BY_UNITS)
    if method == FEW_ROWS:
        call = plan.add_call(dense_few_rows, "dense_few_rows", op, source, target, BY_UNITS)
        call.layout = layout
        return call
    if method == SKIPPING:
        return plan.add_call(dense_skipping, "dense_skipping", op, source, target, BY_UNITS)
    if method == TILE:
        return plan.add_call(dense_tiled, "dense_tiled", op, source, target, BY_UNITS)
    if method == PAIRED_TILE:
        call = plan.add_call(dense_tiled, "dense_paired", op, source, target, BY_UNITS)
    else:
        call = plan.add_call(dense_tiled, "dense_gathered", op, source, target, BY_UNITS)
    call.packing = PAIRED if method == PAIRED_TILE else GATHERED
    return call


cdef int plan_dense_forward(Plan plan, Op* op) except -1:
    cdef Buffer* x = op.sources[0]
    cdef Method method = choose_method(plan, op, x, op.target)
    if op.learns:
        keep_inputs(plan, op)
    if plan.is_read(op):
        add_product(plan, op, x, op.target, method).takes_epilogue = True
        plan.produce(op.target, target_layout(method))
    return 0


cdef int plan_dense_backward(Plan plan, Op* op) except -1:
    if op.learns:
        plan_weight_gradient(plan, op)
    if op.sources[0].delta != NULL:
        plan_input_delta(plan, op)
    return 0


cdef int plan_input_delta(Plan plan, Op* op) except -1:
    cdef Buffer* x = op.sources[0]
    cdef Buffer* delta = op.target.delta
    cdef Method method = choose_method(plan, op, delta, x.delta)
    cdef Layout layout = target_layout(method)
    if x.gate == MASK:
        plan.need(x, layout)
    cdef Call* call = add_product(plan, op, delta, x.delta, method)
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
