# How the kernels see a network, and where they keep its intermediate values.
#
# A network is a chain of stages. Each has a core, then perhaps an activation, then perhaps
# dropout. Stage 0 stands for the input. Rows go through in chunks, held as panels: panel[unit][row],
# with the rows along the vector lanes. Lanes past a chunk's last row hold anything at all, and
# must never reach a sum.

cdef enum Core:
    NO_CORE
    DENSE
    LAYER_NORM
    PIECEWISE
    BATCH_NORM  # in a forward pass alone
    SPARSE  # a dense layer on sparse rows

cdef enum:
    NO_ACTIVATION = 0
    RELU = 1
    ABSENT = -1  # in place of an offset

cdef struct Stage:
    Core core
    Index inputs, outputs
    Index weight, bias  # offsets into the parameters
    double epsilon
    size_t table  # the address of a piecewise core's ramps, or of a batch norm's running means and variances
    int activation
    double activation_setting
    double drop_rate
    uint32_t drop_seed

# Offsets into a chunk's workspace of what one stage keeps.
cdef struct Place:
    Index output  # panel
    Index delta  # panel: the loss's gradient at the core's output; usually overwrites `output`
    Index slope  # panel: the derivative of activation and dropout together
    Index kept  # panel: the values before a core's gains, then a layer norm's inverse deviations
    Index delta_rows  # the delta as a row-major matrix
    Index rows  # the output as a row-major matrix
    Index row_stride
    bint wants_rows, wants_panel  # the forms in which the output will be read
    bint thin  # whether a dense core has so few rows that it works on them as rows
    bint skips_inputs, skips_deltas, skips_in_gradient  # whether each of a dense core's products skips zeros
    Packing packing, backward_packing  # where they do not
    bint learns
    Finish gate  # what turns the gradient at the output into `delta`

cdef struct Net:
    const Stage* stages
    Place* places
    int last  # the index of the last stage
    int lowest  # the first stage whose delta is needed; above `last` for a forward pass alone
    const real* parameters
    bint input_major  # whether a sparse core's weight is held as (inputs, outputs)
    bint dropping
    bint bfloat16
    bint zeros_in_inputs  # enough to skip
    real** taps  # for each stage, a matrix that gets its output; or NULL
    Index space  # values in a chunk's workspace
    Index spare  # offset of room for the targets' panel, or for a product that comes as rows

cdef struct Chunk:
    real* space
    Index first, rows  # positions in the data's order
    Index stride  # between the units of a panel
    Index batch_row  # of the first row
    int64_t step


cdef inline Index padded(Index width) noexcept nogil:
    """A row stride of whole cache lines that spreads rows over the cache's sets."""
    width = round_up(width, LINE)
    return width + LINE if width > 8 * LINE and width % (4 * LINE) == 0 else width


cdef inline bint has_gains(const Stage* stage) noexcept nogil:
    """Whether the core ends in a weight for each output. Threads split such a core by rows."""
    return stage.core in (LAYER_NORM, PIECEWISE)


cdef inline bint gains_by_skipping(const Net* net, int source, Index columns, Index rows) noexcept nogil:
    cdef bint zeros = net.stages[source].activation == RELU if source else net.zeros_in_inputs
    return zeros and ceil_div(columns, LANES) >= tuning.skip_vectors and rows >= tuning.skip_rows


cdef void choose_products(Net* net, Index rows) noexcept nogil:
    # Training needs the inputs as rows in any case; a forward pass alone has them to transpose as well.
    cdef Index reuse = tuning.skip_reuse * (2 if net.lowest > net.last else 1)
    cdef const Stage* stage
    cdef Place* place
    cdef bint dense, reused
    cdef int s
    for s in range(net.last + 1):
        stage, place = &net.stages[s], &net.places[s]
        place.thin = stage.core == DENSE and is_thin(rows, stage.inputs)
        dense = stage.core == DENSE and not place.thin
        place.packing = place.backward_packing = UNPACKED
        if dense and net.bfloat16 and min(stage.inputs, stage.outputs) >= tuning.pair_width:
            place.packing, place.backward_packing, dense = PAIRED, PAIRED, False
        elif dense and rows > STRIP_COLUMNS and stage.inputs * stage.outputs >= tuning.gather_weights:
            place.backward_packing = GATHERED
        reused = dense and stage.inputs * stage.outputs >= reuse * (stage.inputs + stage.outputs)
        place.skips_inputs = reused and gains_by_skipping(net, s - 1, stage.outputs, rows)
        place.skips_in_gradient = dense and gains_by_skipping(net, s, stage.inputs, rows)
        place.skips_deltas = reused and s > net.lowest and place.skips_in_gradient


