# The product for a few rows, too few to fill the lanes: dot products along the rows of the weights.

cdef enum:
    DOT_GROUP = 8  # long rows that are read side by side: more would fight for the cache's sets
    THIN_ROWS = LANES // 2  # more are never thin


cdef inline bint is_thin(Index rows, Index depth) noexcept nogil:
    """Whether so few rows are multiplied faster one by one than side by side in the lanes."""
    return rows * (2 * ceil_div(depth, LANES) + 3) < depth


cdef inline void lane_sums(
    const real* matrix, Index depth, const real* vector, Index count, vec* result, int group
) noexcept nogil:
    """For `group` rows, of which `count` exist, vectors whose lanes add up to their products with `vector`."""
    cdef vec sums[LANES]
    cdef vec factor
    cdef const real* row
    cdef Index k = 0
    cdef int i
    for i in range(group):
        sums[i] = zero()
    while k + LANES <= depth:
        factor, row = load(vector + k), matrix + k
        for i in range(group):
            if i < count:
                sums[i] = fused(load(row), factor, sums[i])
                row = opaque(row + depth)
        k += LANES
    if k < depth:
        factor, row = load_part(vector + k, <int>(depth - k)), matrix + k
        for i in range(group):
            if i < count:
                sums[i] = fused(load_part(row, <int>(depth - k)), factor, sums[i])
                row = opaque(row + depth)
    for i in range(group):
        result[i] = sums[i]


cdef void dot_rows(
    const real* matrix, Index depth, Index count, const real* vectors, Index stride, Index rows, vec* products
) noexcept nogil:
    """The products of each of `rows` vectors with the next `count` rows of a matrix, LANES at most."""
    cdef vec sums[THIN_ROWS][LANES]
    cdef vec few[LANES]
    cdef Index row, group, first
    if count >= LANES > DOT_GROUP and depth >= tuning.long_row:
        for group in range(LANES // DOT_GROUP):
            first = group * DOT_GROUP
            for row in range(rows):
                lane_sums(matrix + first * depth, depth, vectors + row * stride, LANES, &sums[row][first], DOT_GROUP)
        for row in range(rows):
            products[row] = sum_each(sums[row])
        return
    for row in range(rows):
        if count >= LANES:
            lane_sums(matrix, depth, vectors + row * stride, LANES, few, LANES)
        else:
            lane_sums(matrix, depth, vectors + row * stride, count, few, LANES)
        products[row] = sum_each(few)
