# Moving and adding values across the lanes of vectors, in registers.

from simd.vector cimport BLOCK_LANES, LANES, even_blocks, odd_blocks, vec, zip_high, zip_low

cdef enum:
    BLOCKS = LANES // BLOCK_LANES  # 16-byte blocks in a vector


cdef inline void transpose_within_blocks(vec* v) noexcept nogil:
    cdef vec old[LANES]
    cdef int _level, i, first, pair
    for _level in range(BLOCK_LANES // 2):
        for i in range(LANES):
            old[i] = v[i]
        for i in range(LANES // 2):
            pair = i % (BLOCK_LANES // 2)
            first = 2 * i - pair
            v[2 * i] = zip_low(old[first], old[first + BLOCK_LANES // 2])
            v[2 * i + 1] = zip_high(old[first], old[first + BLOCK_LANES // 2])


cdef inline void transpose_square(vec* v) noexcept nogil:
    """Transpose LANES vectors in registers: within the 16-byte blocks, then the blocks."""
    cdef vec old[LANES]
    cdef int _level, i, first
    transpose_within_blocks(v)
    for _level in range(BLOCKS // 2):
        for i in range(LANES):
            old[i] = v[i]
        for i in range(LANES // 2):
            first = 2 * i - i % BLOCK_LANES
            v[i] = even_blocks(old[first], old[first + BLOCK_LANES])
            v[i + LANES // 2] = odd_blocks(old[first], old[first + BLOCK_LANES])


cdef inline vec sum_each(vec* v) noexcept nogil:
    """A vector whose lane i is the sum of the lanes of v[i]. Overwrites v."""
    cdef int level, half, block, i
    cdef vec a, b
    for level in range(1, BLOCK_LANES // 2 + 1):
        half = BLOCK_LANES >> level
        for block in range(BLOCKS):
            for i in range(half):
                a, b = v[block * BLOCK_LANES + i], v[block * BLOCK_LANES + i + half]
                v[block * BLOCK_LANES + i] = zip_low(a, b) + zip_high(a, b)
    for level in range(1, BLOCKS // 2 + 1):
        for i in range(BLOCKS >> level):
            a, b = v[2 * i * BLOCK_LANES], v[(2 * i + 1) * BLOCK_LANES]
            v[i * BLOCK_LANES] = even_blocks(a, b) + odd_blocks(a, b)
    return v[0]
