# The product for rows that would leave many lanes empty: dot products along the rows of the weights.

from platform.indexing cimport Index, round_up
from platform.system cimport prefetch
from simd.lanes cimport sum_each
from simd.vector cimport LANES, REGISTERS, fused, load_up_to, opaque, real, vec, zero
# from platform/tuning.pxi use tuning

cdef enum:
    DOTS_LIMIT = LANES + LANES // 4  # so many are never thin
    DOT_UNITS = 4 >> (LANES < 4)
    DOT_ROWS = 3 + (REGISTERS > 16)
    LONG_UNITS = LANES >> (LANES > 8)  # more long rows, read side by side, would fight for the cache's sets

cdef struct Dots:
    const real* weights  # `units` rows of `depth` values
    Index units, depth
    const real* inputs
    Index stride  # between the inputs' rows


cdef inline bint prefers_dots(Index rows, Index depth) noexcept nogil:
    """Whether it is faster to add up the lanes of each product, at the end, than to have rows along them."""
    cdef Index each = 5 * round_up(depth, LANES) // 4 + 3 * LANES
    return rows < DOTS_LIMIT and rows * each < round_up(rows, LANES) * depth


cdef inline void add_terms(vec* sums, const Dots* dots, Index k, Index lanes, int units, int rows) noexcept nogil:
    cdef vec factors[DOT_ROWS]
    cdef vec weight
    cdef const real* line = dots.weights + k
    cdef int i, row
    for row in range(rows):
        factors[row] = load_up_to(dots.inputs + row * dots.stride + k, lanes)
    for i in range(units):
        if i < dots.units:
            weight = load_up_to(line, lanes)
            line = opaque(line + dots.depth)
            for row in range(rows):
                sums[row * units + i] = fused(weight, factors[row], sums[row * units + i])


cdef inline void dot_tile(Dots dots, vec* result, int units, int rows) noexcept nogil:
    """result[row][unit] gets a vector whose lanes add up to their product. `units` and `rows` are literal."""
    cdef vec sums[16]
    cdef Index k = 0
    cdef int i, row
    for i in range(units * rows):
        sums[i] = zero()
    while k + LANES <= dots.depth and dots.units > 0:
        if rows > 1:
            for i in range(units):
                prefetch(dots.weights + units * (dots.depth + k) + i * LANES)
        add_terms(sums, &dots, k, LANES, units, rows)
        k += LANES
    if k < dots.depth:
        add_terms(sums, &dots, k, dots.depth - k, units, rows)
    for row in range(rows):
        for i in range(units):
            result[row * LANES + i] = sums[row * units + i]


cdef inline void full_or_part(Dots dots, vec* result, int units, int rows) noexcept nogil:
    if dots.units >= units:
        dots.units = units  # so that the compiler drops the tests
        dot_tile(dots, result, units, rows)
    else:
        dot_tile(dots, result, units, rows)


cdef inline vec dot_one_row(Dots dots) noexcept nogil:
    """Its products with the first LANES units."""
    cdef vec sums[LANES]
    cdef int group
    if dots.depth < tuning.long_row or dots.units < LANES:
        full_or_part(dots, sums, LANES, 1)
        return sum_each(sums)
    dots.units = LONG_UNITS
    for group in range(LANES // LONG_UNITS):
        dot_tile(dots, sums + group * LONG_UNITS, LONG_UNITS, 1)
        dots.weights += LONG_UNITS * dots.depth
    return sum_each(sums)


cdef void dot_rows(const Dots* dots, Index rows, vec* products) noexcept nogil:
    """The same for each of two or more rows."""
    cdef vec sums[DOTS_LIMIT][LANES]
    cdef vec lanes[LANES]
    cdef Index group, row, height
    cdef Dots part = dots[0]
    cdef vec* result
    cdef int i
    for group in range(LANES // DOT_UNITS):
        part.weights, part.units = dots.weights + group * DOT_UNITS * dots.depth, dots.units - group * DOT_UNITS
        row = 0
        while row < rows:
            height = min(rows - row, <Index>DOT_ROWS) - (rows - row == DOT_ROWS + 1)  # never leaving one row
            part.inputs, result = dots.inputs + row * dots.stride, &sums[row][group * DOT_UNITS]
            if height == 2:
                full_or_part(part, result, DOT_UNITS, 2)
            elif DOT_ROWS > 3 and height == 3:
                full_or_part(part, result, DOT_UNITS, 3)
            else:
                full_or_part(part, result, DOT_UNITS, DOT_ROWS)
            row += height
    for row in range(rows):
        for i in range(LANES):
            lanes[i] = sums[row][i]
        products[row] = sum_each(lanes)
