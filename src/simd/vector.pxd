# The vector primitives of simd/vector.h, and the helpers built on them alone.

from libc.stdint cimport uint64_t

from platform.indexing cimport Index, ceil_div
from platform.system cimport prefetch

cdef extern from "simd/vector.h" nogil:
    # Cython only has to know that these take arithmetic; C has the true types.
    ctypedef double real
    ctypedef double vec
    ctypedef unsigned int word
    ctypedef unsigned int words
    ctypedef unsigned int hashes

    enum:
        REAL_BITS, LANES, BLOCK_LANES, REGISTERS, TILE_VECTORS, HAS_HALVES, HAS_PAIRS

    vec splat(real x)
    vec load(const real* p)
    vec load_part(const real* p, int count)  # the other lanes are zero, and are not read
    void store(real* p, vec v)
    void store_part(real* p, vec v, int count)  # fewer than LANES
    vec load_halves(const real* low, const real* high)  # with HAS_HALVES: 16 bytes from each
    real* opaque(const real* p)
    real lane(vec v, int i)

    vec fused(vec a, vec b, vec c)  # a * b + c
    vec root(vec v)
    vec quotient(vec a, vec b)  # to two units in the last place, for a finite b that is not 0
    vec at_least(vec v, vec bound)  # a NaN in v stays
    vec at_most(vec v, vec bound)
    vec if_less(vec a, vec b, vec yes, vec no)
    vec if_equal(vec a, vec b, vec yes, vec no)
    bint any_less(vec a, vec b)
    uint64_t nonzero_lanes(vec v)  # a bit for each; NaN counts

    words bits_of(vec v)
    vec from_bits(words w)
    hashes to_hashes(vec v)
    vec from_hashes(hashes h)

    vec zip_low(vec a, vec b)  # interleaves within each 16-byte block
    vec zip_high(vec a, vec b)
    vec even_blocks(vec a, vec b)  # the even 16-byte blocks of a, then those of b
    vec odd_blocks(vec a, vec b)

    # With HAS_PAIRS, a lane can hold two values in bfloat16.
    vec join_pairs(vec a, vec b)  # the values of a, then those of b
    vec zip_pairs(vec a, vec b)  # in each lane, that of a and that of b
    vec fused_pairs(vec a, vec b, vec c)  # c and both products

cdef enum:
    SINGLE = REAL_BITS == 32
    LINE = 512 // REAL_BITS  # values in a cache line

cdef inline real* offset_or_null(real* optional, Index offset) noexcept nogil:
    if optional == NULL:
        return NULL
    return optional + offset


cdef inline void prefetch_run(const real* start, Index count) noexcept nogil:
    cdef Index line
    for line in range(ceil_div(count, LINE)):
        prefetch(start + line * LINE)


cdef inline vec zero() noexcept nogil:
    return splat(0)


cdef inline vec one() noexcept nogil:
    return splat(1)


cdef inline vec lane_numbers() noexcept nogil:
    cdef real numbers[LANES]
    cdef int i
    for i in range(LANES):
        numbers[i] = i
    return load(numbers)


cdef inline vec load_up_to(const real* p, Index count) noexcept nogil:
    if count >= LANES:
        return load(p)
    return load_part(p, <int>count)


cdef inline void store_up_to(real* p, vec v, Index count) noexcept nogil:
    if count >= LANES:
        store(p, v)
    else:
        store_part(p, v, <int>count)


cdef inline void copy_values(const real* source, real* target, Index count) noexcept nogil:
    cdef Index i = 0
    while i + LANES <= count:
        store(target + i, load(source + i))
        i += LANES
    if i < count:
        store_part(target + i, load_part(source + i, <int>(count - i)), <int>(count - i))


cdef inline void add_run(real* total, const real* other, Index count) noexcept nogil:
    cdef Index i
    for i in range(count):
        total[i] += other[i]


cdef inline vec magnitude(vec v) noexcept nogil:
    return from_bits(bits_of(v) << 1 >> 1)


cdef inline vec with_sign_of(vec positive, vec source) noexcept nogil:
    return from_bits(bits_of(positive) | (bits_of(source) & bits_of(splat(-0.0))))


cdef inline vec sign(vec v) noexcept nogil:
    return if_equal(v, zero(), zero(), with_sign_of(one(), v))


cdef inline double sum_lanes(vec v) noexcept nogil:
    cdef real values[LANES]
    cdef int level, i
    store(values, v)
    for level in range(1, 5):
        for i in range(LANES >> level):
            values[i] += values[i + (LANES >> level)]
    return values[0]


cdef inline double sum_and_clear(double* values, Index count) noexcept nogil:
    """Add them up in order, and leave zeros."""
    cdef double total = 0
    cdef Index i
    for i in range(count):
        total += values[i]
        values[i] = 0
    return total


cdef inline bint all_finite(const real* values, Index stride, Index rows, Index columns) noexcept nogil:
    cdef words seen = bits_of(zero())
    cdef vec value
    cdef Index row, column
    for row in range(rows):
        column = 0
        while column < columns:
            value = load_up_to(values + row * stride + column, columns - column)
            seen |= bits_of(value - value)
            column += LANES
    return sum_lanes(from_bits(seen)) == 0
