# Parameter blocks: the parts of the tensors that threads take for the gradient and the update.
#
# The cut depends on the network and the batch size, never on the threads. Sums over blocks, such as
# the gradient's norm, therefore have the same bits for any team.

from gemm.product cimport STRIP_COLUMNS, tile_height
from platform.indexing cimport Index, Span, ceil_div, partition, round_up
from program.types cimport MIRRORED, WHOLE_ROWS, GradientCall, ParameterBlock
from simd.vector cimport LANES, LINE, TILE_VECTORS, load_up_to, real, store_up_to, zero
# from platform/tuning.pxi use tuning
# from gemm/skipping.pxi use SKIP_ROWS
# from program/planner.pxi use Passes
# from ops/batch_norm.pxi use batch_rows
# from optimizers/update.pxi use Gradient, Optimizer, StepSettings, add_up, prefetch_state, update_parameters
# from runtime/division.pxi use CONTIGUOUS, OWN_UNITS, Ownership

cdef struct Blocks:
    ParameterBlock* blocks  # or NULL, just to count
    Index count, parameters
    Index largest  # parameters in blocks that are joined, at most


cdef inline ParameterBlock whole_tensor(const GradientCall* call) noexcept nogil:
    return ParameterBlock(call, call.tensor.offset, 0, 0, call.tensor.rows, call.tensor.columns, call.tensor.columns, 0)


cdef void cut_tensor(
    Blocks* cut, ParameterBlock tensor, Index batch_rows, Ownership ownership, Index total
) noexcept nogil:
    cdef Index bands = 1, height = tile_height(TILE_VECTORS), size = tuning.block_parameters, band, rows
    cdef Index before = cut.parameters
    cdef ParameterBlock block = tensor
    cdef Span columns
    if tensor.call.blocking == MIRRORED:
        height = LINE
    if tensor.call.blocking != WHOLE_ROWS:
        rows = max(batch_rows, 32)  # for fewer, the block itself would outgrow L1
        bands = ceil_div(tensor.columns, round_up(ceil_div(tuning.band_bytes, rows * sizeof(real)), STRIP_COLUMNS))
    for band in range(bands):
        columns = partition(tensor.columns, band, bands, STRIP_COLUMNS)
        block.column, block.columns = columns.start, columns.stop - columns.start
        rows = round_up(ceil_div(size, block.columns), height)
        block.row = 0
        while block.row < tensor.rows:
            block.rows = tensor.rows - block.row
            if block.rows > rows + height // 2:
                block.rows = rows
            block.offset = tensor.offset + block.row * tensor.stride + block.column
            block.middle = cut.parameters + block.rows * block.columns // 2
            if ownership == CONTIGUOUS:
                block.middle = before + (2 * block.row + block.rows) * tensor.columns // 2
            elif ownership == OWN_UNITS:
                block.middle = (2 * block.row + block.rows) * total // (2 * tensor.rows)
            if cut.blocks != NULL:
                cut.blocks[cut.count] = block
            cut.count += 1
            cut.parameters += block.rows * block.columns
            cut.largest = max(cut.largest, max(block.rows, min(tensor.rows, <Index>SKIP_ROWS)) * block.columns)
            block.row += block.rows


cdef Blocks cut_blocks(
    const Passes* passes, Index batch_rows, Ownership ownership, Index total, ParameterBlock* blocks
) noexcept nogil:
    """`total` is the count of parameters that a cut without blocks has found."""
    cdef Blocks cut = Blocks(blocks, 0, 0, 0)
    cdef int i
    for i in range(passes.tensors):
        if passes.gradients[i].kernel != NULL:
            cut_tensor(&cut, whole_tensor(&passes.gradients[i]), batch_rows, ownership, total)
    return cut


cdef inline bint is_mine(const ParameterBlock* block, Span mine) noexcept nogil:
    """A thread always takes the same blocks, so that their moments stay in its cache."""
    return mine.start <= block.middle < mine.stop


cdef Span my_blocks(const Blocks* cut, Span mine) noexcept nogil:
    """From its first to its last."""
    cdef Span blocks = Span(cut.count, 0)
    cdef Index i
    for i in range(cut.count):
        if is_mine(&cut.blocks[i], mine):
            blocks = Span(min(blocks.start, i), i + 1)
    return blocks


cdef ParameterBlock joined(const ParameterBlock* blocks, Index count, Span mine, Index batch_rows) noexcept nogil:
    """The first block with those of the next that should share its product, so that its inputs come from L1."""
    cdef ParameterBlock merged = blocks[0]
    cdef Index i
    if merged.call.blocking != WHOLE_ROWS and batch_rows >= tuning.skip_rows:
        for i in range(1, count):
            if blocks[i].row != merged.row + merged.rows or merged.rows + blocks[i].rows > SKIP_ROWS:
                break
            if not is_mine(&blocks[i], mine):
                break
            merged.rows += blocks[i].rows
    return merged


cdef inline ParameterBlock as_runs(const ParameterBlock* block) noexcept nogil:
    """The block with its rows joined into one, if they lie end to end."""
    cdef ParameterBlock runs = block[0]
    if block.columns == block.stride:
        runs.rows, runs.columns = 1, block.rows * block.columns
    return runs


cdef double update_block(
    const Optimizer* optimizer, const StepSettings* settings, const ParameterBlock* block, Gradient gradient,
    Index gradient_stride,
) noexcept nogil:
    cdef bint penalised = block.call.tensor.penalised
    cdef ParameterBlock runs = as_runs(block)
    cdef double penalty = 0
    cdef Index row
    for row in range(runs.rows):
        if runs.rows > 1:  # the CPU does not foresee the jump from row to row
            prefetch_state(optimizer, runs.offset + (row + 2) * runs.stride, runs.columns)
        penalty += update_parameters(
            optimizer, settings, runs.offset + row * runs.stride, runs.columns, gradient, penalised
        )
        gradient.values += gradient_stride
    return penalty


cdef double add_up_block(const ParameterBlock* block, Gradient gradient) noexcept nogil:
    """Leave the sum in each shard's gradient, and return its squared norm."""
    cdef ParameterBlock runs = as_runs(block)
    cdef double squares = 0
    cdef Index _row
    for _row in range(runs.rows):
        squares += add_up(gradient, runs.columns)
        gradient.values += runs.stride
    return squares


cdef inline void collect_run(Span run, real* received, real* parameters) noexcept nogil:
    """Move the new parameters that another thread has broadcast. Zeroing them takes their lines along."""
    cdef Index i = run.start
    while i < run.stop:
        store_up_to(parameters + i, load_up_to(received + i, run.stop - i), run.stop - i)
        store_up_to(received + i, zero(), run.stop - i)
        i += LANES


cdef void collect_block(const ParameterBlock* block, real* received, real* parameters) noexcept nogil:
    cdef ParameterBlock runs = as_runs(block)
    cdef Index row, start
    for row in range(runs.rows):
        start = runs.offset + row * runs.stride
        collect_run(Span(start, start + runs.columns), received, parameters)
