# The vector primitives of simd/vector.h, and the few helpers that every part uses.

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

cnp.import_array()

ctypedef Py_ssize_t Index

cdef extern from "simd/vector.h" nogil:
    # Cython only has to know that these take arithmetic; C has the true types.
    ctypedef double real
    ctypedef double vec
    ctypedef unsigned int word
    ctypedef unsigned int words
    ctypedef unsigned int hashes

    enum:
        REAL_BITS, LANES, BLOCK_LANES, REGISTERS, TILE_VECTORS, HAS_PAIRS

    vec splat(real x)
    vec load(const real* p)
    vec load_part(const real* p, int count)  # the other lanes are zero, and are not read
    void store(real* p, vec v)
    void store_part(real* p, vec v, int count)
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

cdef extern from "platform.h" nogil:
    void prefetch(const void* address)
    Index count_bits(uint64_t mask)
    Index lowest_bit(uint64_t mask)

cdef enum:
    SINGLE = REAL_BITS == 32
    LINE = 512 // REAL_BITS  # values in a cache line

cdef int REAL_TYPE = cnp.NPY_FLOAT32 if SINGLE else cnp.NPY_FLOAT64


cdef struct Span:
    Index start, stop


cdef inline Index ceil_div(Index a, Index b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Index round_up(Index a, Index multiple) noexcept nogil:
    return ceil_div(a, multiple) * multiple


cdef inline Span share(Index total, Index part, Index parts, Index multiple) noexcept nogil:
    """One of `parts` nearly equal spans of `total`, cut at multiples of `multiple`.

    Later spans get the spare blocks, since the last block may be short.
    """
    cdef Index blocks = ceil_div(total, multiple)
    if parts == 1:
        return Span(0, total)
    return Span(blocks * part // parts * multiple, min(total, blocks * (part + 1) // parts * multiple))


cdef inline real* moved(real* optional, Index offset) noexcept nogil:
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


cdef inline double drain(double* values, Index count) noexcept nogil:
    """Add them up in order, and leave zeros."""
    cdef double total = 0
    cdef Index i
    for i in range(count):
        total += values[i]
        values[i] = 0
    return total


cdef real* reals(cnp.ndarray array, Index size) except? NULL:
    """The data of a contiguous array of at least `size` values, or NULL for None."""
    if array is None:
        return NULL
    return <real*>buffer_of(array, REAL_TYPE, size)


cdef cnp.ndarray like(cnp.ndarray array):
    return cnp.PyArray_SimpleNew(cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array), REAL_TYPE)


cdef void* buffer_of(cnp.ndarray array, int kind, Index size) except NULL:
    if array is None or not (
        cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), kind)
        and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_SIZE(array) >= size
    ):
        raise ValueError("the kernels were given an array of the wrong dtype, layout or size")
    return cnp.PyArray_DATA(array)
