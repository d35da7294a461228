# The table of each kind of op, and an op of mlp_fast.program bound to its table.

from platform.indexing cimport Index, Span
from program.types cimport ABSENT, Op, Tensor
from simd.arrays cimport array_data, real_type
from simd.vector cimport real
# from program/planner.pxi use Plan

ctypedef int (*Bind)(Op* op, BoundOp given) except -1
ctypedef int (*PlanPass)(Plan plan, Op* op) except -1

cdef struct OpKind:
    Bind bind  # reads and checks its tensors and settings
    PlanPass plan_forward
    PlanPass plan_backward  # the deltas of its sources, and the gradients of its tensors; NULL if it has none
    int arity
    bint in_place  # whether it changes its first source, value by value
    bint applies_gate  # whether its backward pass can take a ReLU's mask as an epilogue

cdef dict op_kinds = {}


cdef class RegisteredOp:
    cdef OpKind kind


cdef int register_op(str name, OpKind kind) except -1:
    cdef RegisteredOp entry = RegisteredOp()
    entry.kind, op_kinds[name] = kind, entry
    return 0


cdef class Arena:
    """Zeroed memory that lasts as long as this object."""

    cdef list held

    def __cinit__(self):
        self.held = []

    cdef void* allocate(self, size_t size) except NULL:
        cdef bytearray memory = bytearray(size + 1)
        self.held.append(memory)
        return <char*>memory


cdef class BoundOp(Arena):
    """Its methods are for bind functions. They make sure that no kernel can leave its arrays."""

    cdef Op op
    cdef OpKind kind
    cdef str name
    cdef object given
    cdef tuple sources  # the numbers of its buffers, which an op in place does not add to
    cdef int target
    cdef Index inputs, outputs  # the widths of its first source and of its target
    cdef Span window  # the part of the flat vector that the program has, past any table
    cdef int next_tensor

    cdef int bind(self, given, Span window, int first_tensor) except -1:
        self.given, self.name, self.window, self.next_tensor = given, given.type.name, window, first_tensor
        self.kind = (<RegisteredOp>op_kinds[self.name]).kind
        self.inputs, self.outputs = given.sources[0].width, given.target.width
        self.require(len(given.sources) == self.kind.arity and min(self.inputs, self.outputs) > 0)
        self.require(self.inputs == self.outputs or not self.kind.in_place)
        self.op.row_work = self.outputs
        self.kind.bind(&self.op, self)
        self.given = None  # its layer may come to hold this object
        return 0

    cdef int require(self, bint condition) except -1:
        if not condition:
            raise ValueError(f"the kernels were given a {self.name} op whose shapes do not fit together")
        return 0

    cdef void* arguments(self, size_t size) except NULL:
        self.op.arguments = self.allocate(size)
        return <void*>self.op.arguments

    cdef double setting(self, str name) except? -1:
        return self.given.settings[name]

    cdef Tensor parameter(self, str name, Index rows, Index columns) except *:
        tensor = self.given.tensors[name]
        cdef Index offset = tensor.offset
        self.require(self.window.start <= offset <= self.window.stop - rows * columns)
        self.require(tensor.values.size == rows * columns)
        self.next_tensor += 1
        return Tensor(offset - self.window.start, rows, columns, self.next_tensor - 1, tensor.role == "weight")

    cdef Tensor optional_bias(self) except *:
        if "bias" in self.given.tensors:
            return self.parameter("bias", 1, self.outputs)
        return Tensor(ABSENT, 0, 0, 0, False)

    cdef int bind_table(self, Index rows, Index width) except -1:
        """Its weight is a table, and so comes first."""
        self.require(self.parameter("weight", rows, width).offset == 0 and self.given.sources[0].number == 0)
        self.op.table.rows, self.op.table.width, self.next_tensor = rows, width, 0
        self.window.start += rows * width
        return 0

    cdef real* array(self, str name, Index size) except NULL:
        """The values of a buffer or a constant, read where they lie."""
        values = self.given.tensors[name].values
        self.held.append(values)
        return <real*>array_data(values, real_type(), size)
