# The forward pass over many rows.

from libc.stdint cimport int64_t

from platform.indexing cimport Index, Span, ceil_div, partition, round_up
from platform.system cimport atomic_add
from program.types cimport Chunk, Context
from simd.vector cimport LANES, real
# from platform/tuning.pxi use CHUNK_ROWS, tuning
# from platform/team.pxi use Thread
# from program/planner.pxi use Passes
# from losses/losses.pxi use LOSS_ROWS
# from runtime/passes.pxi use ThreadGroup, join_group, run_alone, run_calls

cdef enum:
    MAX_CHUNKS = 64  # that a team shares

cdef struct Prediction:
    Context context
    Passes passes
    double* loss_sums  # one for each LOSS_ROWS rows, if it ends in the loss
    real* space
    Index total  # chunks
    Span chunks  # to do in this run
    bint shared  # whether the team works on all chunks together
    int64_t step
    int team  # the threads that the last run got
    int64_t padding[8]
    int64_t taken


cdef inline Index chunks_for(Index rows, int threads, Index parameters) noexcept nogil:
    """Smaller chunks give the same bits, and may give each thread as many."""
    cdef Index fewest = ceil_div(rows, CHUNK_ROWS), even = round_up(fewest, threads)
    if ceil_div(rows, CHUNK_ROWS // 2) < even or (fewest < threads and parameters > tuning.half_chunk_parameters):
        return fewest
    return even


cdef inline Chunk chunk_number(Prediction* job, Index number, Index workspace) noexcept nogil:
    cdef Span rows = partition(job.context.data.count, number, job.total, LOSS_ROWS)
    cdef Index count = rows.stop - rows.start
    cdef double* sums = NULL
    if job.loss_sums != NULL:
        sums = job.loss_sums + rows.start // LOSS_ROWS
    return Chunk(
        &job.context, job.space + workspace * job.passes.space, rows.start, count, round_up(count, LANES), rows.start,
        job.step, sums, False,
    )


cdef void prediction_worker(void* pointer, Thread* thread) noexcept nogil:
    cdef Prediction* job = <Prediction*>pointer
    cdef Index count = job.chunks.stop - job.chunks.start, c
    cdef Index helping = max(1, count // (16 * thread.size)), start = thread.rank * helping
    cdef Chunk chunks[MAX_CHUNKS]
    cdef ThreadGroup group
    if thread.rank == 0:
        job.team = thread.size
    if job.shared:
        for c in range(count):
            chunks[c] = chunk_number(job, job.chunks.start + c, c)
        group = join_group(chunks, count, thread)
        run_calls(job.passes.forward, &group)
        return
    # Threads help themselves to more, so that a slow core holds nobody up.
    while start < count:
        for c in range(start, min(start + helping, count)):
            chunks[0] = chunk_number(job, job.chunks.start + c, thread.rank)
            run_alone(job.passes.forward, chunks)
        start = thread.size * helping + atomic_add(&job.taken, helping)
