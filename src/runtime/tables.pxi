# A step's calls for a table. It has no gradient in memory: each row's is summed from the deltas when it is wanted.

from libc.string cimport memset

from platform.indexing cimport Index, ceil_div
from program.table cimport Table
from program.types cimport Op
from simd.vector cimport copy_values, real, store, zero
# from platform/tuning.pxi use tuning
# from program/planner.pxi use TABLE_RESULT
# from optimizers/update.pxi use Gradient, add_up, prefetch_state, update_parameters
# from runtime/entries.pxi use TABLE_PARTS, Entries, group_entries, is_own, part_number, row_gradient
# from runtime/training.pxi use MicroBatch, ThreadState, Training

cdef enum:
    ROWS_AHEAD = 8  # that are prefetched


cdef void find_rows(Training* job, ThreadState* state) noexcept nogil:
    cdef const Op* op = job.passes.table_op
    cdef const MicroBatch* now = &state.now
    group_entries(
        &state.entries, &op.table, &job.context.data, now.rows.first - now.rows.batch_row, now.batch_rows,
        job.results[<int>TABLE_RESULT], op.target.width,
    )


cdef inline void publish(const Entries* found, const double* sums, double* shared) noexcept nogil:
    cdef Index part
    for part in range(TABLE_PARTS):
        if found.parts >> part & 1:
            shared[part] = sums[part]


cdef void measure_rows(Training* job, ThreadState* state) noexcept nogil:
    cdef const Entries* found = &state.entries
    cdef Index width = job.passes.table_op.table.width, i
    cdef double squares[TABLE_PARTS]
    memset(squares, 0, sizeof(squares))
    for i in range(found.used_count):
        row_gradient(found, found.used[i].last, width, state.row_space)
        squares[part_number(found, found.used[i].row)] += add_up(Gradient(state.row_space, 1, 0, 0, 0), width)
    publish(found, squares, job.squares + job.blocks.count)


cdef void write_row_gradients(Training* job, ThreadState* state) noexcept nogil:
    """The other rows of the caller's gradient are left as they are."""
    cdef const Entries* found = &state.entries
    cdef Index width = job.passes.table_op.table.width, i
    for i in range(found.used_count):
        row_gradient(found, found.used[i].last, width, state.row_space)
        copy_values(state.row_space, job.table_gradient + found.used[i].row * width, width)


cdef inline double update_from_row_space(Training* job, ThreadState* state, Index row, Index rows) noexcept nogil:
    cdef Index width = job.passes.table_op.table.width
    return update_parameters(
        &job.table_optimizer, &state.settings, row * width, rows * width, Gradient(state.row_space, 1, 0, 0, 0), True
    )


cdef inline void close_parts(Training* job, ThreadState* state, const double* penalties) noexcept nogil:
    cdef Index part
    for part in range(TABLE_PARTS):
        state.penalty += penalties[part]
    if state.settings.penalises:
        publish(&state.entries, penalties, job.penalties + job.blocks.count)


cdef void update_used_rows(Training* job, ThreadState* state) noexcept nogil:
    cdef const Entries* found = &state.entries
    cdef Index width = job.passes.table_op.table.width, row, i
    cdef double penalties[TABLE_PARTS]
    memset(penalties, 0, sizeof(penalties))
    for i in range(-<Index>ROWS_AHEAD, found.used_count):
        if i + ROWS_AHEAD < found.used_count:
            prefetch_state(&job.table_optimizer, found.used[i + ROWS_AHEAD].row * width, width)
        if i >= 0:
            row = found.used[i].row
            row_gradient(found, found.used[i].last, width, state.row_space)
            penalties[part_number(found, row)] += update_from_row_space(job, state, row, 1)
    close_parts(job, state, penalties)


cdef inline Index rows_at_once(const Table* table, const Entries* found) noexcept nogil:
    """A power of two, so that they lie in one part."""
    cdef Index rows = 1
    while rows * table.width < tuning.block_parameters and rows < <Index>1 << found.part_shift:
        rows *= 2
    return rows


cdef void update_all_rows(Training* job, ThreadState* state) noexcept nogil:
    cdef const Entries* found = &state.entries
    cdef const Table* table = &job.passes.table_op.table
    cdef Index width = table.width, length = rows_at_once(table, found), block, start, rows, row, place
    cdef double penalties[TABLE_PARTS]
    memset(penalties, 0, sizeof(penalties))
    for block in range(ceil_div(table.rows, length)):
        start = block * length
        if is_own(found, start):
            rows = min(length, table.rows - start)
            memset(state.row_space, 0, rows * width * sizeof(real))
            for row in range(rows):
                place = found.slots[start + row]
                if place:
                    row_gradient(found, found.used[place - 1].last, width, state.row_space + row * width)
                    store(state.row_space + (row + 1) * width, zero())  # what that wrote too far
            penalties[part_number(found, start)] += update_from_row_space(job, state, start, rows)
    close_parts(job, state, penalties)
