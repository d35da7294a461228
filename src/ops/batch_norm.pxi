# Batch normalisation. While it learns, each pass has two calls: every chunk sums over its own rows, and once all
# have, each adds those sums up in the same order. So the statistics do not depend on the team.

from gemm.product cimport KEEP, MASK, RECTIFY, Epilogue, after_epilogue
from platform.indexing cimport Index, Span
from program.types cimport (
    ABSENT, ALL_ROWS, AS_PANEL, AS_ROWS, WHOLE_ROWS, Buffer, Call, Chunk, Context, Layout, Op, ParameterBlock, panel_at,
    reserve, values_of,
)
from simd.lanes cimport sum_each
from simd.vector cimport (
    LANES, add_run, at_least, copy_values, fused, if_equal, if_less, lane_numbers, load, load_up_to, opaque, real,
    splat, store, store_up_to, vec, zero,
)
# from program/binding.pxi use BoundOp, OpKind, register_op
# from program/planner.pxi use Plan
# from ops/shared.pxi use Affine, bind_affine, inverse_deviation

cdef struct BatchNorm:
    Affine affine
    real* means
    real* variances
    double epsilon, momentum

cdef enum Statistic:  # what a chunk saves for each unit
    CHUNK_MEAN
    CHUNK_SQUARES  # of the deviations from that mean
    CHUNK_TOTAL  # of the deltas
    CHUNK_ALONG  # the sum of the deltas times the standardised values
    BATCH_MEAN
    BATCH_INVERSE  # of the deviation
    BATCH_TOTAL
    BATCH_ALONG
    STATISTICS

cdef struct Pair:
    vec first, second


cdef inline real* statistic(const Op* op, const Chunk* chunk, Statistic which, Index unit) noexcept nogil:
    return chunk.space + op.saved + <Index>which * op.target.row_stride + unit


cdef inline Pair load_pair(const Op* op, const Chunk* chunk, Statistic first, Index unit) noexcept nogil:
    cdef const real* values = statistic(op, chunk, first, unit)
    return Pair(load(values), load(values + op.target.row_stride))


cdef inline void store_pair(const Op* op, const Chunk* chunk, Statistic first, Index unit, Pair pair) noexcept nogil:
    cdef real* values = statistic(op, chunk, first, unit)
    store(values, pair.first)
    store(values + op.target.row_stride, pair.second)


cdef inline Pair sums_over_rows(
    const Chunk* chunk, const real* x, const real* deltas, const real* centres, Index units
) noexcept nogil:
    """For up to LANES units, with d = x - centre: the sums of the deltas and of deltas * d, or else of d and d * d."""
    cdef vec firsts[LANES]
    cdef vec seconds[LANES]
    cdef Index rows = chunk.rows, stride = chunk.stride, whole = rows - rows % LANES, row, i
    cdef vec centre, first, second, deviation, factor, limit = splat(rows % LANES)
    for i in range(LANES):
        first = second = zero()
        if i < units:
            centre, row = splat(centres[i]), i * stride
            while row < i * stride + whole:
                factor = deviation = load(x + row) - centre
                if deltas != NULL:
                    factor = load(deltas + row)
                first, second = first + factor, fused(factor, deviation, second)
                row += LANES
            if whole < rows:
                factor = deviation = if_less(lane_numbers(), limit, load(x + row) - centre, zero())
                if deltas != NULL:
                    factor = if_less(lane_numbers(), limit, load(deltas + row), zero())
                first, second = first + factor, fused(factor, deviation, second)
        firsts[i], seconds[i] = first, second
    return Pair(sum_each(firsts), sum_each(seconds))


