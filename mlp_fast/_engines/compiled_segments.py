"""A run of built-in ops as one native program."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.arrays import Array, Rows, as_contiguous, as_rows
from .._data.dataset import Dataset
from .._layers.built_in import Pullback, as_gradient
from .._layers.packing import PADDING, FlatVectors, aligned_zeros
from .._program.ops import Op, OpType
from . import native

if TYPE_CHECKING:
    from .extension import BoundLoss, NativeProgram, SparseRows


def bind(ops: Sequence[Op], flat: FlatVectors) -> tuple[NativeProgram, Array]:
    """The native program, and its part of the flat gradient."""
    spans = [
        (each.offset, each.offset + each.values.size)
        for op in ops
        for each in op.tensors.values()
        if each.offset is not None
    ]
    start, stop = (spans[0][0], spans[-1][1]) if spans else (0, 0)
    return native.kernels(flat.memory.dtype).Program(ops, flat.memory[start:], start, stop), flat.gradient[start:stop]


class CompiledSegment:
    """The gradient that it sets is that of the flat vector, unless it is given another."""

    def __init__(self, ops: Sequence[Op], flat: FlatVectors) -> None:
        self.ops, self.flat, self.dtype = ops, flat, flat.memory.dtype
        self.inputs, self.kernels = ops[0].sources[0].width, native.kernels(self.dtype)
        self.program, self.gradient = bind(ops, flat)
        self.trainable = [op.layer if op.layer.parameters else None for op in ops]
        self._sparse_programs: dict[bool, NativeProgram] = {}

    def learns(self) -> bytes:
        return bytes([layer is not None and not layer.frozen for layer in self.trainable])

    def scores(self, x: Rows) -> Array:
        program, rows = self.program_for(self._checked(x))
        return program.predict(native.head_code("scores"), rows, False)

    def outputs(self, x: Rows) -> list[Array]:
        program, rows = self.program_for(self._checked(x))
        return program.every_output(rows, False) or []

    def forward(self, x: Rows, step: int | None, wants_dx: bool) -> tuple[Array, Pullback]:
        x, learns = self._checked(x), self.learns()
        shape = x.shape[0], self.ops[-1].target.width
        if isinstance(x, np.ndarray) and (wants_dx or any(learns)):
            y, tape = self.kernels.record_forward(self.program, x, learns, self.gradient, wants_dx, step)
            return y, lambda dy: tape(as_gradient(dy, shape, self.dtype))
        program, rows = self.program_for(x)
        y = program.predict(native.head_code("scores"), rows, False, step)
        return y, lambda dy: self.backpropagate(Dataset(x, as_gradient(dy, shape, self.dtype)), None, step)

    def fused_loss(
        self, loss: BoundLoss, x: Rows, batch: Dataset, step: int | None, wants_dx: bool
    ) -> tuple[float, Array | None]:
        x = self._checked(x)
        dx = np.empty(x.shape, self.dtype) if wants_dx else None
        return self.backpropagate(Dataset(x, batch.y, batch.weights), loss, step, dx=dx), dx

    def backpropagate(
        self,
        batch: Dataset,
        loss: BoundLoss | None,
        step: int | None,
        gradient: Array | None = None,
        dx: Array | None = None,
    ) -> float:
        """Both passes in one call. Without a loss, y is the gradient at the output."""
        gradient = self.gradient if gradient is None else gradient
        if isinstance(batch.x, np.ndarray):
            return self.program.gradient(tuple(batch), loss, self.learns(), gradient, dx, step)
        program = self.sparse_program(self._transposed(self.flat.memory))
        with self.input_major(gradient) as (transposed,):
            return program.gradient((self.sparse_rows(batch.x), *batch[1:]), loss, self.learns(), transposed, dx, step)

    def _checked(self, x: Rows) -> Rows:
        """A layer of the user's own may have returned anything."""
        if type(x) is np.ndarray and x.dtype == self.dtype and x.shape[1:] == (self.inputs,) and x.flags.aligned:
            return x
        rows = as_rows(f"the input of layers[{self.ops[0].position}]", x, self.inputs)[0]
        return as_contiguous(rows, self.dtype) if isinstance(rows, np.ndarray) else rows

    # Sparse rows want the first weight as (inputs, outputs).

    def program_for(self, x: Rows, visited: int | None = None) -> tuple[NativeProgram, Any]:
        """For a forward pass over all rows of x, or over so many; and x as that program reads it."""
        if isinstance(x, np.ndarray):
            return self.program, x
        transposing_pays = 4 * x.nnz * (visited or x.shape[0]) > self.inputs * x.shape[0]
        return self.sparse_program(self._transposed(self.flat.memory) if transposing_pays else None), self.sparse_rows(
            x
        )

    def sparse_program(self, transposed: Array | None) -> NativeProgram:
        input_major = transposed is not None
        if input_major not in self._sparse_programs:
            first = self.ops[0]._replace(type=OpType("sparse_dense"), settings={"input_major": input_major})
            self._sparse_programs[input_major] = bind([first, *self.ops[1:]], self.flat)[0]
        program = self._sparse_programs[input_major]
        program.threads, program.bfloat16, program.log = self.program.threads, self.program.bfloat16, self.program.log
        return program if transposed is None else program.with_parameters(transposed)

    def sparse_rows(self, x: Rows) -> SparseRows:
        columns, starts = np.ascontiguousarray(x.indices, np.int32), np.ascontiguousarray(x.indptr, np.int64)
        return self.kernels.SparseRows(np.require(x.data, requirements=["C", "A"]), columns, starts, x.shape[1])

    @contextmanager
    def input_major(self, *vectors: Array) -> Iterator[list[Array]]:
        """Working copies, so that other threads never see a transposed weight."""
        copies = [self._transposed(vector) for vector in vectors]
        try:
            yield copies
        finally:
            for vector, copy in zip(vectors, copies, strict=True):
                self._transpose(copy, vector, self.inputs, self.ops[0].target.width)

    def _transposed(self, vector: Array) -> Array:
        copy = aligned_zeros(self.gradient.size + PADDING, self.dtype)
        self._transpose(vector, copy, self.ops[0].target.width, self.inputs)
        return copy

    def _transpose(self, source: Array, target: Array, rows: int, columns: int) -> None:
        self.kernels.transpose_into(source, target, rows, columns)
        rest = slice(rows * columns, self.gradient.size)
        target[rest] = source[rest]
