# One micro-batch as far as its gradient, in either of the ways of runtime/division.pxi.

from libc.string cimport memset

from platform.indexing cimport Index, Span, ceil_div, partition, round_up
from program.types cimport Chunk, ParameterBlock
from simd.vector cimport LANES, LINE, real
# from platform/team.pxi use barrier
# from program/dataset.pxi use prefetch_rows
# from optimizers/update.pxi use Gradient, add_run
# from runtime/passes.pxi use MAX_CHUNKS, ThreadGroup, alone, chunk_count, join_group, run_calls
# from runtime/division.pxi use chunks_in, sums_by_shard
# from runtime/blocks.pxi use is_mine, joined, update_block, whole_tensor
# from runtime/training.pxi use SUM_STRIDE, ThreadState, Training


cdef inline void run_passes(const Training* job, const ThreadGroup* group) noexcept nogil:
    run_calls(job.passes.forward, group)
    run_calls(job.passes.backward, group)


cdef void shard_gradient(Training* job, const ThreadState* state, Index shard) noexcept nogil:
    cdef const Chunk* whole = &state.now.rows
    cdef Index shards = job.division.shards, count = chunks_in(&job.division, whole.rows), c
    cdef Span chunks = partition(count, shard, shards, 1)
    cdef Span mine = Span(count * state.shards.start // shards, count * state.shards.stop // shards)
    cdef Index first_row = partition(whole.rows, mine.start, count, LANES).start, following
    cdef real* gradient = job.gradients + shard * job.gradient_jump
    cdef Chunk chunk = whole[0]
    cdef ThreadGroup group = alone(&chunk)
    cdef Span part
    cdef ParameterBlock tensor
    cdef int i
    cdef bint accumulate = not state.now.opens
    for c in range(chunks.start, chunks.stop):
        part = partition(whole.rows, c, count, LANES)
        if part.start == part.stop:
            continue
        chunk.rows = part.stop - part.start
        chunk.stride = round_up(chunk.rows, LANES)
        chunk.first, chunk.batch_row = whole.first + part.start, whole.batch_row + part.start
        chunk.space = whole.space + (c if job.recorded else state.thread.rank) * job.passes.space
        chunk.loss_sums = job.loss_sums + (shard if sums_by_shard(&job.division) else c) * SUM_STRIDE
        following = part.stop if c + 1 < mine.stop else whole.rows + first_row  # this thread's next chunk
        prefetch_rows(&job.context.data, whole.first + following, chunk.rows)
        run_passes(job, &group)
        for i in range(job.passes.tensors):
            if job.passes.gradients[i].kernel != NULL:
                tensor = whole_tensor(&job.passes.gradients[i])
                tensor.call.kernel(&tensor, &chunk, gradient + tensor.offset, tensor.stride, accumulate)
        accumulate = True
    if not accumulate:
        memset(gradient, 0, job.division.parameters * sizeof(real))


cdef void sharded_gradient(Training* job, ThreadState* state) noexcept nogil:
    """At the end of a batch, leaves each partial sum in the first of its shards."""
    cdef Index shard, width
    cdef real* total
    for shard in range(state.shards.start, state.shards.stop):
        shard_gradient(job, state, shard)
        width = 1
        while state.now.closes and job.passes.tensors and width < state.shards_in_a_sum and shard & width:
            total = job.gradients + (shard + 1 - 2 * width) * job.gradient_jump
            add_run(total, total + width * job.gradient_jump, job.division.parameters)
            width *= 2
    barrier(state.thread)


cdef Index shared_passes(const Training* job, const ThreadState* state, Chunk* chunks) noexcept nogil:
    """Cut the micro-batch into even chunks, take them forward and back, and return how many they are."""
    cdef Chunk whole = state.now.rows
    cdef Index count = chunk_count(whole.rows), c
    cdef Index stride = LANES * ceil_div(ceil_div(whole.rows, LANES), count)
    cdef Span rows
    for c in range(count):
        rows = partition(whole.rows, c, count, LANES)
        chunks[c] = Chunk(
            whole.context, whole.space + c * job.passes.space, whole.first + rows.start, rows.stop - rows.start,
            stride, whole.batch_row + rows.start, whole.step, job.loss_sums + c * SUM_STRIDE,
        )
    cdef ThreadGroup group = join_group(chunks, count, state.thread)
    run_passes(job, &group)
    barrier(state.thread)
    return count


cdef void sum_chunks(
    const ParameterBlock* block, const Chunk* chunks, Span some, real* target, Index stride, bint accumulate
) noexcept nogil:
    cdef Index c
    for c in range(some.start, some.stop):
        block.call.kernel(block, &chunks[c], target, stride, accumulate or c > some.start)


cdef void shared_gradient(Training* job, ThreadState* state) noexcept nogil:
    cdef Chunk chunks[MAX_CHUNKS]
    cdef Index count = shared_passes(job, state, chunks), second = count // 2 if job.division.halves else 0
    cdef Index i, row, left = 0  # rows of the joined block
    cdef bint accumulate = not state.now.opens
    cdef ParameterBlock merged
    cdef real* target
    for i in range(state.blocks.start, state.blocks.stop):
        if not is_mine(&job.blocks.blocks[i], state.parameters):
            continue
        if left == 0:
            merged = joined(&job.blocks.blocks[i], state.blocks.stop - i, state.parameters, job.division.block_rows)
            target, left = job.gradients + merged.offset, merged.rows
            if job.division.halves:
                sum_chunks(&merged, chunks, Span(0, second), target, merged.stride, accumulate)
                for row in range(0 if second or accumulate else merged.rows):
                    memset(target + row * merged.stride, 0, merged.columns * sizeof(real))
                target += job.gradient_jump
            sum_chunks(&merged, chunks, Span(second, count), target, merged.stride, accumulate)
        left -= job.blocks.blocks[i].rows


cdef void shared_gradient_and_update(Training* job, ThreadState* state) noexcept nogil:
    """Each block's gradient is applied from the cache, and never stored with the others."""
    cdef Chunk chunks[MAX_CHUNKS]
    cdef Index count = shared_passes(job, state, chunks), second = count // 2 if job.division.halves else 0
    cdef Index room = round_up(job.blocks.largest, LINE), i, left = 0
    cdef real* near = job.block_space + 2 * state.thread.rank * room
    cdef Gradient gradient = Gradient(near, 2 if second else 1, room, 0, 0)
    cdef const ParameterBlock* block
    cdef ParameterBlock merged
    for i in range(state.blocks.start, state.blocks.stop):
        block = &job.blocks.blocks[i]
        if not is_mine(block, state.parameters):
            continue
        if left == 0:
            merged = joined(block, state.blocks.stop - i, state.parameters, job.division.block_rows)
            gradient.values, left = near, merged.rows
            sum_chunks(&merged, chunks, Span(0, second), near + room, merged.columns, False)
            sum_chunks(&merged, chunks, Span(second, count), near, merged.columns, False)
        job.penalties[i] = update_block(&job.optimizer, &state.settings, block, gradient, block.columns)
        gradient.values += block.rows * block.columns
        left -= block.rows
