# Batch normalisation. By its running statistics it is a stage of a forward pass. By a batch's own it
# needs all rows at once, so it works on whole row-major matrices, whose columns the threads split.

cdef void running_norm_forward(const Net* net, int s, const Chunk* chunk, Span units) noexcept nogil:
    cdef const Stage* stage = &net.stages[s]
    cdef const real* x = chunk.space + net.places[s - 1].output
    cdef const real* means = <const real*>stage.table
    cdef real* y = chunk.space + net.places[s].output
    cdef real gains[LANES]
    cdef vec mean, gain, bias
    cdef Index unit, i
    for unit in range(units.start, units.stop):
        if unit % LANES == 0:
            store(gains, load(net.parameters + stage.weight + unit) * inverse_deviation(
                load_up_to(means + stage.outputs + unit, units.stop - unit), stage.epsilon
            ))
        mean, gain, bias = splat(means[unit]), splat(gains[unit % LANES]), splat(net.parameters[stage.bias + unit])
        i = unit * chunk.stride
        while i < unit * chunk.stride + chunk.rows:
            store(y + i, fused(load(x + i) - mean, gain, bias))
            i += LANES


cdef enum:
    NORM_VECTORS = 4  # of columns, side by side

cdef struct BatchNorm:
    Index rows, width
    double epsilon
    const real* x
    const real* dy  # or NULL for the forward pass
    const real* parameters  # weight, then bias
    real* statistics  # mean, variance and inverse deviation
    real* result  # y or dx
    real* gradient  # laid out like the parameters


cdef inline void standardise(BatchNorm job, Index column, Index lanes, int vectors) noexcept nogil:
    cdef vec mean[NORM_VECTORS]
    cdef vec spread[NORM_VECTORS]
    cdef vec bias[NORM_VECTORS]
    cdef vec value
    cdef Index row, i
    cdef int j
    for j in range(vectors):
        mean[j] = spread[j] = zero()
    for row in range(job.rows):
        for j in range(vectors):
            mean[j] += load_up_to(job.x + row * job.width + column + j * LANES, lanes)
    for j in range(vectors):
        mean[j] /= splat(job.rows)
    for row in range(job.rows):
        for j in range(vectors):
            value = load_up_to(job.x + row * job.width + column + j * LANES, lanes) - mean[j]
            spread[j] = fused(value, value, spread[j])
    for j in range(vectors):
        i, value = column + j * LANES, spread[j] / splat(job.rows)
        spread[j], bias[j] = inverse_deviation(value, job.epsilon), load_up_to(job.parameters + job.width + i, lanes)
        store_up_to(job.statistics + i, mean[j], lanes)
        store_up_to(job.statistics + job.width + i, value, lanes)
        store_up_to(job.statistics + 2 * job.width + i, spread[j], lanes)
        spread[j] *= load_up_to(job.parameters + i, lanes)
    for row in range(job.rows):
        for j in range(vectors):
            i = row * job.width + column + j * LANES
            store_up_to(job.result + i, fused(load_up_to(job.x + i, lanes) - mean[j], spread[j], bias[j]), lanes)


cdef inline void standardise_backward(BatchNorm job, Index column, Index lanes, int vectors) noexcept nogil:
    cdef vec mean[NORM_VECTORS]
    cdef vec along[NORM_VECTORS]
    cdef vec total[NORM_VECTORS]
    cdef vec gain[NORM_VECTORS]
    cdef vec value
    cdef Index row, i
    cdef int j
    for j in range(vectors):
        mean[j], along[j], total[j] = load_up_to(job.statistics + column + j * LANES, lanes), zero(), zero()
    for row in range(job.rows):
        for j in range(vectors):
            i = row * job.width + column + j * LANES
            value = load_up_to(job.dy + i, lanes)
            along[j], total[j] = fused(value, load_up_to(job.x + i, lanes) - mean[j], along[j]), total[j] + value
    for j in range(vectors):
        i = column + j * LANES
        value = load_up_to(job.statistics + 2 * job.width + i, lanes)
        store_up_to(job.gradient + i, along[j] * value, lanes)
        store_up_to(job.gradient + job.width + i, total[j], lanes)
        along[j], total[j] = along[j] * value * value / splat(-job.rows), total[j] / splat(job.rows)
        gain[j] = value * load_up_to(job.parameters + i, lanes)
    for row in range(job.rows):
        for j in range(vectors):
            i = row * job.width + column + j * LANES
            value = fused(load_up_to(job.x + i, lanes) - mean[j], along[j], load_up_to(job.dy + i, lanes) - total[j])
            store_up_to(job.result + i, gain[j] * value, lanes)


cdef inline void batch_norm_columns(const BatchNorm* job, Index column, Index lanes, int vectors) noexcept nogil:
    if job.dy == NULL:
        standardise(job[0], column, lanes, vectors)
    else:
        standardise_backward(job[0], column, lanes, vectors)


cdef void batch_norm_share(void* pointer, Member* member) noexcept nogil:
    cdef const BatchNorm* job = <BatchNorm*>pointer
    cdef Span mine = share(job.width, member.rank, member.size, LINE)
    while mine.start + NORM_VECTORS * LANES <= mine.stop:
        batch_norm_columns(job, mine.start, LANES, NORM_VECTORS)
        mine.start += NORM_VECTORS * LANES
    while mine.start < mine.stop:
        batch_norm_columns(job, mine.start, mine.stop - mine.start, 1)
        mine.start += LANES


def batch_norm(
    cnp.ndarray x, cnp.ndarray dy, cnp.ndarray parameters, double epsilon, cnp.ndarray statistics,
    cnp.ndarray gradient, int threads,
):
    """Without dy, set the statistics and return y. With it, set the gradient and return dx."""
    cdef Index size = cnp.PyArray_SIZE(x), rows = len(x), width = size // rows
    cdef cnp.ndarray result = like(x)
    cdef BatchNorm job = BatchNorm(
        rows, width, epsilon, reals(x, size), reals(dy, size), reals(parameters, 2 * width),
        reals(statistics, 3 * width), reals(result, size), reals(gradient, 2 * width),
    )
    run_on_values(batch_norm_share, &job, 6.0 * size, threads)
    return result
