# Whole arrays, value by value: for a lone activation, for checks and for copies.

cimport numpy as cnp
from libc.stdint cimport int64_t

from platform.indexing cimport Index, Span, partition
from platform.system cimport atomic_add
from simd.arrays cimport array_data, empty_like, real_data
from simd.vector cimport (
    LANES, LINE, all_finite, copy_values, load, load_part, offset_or_null, prefetch_run, real, store, store_part,
)
# from platform/team.pxi use Thread, run_on_values
# from ops/activation.pxi use ACTIVATION_CODES, ActivationCode, Lines, activate
# from runtime/tables.pxi use ROWS_AHEAD
# from bindings/program.pxi use new_matrix

cdef struct FlatActivation:
    ActivationCode code
    Lines lines


cdef void activation_worker(void* job, Thread* thread) noexcept nogil:
    cdef ActivationCode code = (<FlatActivation*>job).code
    cdef Lines whole = (<FlatActivation*>job).lines
    cdef Span span = partition(whole.length, thread.rank, thread.size, LINE)
    cdef int tail = (span.stop - span.start) % LANES
    cdef Index end = span.stop - tail
    cdef real values[LANES]
    cdef real slopes[LANES]
    activate(code, Lines(
        whole.source + span.start, whole.values + span.start, offset_or_null(whole.slopes, span.start),
        1, end - span.start, 0, whole.setting,
    ))
    store(values, load_part(whole.source + end, tail))
    activate(code, Lines(&values[0], &values[0], &slopes[0], 1, LANES, 0, whole.setting))
    store_part(whole.values + end, load(values), tail)
    if whole.slopes != NULL:
        store_part(whole.slopes + end, load(slopes), tail)


def activate_array(str name, double setting, cnp.ndarray x, cnp.ndarray values, cnp.ndarray slopes, int threads):
    """Apply an activation to a contiguous array. `slopes` may be None."""
    cdef Index size = cnp.PyArray_SIZE(x)
    cdef FlatActivation job = FlatActivation(
        ACTIVATION_CODES[name],
        Lines(real_data(x, size), real_data(values, size), real_data(slopes, size), 1, size, 0, <real>setting),
    )
    run_on_values(activation_worker, &job, 8.0 * size, threads)


cdef struct Factors:
    const real* left
    const real* right
    real* result
    Index size


cdef void product_worker(void* pointer, Thread* thread) noexcept nogil:
    cdef Factors job = (<Factors*>pointer)[0]
    cdef Span span = partition(job.size, thread.rank, thread.size, LINE)
    cdef Index i
    for i in range(span.start, span.stop):
        job.result[i] = job.left[i] * job.right[i]


def multiply_arrays(int threads, cnp.ndarray left, cnp.ndarray right):
    cdef Index size = cnp.PyArray_SIZE(left)
    cdef cnp.ndarray result = empty_like(left)
    cdef Factors job = Factors(real_data(left, size), real_data(right, size), real_data(result, size), size)
    run_on_values(product_worker, &job, 4.0 * size, threads)
    return result


cdef struct Selection:
    const real* source
    const int64_t* rows
    real* target
    Index count, width


cdef void selection_worker(void* pointer, Thread* thread) noexcept nogil:
    cdef Selection job = (<Selection*>pointer)[0]
    cdef Span span = partition(job.count, thread.rank, thread.size, 1)
    cdef Index i
    for i in range(span.start, span.stop):
        prefetch_run(job.source + job.rows[min(i + 2 * ROWS_AHEAD, job.count - 1)] * job.width, job.width)
        copy_values(job.source + job.rows[i] * job.width, job.target + i * job.width, job.width)


def take_rows(cnp.ndarray matrix, cnp.ndarray rows, int threads):
    """matrix[rows]"""
    if len(rows) and not 0 <= rows.min() <= rows.max() < len(matrix):
        raise IndexError("the kernels were given a row that does not exist")
    cdef Index width = cnp.PyArray_SIZE(matrix) // len(matrix)
    cdef cnp.ndarray result = new_matrix(len(rows), width)
    cdef Selection job = Selection(
        real_data(matrix, 0), <const int64_t*>array_data(rows, cnp.NPY_INT64, 0), real_data(result, 0), len(rows), width
    )
    run_on_values(selection_worker, &job, 8.0 * job.count * width, threads)
    return result


cdef struct Scan:
    const real* values
    Index size
    int64_t faults


cdef void scan_worker(void* pointer, Thread* thread) noexcept nogil:
    cdef Scan* job = <Scan*>pointer
    cdef Span span = partition(job.size, thread.rank, thread.size, LINE)
    if not all_finite(job.values + span.start, 0, 1, span.stop - span.start):
        atomic_add(&job.faults, 1)


def is_finite(cnp.ndarray array, int threads):
    cdef Scan job = Scan(real_data(array, 0), cnp.PyArray_SIZE(array), 0)
    run_on_values(scan_worker, &job, job.size, threads)
    return job.faults == 0
