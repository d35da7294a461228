# Transposing a matrix in memory.

from platform.indexing cimport Index
from simd.lanes cimport transpose_square
from simd.vector cimport LANES, load_up_to, opaque, real, store_up_to, vec, zero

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
