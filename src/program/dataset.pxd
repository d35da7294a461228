# The caller's arrays, read in any order of rows and without copying them first.

from libc.stdint cimport int32_t, int64_t

from platform.indexing cimport Index
from simd.vector cimport SINGLE, copy_values, real

cdef struct Matrix:
    const char* data
    Index rows, columns
    Index row_step, column_step  # in bytes
    bint single  # float32, else float64

cdef struct SparseMatrix:
    const real* values
    const int32_t* columns  # ascending within a row
    const int64_t* starts

cdef struct Dataset:
    Matrix x  # only its shape, for sparse rows
    SparseMatrix sparse
    Matrix y
    const real* weights  # or NULL
    const int64_t* order  # or NULL for the rows as they stand
    Index count  # of rows to visit


cdef inline Index source_row(const Dataset* data, Index position) noexcept nogil:
    return position if data.order == NULL else data.order[position]


cdef inline bint is_plain(const Matrix* matrix) noexcept nogil:
    return matrix.single == SINGLE and matrix.column_step == sizeof(real)


cdef inline void convert(const char* source, Index step, bint single, real* target, Index count) noexcept nogil:
    cdef Index i
    if single == SINGLE and step == sizeof(real):
        copy_values(<const real*>source, target, count)
    elif single:
        for i in range(count):
            target[i] = <real>(<const float*>(source + i * step))[0]
    elif step == sizeof(double):  # spelled out so that it is vectorised
        for i in range(count):
            target[i] = <real>(<const double*>source)[i]
    else:
        for i in range(count):
            target[i] = <real>(<const double*>(source + i * step))[0]
