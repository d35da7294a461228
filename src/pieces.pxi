# Pieces: the blocks of parameters that threads take for the gradient and the update.
#
# The cut depends on the network and the batch size, never on the threads. Sums over pieces, such as
# the gradient's norm, therefore have the same bits for any team.

cdef enum PieceKind:
    WEIGHTS
    SPARSE_WEIGHTS  # held as (inputs, outputs)
    GAINS
    BIASES

cdef struct Piece:
    PieceKind kind
    int stage
    Index offset  # of its first parameter
    Index row, column  # its corner within the tensor
    Index rows, columns, stride
    Index middle  # where it stands among all parameters that are cut, which decides its thread

cdef enum Deal:  # what a thread gets of the pieces; a line that changes cores is dear
    BANDS  # few bands of columns, so that it reads few of the others' activations
    WHOLE_ROWS  # one run of memory, which the others hand over fastest
    OWN_UNITS  # in each layer, the weights that it used in a forward pass that the team shared

cdef struct Cut:
    Piece* pieces  # or NULL, just to count
    Index count, parameters
    Index largest  # parameters in pieces that are joined, at most


cdef inline Piece whole_tensor(const Stage* stage, int s, bint bias) noexcept nogil:
    if bias:
        return Piece(BIASES, s, stage.bias, 0, 0, 1, stage.outputs, stage.outputs, 0)
    if has_gains(stage):
        return Piece(GAINS, s, stage.weight, 0, 0, 1, stage.outputs, stage.outputs, 0)
    if stage.core == SPARSE:
        return Piece(SPARSE_WEIGHTS, s, stage.weight, 0, 0, stage.inputs, stage.outputs, stage.outputs, 0)
    return Piece(WEIGHTS, s, stage.weight, 0, 0, stage.outputs, stage.inputs, stage.inputs, 0)


cdef void cut_tensor(Cut* cut, Piece tensor, Index batch_rows, Deal deal, Index total) noexcept nogil:
    cdef Index bands = 1, height = tile_height(TILE_VECTORS), size = tuning.piece_size, band, rows
    cdef Index before = cut.parameters
    cdef Piece piece = tensor
    cdef Span columns
    if tensor.kind == WEIGHTS:
        rows = max(batch_rows, 32)  # for fewer, the piece itself would outgrow L1
        bands = ceil_div(tensor.columns, round_up(ceil_div(tuning.rows_bytes, rows * sizeof(real)), STRIP_COLUMNS))
    elif tensor.kind == SPARSE_WEIGHTS:
        size *= 64  # each piece searches every row of the batch
    for band in range(bands):
        columns = share(tensor.columns, band, bands, STRIP_COLUMNS)
        piece.column, piece.columns = columns.start, columns.stop - columns.start
        rows = round_up(ceil_div(size, piece.columns), height)
        piece.row = 0
        while piece.row < tensor.rows:
            piece.rows = tensor.rows - piece.row
            if piece.rows > rows + height // 2:
                piece.rows = rows
            piece.offset = tensor.offset + piece.row * tensor.stride + piece.column
            piece.middle = cut.parameters + piece.rows * piece.columns // 2
            if deal == WHOLE_ROWS:
                piece.middle = before + (2 * piece.row + piece.rows) * tensor.columns // 2
            elif deal == OWN_UNITS:
                piece.middle = (2 * piece.row + piece.rows) * total // (2 * tensor.rows)
            if cut.pieces != NULL:
                cut.pieces[cut.count] = piece
            cut.count += 1
            cut.parameters += piece.rows * piece.columns
            cut.largest = max(cut.largest, max(piece.rows, min(tensor.rows, <Index>SKIP_ROWS)) * piece.columns)
            piece.row += piece.rows


cdef Cut cut_pieces(const Net* net, Index batch_rows, Deal deal, Index total, Piece* pieces) noexcept nogil:
    """`total` is the count of parameters that a cut without pieces has found."""
    cdef Cut cut = Cut(pieces, 0, 0, 0)
    cdef int s
    for s in range(1, net.last + 1):
        if net.places[s].learns:
            cut_tensor(&cut, whole_tensor(&net.stages[s], s, False), batch_rows, deal, total)
            cut_tensor(&cut, whole_tensor(&net.stages[s], s, True), batch_rows, deal, total)
    return cut


cdef inline bint is_mine(const Piece* piece, Span mine) noexcept nogil:
    """A thread always takes the same pieces, so that their moments stay in its cache."""
    return mine.start <= piece.middle < mine.stop


cdef Span my_pieces(const Cut* cut, Span mine) noexcept nogil:
    """From its first to its last."""
    cdef Span pieces = Span(cut.count, 0)
    cdef Index i
    for i in range(cut.count):
        if is_mine(&cut.pieces[i], mine):
            pieces = Span(min(pieces.start, i), i + 1)
    return pieces


