# The dense core, y = Wx + b, and its gradient with respect to x. Weights are read where they lie,
# as (outputs, inputs), so there is no packed copy to go stale.

cdef void dense_forward(const Net* net, int s, const Chunk* chunk, Span units, Finish finish) noexcept nogil:
    """output[unit][row] = bias[unit] + sum over i of W[unit][i] * input[i][row]"""
    cdef const Stage* stage = &net.stages[s]
    cdef Product p = product(
        at(chunk, net.places[s].output, units.start), chunk.stride,
        units.stop - units.start, round_up(chunk.rows, LANES),
    )
    p.a, p.a_row, p.a_step = net.parameters + stage.weight + units.start * stage.inputs, stage.inputs, 1
    p.b, p.b_step = chunk.space + net.places[s - 1].output, chunk.stride
    p.bias, p.finish = net.parameters + stage.bias + units.start, finish
    p.ahead_step = tile_height(TILE_VECTORS)  # the next tile's weights
    p.ahead = p.ahead_step * stage.inputs
    multiply(&p, stage.inputs, net.places[s].packing)


cdef void thin_forward(const Net* net, int s, const Chunk* chunk, Span units) noexcept nogil:
    """The same from rows to rows, by dot products along the inputs."""
    cdef const Stage* stage = &net.stages[s]
    cdef const Place* below = &net.places[s - 1]
    cdef const Place* place = &net.places[s]
    cdef Index unit = units.start, row, left
    cdef vec products[THIN_ROWS]
    cdef bint together = chunk.rows > 1 and 2 * stage.inputs >= tuning.long_row
    cdef Dots dots
    while unit < units.stop:
        left = units.stop - unit
        dots = Dots(
            net.parameters + stage.weight + unit * stage.inputs, left, stage.inputs,
            chunk.space + below.rows, below.row_stride,
        )
        if together:
            dot_rows(&dots, chunk.rows, products)
        for row in range(chunk.rows):
            if not together:
                products[row] = dot_one_row(dots)
                dots.inputs += dots.stride
            store(
                chunk.space + place.rows + row * place.row_stride + unit,
                load_up_to(net.parameters + stage.bias + unit, left) + products[row],
            )
        unit += LANES


cdef void skipping_forward(const Net* net, int s, const Chunk* chunk, Span units, Finish finish) noexcept nogil:
    """The same from rows to rows, leaving out the inputs that are zero."""
    cdef const Stage* stage = &net.stages[s]
    cdef const Place* place = &net.places[s]
    cdef const Place* below = place - 1
    cdef Product p = product(
        chunk.space + place.rows + units.start, place.row_stride, chunk.rows, units.stop - units.start
    )
    cdef Index row
    p.a, p.a_row = chunk.space + below.rows, below.row_stride
    p.b, p.b_step = net.parameters + stage.weight + units.start * stage.inputs, stage.inputs
    p.accumulate, p.finish = True, finish
    for row in range(chunk.rows):
        copy_values(net.parameters + stage.bias + units.start, p.c + row * p.c_row, p.columns)
    multiply_skipping(&p, stage.inputs, COLUMNS)


cdef void dense_backward(const Net* net, int s, const Chunk* chunk, Span units) noexcept nogil:
    """delta below[i][row] = gate * sum over unit of W[unit][i] * delta[unit][row], for i in `units`"""
    cdef const Stage* stage = &net.stages[s]
    cdef const Place* below = &net.places[s - 1]
    cdef Product p = product(
        at(chunk, below.delta, units.start), chunk.stride, units.stop - units.start, round_up(chunk.rows, LANES)
    )
    p.a, p.a_row, p.a_step = net.parameters + stage.weight + units.start, 1, stage.inputs
    p.b, p.b_step = chunk.space + net.places[s].delta, chunk.stride
    p.finish = below.gate
    p.gate = at(chunk, below.slope if below.gate == SCALE else below.output, units.start)
    p.ahead, p.ahead_step = 2 * LINE, stage.inputs
    multiply(&p, stage.outputs, net.places[s].backward_packing)


cdef void rows_backward(const Net* net, int s, const Chunk* chunk, Span units, real* rows) noexcept nogil:
    """The same into rows, with the inputs along the lanes. Applies a mask, but leaves a slope to the caller."""
    cdef const Stage* stage = &net.stages[s]
    cdef const Place* place = &net.places[s]
    cdef const Place* below = place - 1
    cdef Product p = product(rows + units.start, below.row_stride, chunk.rows, units.stop - units.start)
    p.b, p.b_step = net.parameters + stage.weight + units.start, stage.inputs
    if below.gate == MASK:
        p.finish, p.gate = MASK, chunk.space + below.rows + units.start
    if place.skips_deltas:
        p.a, p.a_row = chunk.space + place.delta_rows, place.row_stride
        multiply_skipping(&p, stage.outputs, ROWS)
    else:
        p.a, p.a_row, p.a_step = chunk.space + place.delta, 1, chunk.stride
        multiply(&p, stage.outputs, UNPACKED)
