# NumPy's arrays as pointers, checked.

cimport numpy as cnp

from platform.indexing cimport Index
from simd.vector cimport SINGLE, real


cdef inline int real_type() noexcept nogil:
    return cnp.NPY_FLOAT32 if SINGLE else cnp.NPY_FLOAT64


cdef inline void* array_data(cnp.ndarray array, int kind, Index size) except NULL:
    if array is None or not (
        cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), kind)
        and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_SIZE(array) >= size
    ):
        raise ValueError("the kernels were given an array of the wrong dtype, layout or size")
    return cnp.PyArray_DATA(array)


cdef inline cnp.ndarray empty_like(cnp.ndarray array):
    return cnp.PyArray_SimpleNew(cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array), real_type())


cdef inline real* real_data(cnp.ndarray array, Index size) except? NULL:
    """The data of a contiguous array of at least `size` values, or NULL for None."""
    if array is None:
        return NULL
    return <real*>array_data(array, real_type(), size)
