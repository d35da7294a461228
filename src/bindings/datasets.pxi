# From the caller's arrays to a Dataset.

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t

from platform.indexing cimport Index
from program.dataset cimport FLOAT32, FLOAT64, INT32, INT64, Dataset, Matrix, SparseMatrix
from simd.arrays cimport array_data, real_data, real_type
from simd.vector cimport real
# from simd/transpose.pxi use transpose


cdef bint describe_matrix(object array, Matrix* matrix) noexcept:
    """Point `matrix` at an array of one row or many, or return False if it has no Element's type."""
    if not cnp.PyArray_CheckExact(array):
        return False
    cdef cnp.ndarray values = <cnp.ndarray>array
    cdef int kind = cnp.PyArray_TYPE(values), last = cnp.PyArray_NDIM(values) - 1
    if kind not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64, cnp.NPY_INT32, cnp.NPY_INT64):
        return False
    if last not in (0, 1) or not cnp.PyArray_ISBEHAVED_RO(values):
        return False
    matrix[0] = Matrix(
        data=<const char*>cnp.PyArray_DATA(values),
        rows=cnp.PyArray_DIM(values, 0) if last else 1,
        columns=cnp.PyArray_DIM(values, last),
        row_step=cnp.PyArray_STRIDE(values, 0),
        column_step=cnp.PyArray_STRIDE(values, last),
        element=(
            FLOAT32 if kind == cnp.NPY_FLOAT32 else FLOAT64 if kind == cnp.NPY_FLOAT64
            else INT32 if kind == cnp.NPY_INT32 else INT64
        ),
    )
    return True


cdef bint describe_columns(object array, Index rows, Matrix* matrix) noexcept:
    """The same for an array of so many rows. If it has one axis, that is a column."""
    if not describe_matrix(array, matrix):
        return False
    if cnp.PyArray_NDIM(<cnp.ndarray>array) == 1:
        matrix.rows, matrix.columns = matrix.columns, 1
    return matrix.rows == rows


cdef bint describe_weights(object weights, Dataset* data) noexcept:
    return weights is None or (
        describe_columns(weights, data.x.rows, &data.weights) and data.weights.columns in (1, data.y.columns)
    )


cdef bint describe_inputs(object x, Index width, Dataset* data) except -1:
    """Point `data` at all rows of an array, or of SparseRows."""
    data.sparse.starts, data.y.data, data.y.columns, data.weights.columns, data.order = NULL, NULL, 0, 0, NULL
    data.jacobians.columns = 0
    if type(x) is SparseRows:
        data.sparse, data.x.rows, data.x.columns = (<SparseRows>x).matrix, (<SparseRows>x).rows, (<SparseRows>x).columns
    elif not describe_matrix(x, &data.x):
        return False
    data.count = data.x.rows
    return data.x.columns == width


cdef int describe_dataset(tuple dataset, Index width, Dataset* data) except -1:
    """Point `data` at (x, y, weights or None, order or None), which derivatives and their weight may follow."""
    x, y, weights, order = dataset[:4]
    cdef Index i
    if not describe_inputs(x, width, data):
        raise ValueError("the kernels were given data of the wrong type or width")
    if not (describe_columns(y, data.x.rows, &data.y) and describe_weights(weights, data)):
        raise ValueError("the kernels were given targets or weights of the wrong type or shape")
    if len(dataset) > 4:
        data.jacobian_weight = dataset[5]
        if not describe_columns(dataset[4], data.x.rows, &data.jacobians):
            raise ValueError("the kernels were given derivatives of the wrong type or shape")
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
