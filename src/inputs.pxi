# Reading the caller's arrays into a chunk, in any order of rows and without copying them first.

cdef enum:
    SAMPLED_ROWS = 16
    SAMPLED_COLUMNS = SKIP_DEPTH

cdef struct Matrix:
    const char* data
    Index rows, columns
    Index row_step, column_step  # in bytes
    bint single  # float32, else float64

cdef struct SparseMatrix:
    const real* values
    const int32_t* columns  # ascending within a row
    const int64_t* starts

cdef struct Data:
    Matrix x  # only its shape, for sparse rows
    SparseMatrix sparse
    Matrix y
    const real* weights  # or NULL
    const int64_t* order  # or NULL for the rows as they stand
    Index count  # of rows to visit


cdef bint describe(object array, Matrix* matrix) noexcept:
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


cdef bint describe_inputs(object x, Index width, Data* data) except -1:
    """Point `data` at all rows of a float array, or of the (values, columns, starts) of a CSR matrix."""
    data.sparse.starts, data.y.data, data.y.columns, data.weights, data.order = NULL, NULL, 0, NULL, NULL
    if type(x) is SparseRows:
        data.sparse, data.x.rows, data.x.columns = (<SparseRows>x).matrix, (<SparseRows>x).rows, (<SparseRows>x).columns
    elif not describe(x, &data.x):
        return False
    data.count = data.x.rows
    return data.x.columns == width


cdef int describe_examples(tuple examples, Index width, Index targets, Data* data) except -1:
    """Point `data` at (x, y, weights or None, order or None)."""
    x, y, weights, order = examples
    cdef Index i
    if not (describe_inputs(x, width, data) and describe(y, &data.y)):
        raise ValueError("the kernels were given examples of the wrong type or width")
    if data.y.rows != data.x.rows or data.y.columns != targets:
        raise ValueError("the kernels were given targets of the wrong shape")
    data.weights = reals(weights, data.x.rows)
    if order is not None:
        data.count = len(order)
        data.order = <const int64_t*>buffer_of(order, cnp.NPY_INT64, data.count)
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
        self.matrix.starts = <const int64_t*>buffer_of(starts, cnp.NPY_INT64, 1)
        self.matrix.values = <const real*>buffer_of(values, REAL_TYPE, self.matrix.starts[self.rows])
        self.matrix.columns = <const int32_t*>buffer_of(columns, cnp.NPY_INT32, self.matrix.starts[self.rows])


cdef inline Index source_row(const Data* data, Index position) noexcept nogil:
    return position if data.order == NULL else data.order[position]


cdef double total_weight(const Data* data, Index first, Span rows) noexcept nogil:
    cdef double total = 0
    cdef Index position
    for position in range(first + rows.start, first + rows.stop):
        total += data.weights[source_row(data, position)]
    return total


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


cdef void copy_rows(
    const Matrix* matrix, const Data* data, const Chunk* chunk, real* rows, Index stride, Span units
) noexcept nogil:
    cdef const char* start = matrix.data + units.start * matrix.column_step
    cdef Index row
    for row in range(chunk.rows):
        convert(
            start + source_row(data, chunk.first + row) * matrix.row_step, matrix.column_step, matrix.single,
            rows + row * stride + units.start, units.stop - units.start,
        )


cdef void read_panel(
    const Matrix* matrix, const Data* data, const Chunk* chunk, const Place* place, Index panel, Span units,
    bint with_rows,
) noexcept nogil:
    """Fill a panel from the chunk's rows of a matrix. May use `place.rows`, and fills it if `with_rows`."""
    cdef const char* corner = matrix.data + chunk.first * matrix.row_step
    cdef Index unit
    if data.order == NULL and not with_rows:
        if is_plain(matrix):
            to_panel(chunk, <const real*>corner, matrix.row_step // <Index>sizeof(real), panel, units)
            return
        if 0 < matrix.row_step < matrix.column_step:  # column-major, as a panel is
            for unit in range(units.start, units.stop):
                convert(
                    corner + unit * matrix.column_step, matrix.row_step, matrix.single,
                    at(chunk, panel, unit), chunk.rows,
                )
            return
    copy_rows(matrix, data, chunk, chunk.space + place.rows, place.row_stride, units)
    to_panel(chunk, chunk.space + place.rows, place.row_stride, panel, units)


cdef void read_column(const Matrix* matrix, const Data* data, const Chunk* chunk, real* target) noexcept nogil:
    """Gather the chunk's values of a matrix of one column."""
    cdef Index row
    cdef const char* source
    for row in range(chunk.rows):
        source = matrix.data + source_row(data, chunk.first + row) * matrix.row_step
        target[row] = <real>(<const float*>source)[0] if matrix.single else <real>(<const double*>source)[0]


cdef void prefetch_rows(const Data* data, Index first, Index count) noexcept nogil:
    """Ask for the start of rows that a shuffle has hidden from the CPU's own prefetcher."""
    cdef Index position, line
    cdef Index lines = min(ceil_div(data.x.columns, LINE) + 1, 6)
    if data.order == NULL or data.sparse.starts != NULL:
        return
    for position in range(first, min(first + count, data.count)):
        prefetch(data.y.data + data.order[position] * data.y.row_step)
        for line in range(lines):
            prefetch(data.x.data + data.order[position] * data.x.row_step + 64 * line)


cdef bint has_many_zeros(const Data* data) noexcept nogil:
    """Whether a sample of x is as empty as images and one-hot columns are."""
    cdef const Matrix* x = &data.x
    cdef Index columns = min(x.columns, <Index>SAMPLED_COLUMNS), filled = 0, row, column
    cdef real values[SAMPLED_COLUMNS]
    if data.sparse.starts != NULL or data.count < tuning.skip_rows or x.columns < 2 * tuning.skip_reuse:
        return False
    for row in range(SAMPLED_ROWS):
        column = (x.columns - columns) * row // (SAMPLED_ROWS - 1)
        convert(
            x.data + x.rows * row // SAMPLED_ROWS * x.row_step + column * x.column_step, x.column_step, x.single,
            values, columns,
        )
        filled += count_bits(nonzeros(values, columns))
    return 100 * filled <= (tuning.skip_percent - 20) * SAMPLED_ROWS * columns


cdef bint all_finite(const real* values, Index stride, Index rows, Index columns) noexcept nogil:
    cdef words seen = bits_of(zero())
    cdef vec value
    cdef Index row, column
    for row in range(rows):
        column = 0
        while column < columns:
            value = load_up_to(values + row * stride + column, columns - column)
            seen |= bits_of(value - value)
            column += LANES
    return sum_lanes(from_bits(seen)) == 0
