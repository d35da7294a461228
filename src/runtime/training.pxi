# What the threads of a training run share, and what each keeps for itself.

from libc.stdint cimport int64_t

from platform.indexing cimport Index, Span, ceil_div, round_up
from program.types cimport Chunk, Context
from simd.vector cimport LANES, real
# from platform/team.pxi use Thread
# from program/planner.pxi use Passes
# from losses/losses.pxi use Loss
# from optimizers/update.pxi use Gradient, Optimizer, StepSettings
# from runtime/division.pxi use Division
# from runtime/blocks.pxi use Blocks

cdef enum:
    SUM_STRIDE = 16  # doubles between sums that different threads write
    MAX_CLOSING = 3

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
    Span shards
    Index shards_in_a_sum

ctypedef void (*StepKernel)(Training* job, ThreadState* state) noexcept nogil

cdef struct StepCall:
    StepKernel kernel
    const char* name

cdef struct Training:
    Context context
    Passes passes
    Loss loss
    Optimizer optimizer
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
    real* results[2]
    real* space
    real* gradients  # one for each shard or half, `gradient_jump` apart
    Index gradient_jump
    real* copies  # of the parameters, for each thread but the first, as far apart
    real* block_space  # for each thread and half
    double* loss_sums  # of each chunk or shard
    double* weight_sums  # of runs of a long batch
    double* penalties  # of each block
    double* squares  # of each block's gradient
    Index cursor, stop  # the next row, and where to pause at the latest
    Index slice_rows  # after so many, look at the clock
    int team  # the threads that the last run got
    bint diverged
    int64_t padding[8]
    bint pause  # written by the first thread before a micro-batch's last barrier


cdef inline MicroBatch micro_batch_at(Training* job, Index cursor) noexcept nogil:
    cdef Index batch = job.division.batch, step = cursor // batch
    cdef Index batch_row = cursor - step * batch
    cdef Index batch_rows = min(batch, job.context.data.count - step * batch)
    cdef Index rows = batch_rows - batch_row
    if rows > job.division.micro_batch:
        rows = round_up(ceil_div(rows, ceil_div(rows, job.division.micro_batch)), LANES)
    return MicroBatch(
        step, batch_rows, Chunk(&job.context, job.space, cursor, rows, 0, batch_row, job.first_step + step, NULL),
        batch_row == 0, batch_row + rows == batch_rows,
    )
