# The forward pass over many rows, ending in scores, probabilities, classes or a loss.

cdef enum Head:
    SCORES
    FINITE_SCORES
    PROBABILITIES  # softmax
    CLASSES  # the index of the top score
    LOSS

cdef struct Prediction:
    Net net
    Data data
    Loss loss
    Head head
    void* result  # a row for each row, or for LOSS a double for each chunk
    real* space
    Index chunk_rows
    Span chunks  # to do in this call
    bint shared  # whether the team works on all chunks together
    bint checked  # whether inputs that are not finite count as faults
    int64_t step
    int64_t faults  # chunks with a value that is not finite
    int64_t padding[8]
    int64_t taken


cdef void softmax(real* scores, Index outputs, Index stride) noexcept nogil:
    cdef vec top = largest(scores, outputs, stride), total = zero(), value
    cdef Index unit
    for unit in range(outputs):
        value = exp_negative(load(scores + unit * stride) - top)
        total += value
        store(scores + unit * stride, value)
    total = one() / total
    for unit in range(outputs):
        store(scores + unit * stride, load(scores + unit * stride) * total)


cdef void top_classes(const real* scores, Index outputs, Index stride, int64_t* classes, Index rows) noexcept nogil:
    cdef vec top = load(scores), best = zero(), value
    cdef real indices[LANES]
    cdef Index unit, row
    for unit in range(1, outputs):
        value = load(scores + unit * stride)
        best = if_less(top, value, splat(unit), best)
        top = at_least(top, value)
    store(indices, best)
    for row in range(min(rows, <Index>LANES)):
        classes[row] = <int64_t>indices[row]


cdef bint finish_chunk(const Prediction* job, const Chunk* chunk) noexcept nogil:
    cdef Index outputs = job.net.stages[job.net.last].outputs, panel = job.net.places[job.net.last].output, row = 0
    cdef real* scores = chunk.space + panel
    if job.head == LOSS:
        (<double*>job.result)[chunk.first // CHUNK_ROWS] = score_chunk(&job.net, &job.loss, &job.data, chunk, 1)
        return True
    if job.head != SCORES and not all_finite(scores, chunk.stride, outputs, chunk.rows):
        return False
    while row < chunk.rows:
        if job.head == PROBABILITIES:
            softmax(scores + row, outputs, chunk.stride)
        elif job.head == CLASSES:
            top_classes(scores + row, outputs, chunk.stride, <int64_t*>job.result + chunk.first + row, chunk.rows - row)
        row += LANES
    if job.head != CLASSES:
        to_rows(chunk, panel, <real*>job.result + chunk.first * outputs, outputs, Span(0, outputs))
    return True


cdef inline bint halves_serve(Index rows, Index parameters) noexcept nogil:
    """Whether threads should take half a chunk each, and never meet. A thin remainder would change the bits."""
    cdef Index half = CHUNK_ROWS // 2
    return parameters <= tuning.half_chunk_parameters and rows > half and (rows - 1) % half >= THIN_ROWS


cdef inline Chunk chunk_number(const Prediction* job, Index number, Index workspace) noexcept nogil:
    cdef Index first = number * job.chunk_rows
    cdef Index rows = min(job.data.count - first, job.chunk_rows)
    return Chunk(job.space + workspace * job.net.space, first, rows, round_up(rows, LANES), first, job.step)


cdef void predict_crew(Prediction* job, const Crew* crew) noexcept nogil:
    cdef bint finite = forward(&job.net, job.net.last, &job.data, crew, job.checked)
    cdef Span mine = share(crew.count, crew.part, crew.parts, 1)
    cdef Index c
    for c in range(mine.start, mine.stop):
        finite &= finish_chunk(job, &crew.chunks[c])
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
