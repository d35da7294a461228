# Products whose operands are first copied, a block at a time, into a form that suits the register tile.
# The copies are made just before use, so that none can go stale.
#
# Gathered: an `a` that lies across k is brought together, since its lines would share few cache sets.
# Paired: both operands are rounded to bfloat16, with two neighbours along k in the room of one float32.
# One instruction multiplies and adds both, so the same tile serves at half the depth.

from gemm.product cimport STRIP_COLUMNS, Product, tile_height
from platform.indexing cimport Index, Span, ceil_div, round_up
from simd.vector cimport (
    LANES, LINE, TILE_VECTORS, join_pairs, load, load_up_to, offset_or_null, real, store, vec, zero, zip_pairs,
)
# from gemm/tile.pxi use multiply_band, next_strip, paired_strip

cdef enum:
    PACK_DEPTH = 128  # values or pairs in a block
    PACK_BAND = 3 * LINE  # rows of `a` at that depth: whole tiles and whole cache lines
    PACK_VECTORS = PACK_DEPTH * PACK_BAND // LANES


cdef void pair_along(
    const real* source, Index step, Index lines, Index terms, real* target, Index stride
) noexcept nogil:
    """target[line][k] = source[line][2k], source[line][2k + 1]"""
    cdef Index line, k, left
    cdef const real* values
    for line in range(lines):
        values, k = source + line * step, 0
        while 2 * (k + LANES) <= terms:
            store(target + line * stride + k, join_pairs(load(values + 2 * k), load(values + 2 * k + LANES)))
            k += LANES
        left = terms - 2 * k
        if left:
            store(target + line * stride + k, join_pairs(
                load_up_to(values + 2 * k, left), load_up_to(values + 2 * k + LANES, max(left - LANES, 0))
            ))


cdef void pair_across(
    const real* source, Index step, Index width, Index terms, real* target, Index stride
) noexcept nogil:
    """target[k][j] = source[2k][j], source[2k + 1][j], in whole vectors"""
    cdef Index k, j
    for k in range(terms // 2):
        for j in range(ceil_div(width, LANES)):
            store(target + k * stride + j * LANES, zip_pairs(load(source + j * LANES), load(source + step + j * LANES)))
        source += 2 * step
    for j in range(terms % 2 * ceil_div(width, LANES)):
        store(target + terms // 2 * stride + j * LANES, zip_pairs(load(source + j * LANES), zero()))


cdef void gathered_block(const Product* p) noexcept nogil:
    cdef vec gathered[PACK_VECTORS]
    cdef Product part = p[0]
    cdef Index row = 0, k, j
    part.a, part.a_step, part.ahead_step = <real*>&gathered[0], PACK_BAND, p.a_step
    while row < p.rows:
        part.rows = min(p.rows - row, <Index>PACK_BAND)
        for k in range(p.depth):
            for j in range(PACK_BAND // LANES):
                if j * LANES < part.rows:
                    gathered[k * (PACK_BAND // LANES) + j] = load(p.a + k * p.a_step + row + j * LANES)
        part.c, part.gate = p.c + row * p.c_row, offset_or_null(<real*>p.gate, row * p.c_row)
        part.bias = offset_or_null(<real*>p.bias, row)
        part.ahead = p.a + row + PACK_BAND + LINE // 2 - part.a
        multiply_band(&part, Span(0, part.rows))
        row += part.rows


cdef inline const real* line_ahead(const real* block, Index step, Index tile_number) noexcept nogil:
    """Tiles take turns to prefetch a block that lies across k: each a line of its odd or its even rows."""
    return block + tile_number % 2 * step + tile_number // 2 % 4 * LINE


cdef void paired_block(const Product* p) noexcept nogil:
    cdef vec a_pairs[PACK_VECTORS]
    cdef vec b_pairs[PACK_DEPTH * TILE_VECTORS]
    cdef Product part = p[0]
    cdef Index stride = round_up(ceil_div(p.depth, 2), LANES), band = PACK_BAND * (PACK_DEPTH // stride)
    cdef Index row = 0, rows, column, columns, height, number
    cdef const real* ahead
    part.a, part.b, part.b_step = <real*>&a_pairs[0], <real*>&b_pairs[0], STRIP_COLUMNS
    part.depth = ceil_div(p.depth, 2)
    while row < p.rows:
        rows, column = min(band, p.rows - row), 0
        if p.a_step == 1:
            pair_along(p.a + row * p.a_row, p.a_row, rows, p.depth, <real*>part.a, stride)
            part.a_row = stride
        else:
            pair_across(p.a + row, p.a_step, rows, p.depth, <real*>part.a, band)
            part.a_step = band
        part.bias = offset_or_null(<real*>p.bias, row)
        while column < p.columns:
            columns = next_strip(p.columns - column)
            height = tile_height(<int>ceil_div(columns, LANES))
            if row == 0 or columns < p.columns:
                pair_across(p.b + column, p.b_step, columns, p.depth, <real*>part.b, STRIP_COLUMNS)
            part.c, part.gate = p.c + row * p.c_row + column, offset_or_null(<real*>p.gate, row * p.c_row + column)
            for number in range(ceil_div(rows, height)):
                if columns < p.columns:
                    ahead, part.ahead_step = line_ahead(p.b + column + columns, p.b_step, number), 2 * p.b_step
                elif p.a_step != 1:
                    ahead, part.ahead_step = line_ahead(p.a + row + rows, p.a_step, number), 2 * p.a_step
                else:
                    ahead = p.a + (row + rows) * p.a_row + (row // height + number) * LINE % (2 * PACK_DEPTH)
                    part.ahead_step = p.a_row
                part.ahead = ahead - (part.a + number * height * part.a_row)
                paired_strip(&part, Span(number * height, min((number + 1) * height, rows)), 0, columns)
            column += columns
        row += rows
