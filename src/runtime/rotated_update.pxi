# A step's call for the weights that SOAP rotates. The team meets twice: when their gradients are whole, and when
# their steps are.

from platform.indexing cimport Index, partition
from program.types cimport GradientCall, ParameterBlock
from simd.vector cimport real
# from platform/tuning.pxi use CHUNK_ROWS
# from platform/team.pxi use Thread, barrier
# from simd/transpose.pxi use transpose
# from optimizers/update.pxi use PLAIN, Gradient, Optimizer, StepSettings, complete_gradient
# from optimizers/rotations.pxi use Factor, Rotation, plain_change, rotated_change, update_statistics
# from runtime/blocks.pxi use is_mine, joined, update_block
# from runtime/training.pxi use ThreadState, Training, record_penalty, works_from_copies


cdef inline const Rotation* rotation_of(const Training* job, const GradientCall* call) noexcept nogil:
    """Or NULL."""
    cdef Index i
    for i in range(job.rotations.count):
        if job.rotations.each[i].offset == call.tensor.offset:
            return &job.rotations.each[i]
    return NULL


cdef double gather_block(
    const Training* job, const ThreadState* state, const ParameterBlock* block, const Rotation* r, bint transposing
) noexcept nogil:
    """Complete its gradient, and return its penalty."""
    cdef real* target = r.gradient.values + block.row * r.gradient.stride + block.column
    cdef Factor transposed = r.transposed_gradient
    cdef Gradient gradient = state.gradient
    cdef double penalty = 0
    cdef Index row, offset
    for row in range(block.rows):
        offset = block.offset + row * block.stride
        gradient.values = job.gradients + offset
        penalty += complete_gradient(
            &state.settings, job.optimizer.parameters + offset, gradient, block.columns,
            target + row * r.gradient.stride,
        )
    if transposing and r.left.statistics != NULL:
        transposed.values += block.column * transposed.stride + block.row
        transpose(target, r.gradient.stride, transposed.values, transposed.stride, block.rows, block.columns)
    return penalty


cdef void apply_changes(Training* job, ThreadState* state) noexcept nogil:
    cdef Optimizer plain = job.optimizer
    cdef StepSettings settings = state.settings
    cdef Gradient change = state.gradient
    cdef const ParameterBlock* block
    cdef const Rotation* r
    cdef ParameterBlock merged
    cdef Index i, left = 0  # rows of the joined block
    plain.code, settings.rate, settings.scale, settings.l1, settings.l2 = PLAIN, 1, 1, 0, 0
    change.count, change.receivers = 1, change.receivers * works_from_copies(job, state.thread)
    for i in range(state.blocks.start, state.blocks.stop):
        block = &job.blocks.blocks[i]
        r = rotation_of(job, block.call)
        if r == NULL or not is_mine(block, state.parameters):
            continue
        change.values = job.gradients + block.offset
        if left == 0:
            merged = joined(block, state.blocks.stop - i, state.parameters, CHUNK_ROWS)
            plain_change(r, &merged, change.values)
            left = merged.rows
        state.penalty += update_block(&plain, &settings, block, change, block.stride)
        left -= block.rows


cdef void rotated_update(Training* job, ThreadState* state) noexcept nogil:
    cdef bint measuring = (job.first_count + state.now.step + 1) % job.rotations.statistics_every == 0
    cdef Thread* thread = state.thread
    cdef const ParameterBlock* block
    cdef const Rotation* r
    cdef Index i
    for i in range(state.blocks.start, state.blocks.stop):
        block = &job.blocks.blocks[i]
        r = rotation_of(job, block.call)
        if r != NULL and is_mine(block, state.parameters):
            record_penalty(job, state, i, gather_block(job, state, block, r, measuring))
    barrier(thread)
    for i in range(job.passes.tensors):
        r = rotation_of(job, &job.passes.gradients[i])
        if r == NULL or job.passes.gradients[i].kernel == NULL:
            continue
        if measuring:
            update_statistics(r, job.rotations.statistics_decay, thread.rank, thread.size)
        state.penalty += rotated_change(
            r, &job.optimizer, state.settings, partition(r.rows, thread.rank, thread.size, 1)
        )
    barrier(thread)
    apply_changes(job, state)