cdef void chunk_moments(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    """In one pass. Deviations from the first row keep a large mean from cancelling the variance."""
    cdef real centres[LANES]
    cdef const real* x
    cdef Index unit = units.start, i
    cdef Pair sums
    cdef vec shift
    while unit < units.stop:
        x = panel_at(chunk, call.source.panel, unit)
        for i in range(LANES):
            centres[i] = x[i * chunk.stride] if unit + i < units.stop else 0
        sums = sums_over_rows(chunk, x, NULL, centres, units.stop - unit)
        shift = sums.first / splat(chunk.rows)
        store_pair(call.op, chunk, CHUNK_MEAN, unit, Pair(
            load(centres) + shift, at_least(fused(-shift, sums.first, sums.second), zero())
        ))
        unit += LANES


cdef inline Index batch_rows(const Op* op, const Context* context) noexcept nogil:
    """Or 0 if it goes by its running statistics, as for a lone row."""
    if not op.whole_batch:
        return 0
    cdef const Chunk* last = &context.chunks[context.batch_chunks - 1]
    return last.batch_row + last.rows if last.batch_row + last.rows > 1 else 0


cdef inline void track(real* running, vec value, double momentum, Index count) noexcept nogil:
    """A batch that overflows leaves no trace."""
    cdef vec old = load_up_to(running, count)
    store_up_to(running, if_equal(value - value, zero(), fused(splat(momentum), value - old, old), old), count)


cdef inline Pair mean_and_inverse(const Op* op, const Chunk* chunk, Index unit, Index count) noexcept nogil:
    cdef const BatchNorm* norm = <const BatchNorm*>op.arguments
    cdef const Context* context = chunk.context
    cdef Index rows = batch_rows(op, context), c
    cdef vec mean = zero(), squares = zero(), first
    cdef Pair part
    if rows == 0:
        mean = load_up_to(norm.means + unit, count)
        return Pair(mean, inverse_deviation(load_up_to(norm.variances + unit, count), norm.epsilon))
    if chunk.follows:
        return load_pair(op, chunk - 1, BATCH_MEAN, unit)
    first = load(statistic(op, context.chunks, CHUNK_MEAN, unit))
    for c in range(1, context.batch_chunks):
        part = load_pair(op, &context.chunks[c], CHUNK_MEAN, unit)
        mean = fused(splat(context.chunks[c].rows), part.first - first, mean)
    mean = first + mean / splat(rows)
    for c in range(context.batch_chunks):
        part = load_pair(op, &context.chunks[c], CHUNK_MEAN, unit)
        squares += fused(splat(context.chunks[c].rows) * (part.first - mean), part.first - mean, part.second)
    if chunk == context.chunks and not context.repeats:
        track(norm.means + unit, mean + (squares - squares), norm.momentum, count)
        track(norm.variances + unit, squares / splat(rows - 1), norm.momentum, count)
    return Pair(mean, inverse_deviation(squares / splat(rows), norm.epsilon))


cdef inline void normalise(const Call* call, const Chunk* chunk, Span units, Epilogue epilogue) noexcept nogil:
    cdef const BatchNorm* norm = <const BatchNorm*>call.op.arguments
    cdef const real* weights = values_of(chunk, norm.affine.weight)
    cdef const real* biases = values_of(chunk, norm.affine.bias)
    cdef bint as_rows = call.layout == AS_ROWS
    cdef const real* x = chunk.space + (call.source.rows if as_rows else call.source.panel)
    cdef real* y = chunk.space + (call.target.rows if as_rows else call.target.panel)
    cdef Index rows = chunk.rows, stride = call.target.row_stride if as_rows else chunk.stride
    cdef Index unit = units.start, count, line, i
    cdef real means[LANES]
    cdef real gains[LANES]
    cdef vec mean, gain, bias
    cdef Pair found
    while unit < units.stop:
        count = min(units.stop - unit, <Index>LANES)
        found = mean_and_inverse(call.op, chunk, unit, count)
        if call.op.saved != ABSENT:
            store_pair(call.op, chunk, BATCH_MEAN, unit, found)
        mean, gain, bias = found.first, load(weights + unit) * found.second, load(biases + unit)
        store(means, mean)
        store(gains, gain)
        for line in range(rows if as_rows else 0):
            i = line * stride + unit
            store(y + i, after_epilogue(epilogue, fused(load(x + i) - mean, gain, bias), NULL, 0))
        for line in range(0 if as_rows else count):
            mean, gain, bias = splat(means[line]), splat(gains[line]), splat(biases[unit + line])
            i = (unit + line) * stride
            while i < (unit + line) * stride + rows:
                store(y + i, after_epilogue(epilogue, fused(load(x + i) - mean, gain, bias), NULL, 0))
                i += LANES
        unit += LANES


cdef void batch_norm_forward(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    if call.epilogue == RECTIFY:
        normalise(call, chunk, units, RECTIFY)
    else:
        normalise(call, chunk, units, KEEP)


cdef void chunk_delta_sums(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef const Op* op = call.op
    cdef Index unit = units.start
    cdef Pair sums
    while unit < units.stop:
        sums = sums_over_rows(
            chunk, panel_at(chunk, op.sources[0].panel, unit), opaque(panel_at(chunk, call.source.panel, unit)),
            statistic(op, chunk, BATCH_MEAN, unit), units.stop - unit,
        )
        sums.second *= load(statistic(op, chunk, BATCH_INVERSE, unit))
        store_pair(op, chunk, CHUNK_TOTAL, unit, sums)
        unit += LANES


cdef inline Pair mean_delta_sums(const Op* op, const Chunk* chunk, Index unit) noexcept nogil:
    """Each row has also moved the batch's mean and variance, and these are what that takes from its delta."""
    cdef Index rows = batch_rows(op, chunk.context), c
    cdef Pair total = Pair(zero(), zero()), part
    if rows == 0:
        return total
    if chunk.follows:
        return load_pair(op, chunk - 1, BATCH_TOTAL, unit)
    for c in range(chunk.context.batch_chunks):
        part = load_pair(op, &chunk.context.chunks[c], CHUNK_TOTAL, unit)
        total = Pair(total.first + part.first, total.second + part.second)
    total.second *= load(statistic(op, chunk, BATCH_INVERSE, unit))
    return Pair(total.first / splat(-rows), total.second / splat(-rows))


cdef inline void normalise_backward(const Call* call, const Chunk* chunk, Span units, bint masked) noexcept nogil:
    cdef const Op* op = call.op
    cdef const real* weights = values_of(chunk, (<const BatchNorm*>op.arguments).affine.weight)
    cdef const real* x = chunk.space + op.sources[0].panel
    cdef const real* deltas = chunk.space + call.source.panel
    cdef real* input_deltas = chunk.space + call.target.panel
    cdef const real* saved
    cdef Index rows = chunk.rows, stride = chunk.stride, jump = op.target.row_stride, unit, i
    cdef vec mean, gain, total, along, value
    for unit in range(units.start, units.stop):
        if unit % LANES == 0:
            store_pair(op, chunk, BATCH_TOTAL, unit, mean_delta_sums(op, chunk, unit))
        saved, i = statistic(op, chunk, BATCH_MEAN, unit), unit * stride
        mean, gain = splat(saved[0]), splat(saved[jump] * weights[unit])
        total, along = splat(saved[2 * jump]), splat(saved[3 * jump])
        while i < unit * stride + rows:
            value = gain * fused(load(x + i) - mean, along, load(deltas + i) + total)
            store(input_deltas + i, after_epilogue(MASK if masked else KEEP, value, x, i))
            i += LANES


cdef void batch_norm_backward(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    if call.epilogue == MASK:
        normalise_backward(call, chunk, units, True)
    else:
        normalise_backward(call, chunk, units, False)


cdef void saved_gradient(
    const ParameterBlock* block, const Chunk* chunk, real* gradient, Index stride, bint accumulate
) noexcept nogil:
    """The backward pass has summed both gradients already."""
    cdef const Op* op = block.call.op
    cdef bint is_bias = block.call.tensor.number == (<const BatchNorm*>op.arguments).affine.bias.number
    cdef const real* sums = statistic(op, chunk, CHUNK_TOTAL if is_bias else CHUNK_ALONG, 0)
    if accumulate:
        add_run(gradient, sums, block.columns)
    else:
        copy_values(sums, gradient, block.columns)


cdef int bind_batch_norm(Op* op, BoundOp given) except -1:
    cdef BatchNorm* norm = <BatchNorm*>given.arguments(sizeof(BatchNorm))
    norm.affine, norm.epsilon, norm.momentum = bind_affine(given), given.setting("epsilon"), given.setting("momentum")
    norm.means = given.array("running_mean", given.outputs)
    norm.variances = given.array("running_variance", given.outputs)
    op.whole_batch = True
    return given.require(given.inputs == given.outputs)


cdef int plan_batch_norm_forward(Plan plan, Op* op) except -1:
    cdef Buffer* x = op.sources[0]
    cdef Layout layout = AS_ROWS if x.layouts == AS_ROWS and op.target.delta == NULL else AS_PANEL
    plan.need(x, layout)
    if op.target.delta != NULL:
        op.saved = reserve(&plan.passes.space, STATISTICS * op.target.row_stride)
    if op.whole_batch:
        plan.add_unitwise(chunk_moments, "batch_moments", op, x, x)
    cdef Call* call = plan.add_unitwise(batch_norm_forward, "batch_norm", op, x, op.target)
    call.layout, call.takes_epilogue = layout, True
    if op.whole_batch:
        call.waits = ALL_ROWS
    plan.produce(op.target, layout)
    return 0


cdef int plan_batch_norm_backward(Plan plan, Op* op) except -1:
    cdef Affine affine = (<const BatchNorm*>op.arguments).affine
    cdef Buffer* x = op.sources[0]
    cdef Buffer* delta = op.target.delta
    cdef Call* call
    plan.need(delta, AS_PANEL)
    if op.learns:
        plan.add_unitwise(chunk_delta_sums, "batch_delta_sums", op, delta, delta)
        plan.add_gradient(saved_gradient, "saved_gradient", op, affine.weight, WHOLE_ROWS)
        plan.add_gradient(saved_gradient, "saved_gradient", op, affine.bias, WHOLE_ROWS)
    if x.delta != NULL:
        call = plan.add_unitwise(batch_norm_backward, "batch_norm_backward", op, delta, x.delta)
        if op.whole_batch:
            call.waits = ALL_ROWS
        if x.gate == MASK:
            call.epilogue, x.gate = MASK, KEEP
        plan.produce(x.delta, AS_PANEL)
    return 0


register_op("batch_norm", OpKind(
    bind=bind_batch_norm, plan_forward=plan_batch_norm_forward, plan_backward=plan_batch_norm_backward,
    arity=1, in_place=False, applies_gate=True,
))
