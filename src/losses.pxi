# Losses on one vector of rows. Each returns the rows' losses and overwrites the scores with the
# loss's gradient times `weight`. mlp_fast/losses.py has the definitions.

cdef enum LossCode:
    GIVEN  # the targets are the gradient itself
    MSE
    ABSOLUTE
    HUBER
    POISSON
    BINARY_CROSS_ENTROPY
    CROSS_ENTROPY
    QUANTILE
    GAUSSIAN

LOSSES = (
    None, "mse", "absolute", "huber", "poisson", "binary_cross_entropy", "cross_entropy", "quantile", "gaussian"
)

cdef enum:
    SCORE_ROWS = 16  # threads that share a chunk split its loss into runs of so many rows
    CHUNK_SUMS = CHUNK_ROWS // SCORE_ROWS

cdef struct Loss:
    LossCode code
    const real* settings  # the label smoothing, Huber's delta or the quantiles
    Index setting_count
    Index targets  # columns of y

cdef struct Scores:
    real* values
    const real* targets
    Index outputs, stride

ctypedef Pair (*Elementwise)(vec score, vec target, vec setting) noexcept nogil


cdef inline Pair squared_error(vec score, vec target, vec setting) noexcept nogil:
    cdef vec error = score - target
    return Pair(splat(0.5) * error * error, error)


cdef inline Pair absolute_error(vec score, vec target, vec setting) noexcept nogil:
    return Pair(magnitude(score - target), sign(score - target))


cdef inline Pair huber(vec score, vec target, vec setting) noexcept nogil:
    cdef vec error = score - target
    cdef vec clipped = at_most(at_least(error, -setting), setting)
    return Pair(clipped * fused(splat(-0.5), clipped, error), clipped)


cdef inline Pair poisson(vec score, vec target, vec setting) noexcept nogil:
    cdef vec rate = exp(score)
    return Pair(fused(-target, score, rate), rate - target)


cdef inline Pair binary_cross_entropy(vec score, vec target, vec setting) noexcept nogil:
    cdef Pair soft = softplus(score, setting)
    target = fused(setting, splat(0.5) - target, target)
    return Pair(fused(-target, score, soft.value), soft.slope - target)


cdef inline vec summed(Elementwise function, Scores z, vec setting, vec weight) noexcept nogil:
    cdef vec total = zero()
    cdef Pair result
    cdef Index unit
    for unit in range(z.outputs):
        result = function(load(z.values + unit * z.stride), load(z.targets + unit * z.stride), setting)
        total += result.value
        store(z.values + unit * z.stride, result.slope * weight)
    return total


cdef inline vec largest(const real* values, Index count, Index stride) noexcept nogil:
    cdef vec top = load(values)
    cdef Index unit
    for unit in range(1, count):
        top = at_least(top, load(values + unit * stride))
    return top


cdef inline vec class_share(Scores z, Index unit, bint indexed, vec smoothing) noexcept nogil:
    cdef vec hard
    if indexed:
        hard = if_equal(load(z.targets), splat(unit), one(), zero())
    else:
        hard = load(z.targets + unit * z.stride)
    return fused(hard, one() - smoothing, smoothing / splat(z.outputs))


cdef inline vec cross_entropy(Scores z, bint indexed, vec smoothing, vec weight) noexcept nogil:
    cdef vec top = largest(z.values, z.outputs, z.stride), total = zero(), expected = zero(), value
    cdef Index unit
    for unit in range(z.outputs):
        value = load(z.values + unit * z.stride) - top
        expected = fused(class_share(z, unit, indexed, smoothing), value, expected)
        value = exp_negative(value)
        total += value
        store(z.values + unit * z.stride, value)
    cdef vec inverse = one() / total
    for unit in range(z.outputs):
        value = fused(load(z.values + unit * z.stride), inverse, -class_share(z, unit, indexed, smoothing))
        store(z.values + unit * z.stride, value * weight)
    return log_large(total) - expected


