# Training steps: many of them inside one team of threads, with no allocation.
#
# A batch is worked off in rounds, so that memory stays bounded and Ctrl-C is heard, in one of two
# ways. Both fix the order of every sum beforehand.
#
# Shared: the team runs the round's chunks forward and back. Then it splits the pieces, and each
# piece's gradient is summed over the round and applied while it is still in cache.
#
# Slabs, for small networks, whose gradient is cheaper to send between cores than their activations:
# the round is cut into slabs of rows, and one thread takes a slab all the way to a gradient of its
# own. Then the team splits the pieces, adds up the slabs and updates. Each thread works from a copy
# of the parameters, and finds the others' updates in its slab; the first thread's copy is the network's.
# Larger networks go this way too when each thread can take whole chunks as its slabs.

cdef enum:
    MAX_SLABS = 64
    SLOT = 16  # doubles between sums that different threads write

cdef struct Training:
    Net net
    Data data
    Loss loss
    Rule rule
    bint updating  # otherwise one batch's gradient is left in `gradients`
    bint measuring  # whether the gradient's norm is needed before the update
    Index size  # of the parameters
    Index batch, round_rows
    Index piece_rows  # whose inputs should stay in cache from piece to piece
    Index slabs  # 0 for shared rounds
    Cut cut
    double scale  # turns the sum over the batch into its loss
    int64_t first_step  # the network's count of steps, for dropout
    int64_t first_count  # the optimizer's
    const double* rates  # for each step
    double* losses  # for each step, without the penalty
    double* step_penalties
    double* norms  # for each stage, summed over the steps; or NULL
    real* input_gradient  # or NULL
    real* space
    real* gradients  # one for each slab, `gradient_jump` apart
    Index gradient_jump
    real* copies  # of the parameters, for each thread but the first, as far apart
    real* piece_space  # for each thread
    double* sums  # of the losses of each chunk or slab
    double* weight_sums  # of runs of a long batch
    double* penalties  # of each piece
    double* squares  # of each piece's gradient
    Index cursor, stop  # the next row, and where to pause at the latest
    Index slice_rows  # after so many, look at the clock
    bint diverged
    int64_t padding[8]
    bint pause  # written by the first thread before a round's last barrier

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


cdef double batch_scale(const Training* job, const Position* now, Member* member) noexcept nogil:
    cdef Index runs = min(ceil_div(now.batch_rows, tuning.round_rows), <Index>MAX_SLABS), run
    cdef Span mine = share(runs, member.rank, member.size, 1)
    cdef double total = 0
    if job.loss.code == GIVEN:
        return 1
    if not job.rule.sklearn or job.data.weights == NULL:
        return 1.0 / now.batch_rows
    if runs == 1:
        total = total_weight(&job.data, now.rows.first, Span(0, now.batch_rows))
    else:
        for run in range(mine.start, mine.stop):
            job.weight_sums[run] = total_weight(&job.data, now.rows.first, share(now.batch_rows, run, runs, 1))
        barrier(member)
        for run in range(runs):
            total += job.weight_sums[run]
    return 1 / total if total > 0 else 0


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


cdef void slab_gradient(Training* job, const Position* now, Index slab, int rank) noexcept nogil:
    cdef bint slabs_are_chunks = job.slabs == chunk_count(job.batch)
    cdef Index filled = chunk_count(now.rows.rows) if slabs_are_chunks else job.slabs
    cdef Span rows = share(now.rows.rows, slab, filled, LANES) if slab < filled else Span(0, 0)
    cdef Index total = rows.stop - rows.start, count = ceil_div(total, CHUNK_ROWS), c, following
    cdef real* gradient = job.gradients + slab * job.gradient_jump
    cdef Chunk chunk = now.rows
    cdef Crew crew = alone(&chunk)
    cdef Span part
    cdef Piece tensor
    cdef int s, bias
    if now.opens and count == 0:
        memset(gradient, 0, job.gradient_jump * sizeof(real))
    chunk.space += rank * job.net.space
    for c in range(count):
        part = share(total, c, count, LANES)
        chunk.rows = part.stop - part.start
        chunk.stride = round_up(chunk.rows, LANES)
        chunk.first = now.rows.first + rows.start + part.start
        chunk.batch_row = now.rows.batch_row + rows.start + part.start
        following = chunk.rows if c + 1 < count else now.rows.rows - part.start  # this slab's next chunk
        prefetch_rows(&job.data, chunk.first + following, min(total, <Index>CHUNK_ROWS))
        both_passes(job, &crew, job.sums + slab * SLOT)
        for s in range(1, job.net.last + 1):
            for bias in range(2 * job.net.places[s].learns):
                tensor = whole_tensor(&job.net.stages[s], s, bias)
                piece_gradient(
                    &job.net, &job.data, &tensor, &chunk, gradient + tensor.offset, tensor.stride,
                    c > 0 or not now.opens,
                )


