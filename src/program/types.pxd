# A program as the kernels see it: ops that read and write buffers, and the calls that a plan makes of them.
#
# Rows go through in chunks, each with a workspace. There a buffer lies as a panel, [unit][row], with the rows
# along the vector lanes; or as rows, [row][unit]; or as both. Lanes past a chunk's last row hold anything at all,
# and must never reach a sum.

from libc.stdint cimport int64_t

from gemm.product cimport Epilogue, Packing
from platform.indexing cimport Index, Span, round_up
from program.dataset cimport Dataset
from program.table cimport Table
from simd.vector cimport LINE, real

cdef enum:
    ABSENT = -1  # in place of an offset
    MAX_SOURCES = 2

cdef enum Layout:  # bits
    AS_PANEL = 1
    AS_ROWS = 2

cdef enum Origin:
    COMPUTED
    INPUTS
    TARGETS
    WEIGHTS
    JACOBIANS

cdef struct Buffer:
    Index width, row_stride
    Index panel, rows  # offsets into a chunk's workspace
    Origin origin
    Buffer* delta  # the loss's gradient at this buffer, or NULL if nothing needs it
    Buffer* primal  # of a delta: the buffer that it belongs to
    Buffer* bypass  # the delta that reaches it past a residual branch
    Index slope  # a panel: the derivative of all ops that have changed this buffer in place
    # How things stand after the calls planned so far.
    int layouts
    bint has_zeros  # enough to skip
    Epilogue gate  # what its delta must still go through: MASK by these values, or SCALE by the slope

cdef struct Tensor:  # of parameters
    Index offset, rows, columns
    int number  # among those of the program
    bint penalised

cdef enum When:
    ALWAYS
    IN_TRAINING
    NEVER

cdef struct Op:
    # Set by its bind function.
    const void* arguments  # a struct of its own
    When runs
    Table table
    bint whole_batch  # whether a row's output depends on the other rows while it learns
    double row_work, nonzero_work  # multiply-adds for each row, and FMAs for each stored value of sparse rows
    # Set for each plan.
    int number
    Buffer* sources[MAX_SOURCES]
    Buffer* target
    bint learns
    Index saved  # what its forward pass keeps for the backward pass

cdef struct Chunk

cdef struct Context:  # of one run
    const real* table
    const real* parameters  # all others
    Dataset data
    const void* ending  # the Loss or the Head
    double loss_scale  # turns the sum over a batch into its loss
    real** results  # matrices with a row for each row
    bint checked  # whether inputs that are not finite count as faults
    int64_t faults
    int64_t* overflows  # counts the losses that are not finite, for the whole team; or NULL
    const Chunk* chunks  # all of a batch, for ops that need it whole
    Index batch_chunks
    bint repeats  # whether its forward pass has been made before, and so must leave no trace

cdef struct Chunk:
    Context* context
    real* space
    Index first, rows  # positions in the data's order
    Index stride  # between the units of a panel
    Index batch_row  # of the first row
    int64_t step
    double* loss_sums
    bint follows  # whether its threads take the chunk before it too

cdef struct Call

# Threads that share a chunk each call a kernel with a part of the target's units, or of the rows.
ctypedef void (*Kernel)(const Call* call, const Chunk* chunk, Span part) noexcept nogil

cdef enum Split:
    BY_UNITS
    BY_ROWS

cdef enum Wait:  # what other threads must have finished before a call
    NOTHING
    ALL_UNITS  # of its chunk
    ALL_ROWS  # of its units, in every chunk

cdef struct Call:
    Kernel kernel
    const Call* next
    const Op* op  # NULL for those that the planner adds
    const Buffer* source
    const Buffer* other  # a second source, or NULL
    const Buffer* target
    Layout layout  # for a kernel that takes either
    Split split
    Wait waits
    Packing packing
    Epilogue epilogue
    bint takes_epilogue
    int result  # which of the context's results it fills
    const char* name

cdef struct GradientCall

cdef struct ParameterBlock:  # the part of a tensor that a thread takes for the gradient and the update
    const GradientCall* call
    Index offset  # of its first parameter
    Index row, column  # its corner within the tensor
    Index rows, columns, stride
    Index middle  # where it stands among all parameters that learn, which decides its thread

ctypedef void (*GradientKernel)(
    const ParameterBlock* block, const Chunk* chunk, real* gradient, Index stride, bint accumulate
) noexcept nogil

cdef enum Blocking:  # how a tensor is cut
    WHOLE_ROWS
    TILED  # also into bands of columns, as suits a product
    MIRRORED  # the same, at whole cache lines of rows

cdef struct GradientCall:
    GradientKernel kernel  # or NULL if the tensor does not learn
    const Op* op
    Tensor tensor
    Blocking blocking
    const char* name
    const GradientCall* next  # a further term of the same gradient, or NULL


cdef inline Index padded(Index width) noexcept nogil:
    """A row stride of whole cache lines that spreads rows over the cache's sets."""
    width = round_up(width, LINE)
    return width + LINE if width > 8 * LINE and width % (4 * LINE) == 0 else width


cdef inline Index reserve(Index* used, Index size) noexcept nogil:
    cdef Index offset = used[0]
    used[0] += round_up(size, LINE)
    return offset


cdef inline real* panel_at(const Chunk* chunk, Index panel, Index unit) noexcept nogil:
    return chunk.space + panel + unit * chunk.stride


cdef inline real* rows_at(const Chunk* chunk, const Buffer* buffer, Index unit) noexcept nogil:
    return chunk.space + buffer.rows + unit


cdef inline const real* values_of(const Chunk* chunk, Tensor tensor) noexcept nogil:
    return chunk.context.parameters + tensor.offset


cdef inline const real* bias_of(const Chunk* chunk, Tensor bias, Index unit) noexcept nogil:
    """From that unit on, or NULL if the op has none."""
    if bias.offset == ABSENT:
        return NULL
    return values_of(chunk, bias) + unit
