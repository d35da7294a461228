# The memory of a run.

cimport numpy as cnp
from libc.stdint cimport uint32_t
from libc.string cimport memset

from platform.indexing cimport Index, ceil_div, round_up
from program.table cimport Table
from program.types cimport Chunk, Op, ParameterBlock, padded, reserve
from simd.arrays cimport real_type
from simd.vector cimport LANES, LINE, offset_or_null, real
# from program/planner.pxi use TABLE_RESULT
# from optimizers/rotations.pxi use fetch_bases, lay_out_rotations
# from runtime/division.pxi use MAX_SHARDS, Division, chunks_in, fuses_update, gradient_count, loss_sum_count,
#     ownership_for
# from runtime/blocks.pxi use cut_blocks
# from runtime/entries.pxi use Entries, Entry, UsedRow, size_entries
# from runtime/training.pxi use SUM_STRIDE, ThreadMemory, Training, is_lazy, keeps_chunks, sum_count
# from runtime/tables.pxi use rows_at_once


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


cdef Index lay_out_thread(Training* job, real* room) noexcept nogil:
    """Set the first thread's own memory, from `room` on, and return its size."""
    cdef ThreadMemory* own = &job.own
    cdef Index used = 0, chunks = chunks_in(&job.division, job.division.micro_batch)
    own.chunks = <Chunk*>offset_or_null(room, reserve_bytes(&used, keeps_chunks(job) * chunks * sizeof(Chunk)))
    if job.passes.table_op == NULL:
        return used
    cdef const Table* table = &job.passes.table_op.table
    cdef Entries* found = &own.entries
    found[0] = size_entries(table, job.most_entries, is_lazy(job))
    found.entries = <Entry*>offset_or_null(room, reserve_bytes(&used, (found.count + 1) * sizeof(Entry)))
    found.used = <UsedRow*>offset_or_null(room, reserve_bytes(&used, (found.used_count + 1) * sizeof(UsedRow)))
    found.slots = <uint32_t*>offset_or_null(room, reserve_bytes(&used, found.slot_count * sizeof(uint32_t)))
    own.row_space = offset_or_null(room, reserve(&used, rows_at_once(table, found) * table.width + LANES))
    return used


cdef int allocate_training(Training* job, Scratch scratch, real* gradient) except -1:
    """Share the scratch memory out for the present team. A lone gradient goes straight to `gradient`, if given."""
    cdef const Division* division = &job.division
    cdef const Op* table_op = job.passes.table_op
    cdef Index used = 0, threads = division.threads, sum_bytes = loss_sum_count(division) * SUM_STRIDE * sizeof(double)
    cdef Index workspaces = chunks_in(division, division.micro_batch) if keeps_chunks(job) else threads
    cdef bint own_gradient = not fuses_update(division) and (gradient == NULL or gradient_count(division) > 1)
    job.gradient_jump, job.thread_jump = padded(division.parameters + LINE), lay_out_thread(job, NULL)
    cdef Index space = reserve(&used, job.passes.space * workspaces)
    cdef Index gradients = reserve(&used, own_gradient * gradient_count(division) * job.gradient_jump)
    cdef Index copies = reserve(&used, (division.updating and division.shards > 0) * (threads - 1) * job.gradient_jump)
    cdef Index block_space = reserve(&used, fuses_update(division) * 2 * threads * round_up(job.blocks.largest, LINE))
    cdef Index deltas = reserve(&used, 0 if table_op == NULL else division.batch * table_op.target.width + LANES)
    cdef Index own = reserve(&used, threads * job.thread_jump)
    cdef Index loss_sums = reserve_bytes(&used, sum_bytes)
    cdef Index weight_sums = reserve_bytes(&used, MAX_SHARDS * sizeof(double))
    cdef Index penalties = reserve_bytes(&used, sum_count(job) * sizeof(double))
    cdef Index squares = reserve_bytes(&used, sum_count(job) * sizeof(double))
    cdef Index blocks = reserve_bytes(&used, job.blocks.count * sizeof(ParameterBlock))
    cdef Index rotations = reserve(&used, lay_out_rotations(&job.rotations, NULL))
    cdef real* room = scratch.room(used)
    lay_out_rotations(&job.rotations, room + rotations)
    fetch_bases(&job.rotations)
    job.space, job.copies, job.block_space = room + space, room + copies, room + block_space
    job.gradients, job.results[<int>TABLE_RESULT] = room + gradients if own_gradient else gradient, room + deltas
    job.loss_sums, job.penalties = <double*>(room + loss_sums), <double*>(room + penalties)
    job.squares, job.weight_sums = <double*>(room + squares), <double*>(room + weight_sums)
    lay_out_thread(job, room + own)
    memset(job.loss_sums, 0, sum_bytes)
    job.blocks = cut_blocks(
        &job.passes, division.block_rows, ownership_for(division), job.blocks.parameters,
        <ParameterBlock*>(room + blocks),
    )
    return 0
