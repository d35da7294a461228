# Training steps: many of them inside one team of threads, with no allocation. A step is a short list of calls:
# the gradient, then as many as are needed of reduce, clip and update.

from libc cimport math
from libc.stdint cimport int64_t, uint32_t, uint64_t

from platform.indexing cimport Index, Span, ceil_div, partition
from platform.system cimport atomic_add, nanoseconds
from program.dataset cimport Dataset
from program.types cimport Chunk, ParameterBlock
from simd.vector cimport LINE, copy_values, real, sum_and_clear
# from platform/tuning.pxi use tuning
# from platform/team.pxi use MILLISECOND, Thread, barrier
# from program/dataset.pxi use total_weight
# from losses/losses.pxi use CHUNK_SUMS
# from optimizers/update.pxi use Gradient, settings_at, update_parameters
# from runtime/division.pxi use MAX_SHARDS, Division, fuses_update, gradient_count, loss_sum_count, partial_sum_count
# from runtime/blocks.pxi use add_up_block, collect_block, collect_run, is_mine, my_blocks, update_block
# from runtime/entries.pxi use TABLE_PARTS, Entry, UsedRow
# from runtime/training.pxi use SUM_STRIDE, MicroBatch, StepCall, ThreadState, Training, is_lazy, micro_batch_at,
#     record_penalty, skips_update, sum_count, works_from_copies
# from runtime/gradients.pxi use sharded_gradient, shared_gradient, shared_gradient_and_update
# from runtime/tables.pxi use find_rows, measure_rows, update_all_rows, update_used_rows, write_row_gradients
# from runtime/rotated_update.pxi use rotated_update, rotation_of


cdef double batch_scale(const Training* job, const MicroBatch* now, Thread* thread) noexcept nogil:
    cdef const Dataset* data = &job.context.data
    if not job.optimizer.sklearn or not data.weights.columns:
        return 1.0 / now.batch_rows
    cdef Index runs = min(ceil_div(now.batch_rows, tuning.micro_batch_rows), <Index>MAX_SHARDS), run
    cdef Span mine = partition(runs, thread.rank, thread.size, 1)
    cdef double total = 0
    if runs == 1:
        total = total_weight(data, now.rows.first, Span(0, now.batch_rows))
    else:
        for run in range(mine.start, mine.stop):
            job.weight_sums[run] = total_weight(data, now.rows.first, partition(now.batch_rows, run, runs, 1))
        barrier(thread)
        for run in range(runs):
            total += job.weight_sums[run]
    return 1 / total if total > 0 else 0


cdef void reduce_gradient(Training* job, ThreadState* state) noexcept nogil:
    cdef const ParameterBlock* block
    cdef Index i
    for i in range(state.blocks.start, state.blocks.stop):
        block = &job.blocks.blocks[i]
        if is_mine(block, state.parameters):
            state.gradient.values = job.gradients + block.offset
            job.squares[i] = add_up_block(block, state.gradient)
    state.gradient.count = 1


cdef void measure_and_clip(Training* job, ThreadState* state) noexcept nogil:
    cdef const ParameterBlock* blocks = job.blocks.blocks
    cdef double total = 0, of_op = 0
    cdef Index i
    cdef int op = 0  # a table is the first op's
    barrier(state.thread)
    for i in range(job.blocks.count, sum_count(job)):
        of_op += job.squares[i]
    for i in range(job.blocks.count + 1):
        if i == job.blocks.count or blocks[i].call.op.number != op:
            if state.thread.rank == 0 and job.norms != NULL:
                job.norms[op] += math.sqrt(of_op)
            total, of_op = total + of_op, 0
        if i < job.blocks.count:
            op, of_op = blocks[i].call.op.number, of_op + job.squares[i]
    if 0 < job.optimizer.clip_norm < math.sqrt(total):
        state.settings.scale = job.optimizer.clip_norm / math.sqrt(total)


