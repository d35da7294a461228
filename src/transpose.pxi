# Moving values between rows and lanes.

cdef enum:
    BLOCKS = LANES // BLOCK_LANES  # 16-byte blocks in a vector


cdef inline void transpose_square(vec* v) noexcept nogil:
    """Transpose LANES vectors in registers: within the 16-byte blocks, then the blocks."""
    cdef vec old[LANES]
    cdef int _round, i, first, pair
    for _round in range(BLOCK_LANES // 2):
        for i in range(LANES):
            old[i] = v[i]
        for i in range(LANES // 2):
            pair = i % (BLOCK_LANES // 2)
            first = 2 * i - pair
            v[2 * i] = zip_low(old[first], old[first + BLOCK_LANES // 2])
            v[2 * i + 1] = zip_high(old[first], old[first + BLOCK_LANES // 2])
    for _round in range(BLOCKS // 2):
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


cdef inline void transpose_block(
    const real* source, Index source_stride, real* target, Index target_stride, int rows, int columns
) noexcept nogil:
    cdef vec v[LANES]
    cdef int i
    for i in range(LANES):
        v[i] = zero()
        if i < rows:
            v[i] = load_up_to(source, columns)
            source = opaque(source + source_stride)
    transpose_square(v)
    for i in range(LANES):
        if i < columns:
            store_up_to(target, v[i], rows)
            target = opaque(target + target_stride)


cdef void transpose(
    const real* source, Index source_stride, real* target, Index target_stride, Index rows, Index columns
) noexcept nogil:
    """target[j][i] = source[i][j] for a source of (rows, columns). Touches nothing else."""
    cdef Index i, j, row = 0, column, height, width
    cdef const real* corner
    cdef real* mirror
    while row < rows:
        height = min(rows - row, <Index>LANES)
        column = 0
        while column < columns:
            width = min(columns - column, <Index>LANES)
            corner = opaque(source + row * source_stride + column)
            mirror = opaque(target + column * target_stride + row)
            if height == LANES and width == LANES:
                transpose_block(corner, source_stride, mirror, target_stride, LANES, LANES)
            elif height * width > 2 * LANES:
                transpose_block(corner, source_stride, mirror, target_stride, <int>height, <int>width)
            elif height < width:
                for i in range(height):
                    for j in range(width):
                        mirror[j * target_stride + i] = corner[i * source_stride + j]
            else:
                for j in range(width):
                    for i in range(height):
                        mirror[j * target_stride + i] = corner[i * source_stride + j]
            column += LANES
        row += LANES


def transpose_into(cnp.ndarray source, cnp.ndarray target, Index rows, Index columns):
    """Transpose the (rows, columns) matrix at the start of one flat array into another."""
    transpose(reals(source, rows * columns), columns, reals(target, rows * columns), rows, rows, columns)
