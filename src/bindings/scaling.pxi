# A change of units, column by column. It computes in double, so that a large offset is gone before any rounding.

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from platform.indexing cimport Index, Span, partition
from program.dataset cimport FLOAT32, FLOAT64, INT32, Matrix
from simd.arrays cimport array_data, empty_like, real_type
from simd.vector cimport LINE, fused, real
# from platform/team.pxi use Thread, run_on_values
# from runtime/runner.pxi use GIL_WORK
# from bindings/datasets.pxi use describe_matrix

ctypedef fused Source:
    float
    double
    int32_t
    int64_t

cdef struct Rescaling:
    Matrix source
    const double* before
    const double* factors
    const double* after
    real* target


cdef inline void rescale_rows(const Rescaling* job, const Source* first, Span rows) noexcept nogil:
    cdef Index columns = job.source.columns, row_step = job.source.row_step, step = job.source.column_step, row, i
    cdef const double* before = job.before
    cdef const double* factors = job.factors
    cdef const double* after = job.after
    cdef const char* values
    cdef real* target
    cdef double value
    for row in range(rows.start, rows.stop):
        values, target = <const char*>first + row * row_step, job.target + row * columns
        if step == sizeof(Source) and columns >= 4:  # spelled out so that it is vectorised
            for i in range(columns):
                value = <double>(<const Source*>values)[i]
                target[i] = <real>((value - before[i]) * factors[i] + after[i])
        else:
            for i in range(columns):
                value = <double>(<const Source*>(values + i * step))[0]
                target[i] = <real>((value - before[i]) * factors[i] + after[i])


cdef void rescale_span(const Rescaling* job, Span rows) noexcept nogil:
    if job.source.element == FLOAT32:
        rescale_rows(job, <const float*>job.source.data, rows)
    elif job.source.element == FLOAT64:
        rescale_rows(job, <const double*>job.source.data, rows)
    elif job.source.element == INT32:
        rescale_rows(job, <const int32_t*>job.source.data, rows)
    else:
        rescale_rows(job, <const int64_t*>job.source.data, rows)


cdef void rescaling_worker(void* job, Thread* thread) noexcept nogil:
    rescale_span(<Rescaling*>job, partition((<Rescaling*>job).source.rows, thread.rank, thread.size, LINE))


@cython.final
cdef class ColumnMap:
    """(x - before) * factors + after, whose three vectors are the rows of `terms`. `threads[0]` limits the team."""

    cdef cnp.ndarray terms
    cdef list threads
    cdef Rescaling job
    cdef Index width

    def __init__(self, cnp.ndarray terms not None, list threads not None):
        self.terms, self.threads, self.width = terms, threads, cnp.PyArray_SIZE(terms) // 3
        self.job.before = <const double*>array_data(terms, cnp.NPY_FLOAT64, 3)
        self.job.factors, self.job.after = self.job.before + self.width, self.job.before + 2 * self.width

    def apply(self, x):
        """For rows or a lone row; with one column, also for that column or one of its values. Otherwise None."""
        cdef Rescaling job = self.job
        cdef cnp.ndarray result
        cdef double value
        if not describe_matrix(x, &job.source):
            if self.width != 1 or not isinstance(x, (float, cnp.floating)):
                return None
            value, result = x, cnp.PyArray_SimpleNew(0, NULL, real_type())
            job.source, job.target = Matrix(<const char*>&value, 1, 1, 0, 0, FLOAT64), <real*>cnp.PyArray_DATA(result)
            rescale_span(&job, Span(0, 1))
            return result[()]
        if self.width == 1 and cnp.PyArray_NDIM(<cnp.ndarray>x) == 1:
            job.source.rows, job.source.columns = job.source.columns, 1
        if job.source.columns != self.width:
            return None
        result = empty_like(<cnp.ndarray>x)
        job.target = <real*>cnp.PyArray_DATA(result)
        if job.source.rows * self.width < GIL_WORK:
            rescale_span(&job, Span(0, job.source.rows))
        else:
            run_on_values(rescaling_worker, &job, 8.0 * job.source.rows * self.width, self.threads[0])
        return result