cdef inline bint updates_in_one_run(const Training* job, const ThreadState* state) noexcept nogil:
    """If nothing is summed over blocks, and all learn, each thread takes an even part of the flat vector."""
    cdef const Division* division = &job.division
    return (
        division.shards and job.blocks.parameters == division.parameters
        and not (division.measuring or division.rotating or state.settings.penalises)
    )


cdef void apply_update(Training* job, ThreadState* state) noexcept nogil:
    cdef const ParameterBlock* block
    cdef Gradient gradient = state.gradient
    cdef Span run
    cdef Index i
    gradient.receivers *= works_from_copies(job, state.thread)
    if updates_in_one_run(job, state):
        gradient.values, run = job.gradients + state.run.start, state.run
        state.penalty += update_parameters(
            &job.optimizer, &state.settings, run.start, run.stop - run.start, gradient, False
        )
        return
    for i in range(state.blocks.start, state.blocks.stop):
        block = &job.blocks.blocks[i]
        if is_mine(block, state.parameters) and rotation_of(job, block.call) == NULL:
            gradient.values = job.gradients + block.offset
            record_penalty(job, state, i, update_block(&job.optimizer, &state.settings, block, gradient, block.stride))


cdef inline void close_with(Training* job, StepCall call) noexcept nogil:
    job.closing[job.closing_count] = call
    job.closing_count += 1


cdef void plan_step(Training* job) noexcept nogil:
    cdef const Division* division = &job.division
    cdef bint has_table = job.passes.table_op != NULL
    if division.shards:
        job.accumulate = StepCall(sharded_gradient, "sharded_gradient")
    elif fuses_update(division):
        job.accumulate = StepCall(shared_gradient_and_update, "shared_gradient_and_update")
    else:
        job.accumulate = StepCall(shared_gradient, "shared_gradient")
    job.closing_count = 0
    if has_table:
        close_with(job, StepCall(find_rows, "find_rows"))
    if has_table and division.measuring:
        close_with(job, StepCall(measure_rows, "measure_rows"))
    if division.measuring or (partial_sum_count(division, division.threads) > 1 and not division.updating):
        close_with(job, StepCall(reduce_gradient, "reduce"))
    if division.measuring:
        close_with(job, StepCall(measure_and_clip, "measure_and_clip"))
    if division.rotating:
        close_with(job, StepCall(rotated_update, "rotated_update"))
    if division.updating and not fuses_update(division):
        close_with(job, StepCall(apply_update, "update"))
    if has_table and not division.updating:
        close_with(job, StepCall(write_row_gradients, "row_gradients"))
    elif has_table and is_lazy(job):
        close_with(job, StepCall(update_used_rows, "update_used_rows"))
    elif has_table:
        close_with(job, StepCall(update_all_rows, "update_all_rows"))


cdef void collect_updates(const Training* job, const ThreadState* state) noexcept nogil:
    cdef Index shard = state.shards.start, i
    cdef real* received
    while shard < state.shards.stop:
        received = job.gradients + shard * job.gradient_jump
        if updates_in_one_run(job, state):
            collect_run(Span(0, state.run.start), received, job.optimizer.parameters)
            collect_run(Span(state.run.stop, job.division.parameters), received, job.optimizer.parameters)
        else:
            for i in range(job.blocks.count):
                if not is_mine(&job.blocks.blocks[i], state.parameters):
                    collect_block(&job.blocks.blocks[i], received, job.optimizer.parameters)
        shard += state.shards_in_a_sum


cdef double collect_loss(const Training* job) noexcept nogil:
    cdef double total = 0
    cdef Index i
    for i in range(loss_sum_count(&job.division)):
        total += sum_and_clear(job.loss_sums + i * SUM_STRIDE, CHUNK_SUMS)
    return total * job.context.loss_scale


