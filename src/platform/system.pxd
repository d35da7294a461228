# The calls of platform.h.

from libc.stdint cimport int64_t, uint64_t

from platform.indexing cimport Index

cdef extern from "platform/platform.h" nogil:
    void prefetch(const void* address)
    Index count_bits(uint64_t mask)
    Index lowest_bit(uint64_t mask)
    enum:
        FLUSH_SUBNORMALS
    uint64_t float_mode()
    void set_float_mode(uint64_t mode)
    void relax()
    int sched_yield()
    int allowed_cpus()
    int64_t nanoseconds()
    int64_t atomic_add(int64_t* counter, int64_t amount)
    int64_t atomic_read(int64_t* counter)
    int omp_get_max_threads()
    int omp_get_num_threads()
    int omp_get_thread_limit()
    int omp_get_thread_num()
