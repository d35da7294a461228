# One round of a batch, as far as its gradient, in either of the ways of plan.pxi.

cdef struct Position:
    Index step, batch_rows
    Chunk rows  # the round as one piece
    bint opens, closes  # its batch


cdef inline Position position_at(const Training* job, Index cursor) noexcept nogil:
    cdef Index step = cursor // job.batch
    cdef Index batch_row = cursor - step * job.batch
    cdef Index batch_rows = min(job.batch, job.data.count - step * job.batch)
    cdef Index rows = batch_rows - batch_row
    if rows > job.round_rows:
        rows = round_up(ceil_div(rows, ceil_div(rows, job.round_rows)), LANES)
    return Position(
        step, batch_rows, Chunk(job.space, cursor, rows, 0, batch_row, job.first_step + step),
        batch_row == 0, batch_row + rows == batch_rows,
    )


cdef inline bint skips_top(const Training* job) noexcept nogil:
    """With the gradient at its output given, a dense layer has no use for the output itself."""
    cdef int last = job.net.last
    return job.loss.code == GIVEN and job.net.stages[last].core == DENSE and job.net.places[last].gate == KEEP


cdef void both_passes(Training* job, const Crew* crew, double* sums) noexcept nogil:
    """Leave the crew's deltas ready, and add each chunk's loss to its slot of `sums`."""
    cdef const Net* net = &job.net
    cdef Span units
    cdef const Chunk* chunk
    cdef Index c, inputs = net.stages[0].outputs
    forward(net, net.last - skips_top(job), &job.data, crew, False)
    for c in range(crew.count):
        read_targets(net, &job.loss, &job.data, &crew.chunks[c], my_share(crew, job.loss.targets))
    if job.loss.code != GIVEN:
        meet(crew)
        for c in range(crew.count):
            chunk = &crew.chunks[c]
            score_rows(net, &job.loss, &job.data, chunk, my_rows(crew, chunk), job.scale, sums + c * SLOT)
    backward(net, crew)
    if job.input_gradient != NULL:
        units = my_share(crew, inputs)
        for c in range(crew.count):
            chunk = &crew.chunks[c]
            to_rows(chunk, net.places[0].delta, job.input_gradient + chunk.first * inputs, inputs, units)


cdef void slab_gradient(Training* job, const Position* now, Index slab, Span slabs, int rank) noexcept nogil:
    cdef Index count = round_chunks(job, now.rows.rows), c
    cdef Span chunks = share(count, slab, job.slabs, 1)
    cdef Span mine = Span(count * slabs.start // job.slabs, count * slabs.stop // job.slabs)
    cdef Index first_row = share(now.rows.rows, mine.start, count, LANES).start, following
    cdef real* gradient = job.gradients + slab * job.gradient_jump
    cdef Chunk chunk = now.rows
    cdef Crew crew = alone(&chunk)
    cdef Span part
    cdef Piece tensor
    cdef int s, bias
    cdef bint accumulate = not now.opens
    chunk.space += rank * job.net.space
    for c in range(chunks.start, chunks.stop):
        part = share(now.rows.rows, c, count, LANES)
        if part.start == part.stop:
            continue
        chunk.rows = part.stop - part.start
        chunk.stride = round_up(chunk.rows, LANES)
        chunk.first, chunk.batch_row = now.rows.first + part.start, now.rows.batch_row + part.start
        following = part.stop if c + 1 < mine.stop else now.rows.rows + first_row  # this thread's next chunk
        prefetch_rows(&job.data, now.rows.first + following, chunk.rows)
        both_passes(job, &crew, job.sums + (slab if sums_by_slab(job) else c) * SLOT)
        for s in range(1, job.net.last + 1):
            for bias in range(2 * job.net.places[s].learns):
                tensor = whole_tensor(&job.net.stages[s], s, bias)
                piece_gradient(
                    &job.net, &job.data, &tensor, &chunk, gradient + tensor.offset, tensor.stride, accumulate
                )
        accumulate = True
    if not accumulate:
        memset(gradient, 0, job.size * sizeof(real))


cdef void slab_round(Training* job, const Position* now, Span slabs, Index group, int rank) noexcept nogil:
    """At the end of a batch, leave the sum of each `group` slabs in the first of them."""
    cdef Index slab, width
    cdef real* total
    for slab in range(slabs.start, slabs.stop):
        slab_gradient(job, now, slab, slabs, rank)
        width = 1
        while now.closes and width < group and slab & width:
            total = job.gradients + (slab + 1 - 2 * width) * job.gradient_jump
            add_run(total, total + width * job.gradient_jump, job.size)
            width *= 2


cdef void sum_chunks(
    const Training* job, const Piece* piece, const Chunk* chunks, Span some, real* target, Index stride, bint accumulate
) noexcept nogil:
    cdef Index c
    for c in range(some.start, some.stop):
        piece_gradient(&job.net, &job.data, piece, &chunks[c], target, stride, accumulate or c > some.start)


cdef void keep_gradient(
    const Training* job, const Piece* piece, const Chunk* chunks, Index count, bint accumulate
) noexcept nogil:
    cdef real* target = job.gradients + piece.offset
    cdef Index second = count // 2 if job.halves else 0, row
    if job.halves:
        sum_chunks(job, piece, chunks, Span(0, second), target, piece.stride, accumulate)
        for row in range(0 if second or accumulate else piece.rows):
            memset(target + row * piece.stride, 0, piece.columns * sizeof(real))
        target += job.gradient_jump
    sum_chunks(job, piece, chunks, Span(second, count), target, piece.stride, accumulate)


cdef void shared_round(
    Training* job, const Position* now, Member* member, Span mine, Span pieces, const Stride* stride
) noexcept nogil:
    """Sum the round's gradient into `gradients`, or, given a stride, apply it at once."""
    cdef Chunk chunks[MAX_CHUNKS]
    cdef Index count = cut_chunks(chunks, now.rows, job.net.space)
    cdef Crew crew = join_crew(chunks, count, member)
    cdef Index room = round_up(job.cut.largest, LINE), second = count // 2 if job.halves else 0, i, done = 0
    cdef Gradient near = Gradient(job.piece_space + 2 * member.rank * room, 2 if second else 1, room, 0, 0)
    cdef Gradient part = near
    cdef const Piece* piece
    cdef Piece block
    both_passes(job, &crew, job.sums + (crew.chunks - chunks) * SLOT)
    barrier(member)
    block.rows = 0
    for i in range(pieces.start, pieces.stop):
        piece = &job.cut.pieces[i]
        if not is_mine(piece, mine):
            continue
        if done == block.rows:
            block, done = joined(piece, pieces.stop - i, mine, job.piece_rows), 0
            if stride == NULL:
                keep_gradient(job, &block, chunks, count, not now.opens)
            else:
                sum_chunks(job, &block, chunks, Span(0, second), near.values + room, block.columns, False)
                sum_chunks(job, &block, chunks, Span(second, count), near.values, block.columns, False)
        if stride != NULL:
            part.values = near.values + done * piece.columns
            job.penalties[i] = update_piece(&job.rule, stride, piece, part, piece.columns)
        done += piece.rows
