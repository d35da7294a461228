# Transposing a matrix in memory.

from platform.indexing cimport Index
from simd.lanes cimport transpose_square, transpose_within_blocks
from simd.vector cimport HAS_HALVES, LANES, load_halves, load_up_to, opaque, real, store_up_to, vec, zero

cdef inline void transpose_block(
    const real* source, Index source_stride, real* target, Index target_stride, int rows, int columns, bint accumulate
) noexcept nogil:
    cdef vec v[LANES]
    cdef int i
    if HAS_HALVES and rows == LANES and columns == LANES:  # the loads do the last round of shuffles
        for i in range(LANES // 2):
            v[i] = load_halves(source, source + LANES // 2 * source_stride)
            v[i + LANES // 2] = load_halves(source + LANES // 2, source + LANES // 2 * (source_stride + 1))
            source = opaque(source + source_stride)
        transpose_within_blocks(v)
    else:
        for i in range(LANES):
            v[i] = zero()
            if i < rows:
                v[i] = load_up_to(source, columns)
                source = opaque(source + source_stride)
        transpose_square(v)
    for i in range(LANES):
        if i < columns:
            store_up_to(target, v[i] + load_up_to(target, rows) if accumulate else v[i], rows)
            target = opaque(target + target_stride)


cdef void transpose_squares(
    const real* source, Index source_stride, real* target, Index target_stride, Index rows, Index columns
) noexcept nogil:
    """The same as `transpose`, between matrices that have room for whole squares."""
    cdef Index row = 0, column
    while row < rows:
        column = 0
        while column < columns:
            transpose_block(
                source + row * source_stride + column, source_stride, target + column * target_stride + row,
                target_stride, LANES, LANES, False,
            )
            column += LANES
        row += LANES


cdef inline void transpose_exactly(
    const real* source, Index source_stride, real* target, Index target_stride, Index rows, Index columns,
    bint accumulate,
) noexcept nogil:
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
                transpose_block(corner, source_stride, mirror, target_stride, LANES, LANES, accumulate)
            elif height * width > 2 * LANES or accumulate:
                transpose_block(corner, source_stride, mirror, target_stride, <int>height, <int>width, accumulate)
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


cdef void transpose(
    const real* source, Index source_stride, real* target, Index target_stride, Index rows, Index columns
) noexcept nogil:
    """target[j][i] = source[i][j] for a source of (rows, columns). Touches nothing else."""
    transpose_exactly(source, source_stride, target, target_stride, rows, columns, False)


cdef void add_transposed(
    const real* source, Index source_stride, real* target, Index target_stride, Index rows, Index columns
) noexcept nogil:
    transpose_exactly(source, source_stride, target, target_stride, rows, columns, True)
