# Training steps: many of them inside one team of threads, with no allocation.

cdef double batch_scale(const Training* job, const Position* now, Member* member) noexcept nogil:
    if job.loss.code == GIVEN:
        return 1
    if not job.rule.sklearn or job.data.weights == NULL:
        return 1.0 / now.batch_rows
    cdef Index runs = min(ceil_div(now.batch_rows, tuning.round_rows), <Index>MAX_SLABS), run
    cdef Span mine = share(runs, member.rank, member.size, 1)
    cdef double total = 0
    if runs == 1:
        total = total_weight(&job.data, now.rows.first, Span(0, now.batch_rows))
    else:
        for run in range(mine.start, mine.stop):
            job.weight_sums[run] = total_weight(&job.data, now.rows.first, share(now.batch_rows, run, runs, 1))
        barrier(member)
        for run in range(runs):
            total += job.weight_sums[run]
    return 1 / total if total > 0 else 0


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


cdef void close_batch(
    Training* job, Member* member, Span mine, Span pieces, Gradient gradient, Stride stride
) noexcept nogil:
    """Add up the slabs, clip and update, as far as each is asked for."""
    cdef const Piece* piece
    cdef double norm
    cdef Index i
    if job.measuring or (gradient.count > 1 and not job.updating):
        for i in range(pieces.start, pieces.stop):
            piece = &job.cut.pieces[i]
            if is_mine(piece, mine):
                gradient.values = job.gradients + piece.offset
                job.squares[i] = add_up_piece(piece, gradient)
        gradient.count = 1
    if job.measuring:
        barrier(member)
        norm = gradient_norm(job, member.rank == 0 and job.norms != NULL)
        if 0 < job.rule.clip_norm < norm:
            stride.scale = job.rule.clip_norm / norm
    if job.updating:
        gradient.replies *= job.slabs > 0 and member.size > 1
        for i in range(pieces.start, pieces.stop):
            piece = &job.cut.pieces[i]
            if is_mine(piece, mine):
                gradient.values = job.gradients + piece.offset
                job.penalties[i] = update_piece(&job.rule, &stride, piece, gradient, piece.stride)


cdef void collect_updates(const Training* job, Span mine, Span groups, Index jump) noexcept nogil:
    cdef Index group, i
    for group in range(groups.start, groups.stop):
        for i in range(job.cut.count):
            if not is_mine(&job.cut.pieces[i], mine):
                collect_piece(&job.cut.pieces[i], job.gradients + group * jump, job.rule.parameters)


cdef double collect_loss(const Training* job) noexcept nogil:
    cdef double total = 0
    cdef Index slot
    for slot in range(sum_count(job)):
        total += drain(job.sums + slot * SLOT, CHUNK_SUMS)
    return total * job.scale


cdef void train_share(void* pointer, Member* member) noexcept nogil:
    """Work from the cursor on, until the stop, a loss that is not finite, or a time to hear Ctrl-C."""
    cdef Training* shared = <Training*>pointer
    cdef Training own = shared[0]
    cdef Training* job = &own
    cdef bint copying = job.updating and job.slabs and member.size > 1
    cdef Span mine = share(job.cut.parameters, member.rank, member.size, 1), pieces = my_pieces(&job.cut, mine)
    cdef Index count = group_count(job, member.size), group = gradient_count(job) // count
    cdef Span groups = share(count, member.rank, member.size, 1)
    cdef Gradient gradient = Gradient(NULL, count, group * job.gradient_jump, count, group * job.gradient_jump)
    cdef Index cursor = job.cursor, next_look = cursor + job.slice_rows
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
            slab_round(job, &now, Span(groups.start * group, groups.stop * group), group, member.rank)
            barrier(member)
        else:
            shared_round(job, &now, member, mine, pieces, &stride if at_once else NULL)
        if now.closes and not at_once:
            close_batch(job, member, mine, pieces, gradient, stride)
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
            collect_updates(job, mine, groups, gradient.jump)
        if leader and now.closes and penalised:
            job.step_penalties[now.step] = drain(job.penalties, job.cut.count)
    if leader:
        shared.cursor, shared.scale = cursor, job.scale
        shared.diverged = now.closes and not math.isfinite(job.losses[now.step])
