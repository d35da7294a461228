/* What the kernels need from the CPU, the compiler and the operating system. */
#include <sched.h>
#include <stdint.h>
#include <time.h>

#ifdef _OPENMP
#include <omp.h>
#define HAS_OPENMP 1
#else
#define HAS_OPENMP 0
#define omp_get_max_threads() 1
#define omp_get_num_procs() 1
#define omp_get_num_threads() 1
#define omp_get_thread_limit() 1
#define omp_get_thread_num() 0
#endif

#if defined(__x86_64__)
#include <xmmintrin.h>
#define HAS(feature) (__builtin_cpu_supports(feature) != 0)
#define HAS_AVX2 (HAS("avx2") && HAS("fma") && HAS("bmi"))
#define HAS_AVX512 (HAS_AVX2 && HAS("avx512dq") && HAS("avx512vl") && HAS("avx512bw"))
/* On Intel's CPUs these products are reported to be slower than float32's. */
#define HAS_BFLOAT16 (HAS("avx512bf16") && __builtin_cpu_is("amd"))
#define HAS_NEON 0
#define FLUSH_SUBNORMALS 0x8040
#define float_mode() _mm_getcsr()
#define set_float_mode(mode) _mm_setcsr(mode)
#define relax() _mm_pause()
#elif defined(__aarch64__)
#define HAS_AVX2 0
#define HAS_AVX512 0
#define HAS_BFLOAT16 0
#define HAS_NEON 1
#define FLUSH_SUBNORMALS (1 << 24)
#define float_mode() ({ uint64_t mode_; __asm__ volatile("mrs %0, fpcr" : "=r"(mode_)); mode_; })
#define set_float_mode(mode) __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)(mode)) : "memory")
#define relax() __asm__ volatile("yield")
#else
#define HAS_AVX2 0
#define HAS_AVX512 0
#define HAS_BFLOAT16 0
#define HAS_NEON 0
#define FLUSH_SUBNORMALS 0
#define float_mode() 0
#define set_float_mode(mode) (void)(mode)
#define relax() (void)0
#endif

/* Without the empty statement, GCC deletes a function that only prefetches. */
#define prefetch(address) ({ __builtin_prefetch(address, 0, 2); __asm__ volatile(""); })
#define count_bits(mask) __builtin_popcountll(mask)
#define lowest_bit(mask) __builtin_ctzll(mask)
#define atomic_add(counter, amount) __atomic_fetch_add(counter, amount, __ATOMIC_ACQ_REL)
#define atomic_read(counter) __atomic_load_n(counter, __ATOMIC_ACQUIRE)

/* LLVM's OpenMP counts the CPUs once, and misses a later change of affinity. Where OpenMP binds threads,
   the caller's own affinity is one place of many, and says nothing. */
static inline int allowed_cpus(void) {
    int count = omp_get_num_procs();
#if HAS_OPENMP && defined(__linux__)
    cpu_set_t allowed;
    if (omp_get_proc_bind() == omp_proc_bind_false && sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        count = CPU_COUNT(&allowed);
#endif
    return count;
}

static inline int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
