# Batch normalisation by a batch's own statistics. It needs all rows at once, so it runs between two segments
# of a program, on whole row-major matrices whose columns the threads split.

cimport numpy as cnp

from platform.indexing cimport Index, Span, partition
from simd.arrays cimport empty_like, real_data
from simd.vector cimport LANES, LINE, fused, load_up_to, real, splat, store_up_to, vec, zero
# from platform/team.pxi use Thread, run_on_values
# from ops/shared.pxi use inverse_deviation

cdef enum:
    NORM_VECTORS = 4  # of columns, side by side

cdef struct Standardisation:
    Index rows, width
    double epsilon
    const real* x
    const real* dy  # or NULL for the forward pass
    const real* parameters  # weight, then bias
    real* statistics  # mean, variance and inverse deviation
    real* result  # y or dx
    real* gradient  # laid out like the parameters


cdef inline void standardise(Standardisation job, Index column, Index lanes, int vectors) noexcept nogil:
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


cdef inline void standardise_backward(Standardisation job, Index column, Index lanes, int vectors) noexcept nogil:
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


cdef inline void batch_norm_columns(const Standardisation* job, Index column, Index lanes, int vectors) noexcept nogil:
    if job.dy == NULL:
        standardise(job[0], column, lanes, vectors)
    else:
        standardise_backward(job[0], column, lanes, vectors)


cdef void batch_norm_worker(void* pointer, Thread* thread) noexcept nogil:
    cdef const Standardisation* job = <Standardisation*>pointer
    cdef Span mine = partition(job.width, thread.rank, thread.size, LINE)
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
    cdef cnp.ndarray result = empty_like(x)
    cdef Standardisation job = Standardisation(
        rows, width, epsilon, real_data(x, size), real_data(dy, size), real_data(parameters, 2 * width),
        real_data(statistics, 3 * width), real_data(result, size), real_data(gradient, 2 * width),
    )
    run_on_values(batch_norm_worker, &job, 6.0 * size, threads)
    return result
