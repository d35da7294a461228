# One micro-batch as far as its gradient, in either of the ways of runtime/division.pxi.

from libc.string cimport memset

from platform.indexing cimport Index, Span, partition, round_up
from program.types cimport Chunk, ParameterBlock
from simd.vector cimport LANES, LINE, add_run, real
# from platform/team.pxi use barrier
# from program/dataset.pxi use prefetch_rows
# from optimizers/update.pxi use Gradient
# from runtime/passes.pxi use ThreadGroup, join_group, run_alone, run_calls
# from runtime/division.pxi use Division, chunks_in, sums_by_shard
# from runtime/blocks.pxi use is_mine, joined, update_block, whole_tensor
# from runtime/training.pxi use SUM_STRIDE, ThreadState, Training, keeps_chunks, record_penalty, skips_update


cdef inline Chunk chunk_at(const Training* job, const ThreadState* state, Index c, Index count) noexcept nogil:
    """One of `count` even chunks of the micro-batch."""
    cdef const Chunk* whole = &state.now.rows
    cdef Span rows = partition(whole.rows, c, count, LANES)
    cdef Index workspace = c if keeps_chunks(job) else state.thread.rank
    return Chunk(
        whole.context, whole.space + workspace * job.passes.space, whole.first + rows.start, rows.stop - rows.start,
        round_up(rows.stop - rows.start, LANES), whole.batch_row + rows.start, whole.step,
        job.loss_sums + c * SUM_STRIDE, False,
    )


cdef inline Index cut_chunks(Training* job, const ThreadState* state) noexcept nogil:
    cdef Index count = chunks_in(&job.division, state.now.rows.rows), c
    for c in range(count):
        state.chunks[c] = chunk_at(job, state, c, count)
    job.context.chunks, job.context.batch_chunks = state.chunks, count
    return count


cdef inline void run_passes(const Training* job, ThreadGroup group) noexcept nogil:
    cdef Index c
    for c in range(1, group.count):
        group.chunks[c].follows = True
    run_calls(job.passes.forward, &group)
    run_calls(job.passes.backward, &group)


cdef inline void block_gradient(
    const ParameterBlock* block, const Chunk* chunk, real* target, Index stride, bint accumulate
) noexcept nogil:
    cdef ParameterBlock term = block[0]
    while term.call != NULL:
        term.call.kernel(&term, chunk, target, stride, accumulate)
        term.call, accumulate = term.call.next, True


cdef inline Span chunks_of(const Division* division, Span shards, Index count) noexcept nogil:
    return Span(count * shards.start // division.shards, count * shards.stop // division.shards)


cdef bint shard_gradient(Training* job, const ThreadState* state, Index shard) noexcept nogil:
    """Returns whether it has gone straight into that of the shard before, as a lone chunk can with the same bits."""
    cdef const Chunk* whole = &state.now.rows
    cdef Index count = chunks_in(&job.division, whole.rows), c, following
    cdef Span chunks = chunks_of(&job.division, Span(shard, shard + 1), count)
    cdef Span mine = chunks_of(&job.division, state.shards, count)
    cdef bint joins = (
        shard & 1 and state.shards_in_a_sum > 1 and chunks.stop - chunks.start == 1
        and state.now.opens and state.now.closes and not job.division.several_terms
    )
    cdef real* gradient = job.gradients + (shard - joins) * job.gradient_jump
    cdef Chunk chunk
    cdef ParameterBlock tensor
    cdef int i
    cdef bint accumulate = joins or not state.now.opens
    for c in range(chunks.start, chunks.stop):
        chunk = chunk_at(job, state, c, count)
        if sums_by_shard(&job.division):
            chunk.loss_sums = job.loss_sums + shard * SUM_STRIDE
        following = chunk.first + chunk.rows  # this thread's next chunk
        if c + 1 == mine.stop:
            following = whole.first + whole.rows + partition(whole.rows, mine.start, count, LANES).start
        prefetch_rows(&job.context.data, following, chunk.rows)
        if not job.division.whole_batch:
            run_alone(job.passes.forward, &chunk)
            run_alone(job.passes.backward, &chunk)
        for i in range(job.passes.tensors):
            if job.passes.gradients[i].kernel != NULL:
                tensor = whole_tensor(&job.passes.gradients[i])
                block_gradient(&tensor, &chunk, gradient + tensor.offset, tensor.stride, accumulate)
        accumulate = True
    if not accumulate:
        memset(gradient, 0, job.division.parameters * sizeof(real))
    return joins


cdef void sharded_gradient(Training* job, ThreadState* state) noexcept nogil:
    """At the end of a batch, leaves each partial sum in the first of its shards."""
    cdef Index shard, width
    cdef real* total
    cdef Span mine
    if job.division.whole_batch:  # all shards go through the passes in step
        mine = chunks_of(&job.division, state.shards, cut_chunks(job, state))
        run_passes(job, ThreadGroup(state.chunks + mine.start, mine.stop - mine.start, 0, 1, state.thread))
    for shard in range(state.shards.start, state.shards.stop):
        width = 2 if shard_gradient(job, state, shard) else 1
        while state.now.closes and job.passes.tensors and width < state.shards_in_a_sum and shard & width:
            total = job.gradients + (shard + 1 - 2 * width) * job.gradient_jump
            add_run(total, total + width * job.gradient_jump, job.division.parameters)
            width *= 2
    barrier(state.thread)


cdef Index shared_passes(Training* job, const ThreadState* state) noexcept nogil:
    """Take the micro-batch's chunks forward and back, and return how many they are."""
    cdef Index count = cut_chunks(job, state)
    run_passes(job, join_group(state.chunks, count, state.thread))
    barrier(state.thread)
    return count


cdef void sum_chunks(
    const ParameterBlock* block, const Chunk* chunks, Span some, real* target, Index stride, bint accumulate
) noexcept nogil:
    cdef Index c
    for c in range(some.start, some.stop):
        block_gradient(block, &chunks[c], target, stride, accumulate or c > some.start)


cdef void shared_gradient(Training* job, ThreadState* state) noexcept nogil:
    cdef const Chunk* chunks = state.chunks
    cdef Index count = shared_passes(job, state), second = count // 2 if job.division.halves else 0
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
    cdef const Chunk* chunks = state.chunks
    cdef Index count = shared_passes(job, state), second = count // 2 if job.division.halves else 0
    cdef Index room = round_up(job.blocks.largest, LINE), i, left = 0
    cdef real* near = job.block_space + 2 * state.thread.rank * room
    cdef Gradient gradient = Gradient(near, 2 if second else 1, room, 0, 0)
    cdef const ParameterBlock* block
    cdef ParameterBlock merged
    if skips_update(job):
        return
    for i in range(state.blocks.start, state.blocks.stop):
        block = &job.blocks.blocks[i]
        if not is_mine(block, state.parameters):
            continue
        if left == 0:
            merged = joined(block, state.blocks.stop - i, state.parameters, job.division.block_rows)
            gradient.values, left = near, merged.rows
            sum_chunks(&merged, chunks, Span(0, second), near + room, merged.columns, False)
            sum_chunks(&merged, chunks, Span(second, count), near, merged.columns, False)
        record_penalty(job, state, i, update_block(&job.optimizer, &state.settings, block, gradient, block.columns))
        gradient.values += block.rows * block.columns
        left -= block.rows
