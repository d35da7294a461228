# From the caller's arrays to a Dataset.

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t

from platform.indexing cimport Index
from program.dataset cimport Dataset, Matrix, SparseMatrix
from simd.arrays cimport array_data, real_data, real_type
from simd.vector cimport real
# from simd/transpose.pxi use transpose


cdef bint describe_matrix(object array, Matrix* matrix) noexcept:
    """Point `matrix` at a float array of one row or many, or return False."""
    if not cnp.PyArray_CheckExact(array):
        return False
    cdef cnp.ndarray floats = <cnp.ndarray>array
    cdef int kind = cnp.PyArray_TYPE(floats), last = cnp.PyArray_NDIM(floats) - 1
    if kind not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64) or last not in (0, 1) or not cnp.PyArray_ISBEHAVED_RO(floats):
        return False
    matrix[0] = Matrix(
        data=<const char*>cnp.PyArray_DATA(floats),
        rows=cnp.PyArray_DIM(floats, 0) if last else 1,
        columns=cnp.PyArray_DIM(floats, last),
        row_step=cnp.PyArray_STRIDE(floats, 0),
        column_step=cnp.PyArray_STRIDE(floats, last),
        single=kind == cnp.NPY_FLOAT32,
    )
    return True


cdef bint describe_inputs(object x, Index width, Dataset* data) except -1:
    """Point `data` at all rows of a float array, or of SparseRows."""
    data.sparse.starts, data.y.data, data.y.columns, data.weights, data.order = NULL, NULL, 0, NULL, NULL
    if type(x) is SparseRows:
        data.sparse, data.x.rows, data.x.columns = (<SparseRows>x).matrix, (<SparseRows>x).rows, (<SparseRows>x).columns
    elif not describe_matrix(x, &data.x):
        return False
    data.count = data.x.rows
    return data.x.columns == width


cdef int describe_dataset(tuple dataset, Index width, Dataset* data) except -1:
    """Point `data` at (x, y, weights or None, order or None)."""
    x, y, weights, order = dataset
    cdef Index i
    if not (describe_inputs(x, width, data) and describe_matrix(y, &data.y)):
        raise ValueError("the kernels were given data of the wrong type or width")
    if data.y.rows != data.x.rows:
        raise ValueError("the kernels were given targets of the wrong shape")
    data.weights = real_data(weights, data.x.rows)
    if order is not None:
        data.count = len(order)
        data.order = <const int64_t*>array_data(order, cnp.NPY_INT64, data.count)
        for i in range(data.count):
            if <uint64_t>data.order[i] >= <uint64_t>data.x.rows:
                raise IndexError("the kernels were given an order with a row that does not exist")
    return 0


cdef class SparseRows:
    """A valid, canonical CSR matrix, kept alive while the kernels read it."""

    cdef SparseMatrix matrix
    cdef Index rows, columns
    cdef tuple arrays

    def __cinit__(self, values, columns, starts, Index width):
        self.arrays = values, columns, starts
        self.rows, self.columns = len(starts) - 1, width
        self.matrix.starts = <const int64_t*>array_data(starts, cnp.NPY_INT64, 1)
        self.matrix.values = <const real*>array_data(values, real_type(), self.matrix.starts[self.rows])
        self.matrix.columns = <const int32_t*>array_data(columns, cnp.NPY_INT32, self.matrix.starts[self.rows])


def transpose_into(cnp.ndarray source, cnp.ndarray target, Index rows, Index columns):
    """Transpose the (rows, columns) matrix at the start of one flat array into another."""
    transpose(real_data(source, rows * columns), columns, real_data(target, rows * columns), rows, rows, columns)
