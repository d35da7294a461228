# The memory of a run.

cimport numpy as cnp
from libc.string cimport memset

from platform.indexing cimport Index, ceil_div, round_up
from program.types cimport ParameterBlock, padded, reserve
from simd.arrays cimport real_type
from simd.vector cimport LINE, real
# from runtime/division.pxi use MAX_SHARDS, Division, fuses_update, gradient_count, loss_sum_count, ownership_for
# from runtime/blocks.pxi use cut_blocks
# from runtime/training.pxi use SUM_STRIDE, Training


cdef class Scratch:
    """What one call borrows from its program, and is kept for the next."""

    cdef readonly cnp.ndarray block

    cdef real* room(self, Index size) except NULL:
        """At least `size` values, starting on a cache line."""
        size += LINE
        if self.block is None or cnp.PyArray_DIM(self.block, 0) < size:
            self.block = None
            self.block = cnp.PyArray_ZEROS(1, <cnp.npy_intp*>&size, real_type(), 0)
        return <real*>round_up(<Index>cnp.PyArray_DATA(self.block), 64)


cdef inline Index reserve_bytes(Index* used, Index size) noexcept nogil:
    return reserve(used, ceil_div(size, sizeof(real)))


cdef int allocate_training(Training* job, Scratch scratch, real* gradient) except -1:
    """Share the scratch memory out for the present team. A lone gradient goes straight to `gradient`, if given."""
    cdef const Division* division = &job.division
    cdef Index used = 0, threads = division.threads, sum_bytes = loss_sum_count(division) * SUM_STRIDE * sizeof(double)
    cdef Index workspaces = threads if division.shards and not job.recorded else loss_sum_count(division)
    cdef bint own_gradient = not fuses_update(division) and (gradient == NULL or gradient_count(division) > 1)
    job.gradient_jump = padded(division.parameters + LINE)
    cdef Index space = reserve(&used, job.passes.space * workspaces)
    cdef Index gradients = reserve(&used, own_gradient * gradient_count(division) * job.gradient_jump)
    cdef Index copies = reserve(&used, (division.updating and division.shards > 0) * (threads - 1) * job.gradient_jump)
    cdef Index block_space = reserve(&used, fuses_update(division) * 2 * threads * round_up(job.blocks.largest, LINE))
    cdef Index loss_sums = reserve_bytes(&used, sum_bytes)
    cdef Index weight_sums = reserve_bytes(&used, MAX_SHARDS * sizeof(double))
    cdef Index penalties = reserve_bytes(&used, job.blocks.count * sizeof(double))
    cdef Index squares = reserve_bytes(&used, job.blocks.count * sizeof(double))
    cdef Index blocks = reserve_bytes(&used, job.blocks.count * sizeof(ParameterBlock))
    cdef real* room = scratch.room(used)
    job.space, job.copies, job.block_space = room + space, room + copies, room + block_space
    job.gradients = room + gradients if own_gradient else gradient
    job.loss_sums, job.penalties = <double*>(room + loss_sums), <double*>(room + penalties)
    job.squares, job.weight_sums = <double*>(room + squares), <double*>(room + weight_sums)
    memset(job.loss_sums, 0, sum_bytes)
    job.blocks = cut_blocks(
        &job.passes, division.block_rows, ownership_for(division), job.blocks.parameters,
        <ParameterBlock*>(room + blocks),
    )
    return 0
