# What the threads of a training run share, and what each keeps for itself.

from libc.stdint cimport int64_t

from platform.indexing cimport Index, Span, ceil_div, round_up
from platform.system cimport atomic_read
from program.types cimport Chunk, Context
from simd.vector cimport LANES, real
# from platform/team.pxi use Thread
# from program/planner.pxi use Passes
# from ops/batch_norm.pxi use batch_rows
# from losses/losses.pxi use Loss
# from optimizers/update.pxi use Gradient, Optimizer, StepSettings
# from optimizers/rotations.pxi use Rotations
# from runtime/division.pxi use Division
# from runtime/blocks.pxi use Blocks
# from runtime/entries.pxi use TABLE_PARTS, Entries, most_entries

cdef enum:
    SUM_STRIDE = 16  # doubles between sums that different threads write
    MAX_CLOSING = 7

cdef struct MicroBatch:
    Index step, batch_rows
    Chunk rows  # all of it as one chunk
    bint opens, closes  # its batch

cdef struct ThreadState:
    Thread* thread
    MicroBatch now
    StepSettings settings
    Gradient gradient  # the partial sums that are left to reduce
    Span parameters, blocks  # those that it owns, and from its first block to its last
    Span run  # of the flat vector, which it may update in their place
    Span shards
    Index shards_in_a_sum
    Chunk* chunks  # of the micro-batch
    Entries entries
    real* row_space  # for the gradient of some rows of the table
    double penalty  # of all its updates, which is NaN once one has overflowed

ctypedef void (*StepKernel)(Training* job, ThreadState* state) noexcept nogil

cdef struct StepCall:
    StepKernel kernel
    const char* name

cdef struct ThreadMemory:
    Chunk* chunks
    Entries entries
    real* row_space

cdef struct Training:
    Context context
    Passes passes
    Loss loss
    Optimizer optimizer, table_optimizer  # alike, but for where their arrays start
    Rotations rotations
    Division division
    Blocks blocks
    StepCall accumulate  # for each micro-batch
    StepCall closing[MAX_CLOSING]  # for each batch
    int closing_count
    bint recorded  # whether every chunk keeps its workspace, for a backward pass in a later run
    int64_t first_step  # the network's count of steps, for dropout
    int64_t first_count  # the optimizer's
    const double* rates  # for each step
    double* losses  # for each step, without the penalty
    double* step_penalties
    double* norms  # for each op, summed over the steps; or NULL
    real* results[3]
    real* table_gradient  # the caller's, if it does not update
    real* space
    real* gradients  # one for each shard or half, `gradient_jump` apart
    Index gradient_jump
    real* copies  # of the parameters, for each thread but the first, as far apart
    real* block_space  # for each thread and half
    double* loss_sums  # of each chunk or shard
    double* weight_sums  # of runs of a long batch
    double* penalties  # of each block, and then of each part of the table
    double* squares  # of their gradients
    ThreadMemory own  # of the first thread
    Index most_entries  # that a batch has for the table
    Index thread_jump  # values from there to the next one's
    Index cursor, stop  # the next row, and where to pause at the latest
    Index slice_rows  # after so many, look at the clock
    int team  # the threads that the last run got
    int64_t overflows  # losses that were not finite: no update follows one
    int64_t failed_updates  # those that overflowed
    bint diverged  # whether it stopped at a loss that is not finite
    int64_t padding[8]
    bint pause  # written by the first thread before a micro-batch's last barrier


cdef inline MicroBatch micro_batch_at(Training* job, Index cursor) noexcept nogil:
    cdef Index batch = job.division.batch, step = cursor // batch
    cdef Index batch_row = cursor - step * batch
    cdef Index batch_rows = min(batch, job.context.data.count - step * batch)
    cdef Index rows = batch_rows - batch_row
    if rows > job.division.micro_batch:
        rows = round_up(ceil_div(rows, ceil_div(rows, job.division.micro_batch)), LANES)
    cdef Chunk whole = Chunk(&job.context, job.space, cursor, rows, 0, batch_row, job.first_step + step, NULL, False)
    return MicroBatch(step, batch_rows, whole, batch_row == 0, batch_row + rows == batch_rows)


cdef inline bint keeps_chunks(const Training* job) noexcept nogil:
    """Whether each chunk has a workspace to itself."""
    return job.recorded or job.division.whole_batch or not job.division.shards


cdef inline Index sum_count(const Training* job) noexcept nogil:
    """Of penalties, or of squares."""
    return job.blocks.count + (TABLE_PARTS if job.passes.table_op != NULL else 0)


cdef inline bint is_lazy(const Training* job) noexcept nogil:
    return job.passes.table_op.table.lookups or job.optimizer.lazy or not job.division.updating


cdef inline bint works_from_copies(const Training* job, const Thread* thread) noexcept nogil:
    cdef const Division* division = &job.division
    return division.updating and division.shards and thread.size > 1 and job.context.data.count > division.batch


cdef inline bint skips_update(Training* job) noexcept nogil:
    """All threads agree on it once they have met after their passes."""
    return job.division.updating and atomic_read(job.context.overflows) != 0


cdef inline void record_penalty(Training* job, ThreadState* state, Index block, double penalty) noexcept nogil:
    state.penalty += penalty
    if state.settings.penalises:  # or the threads would share these lines for nothing
        job.penalties[block] = penalty
