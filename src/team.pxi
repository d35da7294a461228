# Running one function on a team of threads.
#
# Results never depend on a team's size, so the size is free to follow the machine's load: a team
# that had to wait for a descheduled member is followed by smaller ones for a while.

from cython.parallel cimport parallel

cdef extern from "platform.h" nogil:
    enum:
        FLUSH_SUBNORMALS
    uint64_t float_mode()
    void set_float_mode(uint64_t mode)
    void relax()
    int sched_yield()
    int64_t nanoseconds()
    int64_t atomic_add(int64_t* counter, int64_t amount)
    int64_t atomic_read(int64_t* counter)
    int omp_get_max_threads()
    int omp_get_num_procs()
    int omp_get_num_threads()
    int omp_get_thread_limit()
    int omp_get_thread_num()

cdef enum:
    MAX_THREADS = 256
    SPINS = 600  # polls of a barrier before giving the core away
    MILLISECOND = 1_000_000
    WAKE_WORK = 1_000_000  # slots that are worth waking a sleeping thread for

cdef struct Member:
    int rank, size
    int64_t* arrivals  # shared: how often any member has reached a barrier
    int64_t expected
    int64_t stalled  # nanoseconds spent in long waits

ctypedef void (*Work)(void* job, Member* member) noexcept nogil

# Shared by all callers without a lock: a lost write costs a little speed, no more.
cdef struct Load:
    int64_t last_call, crowded_until
    int crowded_size, strikes

cdef Load machine_load
cdef int cpu_budget = 0, core_count  # not known until some work wants a second thread
cdef object find_cpu_budget = None


def set_cpu_budget(function):
    """Name the function that tells how many threads this process may use, and on how many cores. It is called once."""
    global cpu_budget, find_cpu_budget
    cpu_budget, find_cpu_budget = 0, function


cpdef int thread_limit(int requested) except 0:
    """The most threads that a call may use. `requested` is the user's wish, or 0."""
    global cpu_budget, core_count
    if cpu_budget == 0:
        cpu_budget, core_count = find_cpu_budget()
    # The count of processors follows the affinity as it is now.
    cdef int allowed = min(omp_get_max_threads(), cpu_budget, omp_get_num_procs(), requested or core_count)
    if tuning.crowd and requested and cpu_budget > 1:
        allowed = requested
    return min(allowed, omp_get_thread_limit(), <int>MAX_THREADS)


cdef inline int threads_for(double work, int requested) except 0:
    if work < 2 * tuning.thread_work:
        return 1
    return <int>min(work / tuning.thread_work, <double>thread_limit(requested))


cdef void barrier(Member* member) noexcept nogil:
    # OpenMP's own barrier spins for milliseconds on a core that the awaited thread may need.
    cdef int _spin
    if member.size == 1:
        return
    member.expected += member.size
    atomic_add(member.arrivals, 1)
    for _spin in range(SPINS):
        if atomic_read(member.arrivals) >= member.expected:
            return
        relax()
    member.stalled -= nanoseconds()
    while atomic_read(member.arrivals) < member.expected:
        sched_yield()
    member.stalled += nanoseconds()


cdef int64_t serve(Work work, void* job, int rank, int size, int64_t* arrivals) noexcept nogil:
    """Do one member's part, and return the time it stalled."""
    cdef Member member = Member(rank, size, arrivals, 0, 0)
    cdef uint64_t mode = float_mode()
    # The moments of dead units turn subnormal, which is a hundred times slower on many CPUs.
    set_float_mode(mode | FLUSH_SUBNORMALS)
    work(job, &member)
    set_float_mode(mode)
    return member.stalled


cdef void serve_timed(Work work, void* job, int64_t* arrivals, int64_t* busy) noexcept nogil:
    cdef int rank = omp_get_thread_num()
    cdef int64_t start = nanoseconds()
    cdef int64_t stalled = serve(work, job, rank, omp_get_num_threads(), arrivals)
    busy[rank] = nanoseconds() - start - stalled


cdef int affordable(int size, double work, int64_t now) noexcept nogil:
    cdef bint asleep = now - machine_load.last_call > MILLISECOND
    if not tuning.adaptive:
        return size
    if asleep and work < WAKE_WORK:
        return 1
    return min(size, machine_load.crowded_size) if now < machine_load.crowded_until else size


cdef void note_idle_time(int size, int64_t idle, int64_t elapsed, int64_t now) noexcept nogil:
    if idle < MILLISECOND or idle < 0.4 * elapsed:
        return
    if now > machine_load.crowded_until + 100 * MILLISECOND:
        machine_load.strikes = 0
    machine_load.strikes = min(machine_load.strikes + 1, 6)
    machine_load.crowded_size = size // 2
    machine_load.crowded_until = now + (min(idle, 20 * MILLISECOND) << machine_load.strikes)


cdef void run_team(Work work, void* job, int size, double slots) noexcept nogil:
    """Call `work` on up to `size` threads. `slots` estimates all of the work."""
    cdef int64_t arrivals[32]  # the middle one has its cache lines to itself
    cdef int64_t busy[MAX_THREADS]
    cdef int64_t start, elapsed, least
    cdef int rank
    if size == 1:
        serve(work, job, 0, 1, NULL)
        return
    start = nanoseconds()
    size = affordable(size, slots, start)
    arrivals[16] = 0
    for rank in range(size):
        busy[rank] = -1  # OpenMP may start fewer threads than asked
    with parallel(num_threads=size):
        serve_timed(work, job, &arrivals[16], busy)
    least = elapsed = nanoseconds() - start
    for rank in range(size):
        if busy[rank] >= 0:
            least = min(least, busy[rank])
    machine_load.last_call = start + elapsed
    if size > 1:
        note_idle_time(size, elapsed - least, elapsed, start + elapsed)


cdef int64_t run_released(Work work, void* job, int size, double slots) noexcept:
    """The same without the GIL. Returns the time at which it was done, before any wait for the GIL."""
    with nogil:
        run_team(work, job, size, slots)
        return nanoseconds()


cdef int run_on_values(Work work, void* job, double operations, int requested) except -1:
    """Run a pass of so many operations on single values."""
    run_released(work, job, threads_for(operations / LANES, requested), operations / LANES)
    return 0
