# The forward and the backward pass over some chunks.
#
# A thread that has its chunks to itself never waits. Threads that share chunks split each stage's
# units, and meet at a barrier after it.

cdef enum:
    MAX_CHUNKS = 64  # in a round

cdef struct Crew:
    const Chunk* chunks
    Index count
    int part, parts  # this thread's place among those that share the chunks
    Member* member  # whose team to meet after each stage


cdef inline Crew alone(const Chunk* chunk) noexcept nogil:
    return Crew(chunk, 1, 0, 1, NULL)


cdef Crew join_crew(const Chunk* chunks, Index count, Member* member) noexcept nogil:
    """Give each thread whole chunks if that comes out nearly even, and otherwise share them."""
    cdef int groups = member.size
    if 8 * round_up(count, groups) > 9 * count:
        while count % groups or member.size % groups:
            groups -= 1
    cdef int parts = member.size // groups
    cdef Span mine = share(count, member.rank // parts, groups, 1)
    return Crew(chunks + mine.start, mine.stop - mine.start, member.rank % parts, parts, member)


cdef inline void meet(const Crew* crew) noexcept nogil:
    if crew.parts > 1:
        barrier(crew.member)


cdef inline Span my_share(const Crew* crew, Index total) noexcept nogil:
    return share(total, crew.part, crew.parts, LANES)


cdef inline Span my_rows(const Crew* crew, const Chunk* chunk) noexcept nogil:
    return share(chunk.rows, crew.part, crew.parts, SCORE_ROWS)


ctypedef void (*RowPass)(const Net* net, int s, const Chunk* chunk, Span rows) noexcept nogil


cdef void by_rows(RowPass work, const Net* net, int s, const Crew* crew) noexcept nogil:
    cdef Index c
    for c in range(crew.count):
        work(net, s, &crew.chunks[c], my_rows(crew, &crew.chunks[c]))
    meet(crew)


cdef inline bint feeds_thin(const Net* net, int s) noexcept nogil:
    return s < net.last and net.places[s + 1].thin


cdef void copy_panel(const Chunk* chunk, Index source, Index target, Span units) noexcept nogil:
    copy_values(
        at(chunk, source, units.start), at(chunk, target, units.start), (units.stop - units.start) * chunk.stride
    )


cdef bint read_inputs(const Net* net, const Data* data, const Chunk* chunk, Span units, bint checked) noexcept nogil:
    """Fill stage 0. If `checked`, return whether the values are finite."""
    cdef const Place* place = &net.places[0]
    cdef real* rows = chunk.space + place.rows
    cdef Index width = units.stop - units.start
    if not (place.wants_panel or place.wants_rows):
        return True
    if feeds_thin(net, 0) or not place.wants_panel:
        copy_rows(&data.x, data, chunk, rows, place.row_stride, units)
        return not checked or all_finite(rows + units.start, place.row_stride, chunk.rows, width)
    read_panel(&data.x, data, chunk, place, place.output, units, place.wants_rows)
    return not checked or all_finite(at(chunk, place.output, units.start), chunk.stride, width, chunk.rows)


cdef void tap(
    const Place* place, const Chunk* chunk, real* target, Index stride, Span units, bint rows_filled
) noexcept nogil:
    cdef const real* rows = chunk.space + place.rows + units.start
    cdef Index row
    if not rows_filled:
        to_rows(chunk, place.output, target, stride, units)
        return
    for row in range(chunk.rows):
        copy_values(rows + row * place.row_stride, target + row * stride + units.start, units.stop - units.start)


cdef void forward_stage(const Net* net, int s, const Data* data, const Chunk* chunk, Span units) noexcept nogil:
    """Everything in a stage that can be split by units, which a core with gains cannot."""
    cdef const Stage* stage = &net.stages[s]
    cdef const Place* place = &net.places[s]
    cdef real* rows = chunk.space + place.rows
    cdef real* panel = at(chunk, place.output, units.start)
    cdef real* slopes = NULL
    cdef Index width = units.stop - units.start
    cdef bint plain = place.slope == ABSENT and not drops(net, stage)
    cdef bint thin = place.thin, next_thin = feeds_thin(net, s), rows_filled = False
    cdef int activation = stage.activation
    cdef Finish finish = RECTIFY if plain and activation == RELU else KEEP
    cdef int left_to_do = NO_ACTIVATION if finish == RECTIFY else activation

    if stage.core == SPARSE or thin or place.skips_inputs:
        if stage.core == SPARSE:
            sparse_forward(net, data, chunk, units)
        elif thin:
            thin_forward(net, s, chunk, units)
        else:
            skipping_forward(net, s, chunk, units, finish)
            activation = left_to_do
        if plain:
            activate(activation, Sheet(
                rows + units.start, rows + units.start, NULL, chunk.rows, width, place.row_stride,
                stage.activation_setting,
            ))
            activation, rows_filled = NO_ACTIVATION, True
        if not plain or (place.wants_panel and not next_thin):
            to_panel(chunk, rows, place.row_stride, place.output, units)
    elif stage.core == DENSE:
        dense_forward(net, s, chunk, units, finish)
        activation = left_to_do
    elif stage.core == BATCH_NORM:
        running_norm_forward(net, s, chunk, units)
    elif stage.core == NO_CORE:
        copy_panel(chunk, net.places[s - 1].output, place.output, units)

    if activation != NO_ACTIVATION:
        if place.slope != ABSENT:
            slopes = at(chunk, place.slope, units.start)
        activate(activation, Sheet(
            panel, panel, slopes, width, round_up(chunk.rows, LANES), chunk.stride, stage.activation_setting,
        ))
    if drops(net, stage):
        drop(stage, place, chunk, units)
    if (place.wants_rows or next_thin) and not rows_filled:
        to_rows(chunk, place.output, rows, place.row_stride, units)
        rows_filled = True
    if net.taps != NULL:
        tap(place, chunk, net.taps[s] + chunk.first * stage.outputs, stage.outputs, units, rows_filled)


cdef bint forward(const Net* net, int last, const Data* data, const Crew* crew, bint checked) noexcept nogil:
    """Run the stages up to `last`. Returns False if `checked` and some input is not finite."""
    cdef bint finite = True
    cdef Span units
    cdef Index c
    cdef int s
    if net.stages[1].core != SPARSE:
        for c in range(crew.count):
            finite &= read_inputs(net, data, &crew.chunks[c], my_share(crew, net.stages[0].outputs), checked)
        meet(crew)
    for s in range(1, last + 1):
        if net.stages[s].core == LAYER_NORM:
            by_rows(layer_norm_forward, net, s, crew)
        elif net.stages[s].core == PIECEWISE:
            by_rows(piecewise_forward, net, s, crew)
        units = my_share(crew, net.stages[s].outputs)
        for c in range(crew.count):
            forward_stage(net, s, data, &crew.chunks[c], units)
        meet(crew)
    return finite


cdef void apply_slope(const Place* place, const Chunk* chunk, Span units) noexcept nogil:
    cdef real* delta = chunk.space + place.delta
    cdef const real* slope = chunk.space + place.slope
    cdef Index i = units.start * chunk.stride, stop = units.stop * chunk.stride
    while i < stop:
        store(delta + i, load(delta + i) * load(slope + i))
        i += LANES


cdef void backward_stage(const Net* net, int s, const Chunk* chunk, Span units) noexcept nogil:
    """Finish the delta of stage `s`, from that of the stage above or from the loss."""
    cdef const Place* place = &net.places[s]
    cdef Core above = net.stages[s + 1].core if s < net.last else LAYER_NORM  # both leave only the slope
    cdef bint sloped = place.gate == SCALE
    cdef bint wants_rows = place.delta_rows != ABSENT
    cdef real* rows = chunk.space + (place.delta_rows if wants_rows else net.spare)
    if feeds_thin(net, s) or (above == DENSE and place[1].skips_deltas):
        rows_backward(net, s + 1, chunk, units, rows)
        to_panel(chunk, rows, place.row_stride, place.delta, units)
        wants_rows &= sloped
    elif above == DENSE:
        dense_backward(net, s + 1, chunk, units)
        sloped = False
    elif above == NO_CORE:
        copy_panel(chunk, place[1].delta, place.delta, units)
    if sloped:
        apply_slope(place, chunk, units)
    if wants_rows:
        to_rows(chunk, place.delta, rows, place.row_stride, units)


cdef void backward(const Net* net, const Crew* crew) noexcept nogil:
    """Carry the loss's gradient down to the lowest stage that needs it. The caller holds the last barrier."""
    cdef Span units
    cdef Index c
    cdef int s
    for s in range(net.last, net.lowest - 1, -1):
        meet(crew)
        if s < net.last and net.stages[s + 1].core == LAYER_NORM:
            by_rows(layer_norm_backward, net, s + 1, crew)
        elif s < net.last and net.stages[s + 1].core == PIECEWISE:
            by_rows(piecewise_backward, net, s + 1, crew)
        units = my_share(crew, net.stages[s].outputs)
        for c in range(crew.count):
            backward_stage(net, s, &crew.chunks[c], units)


cdef inline Index chunk_count(Index rows) noexcept nogil:
    """Threads that have whole chunks need not meet, and an even number is easier to share out."""
    return round_up(ceil_div(rows, CHUNK_ROWS), 2) if rows > CHUNK_ROWS else 1


cdef Index cut_chunks(Chunk* chunks, Chunk whole, Index space) noexcept nogil:
    """Cut up to MAX_CHUNKS * CHUNK_ROWS rows into even chunks, each with a workspace of its own."""
    cdef Index count = chunk_count(whole.rows), c
    cdef Index stride = LANES * ceil_div(ceil_div(whole.rows, LANES), count)
    cdef Span rows
    for c in range(count):
        rows = share(whole.rows, c, count, LANES)
        chunks[c] = Chunk(
            whole.space + c * space, whole.first + rows.start, rows.stop - rows.start, stride,
            whole.batch_row + rows.start, whole.step,
        )
    return count
