# The caller's arrays, read in any order of rows and without copying them first.

from libc.stdint cimport int32_t, int64_t

from platform.indexing cimport Index
from simd.vector cimport SINGLE, copy_values, real

cdef enum Element:
    FLOAT32
    FLOAT64
    INT32
    INT64

cdef struct Matrix:
    const char* data
    Index rows, columns
    Index row_step, column_step  # in bytes
    Element element

cdef struct SparseMatrix:
    const real* values
    const int32_t* columns  # ascending within a row
    const int64_t* starts

cdef struct Dataset:
    Matrix x  # only its shape, for sparse rows
    SparseMatrix sparse
    Matrix y
    Matrix weights  # of no column, of one, or of one for each of y
    Matrix jacobians  # of no column, or of one for each output and input
    double jacobian_weight
    const int64_t* order  # or NULL for the rows as they stand
    Index count  # of rows to visit


cdef inline Index source_row(const Dataset* data, Index position) noexcept nogil:
    return position if data.order == NULL else data.order[position]


cdef inline bint is_real(Element element) noexcept nogil:
    return element == (FLOAT32 if SINGLE else FLOAT64)


cdef inline bint is_plain(const Matrix* matrix) noexcept nogil:
    return is_real(matrix.element) and matrix.column_step == sizeof(real)


cdef inline double value_at(const Matrix* matrix, Index row, Index column) noexcept nogil:
    cdef const char* source = matrix.data + row * matrix.row_step + column * matrix.column_step
    if matrix.element == FLOAT32:
        return (<const float*>source)[0]
    if matrix.element == FLOAT64:
        return (<const double*>source)[0]
    return <double>(<const int32_t*>source)[0] if matrix.element == INT32 else <double>(<const int64_t*>source)[0]


cdef inline void convert(const char* source, Index step, Element element, real* target, Index count) noexcept nogil:
    cdef Index i
    if is_real(element) and step == sizeof(real):
        copy_values(<const real*>source, target, count)
    elif element == FLOAT32:
        for i in range(count):
            target[i] = <real>(<const float*>(source + i * step))[0]
    elif element == FLOAT64 and step == sizeof(double):  # spelled out so that it is vectorised
        for i in range(count):
            target[i] = <real>(<const double*>source)[i]
    elif element == FLOAT64:
        for i in range(count):
            target[i] = <real>(<const double*>(source + i * step))[0]
    elif element == INT32:
        for i in range(count):
            target[i] = <real>(<const int32_t*>(source + i * step))[0]
    else:
        for i in range(count):
            target[i] = <real>(<const int64_t*>(source + i * step))[0]
