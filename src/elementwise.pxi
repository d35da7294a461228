# Whole arrays, value by value: for a lone activation or dropout layer, and for checks.

cdef struct FlatActivation:
    int code
    Sheet sheet


cdef void activate_share(void* job, Member* member) noexcept nogil:
    cdef int code = (<FlatActivation*>job).code
    cdef Sheet whole = (<FlatActivation*>job).sheet
    cdef Span span = share(whole.length, member.rank, member.size, LINE)
    cdef int tail = (span.stop - span.start) % LANES
    cdef Index end = span.stop - tail
    cdef real values[LANES]
    cdef real slopes[LANES]
    activate(code, Sheet(
        whole.source + span.start, whole.values + span.start, moved(whole.slopes, span.start),
        1, end - span.start, 0, whole.setting,
    ))
    store(values, load_part(whole.source + end, tail))
    activate(code, Sheet(&values[0], &values[0], &slopes[0], 1, LANES, 0, whole.setting))
    store_part(whole.values + end, load(values), tail)
    if whole.slopes != NULL:
        store_part(whole.slopes + end, load(slopes), tail)


def activate_array(str name, double setting, cnp.ndarray x, cnp.ndarray values, cnp.ndarray slopes, int threads):
    """Apply an activation to a contiguous array. `slopes` may be None."""
    cdef Index size = cnp.PyArray_SIZE(x)
    cdef FlatActivation job = FlatActivation(
        ACTIVATIONS.index(name),
        Sheet(reals(x, size), reals(values, size), reals(slopes, size), 1, size, 0, <real>setting),
    )
    run_on_values(activate_share, &job, 8.0 * size, threads)


cdef struct Factors:
    const real* left
    const real* right
    real* product
    Index size


cdef void multiply_share(void* pointer, Member* member) noexcept nogil:
    cdef Factors job = (<Factors*>pointer)[0]
    cdef Span span = share(job.size, member.rank, member.size, LINE)
    cdef Index i
    for i in range(span.start, span.stop):
        job.product[i] = job.left[i] * job.right[i]


def multiply_arrays(cnp.ndarray left, cnp.ndarray right, int threads):
    cdef Index size = cnp.PyArray_SIZE(left)
    cdef cnp.ndarray result = like(left)
    cdef Factors job = Factors(reals(left, size), reals(right, size), reals(result, size), size)
    run_on_values(multiply_share, &job, 4.0 * size, threads)
    return result


cdef struct Scan:
    const real* values
    Index size
    int64_t faults


cdef void scan_share(void* pointer, Member* member) noexcept nogil:
    cdef Scan* job = <Scan*>pointer
    cdef Span span = share(job.size, member.rank, member.size, LINE)
    if not all_finite(job.values + span.start, 0, 1, span.stop - span.start):
        atomic_add(&job.faults, 1)


def is_finite(cnp.ndarray array, int threads):
    cdef Scan job = Scan(reals(array, 0), cnp.PyArray_SIZE(array), 0)
    run_on_values(scan_share, &job, job.size, threads)
    return job.faults == 0
