/* The vector type of one build: REAL_BITS picks the dtype and ISA_HEADER the instruction set.
 * Arithmetic operators come from the vector extension of GCC and Clang. */
#include <stdint.h>

#if REAL_BITS == 32
typedef float real;
typedef uint32_t word;
#define BY_DTYPE(single, double_) single
#else
typedef double real;
typedef uint64_t word;
#define BY_DTYPE(single, double_) double_
#endif

#define PRIMITIVE static inline __attribute__((always_inline))

/* Defines vec, REGISTERS, TILE_VECTORS, splat, fused, root, at_least, at_most, any_less, nonzero_lanes and the
 * shuffles. It may also define load_part and store_part, under MASKED_MEMORY, quotient, under OWN_QUOTIENT,
 * load_halves, under HAS_HALVES, and the bfloat16 primitives, under HAS_PAIRS. */
#include ISA_HEADER

enum { LANES = sizeof(vec) / sizeof(real), BLOCK_LANES = 16 / sizeof(real) };

typedef real unaligned __attribute__((vector_size(sizeof(vec)), aligned(sizeof(real))));
typedef word words __attribute__((vector_size(sizeof(vec))));
typedef uint32_t hashes __attribute__((vector_size(4 * LANES)));
typedef int32_t integers __attribute__((vector_size(4 * LANES)));

PRIMITIVE vec load(const real *p) { return *(const unaligned *)p; }
PRIMITIVE void store(real *p, vec v) { *(unaligned *)p = v; }
/* Keeps an address in one register, where the compiler would index it or precompute and spill its steps. */
PRIMITIVE real *opaque(const real *p) { __asm__ volatile("" : "+r"(p)); return (real *)p; }
PRIMITIVE real lane(vec v, int i) { return v[i]; }
PRIMITIVE words bits_of(vec v) { return (words)v; }
PRIMITIVE vec from_bits(words w) { return (vec)w; }
PRIMITIVE hashes to_hashes(vec v) { return (hashes)__builtin_convertvector(v, integers); }
PRIMITIVE vec from_hashes(hashes h) { return __builtin_convertvector((integers)h, vec); }

PRIMITIVE vec blend(words mask, vec yes, vec no) { return (vec)((mask & (words)yes) | (~mask & (words)no)); }
PRIMITIVE vec if_less(vec a, vec b, vec yes, vec no) { return blend((words)(a < b), yes, no); }
PRIMITIVE vec if_equal(vec a, vec b, vec yes, vec no) { return blend((words)(a == b), yes, no); }

#ifndef OWN_QUOTIENT
PRIMITIVE vec quotient(vec a, vec b) { return a / b; }
#endif

#ifndef HAS_PAIRS
#define HAS_PAIRS 0
PRIMITIVE vec join_pairs(vec a, vec b) { __builtin_trap(); }
PRIMITIVE vec zip_pairs(vec a, vec b) { __builtin_trap(); }
PRIMITIVE vec fused_pairs(vec a, vec b, vec c) { __builtin_trap(); }
#endif

#ifndef HAS_HALVES
#define HAS_HALVES 0
PRIMITIVE vec load_halves(const real *low, const real *high) { __builtin_trap(); }
#endif

#ifndef MASKED_MEMORY
PRIMITIVE vec load_part(const real *p, int count) {
    vec v = {0};
    for (int i = 0; i < LANES; i++) if (i < count) v[i] = p[i];
    return v;
}
PRIMITIVE void store_part(real *p, vec v, int count) {
    for (int i = 0; i < LANES; i++) if (i < count) p[i] = v[i];
}
#endif