cdef void shared_round(
    Training* job, const Position* now, Member* member, Span mine, const Stride* stride
) noexcept nogil:
    """Sum the round's gradient into `gradients`, or, given a stride, apply it at once."""
    cdef Chunk chunks[MAX_CHUNKS]
    cdef Index count = cut_chunks(chunks, now.rows, job.net.space), c
    cdef Crew crew = join_crew(chunks, count, member)
    cdef real* near = job.piece_space + member.rank * round_up(job.cut.largest, LINE)
    cdef const Piece* piece
    cdef Piece block
    cdef Index i, done = 0
    both_passes(job, &crew, job.sums + (crew.chunks - chunks) * SLOT)
    barrier(member)
    block.rows = 0
    for i in range(mine.start, mine.stop):
        piece = &job.cut.pieces[i]
        if done == block.rows:
            block, done = joined(piece, mine.stop - i, job.piece_rows), 0
            for c in range(count):
                if stride == NULL:
                    piece_gradient(
                        &job.net, &job.data, &block, &chunks[c], job.gradients + block.offset, block.stride,
                        c > 0 or not now.opens,
                    )
                else:
                    piece_gradient(&job.net, &job.data, &block, &chunks[c], near, block.columns, c > 0)
        if stride != NULL:
            job.penalties[i] = update_piece(
                &job.rule, stride, piece, Gradient(near + done * piece.columns, 1, 0, 0), piece.columns
            )
        done += piece.rows


cdef double gradient_norm(Training* job, bint record) noexcept nogil:
    cdef double total = 0, stage = 0
    cdef Index i
    for i in range(job.cut.count):
        stage += job.squares[i]
        if i + 1 == job.cut.count or job.cut.pieces[i + 1].stage != job.cut.pieces[i].stage:
            if record:
                job.norms[job.cut.pieces[i].stage] += math.sqrt(stage)
            total, stage = total + stage, 0
    return math.sqrt(total)


cdef void close_batch(Training* job, Member* member, Span mine, Stride stride) noexcept nogil:
    """Add up the slabs, clip and update, as far as each is asked for."""
    cdef Gradient gradient = Gradient(NULL, max(job.slabs, 1), job.gradient_jump, job.slabs)
    cdef const Piece* piece
    cdef double norm
    cdef Index i
    if job.measuring or (job.slabs > 1 and not job.updating):
        for i in range(mine.start, mine.stop):
            gradient.values = job.gradients + job.cut.pieces[i].offset
            job.squares[i] = add_up_piece(&job.cut.pieces[i], gradient)
        gradient.count = 1
    if job.measuring:
        barrier(member)
        norm = gradient_norm(job, member.rank == 0 and job.norms != NULL)
        if 0 < job.rule.clip_norm < norm:
            stride.scale = job.rule.clip_norm / norm
    if job.updating:
        gradient.replies *= member.size > 1
        for i in range(mine.start, mine.stop):
            piece = &job.cut.pieces[i]
            gradient.values = job.gradients + piece.offset
            job.penalties[i] = update_piece(&job.rule, &stride, piece, gradient, piece.stride)


cdef void collect_updates(const Training* job, Span mine, Index slab) noexcept nogil:
    cdef Index i
    for i in range(job.cut.count):
        if not mine.start <= i < mine.stop:
            collect_piece(&job.cut.pieces[i], job.gradients + slab * job.gradient_jump, job.rule.parameters)


cdef inline Index sum_count(const Training* job) noexcept nogil:
    return job.slabs or chunk_count(job.round_rows)


cdef double collect_loss(const Training* job) noexcept nogil:
    cdef double total = 0
    cdef Index slot
    for slot in range(sum_count(job)):
        total += drain(job.sums + slot * SLOT, CHUNK_SUMS)
    return total * job.scale


