# A dense first layer on sparse rows. Each non-zero adds one input's weights to its row, so those
# weights should lie together: callers transpose them whenever that pays (`input_major`).

from libc.string cimport memset


cdef inline void add_nonzeros(
    const real* weights, Index outputs, const real* bias, const SparseMatrix* x, Index row, real* result, int width
) noexcept nogil:
    """`width` vectors of one row's result. May read and write up to a vector too far."""
    cdef vec sums[8]
    cdef Index i
    cdef int j
    for j in range(width):
        sums[j] = load(bias + j * LANES)
    for i in range(x.starts[row], x.starts[row + 1]):
        for j in range(width):
            sums[j] = fused(splat(x.values[i]), load(weights + x.columns[i] * outputs + j * LANES), sums[j])
    for j in range(width):
        store(result + j * LANES, sums[j])


cdef void sparse_forward(const Net* net, const Data* data, const Chunk* chunk, Span units) noexcept nogil:
    """Leaves the result in the first stage's rows."""
    cdef const Stage* stage = &net.stages[1]
    cdef const SparseMatrix* x = &data.sparse
    cdef const real* weights = net.parameters + stage.weight
    cdef const real* bias = net.parameters + stage.bias
    cdef Index position, row, unit, i, left
    cdef real* result
    for position in range(chunk.rows):
        row = source_row(data, chunk.first + position)
        result = chunk.space + net.places[1].rows + position * net.places[1].row_stride
        unit = units.start
        while unit < units.stop:
            left = ceil_div(units.stop - unit, LANES)
            if not net.input_major:
                result[unit] = bias[unit]
                for i in range(x.starts[row], x.starts[row + 1]):
                    result[unit] += x.values[i] * weights[unit * stage.inputs + x.columns[i]]
                unit += 1
            elif left >= 8:
                add_nonzeros(weights + unit, stage.outputs, bias + unit, x, row, result + unit, 8)
                unit += 8 * LANES
            elif left >= 4:
                add_nonzeros(weights + unit, stage.outputs, bias + unit, x, row, result + unit, 4)
                unit += 4 * LANES
            elif left >= 2:
                add_nonzeros(weights + unit, stage.outputs, bias + unit, x, row, result + unit, 2)
                unit += 2 * LANES
            else:
                add_nonzeros(weights + unit, stage.outputs, bias + unit, x, row, result + unit, 1)
                unit += LANES


cdef inline Index first_at_least(const int32_t* columns, Index start, Index stop, Index bound) noexcept nogil:
    cdef Index middle
    while start < stop:
        middle = (start + stop) >> 1
        if columns[middle] < bound:
            start = middle + 1
        else:
            stop = middle
    return start


cdef void sparse_gradient(
    const Net* net, const Data* data, const Chunk* chunk, Span inputs, real* gradient, bint accumulate
) noexcept nogil:
    """The chunk's gradient for the weights of some inputs, as (inputs, outputs), from the delta's rows."""
    cdef const SparseMatrix* x = &data.sparse
    cdef Index outputs = net.stages[1].outputs, position, row, i, unit
    cdef const real* delta
    cdef real* target
    cdef vec value
    if not accumulate:
        memset(gradient, 0, (inputs.stop - inputs.start) * outputs * sizeof(real))
    for position in range(chunk.rows):
        row = source_row(data, chunk.first + position)
        delta = chunk.space + net.places[1].delta_rows + position * net.places[1].row_stride
        i = first_at_least(x.columns, x.starts[row], x.starts[row + 1], inputs.start)
        while i < x.starts[row + 1] and x.columns[i] < inputs.stop:
            target, value, unit = gradient + (x.columns[i] - inputs.start) * outputs, splat(x.values[i]), 0
            while unit < outputs:
                store_up_to(
                    target + unit, fused(value, load(delta + unit), load_up_to(target + unit, outputs - unit)),
                    outputs - unit,
                )
                unit += LANES
            i += 1
