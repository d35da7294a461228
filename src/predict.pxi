# The forward pass over many rows, ending in a head or a loss.

cdef struct Prediction:
    Net net
    Data data
    Loss loss
    Head head
    void* result  # a row for each row, or for LOSS a sum for each SCORE_ROWS rows
    real* space
    Index total  # chunks
    Span chunks  # to do in this call
    bint shared  # whether the team works on all chunks together
    bint checked  # whether inputs that are not finite count as faults
    int64_t step
    int64_t faults  # chunks with a value that is not finite
    int64_t padding[8]
    int64_t taken


cdef bint finish_rows(const Prediction* job, const Chunk* whole, Span rows) noexcept nogil:
    cdef int last = job.net.last
    cdef Chunk part = Chunk(
        whole.space + rows.start, whole.first + rows.start, rows.stop - rows.start, whole.stride, 0, 0
    )
    if job.head != LOSS:
        return write_head(job.head, &part, job.net.places[last].output, job.net.stages[last].outputs, job.result)
    score_rows(&job.net, &job.loss, &job.data, whole, rows, 1, <double*>job.result + whole.first // SCORE_ROWS)
    return True


cdef inline Index chunks_for(Index rows, int threads, Index parameters) noexcept nogil:
    """Smaller chunks give the same bits, and may give each thread as many."""
    cdef Index fewest = ceil_div(rows, CHUNK_ROWS), even = round_up(fewest, threads)
    if ceil_div(rows, CHUNK_ROWS // 2) < even or (fewest < threads and parameters > tuning.half_chunk_parameters):
        return fewest
    return even


cdef inline Chunk chunk_number(const Prediction* job, Index number, Index workspace) noexcept nogil:
    cdef Span rows = share(job.data.count, number, job.total, SCORE_ROWS)
    cdef Index count = rows.stop - rows.start
    return Chunk(job.space + workspace * job.net.space, rows.start, count, round_up(count, LANES), rows.start, job.step)


cdef void predict_crew(Prediction* job, const Crew* crew) noexcept nogil:
    cdef bint finite = forward(&job.net, job.net.last, &job.data, crew, job.checked)
    cdef Index c
    if job.head == LOSS:
        for c in range(crew.count):
            read_targets(&job.net, &job.loss, &job.data, &crew.chunks[c], my_share(crew, job.loss.targets))
        meet(crew)
    for c in range(crew.count):
        finite &= finish_rows(job, &crew.chunks[c], my_rows(crew, &crew.chunks[c]))
    if not finite:
        atomic_add(&job.faults, 1)


cdef void predict_share(void* pointer, Member* member) noexcept nogil:
    cdef Prediction* job = <Prediction*>pointer
    cdef Index count = job.chunks.stop - job.chunks.start, c
    cdef Index helping = max(1, count // (16 * member.size)), start = member.rank * helping
    cdef Chunk chunks[MAX_CHUNKS]
    cdef Crew crew
    if job.shared:
        for c in range(count):
            chunks[c] = chunk_number(job, job.chunks.start + c, c)
        crew = join_crew(chunks, count, member)
        predict_crew(job, &crew)
        return
    # Threads help themselves to more, so that a slow core holds nobody up.
    crew = alone(chunks)
    while start < count:
        for c in range(start, min(start + helping, count)):
            chunks[0] = chunk_number(job, job.chunks.start + c, member.rank)
            predict_crew(job, &crew)
        start = member.size * helping + atomic_add(&job.taken, helping)
