# The register tile behind all three matrix products of a dense layer.
#
#     c[i][j] = epilogue(bias[i] + sum over k of a[i][k] * b[k][j]  (+ c[i][j]))
#
# `a` is broadcast one value at a time, so it may have any strides. `b` is loaded as whole vectors,
# so its rows must be readable up to the next multiple of LANES. Nothing is written outside `c`.
# Each sum runs over k in order, so no result depends on how the product is cut into tiles.

from gemm.product cimport MASK, RECTIFY, SCALE, STRIP_COLUMNS, TILE_ROWS, Product, tile_height
from platform.indexing cimport Index, Span, ceil_div
from platform.system cimport prefetch
from simd.vector cimport (
    LANES, TILE_VECTORS, at_least, fused, fused_pairs, if_less, load, load_up_to, opaque, real, splat, store_up_to, vec,
    zero,
)

cdef enum:
    WIDEST_TILE = 4  # vectors

cdef real NO_BIAS[TILE_ROWS]

ctypedef vec (*MultiplyAdd)(vec a, vec b, vec c) noexcept nogil


cdef inline void store_tile(
    vec sums[][WIDEST_TILE], real* c, Index c_row, int tail, int height, int width
) noexcept nogil:
    cdef int i, j
    for i in range(height):
        for j in range(width):
            store_up_to(c + j * LANES, sums[i][j], tail if j == width - 1 else LANES)
        c = opaque(c + c_row)


cdef inline void tile(
    MultiplyAdd term, const Product* p, Index row, Index column, int tail, int height, int width
) noexcept nogil:
    """`height` rows by `width` vectors, both literal; the last vector has `tail` lanes."""
    cdef vec sums[TILE_ROWS][WIDEST_TILE]
    cdef vec loaded[WIDEST_TILE]
    cdef vec factor
    # Locals, since vector stores could alias the fields.
    cdef Index a_row = p.a_row, a_step = p.a_step, b_step = p.b_step, c_row = p.c_row
    cdef Index ahead_step = p.ahead_step
    cdef const real* a = opaque(p.a + row * a_row)
    cdef const real* b = p.b + column
    cdef const real* end = b + p.depth * b_step
    cdef const real* ahead = a + p.ahead
    cdef const real* bias = NO_BIAS
    cdef const real* line
    cdef real* c = opaque(p.c + row * c_row + column)
    cdef int i, j

    if p.bias != NULL:
        bias = opaque(p.bias + row)
    for i in range(height):
        factor = splat(bias[i])
        for j in range(width):
            sums[i][j] = factor

    while b != end:
        prefetch(ahead)
        for j in range(width):
            loaded[j] = load(b + j * LANES)
        for i in range(height):
            factor = splat(a[i * a_row])
            for j in range(width):
                sums[i][j] = term(factor, loaded[j], sums[i][j])
        a += a_step
        b += b_step
        ahead += ahead_step

    if p.accumulate:
        line = c
        for i in range(height):
            for j in range(width):
                sums[i][j] += load_up_to(line + j * LANES, tail if j == width - 1 else LANES)
            line = opaque(line + c_row)
    if p.epilogue == RECTIFY:
        for i in range(height):
            for j in range(width):
                sums[i][j] = at_least(sums[i][j], zero())
    elif p.epilogue == MASK:
        line = p.gate + (c - p.c)
        for i in range(height):
            for j in range(width):
                sums[i][j] = if_less(zero(), load(line + j * LANES), sums[i][j], zero())
            line = opaque(line + c_row)
    elif p.epilogue == SCALE:
        line = p.gate + (c - p.c)
        for i in range(height):
            for j in range(width):
                sums[i][j] *= load(line + j * LANES)
            line = opaque(line + c_row)
    if tail == LANES:  # a masked store is many times slower on some CPUs
        store_tile(sums, c, c_row, LANES, height, width)
    else:
        store_tile(sums, c, c_row, tail, height, width)


cdef inline void tile_column(
    MultiplyAdd term, const Product* p, Span rows, Index column, int tail, int width
) noexcept nogil:
    """Cover `rows` with tiles. The last ones are evened out, since a low tile is slow."""
    cdef int height = tile_height(width)
    cdef Index row = rows.start, left
    while row < rows.stop:
        left = rows.stop - row
        if left == height or left > height + 2:
            tile(term, p, row, column, tail, height, width)
            row += height
        elif left == 4 or left > 6:
            tile(term, p, row, column, tail, 4, width)
            row += 4
        elif left >= 3:
            tile(term, p, row, column, tail, 3, width)
            row += 3
        elif left == 2:
            tile(term, p, row, column, tail, 2, width)
            row += 2
        else:
            tile(term, p, row, column, tail, 1, width)
            row += 1


cdef inline void strip_of(MultiplyAdd term, const Product* p, Span rows, Index column, Index columns) noexcept nogil:
    """Some rows of up to TILE_VECTORS vectors of c."""
    cdef Index width = ceil_div(columns, LANES)
    cdef int tail = <int>(columns - (width - 1) * LANES)
    if width == 1:
        tile_column(term, p, rows, column, tail, 1)
    elif TILE_VECTORS > 2 and width == 2:
        tile_column(term, p, rows, column, tail, 2)
    elif TILE_VECTORS > 3 and width == 3:
        tile_column(term, p, rows, column, tail, 3)
    else:
        tile_column(term, p, rows, column, tail, TILE_VECTORS)


cdef void strip(const Product* p, Span rows, Index column, Index columns) noexcept nogil:
    strip_of(fused, p, rows, column, columns)


cdef void paired_strip(const Product* p, Span rows, Index column, Index columns) noexcept nogil:
    strip_of(fused_pairs, p, rows, column, columns)


cdef Index low_strips(const Product* p, Span rows) noexcept nogil:
    """One or two rows have too few sums to hide a multiply-add's latency, unless their tiles are wide."""
    cdef Index column = 0
    while column + WIDEST_TILE * LANES <= p.columns:
        if rows.stop - rows.start == 1:
            tile(fused, p, rows.start, column, LANES, 1, WIDEST_TILE)
        else:
            tile(fused, p, rows.start, column, LANES, 2, WIDEST_TILE)
        column += WIDEST_TILE * LANES
    return column


cdef inline Index next_strip(Index columns_left) noexcept nogil:
    if TILE_VECTORS > 2 and STRIP_COLUMNS < columns_left <= STRIP_COLUMNS + LANES:
        return STRIP_COLUMNS - LANES  # rather than leave a strip of one vector
    return min(columns_left, <Index>STRIP_COLUMNS)


cdef inline void multiply_band(const Product* p, Span rows) noexcept nogil:
    cdef Index column = 0, columns
    if <int>TILE_VECTORS < <int>WIDEST_TILE and rows.stop - rows.start <= 2:
        column = low_strips(p, rows)
    while column < p.columns:
        columns = next_strip(p.columns - column)
        strip(p, rows, column, columns)
        column += columns
