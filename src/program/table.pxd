# A table: weights of a first op, with a row for each id, of which a batch reads only some.
#
# The ids are the values of some columns of x, or else the columns at which sparse rows have values.

from libc.stdint cimport int64_t

from platform.indexing cimport Index
from program.dataset cimport FLOAT32, Matrix, value_at

cdef struct IdColumn:
    Index column, levels
    Index first  # the table's row for its id 0

cdef struct Table:
    Index rows, width  # no rows if the program has none
    const IdColumn* columns
    Index lookups  # how many those are; 0 for sparse rows


cdef inline Index table_row(const IdColumn* ids, const Matrix* x, Index row) noexcept nogil:
    """Or -1 for a value that is no id, or that float32 may have rounded from another."""
    cdef double value = value_at(x, row, ids.column)
    cdef Index levels = min(ids.levels, <Index>1 << 24) if x.element == FLOAT32 else ids.levels
    return ids.first + <int64_t>value if 0 <= value < levels and value == <int64_t>value else -1
