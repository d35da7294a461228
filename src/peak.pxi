# The machine's limit: multiply-adds that touch nothing but registers.

cdef enum:
    CHAINS = 12

cdef struct Peak:
    Index rounds
    real factor
    bint paired
    double sink[MAX_THREADS]


cdef inline double run_chains(MultiplyAdd term, const Peak* job) noexcept nogil:
    cdef vec sums[CHAINS]
    cdef vec factor = splat(job.factor)
    cdef Index _round
    cdef int i
    for i in range(CHAINS):
        sums[i] = splat(i)
    for _round in range(job.rounds):
        for i in range(CHAINS):
            sums[i] = term(factor, factor, sums[i])
    for i in range(1, CHAINS):
        sums[0] += sums[i]
    return sum_lanes(sums[0])


cdef void multiply_add_in_registers(void* pointer, Member* member) noexcept nogil:
    cdef Peak* job = <Peak*>pointer
    job.sink[member.rank] = run_chains(fused_pairs, job) if job.paired else run_chains(fused, job)


cdef double slot_nanoseconds() noexcept nogil:
    """What one multiply-add takes on this core, just now."""
    cdef Peak job
    cdef Member member = Member(0, 1, NULL, 0, 0)
    job.rounds, job.factor, job.paired = 400, 0.5, False
    cdef int64_t start = nanoseconds()
    multiply_add_in_registers(opaque(<real*>&job), &member)
    return (nanoseconds() - start) / <double>(CHAINS * job.rounds)


def peak_flops(int threads, Index rounds=5_000_000, bint bfloat16=False):
    """Floating-point operations per second that `threads` threads reach. `bfloat16` is for a CPU that has it."""
    cdef Peak job
    job.rounds, job.factor, job.paired = rounds, 0.5, HAS_PAIRS and bfloat16
    cdef int64_t start = nanoseconds()
    cdef int64_t arrivals = 0
    cdef int64_t busy[MAX_THREADS]
    threads = thread_limit(threads)
    with nogil, parallel(num_threads=threads):
        serve_timed(multiply_add_in_registers, &job, &arrivals, busy)
    return 2e9 * (LANES << job.paired) * CHAINS * rounds * threads / (nanoseconds() - start)
