# Running one function on a team of threads.
#
# Results never depend on a team's size, so the size is free to follow the machine's load: a team
# that had to wait for a descheduled thread is followed by smaller ones for a while.

from cython.parallel cimport parallel
from libc.stdint cimport int64_t, uint64_t

from platform.system cimport (
    FLUSH_SUBNORMALS, allowed_cpus, atomic_add, atomic_read, float_mode, nanoseconds, omp_get_max_threads,
    omp_get_num_threads, omp_get_thread_limit, omp_get_thread_num, relax, sched_yield, set_float_mode,
)
from simd.vector cimport LANES
# from platform/tuning.pxi use tuning

cdef enum:
    MAX_THREADS = 256
    SPINS = 600  # polls of a barrier before giving the core away
    MILLISECOND = 1_000_000
    WAKE_WORK = 1_000_000  # FMAs that are worth waking a sleeping thread for

cdef struct Thread:
    int rank, size
    int64_t* arrivals  # shared: how often any thread has reached a barrier
    int64_t expected
    int64_t stalled  # nanoseconds spent in long waits

ctypedef void (*Worker)(void* job, Thread* thread) noexcept nogil

# Shared by all callers without a lock: a lost write costs a little speed, no more.
cdef struct MachineLoad:
    int64_t last_call, crowded_until
    int crowded_size, strikes

cdef MachineLoad machine_load
cdef int cpu_budget = 0, core_count  # not known until some work wants a second thread
cdef object find_cpu_budget = None
cdef int processors  # that the affinity allows
cdef int64_t processors_expire = 0


def set_cpu_budget(function):
    """Name the function that tells how many threads this process may use, and on how many cores. It is called once."""
    global cpu_budget, find_cpu_budget
    cpu_budget, find_cpu_budget = 0, function


cdef int limit_for(int requested, int available) except 0:
    global cpu_budget, core_count
    if cpu_budget == 0:
        cpu_budget, core_count = find_cpu_budget()
    cdef int allowed = min(omp_get_max_threads(), cpu_budget, available, requested or core_count)
    if tuning.oversubscribe and requested and cpu_budget > 1:
        allowed = requested
    return min(allowed, omp_get_thread_limit(), <int>MAX_THREADS)


cpdef int thread_limit(int requested) except 0:
    """The most threads that a call may use. `requested` is the user's n_threads, or 0."""
    return limit_for(requested, allowed_cpus())


cdef int threads_for(double work, int requested) except 0:
    global processors, processors_expire
    if work < 2 * tuning.thread_work:
        return 1
    if nanoseconds() > processors_expire:  # asking the system is a tenth of a small prediction
        processors, processors_expire = allowed_cpus(), nanoseconds() + MILLISECOND
    return <int>min(work / tuning.thread_work, <double>limit_for(requested, processors))


cdef void barrier(Thread* thread) noexcept nogil:
    # OpenMP's own barrier spins for milliseconds on a core that the awaited thread may need.
    cdef int _spin
    if thread.size == 1:
        return
    thread.expected += thread.size
    atomic_add(thread.arrivals, 1)
    for _spin in range(SPINS):
        if atomic_read(thread.arrivals) >= thread.expected:
            return
        relax()
    thread.stalled -= nanoseconds()
    while atomic_read(thread.arrivals) < thread.expected:
        sched_yield()
    thread.stalled += nanoseconds()


cdef int64_t run_thread(Worker worker, void* job, int rank, int size, int64_t* arrivals) noexcept nogil:
    """Do one thread's part, and return the time it stalled."""
    cdef Thread thread = Thread(rank, size, arrivals, 0, 0)
    cdef uint64_t mode = float_mode()
    # The moments of dead units turn subnormal, which is a hundred times slower on many CPUs.
    set_float_mode(mode | FLUSH_SUBNORMALS)
    worker(job, &thread)
    set_float_mode(mode)
    return thread.stalled


cdef void run_thread_timed(Worker worker, void* job, int64_t* arrivals, int64_t* busy) noexcept nogil:
    cdef int rank = omp_get_thread_num()
    cdef int64_t start = nanoseconds()
    cdef int64_t stalled = run_thread(worker, job, rank, omp_get_num_threads(), arrivals)
    busy[rank] = nanoseconds() - start - stalled


cdef int affordable_size(int size, double work, int64_t now) noexcept nogil:
    cdef bint asleep = now - machine_load.last_call > MILLISECOND
    if not tuning.adaptive:
        return size
    if asleep and work < WAKE_WORK:
        return 1
    return min(size, machine_load.crowded_size) if now < machine_load.crowded_until else size


cdef void record_idle_time(int size, int64_t idle, int64_t elapsed, int64_t now) noexcept nogil:
    if idle < MILLISECOND or idle < 0.4 * elapsed:
        return
    if now > machine_load.crowded_until + 100 * MILLISECOND:
        machine_load.strikes = 0
    machine_load.strikes = min(machine_load.strikes + 1, 6)
    machine_load.crowded_size = size // 2
    machine_load.crowded_until = now + (min(idle, 20 * MILLISECOND) << machine_load.strikes)


cdef void run_team(Worker worker, void* job, int size, double work) noexcept nogil:
    """Call `worker` on up to `size` threads. `work` estimates the whole."""
    cdef int64_t arrivals[32]  # the middle one has its cache lines to itself
    cdef int64_t busy[MAX_THREADS]
    cdef int64_t start, elapsed, least
    cdef int rank
    if size == 1:
        run_thread(worker, job, 0, 1, NULL)
        return
    start = nanoseconds()
    size = affordable_size(size, work, start)
    arrivals[16] = 0
    for rank in range(size):
        busy[rank] = -1  # OpenMP may start fewer threads than asked
    with parallel(num_threads=size):
        run_thread_timed(worker, job, &arrivals[16], busy)
    least = elapsed = nanoseconds() - start
    for rank in range(size):
        if busy[rank] >= 0:
            least = min(least, busy[rank])
    machine_load.last_call = start + elapsed
    if size > 1:
        record_idle_time(size, elapsed - least, elapsed, start + elapsed)


cdef int64_t run_released(Worker worker, void* job, int size, double work) noexcept:
    """The same without the GIL. Returns the time at which it was done, before any wait for the GIL."""
    with nogil:
        run_team(worker, job, size, work)
        return nanoseconds()


cdef int run_on_values(Worker worker, void* job, double operations, int requested) except -1:
    """Update a pass of so many operations on single values."""
    run_released(worker, job, threads_for(operations / LANES, requested), operations / LANES)
    return 0
