# Losses on one vector of rows. Each returns the rows' losses and overwrites the scores with the
# loss's gradient, both weighted. mlp_fast/_losses has the definitions.

cimport numpy as cnp

from platform.indexing cimport Index, Span
from platform.system cimport atomic_add
from program.types cimport AS_PANEL, BY_ROWS, TARGETS, WEIGHTS, Buffer, Call, Chunk, Context, Origin
from simd.arrays cimport array_data, real_type
from simd.vector cimport (
    LANES, at_least, at_most, fused, if_equal, if_less, lane_numbers, load, magnitude, one, real, sign, splat, store,
    sum_lanes, vec, zero,
)
# from platform/tuning.pxi use CHUNK_ROWS
# from simd/elementary.pxi use Dual, exp, exp_negative, log_large
# from program/planner.pxi use Plan
# from ops/activation.pxi use softplus

cpdef enum LossCode:  # Python's names, in upper case
    MSE
    ABSOLUTE
    HUBER
    POISSON
    BINARY_CROSS_ENTROPY
    CROSS_ENTROPY
    QUANTILE
    GAUSSIAN

cdef enum:
    LOSS_ROWS = 16  # threads that share a chunk split its loss into runs of so many rows
    CHUNK_SUMS = CHUNK_ROWS // LOSS_ROWS

cdef struct Loss:
    LossCode code
    const real* settings  # the label smoothing, Huber's delta or the quantiles
    Index setting_count
    Index targets  # columns of y

cdef struct Scores:
    real* values
    const real* targets
    const real* weights
    Index outputs, stride
    Index weight_stride  # from target to target: 0 if a row has one weight
    real scale  # of the gradient

ctypedef Dual (*Elementwise)(vec score, vec target, vec setting) noexcept nogil


cdef inline Dual squared_error(vec score, vec target, vec setting) noexcept nogil:
    cdef vec error = score - target
    return Dual(splat(0.5) * error * error, error)


cdef inline Dual absolute_error(vec score, vec target, vec setting) noexcept nogil:
    return Dual(magnitude(score - target), sign(score - target))


cdef inline Dual huber(vec score, vec target, vec setting) noexcept nogil:
    cdef vec error = score - target
    cdef vec clipped = at_most(at_least(error, -setting), setting)
    return Dual(clipped * fused(splat(-0.5), clipped, error), clipped)


cdef inline Dual poisson(vec score, vec target, vec setting) noexcept nogil:
    cdef vec rate = exp(score)
    return Dual(fused(-target, score, rate), rate - target)


cdef inline Dual binary_cross_entropy(vec score, vec target, vec setting) noexcept nogil:
    cdef Dual soft = softplus(score, setting)
    target = fused(setting, splat(0.5) - target, target)
    return Dual(fused(-target, score, soft.value), soft.slope - target)


cdef inline vec weight_of(Scores z, Index target) noexcept nogil:
    return load(z.weights + target * z.weight_stride)


cdef inline vec summed(Elementwise function, Scores z, vec setting) noexcept nogil:
    cdef vec total = zero()
    cdef Dual result
    cdef Index unit
    for unit in range(z.outputs):
        result = function(load(z.values + unit * z.stride), load(z.targets + unit * z.stride), setting)
        total = fused(result.value, weight_of(z, unit), total)
        store(z.values + unit * z.stride, result.slope * (weight_of(z, unit) * splat(z.scale)))
    return total


cdef inline vec top_score(const real* values, Index count, Index stride) noexcept nogil:
    cdef vec top = load(values)
    cdef Index unit
    for unit in range(1, count):
        top = at_least(top, load(values + unit * stride))
    return top


cdef inline vec class_probability(Scores z, Index unit, bint indexed, vec smoothing) noexcept nogil:
    cdef vec hard
    if indexed:
        hard = if_equal(load(z.targets), splat(unit), one(), zero())
    else:
        hard = load(z.targets + unit * z.stride)
    return fused(hard, one() - smoothing, smoothing / splat(z.outputs))


cdef inline vec cross_entropy(Scores z, bint indexed, vec smoothing) noexcept nogil:
    cdef vec top = top_score(z.values, z.outputs, z.stride), total = zero(), expected = zero(), value
    cdef Index unit
    for unit in range(z.outputs):
        value = load(z.values + unit * z.stride) - top
        expected = fused(class_probability(z, unit, indexed, smoothing), value, expected)
        value = exp_negative(value)
        total += value
        store(z.values + unit * z.stride, value)
    cdef vec inverse = one() / total, weight = weight_of(z, 0) * splat(z.scale)
    for unit in range(z.outputs):
        value = fused(load(z.values + unit * z.stride), inverse, -class_probability(z, unit, indexed, smoothing))
        store(z.values + unit * z.stride, value * weight)
    return (log_large(total) - expected) * weight_of(z, 0)