cdef inline Index claim(Index* used, Index size) noexcept nogil:
    cdef Index offset = used[0]
    used[0] += round_up(size, LINE)
    return offset


cdef void lay_out_forward(Net* net, Index rows, Index targets) noexcept nogil:
    """Place a forward pass on up to `rows` rows. Stages take turns in two areas, to stay in cache."""
    cdef Index widest[2]
    cdef Index panels[2]
    cdef Index matrices[2]
    cdef Index stride = round_up(rows, LANES), width
    cdef int s
    widest[0], widest[1], net.space = 2, 2, 0  # a head may turn one score into two
    for s in range(net.stages[1].core == SPARSE, net.last + 1):
        widest[s % 2] = max(widest[s % 2], net.stages[s].outputs)
    for s in range(2):
        panels[s] = claim(&net.space, widest[s] * stride)
        matrices[s] = claim(&net.space, (round_up(widest[s], LINE) + LINE) * rows)
    net.spare = claim(&net.space, targets * stride)
    net.lowest = net.last + 1
    for s in range(net.last + 1):
        width = net.stages[s].outputs
        net.places[s] = Place(
            output=panels[s % 2], delta=ABSENT, slope=ABSENT, kept=ABSENT, delta_rows=ABSENT, rows=matrices[s % 2],
            row_stride=padded(width), wants_rows=False, wants_panel=True, skips_inputs=False, skips_deltas=False,
            skips_in_gradient=False, thin=False, packing=UNPACKED, backward_packing=UNPACKED, learns=False, gate=KEEP,
        )
    choose_products(net, rows)
    for s in range(net.last):
        net.places[s].wants_rows = net.places[s + 1].skips_inputs
        net.places[s].wants_panel = not net.places[s].wants_rows


cdef void lay_out_backward(Net* net, Index rows, Index targets) noexcept nogil:
    """Place both passes on up to `rows` rows. Needs `net.lowest` and each place's `learns`."""
    cdef Index stride = round_up(rows, LANES), widest = 0, panel
    cdef const Stage* stage
    cdef Place* place
    cdef bint feeds_dense
    cdef int s
    net.space = 0
    choose_products(net, rows)
    for s in range(net.stages[1].core == SPARSE, net.last + 1):
        stage, place = &net.stages[s], &net.places[s]
        feeds_dense = s < net.last and stage[1].core == DENSE
        panel = stage.outputs * stride
        widest = max(widest, padded(stage.outputs))
        place.output = place.delta = claim(&net.space, panel)
        place.row_stride = padded(stage.outputs)
        place.rows = claim(&net.space, place.row_stride * rows)
        place.wants_rows = feeds_dense and (place[1].learns or place[1].skips_inputs or place[1].skips_deltas)
        place.wants_panel = not (feeds_dense and place[1].skips_inputs and (place[1].skips_deltas or s < net.lowest))
        place.slope, place.kept, place.delta_rows, place.gate = ABSENT, ABSENT, ABSENT, KEEP
        if s < net.lowest:
            continue
        if has_gains(stage):
            place.kept = claim(&net.space, panel + stride)
        elif stage.core == SPARSE or place.skips_deltas:
            place.delta_rows = claim(&net.space, place.row_stride * rows)
        if stage.activation == RELU and feeds_dense and not drops(net, stage):
            place.gate = MASK
            if stage[1].outputs > block_terms(place[1].backward_packing) and not place[1].skips_deltas:
                place.delta = claim(&net.space, panel)  # partial sums would overwrite the mask
        elif stage.activation != NO_ACTIVATION or drops(net, stage):
            place.gate, place.slope = SCALE, claim(&net.space, panel)
    net.spare = claim(&net.space, max(targets * stride, widest * rows))


cdef inline bint drops(const Net* net, const Stage* stage) noexcept nogil:
    return net.dropping and stage.drop_rate > 0


cdef inline real* at(const Chunk* chunk, Index panel, Index unit) noexcept nogil:
    return chunk.space + panel + unit * chunk.stride


cdef inline void to_panel(const Chunk* chunk, const real* rows, Index stride, Index panel, Span units) noexcept nogil:
    transpose(
        rows + units.start, stride, at(chunk, panel, units.start), chunk.stride, chunk.rows, units.stop - units.start
    )


cdef inline void to_rows(const Chunk* chunk, Index panel, real* rows, Index stride, Span units) noexcept nogil:
    transpose(
        at(chunk, panel, units.start), chunk.stride, rows + units.start, stride, units.stop - units.start, chunk.rows
    )
