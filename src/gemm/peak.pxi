# The machine's limit: multiply-adds that touch nothing but registers.

from cython.parallel cimport parallel
from libc.stdint cimport int64_t

from platform.indexing cimport Index
from platform.system cimport nanoseconds
from simd.vector cimport HAS_PAIRS, LANES, fused, fused_pairs, opaque, real, splat, sum_lanes, vec
# from platform/team.pxi use MAX_THREADS, Thread, run_thread_timed, thread_limit
# from gemm/tile.pxi use MultiplyAdd

cdef enum:
    CHAINS = 12

cdef struct Peak:
    Index repeats
    real factor
    bint paired
    double sink[MAX_THREADS]


cdef inline double run_chains(MultiplyAdd term, const Peak* job) noexcept nogil:
    cdef vec sums[CHAINS]
    cdef vec factor = splat(job.factor)
    cdef Index _repeat
    cdef int i
    for i in range(CHAINS):
        sums[i] = splat(i)
    for _repeat in range(job.repeats):
        for i in range(CHAINS):
            sums[i] = term(factor, factor, sums[i])
    for i in range(1, CHAINS):
        sums[0] += sums[i]
    return sum_lanes(sums[0])


cdef void multiply_add_in_registers(void* pointer, Thread* thread) noexcept nogil:
    cdef Peak* job = <Peak*>pointer
    job.sink[thread.rank] = run_chains(fused_pairs, job) if job.paired else run_chains(fused, job)


cdef double fma_nanoseconds() noexcept nogil:
    """What one multiply-add takes on this core, just now."""
    cdef Peak job
    cdef Thread thread = Thread(0, 1, NULL, 0, 0)
    job.repeats, job.factor, job.paired = 400, 0.5, False
    cdef int64_t start = nanoseconds()
    multiply_add_in_registers(opaque(<real*>&job), &thread)
    return (nanoseconds() - start) / <double>(CHAINS * job.repeats)


def peak_flops(int threads, Index repeats=5_000_000, bint bfloat16=False):
    """Floating-point operations per second that `threads` threads reach. `bfloat16` is for a CPU that has it."""
    cdef Peak job
    job.repeats, job.factor, job.paired = repeats, 0.5, HAS_PAIRS and bfloat16
    cdef int64_t start = nanoseconds()
    cdef int64_t arrivals = 0
    cdef int64_t busy[MAX_THREADS]
    threads = thread_limit(threads)
    with nogil, parallel(num_threads=threads):
        run_thread_timed(multiply_add_in_registers, &job, &arrivals, busy)
    return 2e9 * (LANES << job.paired) * CHAINS * repeats * threads / (nanoseconds() - start)