cdef Piece joined(const Piece* pieces, Index count, Span mine, Index batch_rows) noexcept nogil:
    """The first piece with those of the next that should share its product, so that its inputs come from L1."""
    cdef Piece block = pieces[0]
    cdef Index i
    if block.kind == WEIGHTS and batch_rows >= tuning.skip_rows:
        for i in range(1, count):
            if pieces[i].row != block.row + block.rows or block.rows + pieces[i].rows > SKIP_ROWS:
                break
            if not is_mine(&pieces[i], mine):
                break
            block.rows += pieces[i].rows
    return block


cdef inline vec sum_units(const Chunk* chunk, Index panel, Index factors, Index unit, Index units) noexcept nogil:
    cdef vec sums[LANES]
    cdef vec value, limit
    cdef const real* values
    cdef Index row = 0, stride = chunk.stride
    cdef int i
    for i in range(LANES):
        sums[i] = zero()
    while row < chunk.rows:
        limit, values = splat(chunk.rows - row), at(chunk, panel, unit) + row
        for i in range(LANES):
            if i < units:
                value = load(values)
                if factors != ABSENT:
                    value *= load(values + (factors - panel))
                values = opaque(values + stride)
                sums[i] += if_less(lane_numbers(), limit, value, zero())
        row += LANES
    return sum_each(sums)


cdef void sum_over_rows(
    const Chunk* chunk, Index panel, Index factors, Index units, real* totals, bint accumulate
) noexcept nogil:
    """For each unit, the sum over all rows of a panel, times a second panel if there is one."""
    cdef Index unit = 0
    cdef vec total
    while unit < units:
        if unit + LANES <= units and factors == ABSENT:
            total = sum_units(chunk, panel, ABSENT, unit, LANES)
        else:
            total = sum_units(chunk, panel, factors, unit, units - unit)
        if accumulate:
            total += load_up_to(totals + unit, units - unit)
        store_up_to(totals + unit, total, units - unit)
        unit += LANES


cdef void piece_gradient(
    const Net* net, const Data* data, const Piece* piece, const Chunk* chunk, real* target, Index stride,
    bint accumulate,
) noexcept nogil:
    """The gradient from a chunk whose deltas are ready."""
    cdef const Place* place = &net.places[piece.stage]
    cdef const Place* below = place - 1
    cdef Product p
    if piece.kind == WEIGHTS:
        # gradient[unit][i] = sum over rows of delta[unit][row] * input[row][i]
        p = product(target, stride, piece.rows, piece.columns)
        p.a, p.a_row, p.a_step = at(chunk, place.delta, piece.row), chunk.stride, 1
        p.b, p.b_step = chunk.space + below.rows + piece.column, below.row_stride
        p.depth, p.accumulate = chunk.rows, accumulate
        if place.skips_in_gradient:
            multiply_skipping(&p, chunk.rows, READY)
        elif HAS_PAIRS and place.packing == PAIRED:
            paired_block(&p)
        else:
            multiply_block(&p)
    elif piece.kind == SPARSE_WEIGHTS:
        sparse_gradient(net, data, chunk, Span(piece.row, piece.row + piece.rows), target, accumulate)
    else:
        sum_over_rows(
            chunk, place.delta, place.kept if piece.kind == GAINS else ABSENT, piece.columns, target, accumulate
        )


cdef inline Piece as_runs(const Piece* piece) noexcept nogil:
    """The piece with its rows joined into one, if they lie end to end."""
    cdef Piece runs = piece[0]
    if piece.columns == piece.stride:
        runs.rows, runs.columns = 1, piece.rows * piece.columns
    return runs


cdef double update_piece(
    const Rule* rule, const Stride* stride, const Piece* piece, Gradient gradient, Index gradient_stride
) noexcept nogil:
    cdef bint penalised = piece.kind in (WEIGHTS, SPARSE_WEIGHTS)
    cdef Piece runs = as_runs(piece)
    cdef double penalty = 0
    cdef Index row
    for row in range(runs.rows):
        if runs.rows > 1:  # the CPU does not foresee the jump from row to row
            prefetch_state(rule, runs.offset + (row + 2) * runs.stride, runs.columns)
        penalty += update(rule, stride, runs.offset + row * runs.stride, runs.columns, gradient, penalised)
        gradient.values += gradient_stride
    return penalty


cdef double add_up_piece(const Piece* piece, Gradient gradient) noexcept nogil:
    """Leave the sum in each slab's gradient, and return its squared norm."""
    cdef Piece runs = as_runs(piece)
    cdef double squares = 0
    cdef Index _row
    for _row in range(runs.rows):
        squares += add_up(gradient, runs.columns)
        gradient.values += runs.stride
    return squares


cdef void collect_piece(const Piece* piece, real* replies, real* parameters) noexcept nogil:
    """Move the new parameters that another thread has replied with. Zeroing them takes their lines along."""
    cdef Piece runs = as_runs(piece)
    cdef Index row, i, stop
    for row in range(runs.rows):
        i = runs.offset + row * runs.stride
        stop = i + runs.columns
        while i < stop:
            store_up_to(parameters + i, load_up_to(replies + i, stop - i), stop - i)
            store_up_to(replies + i, zero(), stop - i)
            i += LANES
