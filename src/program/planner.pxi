# From a program's ops to the list of calls for one shape of chunk.
#
# Each op chooses its kernels. It says in which layout they `need` a buffer and `produce` one, and the plan adds
# the reads, transposes and barriers between them, and finds the memory. An op's backward pass may rely on its
# sources and on what it saved. Its gradients run later, when a delta has taken the place of its buffer's panel.

from gemm.product cimport KEEP, Epilogue
from platform.indexing cimport Index, round_up
from program.types cimport (
    ABSENT, ALL_UNITS, ALWAYS, AS_PANEL, AS_ROWS, BY_UNITS, COMPUTED, INPUTS, IN_TRAINING, NOTHING, TARGETS, Blocking,
    Buffer, Call, GradientCall, GradientKernel, Kernel, Layout, Op, Split, Tensor, padded, reserve,
)
from simd.vector cimport LANES, LINE
# from platform/tuning.pxi use tuning_version
# from program/moves.pxi use FEW_ROWS_TO_MOVE, read_column, read_panel, read_rows, to_panel, to_rows, write_panel,
#     write_rows
# from program/binding.pxi use Arena, BoundOp

cdef enum Ending:  # of the forward pass
    NO_RESULT
    OUTPUT
    EVERY_OUTPUT
    HEAD
    LOSS

cdef struct Request:  # all that a plan depends on, but for which ops learn
    Index rows  # of a chunk, at most
    Index targets, weights, jacobians  # columns of each
    Ending ending
    bint backward  # from the loss, or else from a gradient that is given as y
    bint input_gradient
    bint training, bfloat16, zeros_in_inputs
    int tuning_version

cdef enum:  # among a context's results
    OUTPUT_RESULT
    INPUT_GRADIENT_RESULT
    TABLE_RESULT  # the deltas of the op that has the table

cdef struct Passes:
    const Call* forward
    const Call* backward
    const GradientCall* gradients  # one for each tensor
    int tensors
    const Op* table_op  # if the table learns
    Index space  # values in a chunk's workspace