cdef ThreadState first_state(const Training* job, Thread* thread) noexcept nogil:
    cdef ThreadState state
    cdef Index sums = partial_sum_count(&job.division, thread.size), each = gradient_count(&job.division) // sums
    cdef Span mine = partition(sums, thread.rank, thread.size, 1)
    cdef Index jump = thread.rank * job.thread_jump
    cdef int part
    state.thread, state.shards, state.shards_in_a_sum = thread, Span(mine.start * each, mine.stop * each), each
    state.parameters = partition(job.blocks.parameters, thread.rank, thread.size, 1)
    state.run = partition(job.division.parameters, thread.rank, thread.size, LINE)
    state.blocks = my_blocks(&job.blocks, state.parameters)
    state.gradient = Gradient(NULL, sums, each * job.gradient_jump, sums, each * job.gradient_jump)
    state.settings.penalises = False
    state.chunks, state.penalty = <Chunk*>(<real*>job.own.chunks + jump), 0
    if job.passes.table_op != NULL:
        state.row_space, state.entries = job.own.row_space + jump, job.own.entries
        state.entries.entries = <Entry*>(<real*>state.entries.entries + jump)
        state.entries.used = <UsedRow*>(<real*>state.entries.used + jump)
        state.entries.slots = <uint32_t*>(<real*>state.entries.slots + jump)
        for part in range(TABLE_PARTS):
            state.entries.parts |= <uint64_t>(part % thread.size == thread.rank) << part
    return state


cdef void training_worker(void* pointer, Thread* thread) noexcept nogil:
    """Work from the cursor on, until the stop, a loss that is not finite, or a time to hear Ctrl-C."""
    cdef Training* shared = <Training*>pointer
    cdef Training own = shared[0]
    cdef Training* job = &own
    cdef ThreadState state = first_state(job, thread)
    cdef MicroBatch* now = &state.now
    cdef Gradient partial_sums = state.gradient
    cdef Index cursor = job.cursor, next_look = cursor + job.slice_rows
    cdef int64_t deadline = nanoseconds() + 20 * MILLISECOND if job.stop - cursor > job.division.micro_batch else 0
    cdef bint copying = works_from_copies(job, thread), leader = thread.rank == 0, pause = False, closing
    cdef int i
    if copying and not leader:
        job.optimizer.parameters = job.copies + (thread.rank - 1) * job.gradient_jump
        job.context.parameters = job.optimizer.parameters
        copy_values(shared.context.parameters, job.optimizer.parameters, job.division.parameters)
    while not pause:
        now[0] = micro_batch_at(job, cursor)
        cursor += now.rows.rows
        if now.opens:
            job.context.loss_scale = batch_scale(job, now, thread)
        if job.division.updating and now.closes:
            state.settings = settings_at(
                &job.optimizer, job.rates[now.step], job.first_count + now.step + 1,
                job.context.loss_scale if job.optimizer.sklearn else 1,
            )
        job.accumulate.kernel(job, &state)
        state.gradient = partial_sums
        closing = now.closes and not skips_update(job)
        for i in range(job.closing_count if closing else 0):
            job.closing[i].kernel(job, &state)
        if state.penalty != state.penalty:
            atomic_add(&shared.failed_updates, 1)
        if leader:
            if now.closes:
                job.losses[now.step] = collect_loss(job)
                pause = not math.isfinite(job.losses[now.step])
            if cursor < job.stop and (thread.size > 1 or cursor >= next_look):
                pause, next_look = pause or nanoseconds() > deadline, cursor + job.slice_rows
            if pause or cursor >= job.stop:
                shared.pause = True
        if cursor >= job.stop and not (copying or state.settings.penalises):
            break  # the team meets as it ends
        barrier(thread)
        pause = shared.pause
        if copying and closing:
            collect_updates(job, &state)
        if leader and closing and state.settings.penalises:
            job.step_penalties[now.step] = sum_and_clear(job.penalties, sum_count(job))
    if leader:
        shared.cursor, shared.context.loss_scale, shared.team = cursor, job.context.loss_scale, thread.size
        shared.diverged = now.closes and not math.isfinite(job.losses[now.step])
