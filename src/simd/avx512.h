/* AVX-512. A tile of 6 rows by 4 vectors fills 29 of the 32 registers. */
#include <immintrin.h>

typedef real vec __attribute__((vector_size(64)));
enum { REGISTERS = 32, TILE_VECTORS = 4 };

#define OP(name) BY_DTYPE(_mm512_##name##_ps, _mm512_##name##_pd)
#define COMPARE BY_DTYPE(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)
#define SHUFFLE_BLOCKS BY_DTYPE(_mm512_shuffle_f32x4, _mm512_shuffle_f64x2)

PRIMITIVE vec splat(real x) { return OP(set1)(x); }
PRIMITIVE vec fused(vec a, vec b, vec c) { return OP(fmadd)(a, b, c); }
PRIMITIVE vec root(vec v) { return OP(sqrt)(v); }
/* x86 returns the second operand when either is NaN. */
PRIMITIVE vec at_least(vec v, vec bound) { return OP(max)(bound, v); }
PRIMITIVE vec at_most(vec v, vec bound) { return OP(min)(bound, v); }
PRIMITIVE int any_less(vec a, vec b) { return COMPARE(a, b, _CMP_LT_OQ); }
PRIMITIVE uint64_t nonzero_lanes(vec v) { return COMPARE(v, splat(0), _CMP_NEQ_UQ); }

PRIMITIVE vec zip_low(vec a, vec b) { return OP(unpacklo)(a, b); }
PRIMITIVE vec zip_high(vec a, vec b) { return OP(unpackhi)(a, b); }
PRIMITIVE vec even_blocks(vec a, vec b) { return SHUFFLE_BLOCKS(a, b, 0x88); }
PRIMITIVE vec odd_blocks(vec a, vec b) { return SHUFFLE_BLOCKS(a, b, 0xdd); }

/* Newton's steps leave the divider free for the square root that comes before. */
#define OWN_QUOTIENT
PRIMITIVE vec quotient(vec a, vec b) {
    vec inverse = OP(rcp14)(b), error = OP(fnmadd)(b, inverse, splat(1)), rough = a * inverse;
    if (REAL_BITS == 64) {
        rough = fused(rough, error, rough);
        error *= error;
    }
    return fused(rough, error, rough);
}

#define MASKED_MEMORY
PRIMITIVE vec load_part(const real *p, int count) { return OP(maskz_loadu)((1u << count) - 1, p); }
PRIMITIVE void store_part(real *p, vec v, int count) { OP(mask_storeu)(p, (1u << count) - 1, v); }

/* In assembly, so that the compiler cannot use the bfloat16 extension anywhere else: not every CPU has it. */
#if REAL_BITS == 32
#define HAS_PAIRS 1
PRIMITIVE vec join_pairs(vec a, vec b) { __asm__("vcvtne2ps2bf16 %0, %1, %0" : "+v"(a) : "v"(b)); return a; }
PRIMITIVE vec fused_pairs(vec a, vec b, vec c) { __asm__("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b)); return c; }
PRIMITIVE vec zip_pairs(vec a, vec b) {
    typedef int32_t places __attribute__((vector_size(64)));
    places order = (places){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001 + (16 << 16);
    return (vec)_mm512_permutexvar_epi16((__m512i)order, (__m512i)join_pairs(a, b));
}
#endif
