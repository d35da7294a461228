# What a pass needs to know of a data set beside its values.

from platform.indexing cimport Index, Span, ceil_div
from platform.system cimport count_bits, prefetch
from program.dataset cimport Dataset, Matrix, convert, source_row, value_at
from simd.vector cimport LINE, real
# from platform/tuning.pxi use tuning
# from gemm/skipping.pxi use SKIP_DEPTH, nonzeros

cdef enum:
    SAMPLED_ROWS = 16
    SAMPLED_COLUMNS = SKIP_DEPTH

cdef double total_weight(const Dataset* data, Index first, Span rows) noexcept nogil:
    """A row with several weights counts by their mean."""
    cdef double total = 0
    cdef Index position, column
    for position in range(first + rows.start, first + rows.stop):
        for column in range(data.weights.columns):
            total += <real>value_at(&data.weights, source_row(data, position), column)
    return total / data.weights.columns


cdef void prefetch_rows(const Dataset* data, Index first, Index count) noexcept nogil:
    """Ask for the start of rows that a shuffle has hidden from the CPU's own prefetcher."""
    cdef Index position, line
    cdef Index lines = min(ceil_div(data.x.columns, LINE) + 1, 6)
    if data.order == NULL or data.sparse.starts != NULL:
        return
    for position in range(first, min(first + count, data.count)):
        prefetch(data.y.data + data.order[position] * data.y.row_step)
        for line in range(lines):
            prefetch(data.x.data + data.order[position] * data.x.row_step + 64 * line)


cdef bint has_many_zeros(const Dataset* data) noexcept nogil:
    """Whether a sample of x is as empty as images and one-hot columns are."""
    cdef const Matrix* x = &data.x
    cdef Index columns = min(x.columns, <Index>SAMPLED_COLUMNS), filled = 0, row, column
    cdef real values[SAMPLED_COLUMNS]
    if x.columns < 2 * tuning.skip_reuse:
        return False
    for row in range(SAMPLED_ROWS):
        column = (x.columns - columns) * row // (SAMPLED_ROWS - 1)
        convert(
            x.data + x.rows * row // SAMPLED_ROWS * x.row_step + column * x.column_step, x.column_step, x.element,
            values, columns,
        )
        filled += count_bits(nonzeros(values, columns))
    return 100 * filled <= (tuning.skip_percent - 20) * SAMPLED_ROWS * columns