cdef inline bint applies_at_once(const Training* job) noexcept nogil:
    return job.updating and not job.measuring and not job.slabs and job.batch <= job.round_rows


cdef void train_share(void* pointer, Member* member) noexcept nogil:
    """Work from the cursor on, until the stop, a loss that is not finite, or a time to hear Ctrl-C."""
    cdef Training* shared = <Training*>pointer
    cdef Training own = shared[0]
    cdef Training* job = &own
    cdef bint copying = job.updating and job.slabs and member.size > 1
    cdef Span mine = my_pieces(&job.cut, member)
    cdef Span slabs = share(job.slabs, member.rank, member.size, 1)
    cdef Index cursor = job.cursor, next_look = cursor + job.slice_rows, slab
    cdef int64_t deadline = nanoseconds() + 20 * MILLISECOND
    cdef bint at_once = applies_at_once(job), penalised = job.updating and (job.rule.l1 != 0 or job.rule.l2 != 0)
    cdef bint leader = member.rank == 0, pause = False
    cdef Stride stride = Stride(0, 0, 0, 1, 1)
    cdef Position now
    if copying and not leader:
        job.rule.parameters = job.copies + (member.rank - 1) * job.gradient_jump
        job.net.parameters = job.rule.parameters
        copy_values(shared.net.parameters, job.rule.parameters, job.size)
    while not pause:
        now = position_at(job, cursor)
        cursor += now.rows.rows
        if now.opens:
            job.scale = batch_scale(job, &now, member)
        if job.updating and now.closes:
            stride = stride_at(
                &job.rule, job.rates[now.step], job.first_count + now.step + 1, job.scale if job.rule.sklearn else 1
            )
        if job.slabs:
            for slab in range(slabs.start, slabs.stop):
                slab_gradient(job, &now, slab, member.rank)
            barrier(member)
        else:
            shared_round(job, &now, member, mine, &stride if at_once else NULL)
        if now.closes and not at_once:
            close_batch(job, member, mine, stride)
        if leader:
            if now.closes:
                job.losses[now.step] = collect_loss(job)
                pause = not math.isfinite(job.losses[now.step])
            if member.size > 1 or cursor >= next_look:
                pause, next_look = pause or nanoseconds() > deadline, cursor + job.slice_rows
            if pause or cursor >= job.stop:
                shared.pause = True
        barrier(member)
        pause = shared.pause
        if copying and now.closes:
            collect_updates(job, mine, slabs.start)
        if leader and now.closes and penalised:
            job.step_penalties[now.step] = drain(job.penalties, job.cut.count)
    if leader:
        shared.cursor, shared.scale = cursor, job.scale
        shared.diverged = now.closes and not math.isfinite(job.losses[now.step])


cdef void plan_rounds(Training* job, double row_work) noexcept nogil:
    """Choose between slabs and shared rounds, from the network and the batch size alone."""
    cdef Index vectors = ceil_div(job.batch, LANES)
    job.round_rows = job.piece_rows = min(job.batch, tuning.round_rows)
    if job.size > tuning.slab_parameters or job.net.stages[1].core == SPARSE or job.batch < 2 * LINE:
        return
    job.slabs, job.piece_rows = 1, CHUNK_ROWS
    # A slab of less than a chunk is slower, so only the first split goes below that.
    while (
        job.slabs < MAX_SLABS
        and 2 * job.slabs * tuning.slab_work <= row_work * vectors * LANES
        and (job.slabs == 1 or 2 * job.slabs * CHUNK_ROWS <= job.batch)
    ):
        job.slabs *= 2
    job.round_rows = min(job.batch, job.slabs * tuning.round_rows)


cdef int fit_to_team(Training* job, int threads, double work) noexcept nogil:
    """Return the threads to use. Slabs of one chunk give the bits of a shared round, so either may serve."""
    cdef Index chunks = chunk_count(job.batch)
    cdef bint either = job.updating and job.batch <= tuning.round_rows and job.net.stages[1].core != SPARSE
    cdef int sharing = <int>min(<double>threads, work / (tuning.shared_work * 3 * job.net.last + 1))
    if either and job.slabs == chunks and sharing >= 4 * chunks:
        job.slabs = 0
        return sharing
    if either and not job.slabs and threads > 1 and chunks % threads == 0:
        if job.size * (chunks // threads) <= tuning.chunk_slab_parameters:
            job.slabs = chunks
    return <int>min(threads, job.slabs or threads)