cdef class Plan(Arena):
    """Does not change once it is made, so any number of threads may run it."""

    cdef Request request
    cdef bytes learns
    cdef Passes passes
    cdef bint minds_zeros  # whether it would be another for inputs with many zeros
    cdef list bound
    cdef Op* ops
    cdef Buffer* output
    cdef Call* last
    cdef const Call** link  # where the next call goes

    cdef int begin(self, list bound, list widths, Request request, bytes learns) except -1:
        cdef Buffer* buffers = <Buffer*>self.allocate(len(widths) * sizeof(Buffer))
        cdef BoundOp each
        cdef Op* op
        cdef int i
        self.bound, self.request, self.learns, self.link = bound, request, learns, &self.passes.forward
        self.ops = <Op*>self.allocate(len(bound) * sizeof(Op))
        self.passes.tensors = (<BoundOp>bound[len(bound) - 1]).next_tensor
        self.passes.gradients = <GradientCall*>self.allocate(self.passes.tensors * sizeof(GradientCall))
        for i in range(len(widths)):
            buffers[i] = empty_buffer(widths[i])
        buffers[0].origin, buffers[0].has_zeros = INPUTS, request.zeros_in_inputs
        if request.input_gradient:
            self.add_delta(&buffers[0])
        for number, each in enumerate(bound):
            op = &self.ops[number]
            op[0] = each.op
            op.number, op.target, op.saved = number, &buffers[each.target], ABSENT
            op.learns = request.backward and learns[number] and not each.kind.in_place
            op.whole_batch = op.whole_batch and op.learns and request.training
            for i in range(each.kind.arity):
                op.sources[i] = &buffers[<int>each.sources[i]]
                if op.learns or op.sources[i].delta != NULL:
                    self.add_delta(op.target)
        self.output = op.target
        if not request.backward:
            self.share_memory(buffers, widths)
        return 0

    cdef Buffer* new_buffer(self, Index width) except NULL:
        cdef Buffer* buffer = <Buffer*>self.allocate(sizeof(Buffer))
        buffer[0] = empty_buffer(width)
        return buffer

    cdef int add_delta(self, Buffer* buffer) except -1:
        if buffer.delta == NULL:
            buffer.delta = self.new_buffer(buffer.width)
            buffer.delta.primal = buffer
        return 0

    cdef int share_memory(self, Buffer* buffers, list widths) except -1:
        """With no backward pass, a buffer that has been read gives its place to a later one, which stays in cache."""
        cdef BoundOp each
        cdef Index widest, panel, rows
        cdef int member
        last_read = {source: number for number, each in enumerate(self.bound) for source in each.sources}
        areas = [[0]]
        for number, each in enumerate(self.bound):
            if not each.kind.in_place:
                free = [area for area in areas if last_read.get(area[0], number) < number]
                if free:
                    free[0].insert(0, each.target)
                else:
                    areas.append([each.target])
        for area in areas:
            widest = max(2, *[widths[member] for member in area])  # a head may turn one score into two
            panel = self.reserve_panel(widest)
            rows = reserve(&self.passes.space, (round_up(widest, LINE) + LINE) * self.room_for_rows())
            for member in area:
                buffers[member].panel, buffers[member].rows = panel, rows
        return 0

    cdef bint runs(self, const Op* op) noexcept:
        return op.runs == ALWAYS or (op.runs == IN_TRAINING and self.request.training)

    cdef int plan_forward(self) except -1:
        cdef BoundOp each
        for number, each in enumerate(self.bound):
            if self.runs(&self.ops[number]):
                each.kind.plan_forward(self, &self.ops[number])
            if self.request.ending == EVERY_OUTPUT:
                self.write(self.ops[number].target, number)
        if self.request.ending == OUTPUT:
            self.write(self.output, OUTPUT_RESULT)
        return 0

    cdef int plan_backward(self) except -1:
        cdef BoundOp each
        cdef Op* op
        self.link = &self.passes.backward
        if self.request.ending != LOSS and self.output.delta != NULL:
            self.output.delta.origin = TARGETS
        for number in reversed(range(len(self.bound))):
            each, op = self.bound[number], &self.ops[number]
            if op.target.delta != NULL and self.runs(op):
                if each.kind.plan_backward == NULL:
                    raise ValueError(f"the kernels have no backward pass for {each.name}")
                each.kind.plan_backward(self, op)
        if self.request.input_gradient:
            self.write(self.ops[0].sources[0].delta, INPUT_GRADIENT_RESULT)
        return 0

    cdef int write(self, Buffer* buffer, int result) except -1:
        if buffer.layouts != AS_PANEL:
            self.need(buffer, AS_ROWS)
            self.add_move(write_rows, "write_rows", buffer).result = result
        else:
            self.add_move(write_panel, "write_panel", buffer).result = result
        return 0

    cdef Call* add_move(self, Kernel kernel, const char* name, const Buffer* buffer) except NULL:
        return self.add_call(kernel, name, NULL, buffer, buffer, BY_UNITS)

    # For the ops.

    cdef Call* add_call(
        self, Kernel kernel, const char* name, const Op* op, const Buffer* source, const Buffer* target, Split split
    ) except NULL:
        cdef Call* call = <Call*>self.allocate(sizeof(Call))
        cdef Call* last = self.last
        call.kernel, call.name, call.op, call.source, call.target, call.split = kernel, name, op, source, target, split
        # A thread that goes on with its own units of the same buffer has nobody to wait for.
        if last != NULL and not (source == target == last.target and split == last.split == BY_UNITS):
            call.waits = ALL_UNITS
        self.link[0] = self.last = call
        self.link = &call.next
        return call

    cdef Call* add_unitwise(
        self, Kernel kernel, const char* name, const Op* op, const Buffer* source, const Buffer* target
    ) except NULL:
        """For a kernel that makes each unit from the same unit of its sources."""
        cdef const Call* last = self.last
        cdef Call* call = self.add_call(kernel, name, op, source, target, BY_UNITS)
        # Without a backward pass, its target may lie where the last call still reads.
        if last != NULL and last.split == BY_UNITS and last.target.width == target.width and self.request.backward:
            call.waits = NOTHING
        return call

    cdef int add_table_gradient(self, const Op* op) except -1:
        self.passes.table_op = op
        return self.write(op.target.delta, TABLE_RESULT)

    cdef int add_gradient(
        self, GradientKernel kernel, const char* name, const Op* op, Tensor tensor, Blocking blocking
    ) except -1:
        """It runs after the whole backward pass."""
        cdef GradientCall* first = <GradientCall*>self.passes.gradients + tensor.number
        cdef GradientCall* earlier = NULL
        if tensor.offset == ABSENT:
            return 0
        if first.kernel != NULL:
            earlier = <GradientCall*>self.allocate(sizeof(GradientCall))
            earlier[0] = first[0]
        first[0] = GradientCall(kernel, op, tensor, blocking, name, earlier)
        return 0

    cdef Index reserve_panel(self, Index units) noexcept:
        return reserve(&self.passes.space, round_up(units, LANES) * round_up(self.request.rows, LANES))

    cdef Index room_for_rows(self) noexcept:
        return self.request.rows if self.request.rows <= FEW_ROWS_TO_MOVE else round_up(self.request.rows, LANES)

    cdef void place(self, Buffer* buffer, Layout layout) noexcept:
        if layout == AS_ROWS and buffer.rows == ABSENT:
            buffer.rows = reserve(&self.passes.space, buffer.row_stride * self.room_for_rows())
        elif layout == AS_PANEL and buffer.panel == ABSENT:
            if buffer.primal != NULL and buffer.primal.panel != ABSENT:
                buffer.panel = buffer.primal.panel
            else:
                buffer.panel = self.reserve_panel(buffer.width)

    cdef void produce(self, Buffer* buffer, Layout layout) noexcept:
        """The last call writes the buffer in this layout, which outdates the other."""
        self.place(buffer, layout)
        buffer.layouts = layout

    cdef int need(self, Buffer* buffer, Layout layout) except -1:
        """The next call reads the buffer in this layout."""
        if buffer.layouts & layout:
            return 0
        self.place(buffer, layout)
        if buffer.layouts and layout == AS_ROWS:
            self.add_move(to_rows, "to_rows", buffer)
        elif buffer.layouts:
            self.add_move(to_panel, "to_panel", buffer)
        elif buffer.origin == COMPUTED:
            raise ValueError("the kernels were given an op that reads a buffer before any writes it")
        elif layout == AS_ROWS:
            self.add_move(read_rows, "read_rows", buffer)
        elif buffer.width == 1:
            self.add_move(read_column, "read_column", buffer)
        else:
            self.place(buffer, AS_ROWS)
            self.add_move(read_panel, "read_panel", buffer)
        buffer.layouts |= layout
        return 0

    cdef bint fuse_epilogue(self, const Buffer* buffer, Epilogue epilogue) noexcept:
        """Leave it to the last call, if that is a product into this buffer."""
        cdef Call* last = self.last
        if last == NULL or not last.takes_epilogue or last.target != buffer:
            return False
        last.epilogue, last.takes_epilogue = epilogue, False
        return True

    cdef bint next_applies_gate(self, const Op* op) except -1:
        cdef int number
        for number in range(op.number + 1, len(self.bound)):
            if self.runs(&self.ops[number]):
                return (<BoundOp>self.bound[number]).kind.applies_gate
        return False

    cdef bint is_read(self, const Op* op) noexcept:
        """With the gradient at the output given, the output itself may be of no use."""
        return self.request.ending != NO_RESULT or op.number + 1 < len(self.bound)


cdef Buffer empty_buffer(Index width) noexcept:
    return Buffer(
        width=width, row_stride=padded(width), panel=ABSENT, rows=ABSENT, origin=COMPUTED, delta=NULL, primal=NULL,
        bypass=NULL, slope=ABSENT, layouts=0, has_zeros=False, gate=KEEP,
    )
