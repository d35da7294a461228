# SOAP's products: a weight's gradient into its eigenbases, and Adam's step back out of them.
# mlp_fast/_optimizers/soap.py has the definition, and finds the bases.

from libc.string cimport memset

from gemm.product cimport GATHERED, UNPACKED, Product, new_product
from platform.indexing cimport Index, Span, ceil_div, partition
from program.types cimport ParameterBlock, padded, reserve
from simd.arrays cimport real_data
from simd.vector cimport copy_values, offset_or_null, real
# from platform/tuning.pxi use CHUNK_ROWS
# from simd/transpose.pxi use transpose
# from gemm/packing.pxi use PACK_DEPTH
# from gemm/matmul.pxi use multiply
# from optimizers/update.pxi use Gradient, Optimizer, StepSettings, update_parameters

cdef enum:
    ROTATED_ROWS = 48  # that go through all products while they are in cache

cdef struct Factor:  # a matrix whose rows may be read up to the next whole vector
    real* values  # or NULL
    Index stride

cdef struct Side:
    real* statistics  # or NULL if the side is not rotated
    const real* given_basis
    Factor basis

cdef struct Rotation:
    Index offset, rows, columns  # of the weight
    Side left, right
    Factor inverse_right  # the transposed basis
    Factor gradient, transposed_gradient, change  # which is still in the left basis
    real* spare[2]  # as large as the weight

cdef struct Rotations:
    Rotation* each
    Index count
    Index statistics_every
    real statistics_decay


cdef Side describe_side(side, Index width) except *:
    if side is None:
        return Side(NULL, NULL, Factor(NULL, 0))
    return Side(real_data(side.statistics, width * width), real_data(side.basis, width * width), Factor(NULL, 0))


cdef inline Factor reserve_factor(real* room, Index* used, Index rows, Index columns, bint wanted) noexcept:
    return Factor(offset_or_null(room, reserve(used, wanted * rows * padded(columns))), padded(columns))


cdef Index lay_out_rotations(Rotations* rotations, real* room) noexcept:
    """Share out the memory from `room` on, and return its size."""
    cdef Index used = 0, i, rows, columns
    cdef Rotation* r
    cdef bint left, right
    for i in range(rotations.count):
        r = &rotations.each[i]
        rows, columns, left, right = r.rows, r.columns, r.left.statistics != NULL, r.right.statistics != NULL
        r.left.basis = reserve_factor(room, &used, rows, rows, left)
        r.right.basis = reserve_factor(room, &used, columns, columns, right)
        r.inverse_right = reserve_factor(room, &used, columns, columns, right)
        r.gradient = reserve_factor(room, &used, rows, columns, True)
        r.transposed_gradient = reserve_factor(room, &used, columns, rows, left)
        r.change = reserve_factor(room, &used, rows, columns, True)
        r.spare[0] = offset_or_null(room, reserve(&used, rows * columns))
        r.spare[1] = offset_or_null(room, reserve(&used, rows * columns))
    return used


cdef inline void copy_matrix(const real* source, Index stride, Factor target, Index rows, Index columns) noexcept nogil:
    cdef Index row
    for row in range(rows):
        copy_values(source + row * stride, target.values + row * target.stride, columns)


cdef void fetch_bases(const Rotations* rotations) noexcept:
    """The products read copies, whose strides suit the cache."""
    cdef const Rotation* r
    cdef Index i
    for i in range(rotations.count):
        r = &rotations.each[i]
        if r.left.statistics != NULL:
            copy_matrix(r.left.given_basis, r.rows, r.left.basis, r.rows, r.rows)
        if r.right.statistics != NULL:
            copy_matrix(r.right.given_basis, r.columns, r.right.basis, r.columns, r.columns)
            transpose(
                r.right.given_basis, r.columns, r.inverse_right.values, r.inverse_right.stride, r.columns, r.columns
            )


cdef double rotation_work(const Rotations* rotations) noexcept:
    """Multiply-adds in a step."""
    cdef const Rotation* r
    cdef double work = 0
    cdef Index i
    for i in range(rotations.count):
        r = &rotations.each[i]
        work += 2.0 * r.rows * r.columns * (
            r.rows * (r.left.statistics != NULL) + r.columns * (r.right.statistics != NULL)
        )
    return work