cdef inline vec quantile(Scores z, const real* levels, Index count, vec weight) noexcept nogil:
    cdef vec total = zero(), error, slope
    cdef Index unit
    for unit in range(z.outputs):
        error = load(z.values + unit * z.stride) - load(z.targets + unit // count * z.stride)
        slope = if_less(zero(), error, one(), zero()) - splat(levels[unit % count])
        total = fused(error, slope, total)
        store(z.values + unit * z.stride, slope * weight)
    return total


cdef inline vec gaussian(Scores z, vec weight) noexcept nogil:
    cdef vec total = zero(), error, scaled
    cdef real* log_variance
    cdef Index unit
    for unit in range(z.outputs // 2):
        log_variance = z.values + (unit + z.outputs // 2) * z.stride
        error = load(z.values + unit * z.stride) - load(z.targets + unit * z.stride)
        scaled = error * exp(-load(log_variance))
        total += fused(error, scaled, load(log_variance))
        store(z.values + unit * z.stride, scaled * weight)
        store(log_variance, splat(0.5) * fused(-error, scaled, one()) * weight)
    return splat(0.5) * total


cdef vec row_losses(const Loss* loss, Scores z, vec weight) noexcept nogil:
    cdef vec setting = splat(loss.settings[0])
    if loss.code == MSE:
        return summed(squared_error, z, setting, weight)
    if loss.code == ABSOLUTE:
        return summed(absolute_error, z, setting, weight)
    if loss.code == HUBER:
        return summed(huber, z, setting, weight)
    if loss.code == POISSON:
        return summed(poisson, z, setting, weight)
    if loss.code == BINARY_CROSS_ENTROPY:
        return summed(binary_cross_entropy, z, setting, weight)
    if loss.code == CROSS_ENTROPY:
        return cross_entropy(z, loss.targets == 1, setting, weight)
    if loss.code == QUANTILE:
        return quantile(z, loss.settings, loss.setting_count, weight)
    return gaussian(z, weight)


cdef int describe_loss(tuple description, Index outputs, Loss* loss) except -1:
    """Read (name, settings, columns of y), and make sure that no panel would be overrun."""
    name, settings, loss.targets = description
    loss.code = LOSSES.index(name)
    loss.setting_count = len(settings)
    loss.settings = <const real*>buffer_of(settings, REAL_TYPE, 1)
    cdef Index per_target = loss.setting_count if loss.code == QUANTILE else 2 if loss.code == GAUSSIAN else 1
    if loss.targets * per_target != outputs and not (loss.code == CROSS_ENTROPY and loss.targets == 1):
        raise ValueError("the kernels were given a loss that does not suit the outputs")
    return 0


cdef void read_targets(
    const Net* net, const Loss* loss, const Data* data, const Chunk* chunk, Span columns
) noexcept nogil:
    """Into the spare panel; or, if they are the gradient, where that belongs."""
    cdef const Place* place = &net.places[net.last]
    cdef Index panel = place.output if loss.code == GIVEN else net.spare
    if loss.targets > 1:
        read_panel(&data.y, data, chunk, place, panel, columns, False)
    elif columns.start < columns.stop:
        read_column(&data.y, data, chunk, chunk.space + panel)


cdef void score_rows(
    const Net* net, const Loss* loss, const Data* data, const Chunk* chunk, Span rows, double scale, double* sums
) noexcept nogil:
    """Add the weighted losses of each SCORE_ROWS rows to a sum. Their scores become `scale` times the gradient."""
    cdef Index outputs = net.stages[net.last].outputs, row = rows.start, i
    cdef real* scores = chunk.space + net.places[net.last].output
    cdef real weights[LANES]
    cdef vec weight = one(), values
    while row < rows.stop:
        if data.weights != NULL:
            for i in range(min(rows.stop - row, <Index>LANES)):
                weights[i] = data.weights[source_row(data, chunk.first + row + i)]
            weight = load_up_to(weights, rows.stop - row)
        values = weight * row_losses(
            loss, Scores(scores + row, chunk.space + net.spare + row, outputs, chunk.stride), weight * splat(scale)
        )
        sums[row // SCORE_ROWS] += sum_lanes(if_less(lane_numbers(), splat(rows.stop - row), values, zero()))
        row += LANES