cdef inline vec quantile(Scores z, const real* levels, Index count) noexcept nogil:
    cdef vec total = zero(), error, slope
    cdef Index unit
    for unit in range(z.outputs):
        error = load(z.values + unit * z.stride) - load(z.targets + unit // count * z.stride)
        slope = (if_less(zero(), error, one(), zero()) - splat(levels[unit % count])) * weight_of(z, unit // count)
        total = fused(error, slope, total)
        store(z.values + unit * z.stride, slope * splat(z.scale))
    return total


cdef inline vec gaussian(Scores z) noexcept nogil:
    cdef vec total = zero(), error, scaled, weight
    cdef real* log_variance
    cdef Index unit
    for unit in range(z.outputs // 2):
        log_variance = z.values + (unit + z.outputs // 2) * z.stride
        error = load(z.values + unit * z.stride) - load(z.targets + unit * z.stride)
        scaled = error * exp(-load(log_variance))
        total = fused(fused(error, scaled, load(log_variance)), weight_of(z, unit), total)
        weight = weight_of(z, unit) * splat(z.scale)
        store(z.values + unit * z.stride, scaled * weight)
        store(log_variance, splat(0.5) * fused(-error, scaled, one()) * weight)
    return splat(0.5) * total


cdef inline vec row_losses(const Loss* loss, Scores z) noexcept nogil:
    cdef vec setting = splat(loss.settings[0])
    if loss.code == MSE:
        return summed(squared_error, z, setting)
    if loss.code == ABSOLUTE:
        return summed(absolute_error, z, setting)
    if loss.code == HUBER:
        return summed(huber, z, setting)
    if loss.code == POISSON:
        return summed(poisson, z, setting)
    if loss.code == BINARY_CROSS_ENTROPY:
        return summed(binary_cross_entropy, z, setting)
    if loss.code == CROSS_ENTROPY:
        return cross_entropy(z, loss.targets == 1, setting)
    if loss.code == QUANTILE:
        return quantile(z, loss.settings, loss.setting_count)
    return gaussian(z)


cdef inline void add_losses(const Chunk* chunk, Index row, Index stop, vec losses) noexcept nogil:
    cdef double total = sum_lanes(if_less(lane_numbers(), splat(stop - row), losses, zero()))
    chunk.loss_sums[row // LOSS_ROWS] += total
    if total - total != 0 and chunk.context.overflows != NULL:
        atomic_add(chunk.context.overflows, 1)


cdef void apply_loss(const Call* call, const Chunk* chunk, Span rows) noexcept nogil:
    """Add the weighted losses of each LOSS_ROWS rows to a sum, and turn their scores into the gradient."""
    cdef const Context* context = chunk.context
    cdef Index row = rows.start
    cdef real ones[LANES]
    cdef Scores z = Scores(NULL, NULL, &ones[0], call.target.width, chunk.stride, 0, <real>context.loss_scale)
    store(ones, one())
    if call.other != NULL and call.other.width > 1:
        z.weight_stride = chunk.stride
    while row < rows.stop:
        z.values, z.targets = chunk.space + call.target.panel + row, chunk.space + call.source.panel + row
        if call.other != NULL:
            z.weights = chunk.space + call.other.panel + row
        add_losses(chunk, row, rows.stop, row_losses(<const Loss*>context.ending, z))
        row += LANES


cdef Buffer* plan_reading(Plan plan, Origin origin, Index columns) except NULL:
    cdef Buffer* buffer = plan.new_buffer(columns)
    buffer.origin = origin
    plan.need(buffer, AS_PANEL)
    return buffer


cdef int plan_loss(Plan plan) except -1:
    cdef Buffer* weights = NULL
    plan.need(plan.output, AS_PANEL)
    cdef Buffer* targets = plan_reading(plan, TARGETS, plan.request.targets)
    if plan.request.weights:
        weights = plan_reading(plan, WEIGHTS, plan.request.weights)
    plan.add_call(apply_loss, "loss", NULL, targets, plan.output, BY_ROWS).other = weights
    if plan.output.delta != NULL:
        plan.produce(plan.output.delta, AS_PANEL)
    return 0


cdef class BoundLoss:
    """A built-in loss and its settings."""

    cdef Loss loss
    cdef cnp.ndarray settings

    def __cinit__(self, str name, cnp.ndarray settings):
        self.settings = settings
        self.loss = Loss(LossCode[name.upper()], <const real*>array_data(settings, real_type(), 1), len(settings), 0)

    cdef bint suits(self, Index outputs, Index targets) noexcept:
        cdef LossCode code = self.loss.code
        cdef Index per_target = self.loss.setting_count if code == QUANTILE else 2 if code == GAUSSIAN else 1
        return targets * per_target == outputs or (code == CROSS_ENTROPY and targets == 1)

    cdef Loss for_targets(self, Index outputs, Index targets) except *:
        """Makes sure that no panel would be overrun."""
        cdef Loss loss = self.loss
        if not self.suits(outputs, targets):
            raise ValueError("the kernels were given a loss that does not suit the outputs")
        loss.targets = targets
        return loss