cdef void multiply_factors(
    Product p, const real* a, Index a_row, Index a_step, Factor b, Index depth
) noexcept nogil:
    """A band of b's columns at a time, which stays in L2 for all rows."""
    cdef Index columns = p.columns, column = 0
    cdef real* c = p.c
    cdef bint accumulate = p.accumulate
    p.a_row, p.a_step, p.b_step = a_row, a_step, b.stride
    while column < columns:
        p.a, p.b, p.c, p.accumulate = a, b.values + column, c + column, accumulate
        p.columns = min(columns - column, <Index>(2 * CHUNK_ROWS))
        multiply(&p, depth, GATHERED if a_step > 1 and depth > PACK_DEPTH else UNPACKED)
        column += p.columns


cdef inline Product decayed(const Side* side, Index width, Span rows, real decay) noexcept nogil:
    """Some rows of the statistics, ready to be added to."""
    cdef Product p = new_product(side.statistics + rows.start * width, width, rows.stop - rows.start, width)
    cdef Index i
    for i in range(p.rows * width):
        p.c[i] *= decay
    p.accumulate = True
    return p


cdef void update_statistics(const Rotation* r, real decay, int rank, int size) noexcept nogil:
    cdef Factor gradient = r.gradient
    cdef Span rows = partition(r.rows, rank, size, 1), columns = partition(r.columns, rank, size, 1)
    if r.left.statistics != NULL:
        multiply_factors(
            decayed(&r.left, r.rows, rows, decay), gradient.values + rows.start * gradient.stride, gradient.stride, 1,
            r.transposed_gradient, r.columns,
        )
    if r.right.statistics != NULL:
        multiply_factors(
            decayed(&r.right, r.columns, columns, decay), gradient.values + columns.start, 1, gradient.stride, gradient,
            r.rows,
        )


cdef double rotated_change(
    const Rotation* r, const Optimizer* optimizer, StepSettings settings, Span rows
) noexcept nogil:
    """Adam's step for some rows in the left basis. Returns NaN if it overflows, and otherwise 0."""
    cdef Index width = r.columns, bands = ceil_div(rows.stop - rows.start, ROTATED_ROWS), band, row, height
    cdef real* first = r.spare[0] + rows.start * width
    cdef real* second = r.spare[1] + rows.start * width
    cdef Optimizer adam = optimizer[0]
    cdef Factor source, change = r.change
    cdef double probe = 0
    cdef Span some
    adam.parameters, adam.average, settings.scale = first, NULL, 1
    for band in range(bands):
        some = partition(rows.stop - rows.start, band, bands, 1)
        row, height = rows.start + some.start, some.stop - some.start
        source = Factor(r.gradient.values + row * r.gradient.stride, r.gradient.stride)
        if r.left.statistics != NULL:
            source.values, source.stride = second if r.right.statistics == NULL else first, width
            multiply_factors(
                new_product(source.values, width, height, width), r.left.basis.values + row, 1, r.left.basis.stride,
                r.gradient, r.rows,
            )
        if r.right.statistics != NULL:
            multiply_factors(
                new_product(second, width, height, width), source.values, source.stride, 1, r.right.basis, width
            )
        adam.first, adam.second = optimizer.first + r.offset + row * width, optimizer.second + r.offset + row * width
        memset(first, 0, height * width * sizeof(real))
        probe += update_parameters(&adam, &settings, 0, height * width, Gradient(second, 1, 0, 0, 0), False)
        change.values = r.change.values + row * change.stride
        if r.right.statistics != NULL:
            multiply_factors(
                new_product(change.values, change.stride, height, width), first, width, 1, r.inverse_right, width
            )
        else:
            copy_matrix(first, width, change, height, width)
    return probe


cdef void plain_change(const Rotation* r, const ParameterBlock* block, real* target) noexcept nogil:
    """A block of the step, out of the left basis."""
    cdef Factor change = Factor(r.change.values + block.column, r.change.stride), basis = r.left.basis
    if r.left.statistics == NULL:
        change.values += block.row * change.stride
        copy_matrix(change.values, change.stride, Factor(target, block.stride), block.rows, block.columns)
    else:
        multiply_factors(
            new_product(target, block.stride, block.rows, block.columns), basis.values + block.row * basis.stride,
            basis.stride, 1, change, r.rows,
        )
