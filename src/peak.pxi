# The machine's limit: multiply-adds that touch nothing but registers.

cdef enum:
    CHAINS = 12

cdef struct Peak:
    Index rounds
    real factor
    double sink[MAX_THREADS]


cdef void multiply_add_in_registers(void* pointer, Member* member) noexcept nogil:
    cdef Peak* job = <Peak*>pointer
    cdef vec sums[CHAINS]
    cdef vec factor = splat(job.factor)
    cdef Index _round
    cdef int i
    for i in range(CHAINS):
        sums[i] = splat(i)
    for _round in range(job.rounds):
        for i in range(CHAINS):
            sums[i] = fused(sums[i], factor, factor)
    for i in range(1, CHAINS):
        sums[0] += sums[i]
    job.sink[member.rank] = sum_lanes(sums[0])


def peak_flops(int threads, Index rounds=5_000_000):
    """Floating-point operations per second that `threads` threads reach."""
    cdef Peak job
    job.rounds, job.factor = rounds, 0.5
    cdef int64_t start = nanoseconds()
    cdef int64_t arrivals = 0
    cdef int64_t busy[MAX_THREADS]
    threads = thread_limit(threads)
    with nogil, parallel(num_threads=threads):
        serve_timed(multiply_add_in_registers, &job, &arrivals, busy)
    return 2e9 * LANES * CHAINS * rounds * threads / (nanoseconds() - start)
