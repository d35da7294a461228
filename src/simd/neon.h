/* 64-bit Arm. A tile of 6 rows by 4 vectors fills 29 of the 32 registers. */
#include <arm_neon.h>

typedef real vec __attribute__((vector_size(16)));
enum { REGISTERS = 32, TILE_VECTORS = 4 };

#define OP(name) BY_DTYPE(name##_f32, name##_f64)

PRIMITIVE vec splat(real x) { return OP(vdupq_n)(x); }
PRIMITIVE vec fused(vec a, vec b, vec c) { return OP(vfmaq)(c, a, b); }
PRIMITIVE vec root(vec v) { return OP(vsqrtq)(v); }
PRIMITIVE vec at_least(vec v, vec bound) { return OP(vmaxq)(v, bound); }
PRIMITIVE vec at_most(vec v, vec bound) { return OP(vminq)(v, bound); }
PRIMITIVE int any_less(vec a, vec b) { return vmaxvq_u32((uint32x4_t)(a < b)) != 0; }
PRIMITIVE uint64_t nonzero_lanes(vec v) {
    return BY_DTYPE(vaddvq_u32((uint32x4_t)(v != 0) & (uint32x4_t){1, 2, 4, 8}),
                    vaddvq_u64((uint64x2_t)(v != 0) & (uint64x2_t){1, 2}));
}

PRIMITIVE vec zip_low(vec a, vec b) { return OP(vzip1q)(a, b); }
PRIMITIVE vec zip_high(vec a, vec b) { return OP(vzip2q)(a, b); }
PRIMITIVE vec even_blocks(vec a, vec b) { return a; }
PRIMITIVE vec odd_blocks(vec a, vec b) { return b; }
