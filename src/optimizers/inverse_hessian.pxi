# BFGS's products with its inverse Hessian. mlp_fast/_optimizers/inverse_hessian.py has the definitions.

from libc cimport math
from libc.string cimport memset

from platform.indexing cimport Index, Span, partition
from simd.vector cimport (
    LANES, at_least, at_most, fused, lane_numbers, load, load_up_to, one, real, splat, store, store_up_to, sum_lanes,
    vec, zero,
)
# from platform/team.pxi use Thread

cdef enum:
    BAND = 16
    MAX_GROUPS = 32

cdef struct TrianglePass:
    real* triangle
    const real* factors  # four vectors
    const real* vector
    real* products  # one for each group of bands, so that no sum depends on the team
    real scale
    Index size, groups

cdef struct TriangleRow:
    real* values
    vec first, second, factor  # its own of the first two factors, and of the vector
    vec total


cdef inline TriangleRow triangle_row(const TrianglePass* job, Index row) noexcept nogil:
    cdef Index band = row // BAND
    return TriangleRow(
        job.triangle + BAND * (band + 1) * (BAND * band // 2 + row % BAND), splat(job.factors[row]),
        splat(job.factors[job.size + row]), splat(job.vector[row]), zero(),
    )


cdef inline void update_two_rows(
    const TrianglePass* job, TriangleRow* rows, Index row, Index column, real* product, bint on_diagonal
) noexcept nogil:
    cdef vec third = load(job.factors + 2 * job.size + column), fourth = load(job.factors + 3 * job.size + column)
    cdef vec vector = load(job.vector + column), total = load(product + column), value
    cdef int i
    for i in range(2):
        value = fused(rows[i].first, third, rows[i].second * fourth)
        if on_diagonal:
            value *= at_most(at_least(splat(row + i - column + 0.5) - lane_numbers(), zero()), one())
        value = fused(splat(job.scale), load(rows[i].values + column), value)
        store(rows[i].values + column, value)
        rows[i].total, total = fused(value, vector, rows[i].total), fused(value, rows[i].factor, total)
    store(product + column, total)


cdef inline Index first_row_of_group(const TrianglePass* job, Index group) noexcept nogil:
    """The groups have equal areas."""
    return BAND * <Index>(job.size // BAND * math.sqrt(<double>group / job.groups) + 0.5)


cdef void triangle_worker(void* pointer, Thread* thread) noexcept nogil:
    cdef TrianglePass job = (<TrianglePass*>pointer)[0]
    cdef TriangleRow rows[2]
    cdef Index group, row, column, stop
    cdef real* product
    cdef Span mine = partition(job.groups, thread.rank, thread.size, 1)
    for group in range(mine.start, mine.stop):
        product, row = job.products + group * job.size, first_row_of_group(&job, group)
        stop = first_row_of_group(&job, group + 1)
        memset(product, 0, stop * sizeof(real))
        while row < stop:
            rows[0], rows[1], column = triangle_row(&job, row), triangle_row(&job, row + 1), 0
            while column + LANES <= row:
                update_two_rows(&job, rows, row, column, product, False)
                column += LANES
            update_two_rows(&job, rows, row, column, product, True)
            product[row] += sum_lanes(rows[0].total)
            product[row + 1] += sum_lanes(rows[1].total)
            row += 2


cdef inline vec add_then_multiply(
    real* target, vec weight, const real* added, const real* factors, Index i, Index left, vec total
) noexcept nogil:
    cdef vec value = fused(weight, load_up_to(added + i, left), load_up_to(target + i, left))
    store_up_to(target + i, value, left)
    return fused(value, load_up_to(factors + i, left), total)


cdef double add_then_dot(real* target, real weight, const real* added, const real* factors, Index size) noexcept nogil:
    """target += weight * added, and then its dot product with the factors."""
    cdef vec even = zero(), odd = zero()
    cdef Index i = 0
    while i + 2 * LANES <= size:
        even = add_then_multiply(target, splat(weight), added, factors, i, LANES, even)
        odd = add_then_multiply(target, splat(weight), added, factors, i + LANES, LANES, odd)
        i += 2 * LANES
    while i < size:
        even = add_then_multiply(target, splat(weight), added, factors, i, size - i, even)
        i += LANES
    return sum_lanes(even + odd)
