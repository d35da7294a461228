# An optimizer's step on a gradient that Python has put together.

cimport numpy as cnp
from libc.stdint cimport int64_t

from platform.indexing cimport Index, Span, ceil_div, partition
from simd.arrays cimport real_data
from simd.vector cimport LANES, real
# from platform/tuning.pxi use UPDATE_WORK
# from platform/team.pxi use Thread, run_released, threads_for
# from optimizers/update.pxi use Gradient, Optimizer, StepSettings, describe_optimizer, settings_at, update_parameters

cdef enum:
    FLAT_BLOCK = 4096

cdef struct FlatUpdate:
    Optimizer optimizer
    StepSettings settings
    real* gradient
    Index start, stop
    bint penalised
    double* penalties


cdef void update_worker(void* pointer, Thread* thread) noexcept nogil:
    cdef FlatUpdate* job = <FlatUpdate*>pointer
    cdef Span blocks = partition(ceil_div(job.stop - job.start, FLAT_BLOCK), thread.rank, thread.size, 1)
    cdef Index block, start
    for block in range(blocks.start, blocks.stop):
        start = job.start + block * FLAT_BLOCK
        job.penalties[block] = update_parameters(
            &job.optimizer, &job.settings, start, min(job.stop - start, <Index>FLAT_BLOCK),
            Gradient(job.gradient + start, 1, 0, 0, 0), job.penalised,
        )


def update_arrays(
    dict given, cnp.ndarray parameters, tuple moments, cnp.ndarray gradient, spans, double rate, int64_t count,
    double penalty_scale, int threads,
):
    """One step on the (start, stop, penalised) spans of flat arrays, without clipping. Returns the penalty."""
    cdef Index size = cnp.PyArray_SIZE(parameters), blocks = ceil_div(size, FLAT_BLOCK), block
    cdef cnp.ndarray penalties = cnp.PyArray_EMPTY(1, <cnp.npy_intp*>&blocks, cnp.NPY_FLOAT64, 0)
    cdef FlatUpdate job
    cdef double penalty = 0, work
    cdef int team
    describe_optimizer(given, parameters, size, moments, &job.optimizer)
    job.settings, job.gradient = settings_at(&job.optimizer, rate, count, penalty_scale), real_data(gradient, size)
    job.penalties = <double*>cnp.PyArray_DATA(penalties)
    for job.start, job.stop, job.penalised in spans:
        if not 0 <= job.start <= job.stop <= size:
            raise IndexError("the kernels were given a span outside the parameters")
        work = <double>UPDATE_WORK * (job.stop - job.start) / LANES
        team = threads_for(work / 8, threads)  # most of the time goes on fetching, which a thread adds to
        run_released(update_worker, &job, team, work)
        for block in range(ceil_div(job.stop - job.start, FLAT_BLOCK)):
            penalty += job.penalties[block]
    return penalty
