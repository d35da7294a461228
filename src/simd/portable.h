/* Any CPU: 16-byte vectors that the compiler lowers as it can. Sized for SSE2's 16 registers. */
#include <math.h>

typedef real vec __attribute__((vector_size(16)));
enum { REGISTERS = 16, TILE_VECTORS = 2 };

#define EACH_LANE(value) \
    vec result; \
    for (int i = 0; i < (int)(16 / sizeof(real)); i++) result[i] = value; \
    return result

PRIMITIVE vec splat(real x) { EACH_LANE(x); }
PRIMITIVE vec fused(vec a, vec b, vec c) { return a * b + c; }
PRIMITIVE vec root(vec v) { EACH_LANE(BY_DTYPE(sqrtf, sqrt)(v[i])); }
PRIMITIVE vec at_least(vec v, vec bound) { EACH_LANE(bound[i] > v[i] ? bound[i] : v[i]); }
PRIMITIVE vec at_most(vec v, vec bound) { EACH_LANE(bound[i] < v[i] ? bound[i] : v[i]); }
PRIMITIVE int any_less(vec a, vec b) { return a[0] < b[0] || a[1] < b[1] || BY_DTYPE(a[2] < b[2] || a[3] < b[3], 0); }
PRIMITIVE uint64_t nonzero_lanes(vec v) {
    return (v[0] != 0) | (v[1] != 0) << 1 | BY_DTYPE((v[2] != 0) << 2 | (v[3] != 0) << 3, 0);
}

PRIMITIVE vec zip_low(vec a, vec b) { EACH_LANE((i % 2 ? b : a)[i / 2]); }
PRIMITIVE vec zip_high(vec a, vec b) { EACH_LANE((i % 2 ? b : a)[i / 2 + 8 / sizeof(real)]); }
PRIMITIVE vec even_blocks(vec a, vec b) { return a; }
PRIMITIVE vec odd_blocks(vec a, vec b) { return b; }
