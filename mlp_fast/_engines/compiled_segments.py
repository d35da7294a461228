"""A run of built-in ops as one native program."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.arrays import Array, Rows, as_contiguous, as_rows
from .._data.dataset import Dataset
from .._layers.built_in import Pullback, as_gradient
from .._layers.embedding import Embedding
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


def as_native(dataset: Dataset, x: object) -> tuple[object, ...]:
    """With `x` as a program reads it."""
    plain = (x, dataset.y, dataset.weights, dataset.order)
    return plain if dataset.jacobians is None else (*plain, dataset.jacobians, dataset.jacobian_weight)


class CompiledSegment:
    """The gradient that it sets is that of the flat vector, unless it is given another."""

    def __init__(self, ops: Sequence[Op], flat: FlatVectors) -> None:
        self.ops, self.flat, self.dtype = ops, flat, flat.memory.dtype
        self.inputs, self.kernels = ops[0].sources[0].width, native.kernels(self.dtype)
        self.program, self.gradient = bind(ops, flat)
        self.trainable = tuple(op.layer if op.layer.parameters else None for op in ops)
        self._layer_ends = list({op.position: number for number, op in enumerate(ops)}.values())
        self._sparse_programs: dict[bool, NativeProgram] = {}

    def learns(self) -> bytes:
        return bytes([layer is not None and not layer.frozen for layer in self.trainable])

    def scores(self, x: Rows) -> Array:
        program, rows = self.program_for(self._checked(x))
        return program.predict(native.head_code("scores"), rows, False)

    def outputs(self, x: Rows) -> list[Array]:
        program, rows = self.program_for(self._checked(x))
        return self.of_layers(program.every_output(rows, False)) or []

    def of_layers(self, outputs: list[Array] | None) -> list[Array] | None:
        """Those of the ops inside blocks are left out."""
        return outputs and [outputs[number] for number in self._layer_ends]

    def forward(self, x: Rows, step: int | None, wants_dx: bool) -> tuple[Array, Pullback]:
        x, learns = self._checked(x), self.learns()
        if not (wants_dx or any(learns)):
            program, rows = self.program_for(x)
            return program.predict(native.head_code("scores"), rows, False, step), lambda dy: None
        program, rows, (gradient,) = self._working_copies(x, self.gradient)
        y, tape = self.kernels.record_forward(program, rows, learns, gradient, wants_dx, step)

        def pullback(dy: Array) -> Array | None:
            dx = tape(as_gradient(dy, (x.shape[0], self.ops[-1].target.width), self.dtype))
            self._write_back(gradient, self.gradient)
            return dx

        return y, pullback

    def fused_loss(
        self, loss: BoundLoss, x: Rows, batch: Dataset, step: int | None, wants_dx: bool
    ) -> tuple[float, Array | None]:
        x = self._checked(x)
        dx = np.empty(x.shape, self.dtype) if wants_dx else None
        return self.backpropagate(Dataset(x, batch.y, batch.weights), loss, step, self.gradient, dx), dx

    def backpropagate(
        self, batch: Dataset, loss: BoundLoss, step: int | None, gradient: Array, dx: Array | None
    ) -> float:
        """Both passes in one call."""
        program, rows, (working,) = self._working_copies(batch.x, gradient)
        value = program.gradient(as_native(batch, rows), loss, self.learns(), working, dx, step)
        self._write_back(working, gradient)
        return value

    def _checked(self, x: Rows) -> Rows:
        """A layer of the user's own may have returned anything. None comes before an embedding."""
        if type(x) is np.ndarray and x.dtype == self.dtype and x.shape[1:] == (self.inputs,) and x.flags.aligned:
            return x
        rows = as_rows(f"the input of layers[{self.ops[0].position}]", x, self.inputs)[0]
        as_it_is = not isinstance(rows, np.ndarray) or isinstance(self.ops[0].layer, Embedding)
        return rows if as_it_is else as_contiguous(rows, self.dtype)

    # Sparse rows want the first weight as (inputs, outputs). A wide layer has it so, and a narrow one is transposed
    # into working copies, so that other threads never see the change.

    def transposes_for(self, x: Rows) -> bool:
        return not isinstance(x, np.ndarray) and not self.ops[0].array("weight").flags.f_contiguous

    def program_for(self, x: Rows, visited: int | None = None) -> tuple[NativeProgram, Any]:
        """For a forward pass over all rows of x, or over so many; and x as that program reads it."""
        if self.transposes_for(x) and 4 * x.nnz * (visited or x.shape[0]) <= self.inputs * x.shape[0]:
            return self.sparse_program(False), self.sparse_rows(x)
        return self._working_copies(x)[:2]

    @contextmanager
    def training_on(self, x: Rows, moments: Sequence[Array]) -> Iterator[tuple[NativeProgram, Any, tuple[Array, ...]]]:
        """The program, x as it reads that, and the moments as it lays them out."""
        parameters = self._transposed(self.flat.memory) if self.transposes_for(x) else self.flat.memory
        program, rows, working = self._working_copies(x, *moments, parameters=parameters)
        try:
            yield program, rows, working
        finally:
            for copy, vector in zip((parameters, *working), (self.flat.memory, *moments), strict=True):
                self._write_back(copy, vector)

    def _working_copies(
        self, x: Rows, *vectors: Array, parameters: Array | None = None
    ) -> tuple[NativeProgram, Any, tuple[Array, ...]]:
        if isinstance(x, np.ndarray):
            return self.program, x, vectors
        program = self.sparse_program(True)
        if self.transposes_for(x):
            program = program.with_parameters(self._transposed(self.flat.memory) if parameters is None else parameters)
            vectors = tuple(map(self._transposed, vectors))
        return program, self.sparse_rows(x), vectors

    def _write_back(self, working: Array, vector: Array) -> None:
        if working is not vector:
            self._transpose(working, vector, self.inputs, self.ops[0].target.width)

    def sparse_program(self, input_major: bool) -> NativeProgram:
        if input_major not in self._sparse_programs:
            first = self.ops[0]._replace(type=OpType("sparse_dense"), settings={"input_major": input_major})
            self._sparse_programs[input_major] = bind([first, *self.ops[1:]], self.flat)[0]
        program = self._sparse_programs[input_major]
        program.threads, program.bfloat16, program.log = self.program.threads, self.program.bfloat16, self.program.log
        return program

    def sparse_rows(self, x: Rows) -> SparseRows:
        columns, starts = np.ascontiguousarray(x.indices, np.int32), np.ascontiguousarray(x.indptr, np.int64)
        return self.kernels.SparseRows(np.require(x.data, requirements=["C", "A"]), columns, starts, x.shape[1])

    def _transposed(self, vector: Array) -> Array:
        copy = aligned_zeros(self.gradient.size + PADDING, self.dtype)
        self._transpose(vector, copy, self.ops[0].target.width, self.inputs)
        return copy

    def _transpose(self, source: Array, target: Array, rows: int, columns: int) -> None:
        self.kernels.transpose_into(source, target, rows, columns)
        rest = slice(rows * columns, self.gradient.size)
        target[rest] = source[rest]
