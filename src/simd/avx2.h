/* AVX2 with FMA. A tile of 6 rows by 2 vectors fills 15 of the 16 registers. */
#include <immintrin.h>

typedef real vec __attribute__((vector_size(32)));
enum { REGISTERS = 16, TILE_VECTORS = 2 };

#define OP(name) BY_DTYPE(_mm256_##name##_ps, _mm256_##name##_pd)

PRIMITIVE vec splat(real x) { return OP(set1)(x); }
PRIMITIVE vec fused(vec a, vec b, vec c) { return OP(fmadd)(a, b, c); }
PRIMITIVE vec root(vec v) { return OP(sqrt)(v); }
/* x86 returns the second operand when either is NaN. */
PRIMITIVE vec at_least(vec v, vec bound) { return OP(max)(bound, v); }
PRIMITIVE vec at_most(vec v, vec bound) { return OP(min)(bound, v); }
PRIMITIVE int any_less(vec a, vec b) { return OP(movemask)((vec)(a < b)); }
PRIMITIVE uint64_t nonzero_lanes(vec v) { return OP(movemask)((vec)(v != 0)); }

PRIMITIVE vec zip_low(vec a, vec b) { return OP(unpacklo)(a, b); }
PRIMITIVE vec zip_high(vec a, vec b) { return OP(unpackhi)(a, b); }
PRIMITIVE vec even_blocks(vec a, vec b) { return OP(permute2f128)(a, b, 0x20); }
PRIMITIVE vec odd_blocks(vec a, vec b) { return OP(permute2f128)(a, b, 0x31); }

#define MASKED_MEMORY
PRIMITIVE __m256i first_lanes(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count * REAL_BITS / 32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
PRIMITIVE vec load_part(const real *p, int count) { return OP(maskload)(p, first_lanes(count)); }
/* In pieces, since a masked store takes AMD's CPUs a dozen cycles. */
PRIMITIVE void store_part(real *p, vec v, int count) {
    int words = count * REAL_BITS / 32;
    float *to = (float *)p;
    __m128 rest = _mm256_castps256_ps128((__m256)v);
    if (words & 4) _mm_storeu_ps(to, rest), rest = _mm256_extractf128_ps((__m256)v, 1), to += 4;
    if (words & 2) _mm_storeu_si64(to, (__m128i)rest), rest = _mm_movehl_ps(rest, rest), to += 2;
    if (words & 1) _mm_store_ss(to, rest);
}

#define HAS_HALVES 1
PRIMITIVE vec load_halves(const real *low, const real *high) {
    return (vec)_mm256_loadu2_m128((const float *)high, (const float *)low);
}
