"""The compiled engine. Whatever the kernels do not know, it leaves to the stepwise engine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from .. import checks, native
from ..checks import Array, Rows
from ..examples import Examples
from ..layers.base import PADDING, BuiltIn, Layer, Packed, aligned_zeros
from ..losses import LOSSES, CrossEntropy, Loss
from ..optimizers import OPTIMIZERS
from ..state import TrainingState
from . import stages
from .compiled_layers import FUSABLE, WITH_KERNELS
from .stepwise import FINITE_SCORES, SCORES, Span, Stepwise

_LOSSES, _OPTIMIZERS = frozenset(LOSSES.values()), frozenset(OPTIMIZERS.values())


class CompiledSteps(Stepwise):
    """Layer by layer, where built-in layers and optimizers run their kernels."""

    threads = 0

    def update(self, state: TrainingState, spans: Sequence[Span], rate: float, penalty_scale: float) -> float:
        if state.optimizer is None or type(state.optimizer) not in _OPTIMIZERS:
            return super().update(state, spans, rate, penalty_scale)
        rule, packed = state.optimizer._kernel_settings(), self.packed
        return native.kernels(self.dtype).update_arrays(
            rule,
            packed.parameters,
            state.moments,
            packed.gradient,
            spans,
            rate,
            state.count[0],
            penalty_scale,
            self.threads,
        )

    def shuffled(self, rng: "np.random.Generator", rows: int) -> Array:
        if rows >> 32:
            return super().shuffled(rng, rows)
        order = np.arange(rows)
        native.kernels(self.dtype).shuffle(rng.bit_generator, order)
        return order

    def route(self, layer: Layer) -> str:
        return "compiled" if type(layer) in WITH_KERNELS else "NumPy"

    def configure(self, threads: int, bfloat16: bool) -> None:
        self.threads, self.bfloat16 = threads, bfloat16 and native.has_bfloat16()
        for layer in self.layers:
            if isinstance(layer, BuiltIn):
                layer._threads, layer._bfloat16 = threads, self.bfloat16


class Fused(CompiledSteps):
    """All layers in one native call."""

    def __init__(self, layers: Sequence[Layer], widths: Sequence[int], loss: Loss, packed: Packed) -> None:
        super().__init__(layers, widths, loss, packed)
        self.kernels = native.kernels(self.dtype)
        self.stages, self.firsts = stages.describe(layers, widths, packed.offsets)
        self.model = self.kernels.Model(self.stages, packed.values, packed.parameters.size)
        self.fused_loss = type(loss) in _LOSSES
        self.loss_settings = np.array(loss._kernel_settings(), self.dtype) if self.fused_loss else None
        self.softmax = type(loss) is CrossEntropy

    def route(self, layer: Layer) -> str:
        return "compiled, fused"

    def configure(self, threads: int, bfloat16: bool) -> None:
        super().configure(threads, bfloat16)
        self._configured(self.model)

    def _configured(self, model: Any) -> Any:
        model.threads, model.bfloat16 = self.threads, self.bfloat16
        return model

    def _describe_loss(self, examples: Examples) -> tuple[Any, ...]:
        return self.loss.name, self.loss_settings, examples.y.shape[1]

    def _stage_learns(self) -> list[bool]:
        return [not self.layers[index].frozen for index in self.firsts]

    def train(self, examples: Examples, batch: int, rates: Array, state: TrainingState, norms: Array | None) -> Array:
        if not self.fused_loss or state.optimizer is None or type(state.optimizer) not in _OPTIMIZERS:
            return super().train(examples, batch, rates, state, norms)
        losses, before = np.zeros((2, len(rates))), int(state.count[0])
        stage_norms = None if norms is None else np.zeros(len(self.stages) + 1)
        loss, learns, rule = self._describe_loss(examples), self._stage_learns(), state.optimizer._kernel_settings()

        def run(model: Any, rows: Any, moments: tuple[Array, ...]) -> None:
            data = (rows, *examples[1:])
            model.train(data, loss, batch, learns, rule, moments, rates, state.step, state.count, losses, stage_norms)

        if isinstance(examples.x, np.ndarray):
            run(self.model, examples.x, state.moments)
        else:
            with self._input_major(self.packed.parameters, *state.moments) as (parameters, *moments):
                run(self._sparse_model(parameters, True), stages.sparse_view(examples.x), tuple(moments))
        if norms is not None and stage_norms is not None:
            norms[self.firsts] += stage_norms[1:]
        return losses[:, : state.count[0] - before]

    def backpropagate(self, batch: Examples, step: int | None) -> float:
        if self.fused_loss:
            return self._gradient(batch, self._describe_loss(batch), self.packed.gradient, step)
        # A loss in NumPy sits between two native calls; the second repeats the forward pass.
        model, rows = self._model_and_rows(batch.x, batch.size)
        value, dy = self._loss_and_slope(model.predict(rows, SCORES, False, step), batch)
        given = stages.given_gradient(self.outputs, self.dtype)
        self._gradient(Examples(batch.x, checks.cast(dy, self.dtype)), given, self.packed.gradient, step)
        return value

    def loss_and_gradient(self, examples: Examples) -> tuple[float, Array]:
        if not self.fused_loss:
            return super().loss_and_gradient(examples)
        blocks, value, total = examples.blocks(64), 0.0, None
        for block in blocks:
            share, gradient = block.size / examples.size, np.zeros_like(self.packed.gradient)
            value += share * self._gradient(block, self._describe_loss(block), gradient, None)
            total = gradient if share == 1 else share * gradient + (0 if total is None else total)
        assert total is not None
        return value, total

    def _gradient(self, batch: Examples, loss: tuple[Any, ...], gradient: Array, step: int | None) -> float:
        learns = self._stage_learns()
        if isinstance(batch.x, np.ndarray):
            return self.model.gradient(tuple(batch), loss, learns, gradient, None, step)
        model, data = self._model_for(batch.x, True), (stages.sparse_view(batch.x), *batch[1:])
        with self._input_major(gradient) as (transposed,):
            return model.gradient(data, loss, learns, transposed, None, step)

    def input_gradient(self, x: Array, dy: Array) -> Array:
        dx, given = np.empty_like(x), stages.given_gradient(self.outputs, self.dtype)
        self.model.gradient((x, dy, None, None), given, [False] * len(self.stages), self.packed.gradient, dx, None)
        return dx

    def mean_loss(self, examples: Examples) -> float:
        if not self.fused_loss:
            return super().mean_loss(examples)
        total, loss = 0.0, self._describe_loss(examples)
        for block in examples.blocks(64):
            model, rows = self._model_and_rows(block.x, block.size)
            total += sum(model.chunk_losses((rows, *block[1:]), loss).tolist())
        return total / examples.size

    def scores(self, x: Rows) -> Array:
        model, rows = self._model_and_rows(x, x.shape[0])
        return model.predict(rows, SCORES, False)

    @cached_property
    def unfused_model(self) -> Any:
        described = stages.describe(self.layers, self.widths, self.packed.offsets, fuse=False)[0]
        return self.kernels.Model(described, self.packed.values, self.packed.parameters.size)

    def activations(self, x: Any) -> list[Array]:
        return self._configured(self.unfused_model).stage_outputs(x) or super().activations(x)

    def infer(self, x: Any, head: int) -> Array:
        # Float arrays need no Python check: the kernels give None for whatever they will not take.
        if head == SCORES or self.softmax:
            result = self.model.predict(x, head)
            if result is not None:
                return result
        return super().infer(x, head)

    def _infer_rows(self, rows: Rows, head: int) -> Array:
        result = self._try(rows, head)
        return super()._infer_rows(rows, head) if result is None else result

    def _infer_block(self, block: Rows, head: int, first_row: int) -> Array:
        result = self._try(block, head)
        return super()._infer_block(block, head, first_row) if result is None else result

    def _try(self, x: Rows, head: int) -> Array | None:
        model, rows = self._model_and_rows(x, x.shape[0])
        if head == SCORES or self.softmax:
            return model.predict(rows, head)
        scores = model.predict(rows, FINITE_SCORES)
        return None if scores is None else self.finish(scores, head)

    # Sparse rows want the first weight as (inputs, outputs).

    def _model_and_rows(self, x: Rows, rows: int) -> tuple[Any, Any]:
        if isinstance(x, np.ndarray):
            return self.model, x
        transposing_pays = 4 * x.nnz * rows > self.inputs * x.shape[0]
        return self._model_for(x, transposing_pays), stages.sparse_view(x)

    def _model_for(self, x: Rows, input_major: bool) -> Any:
        if input_major:
            return self._sparse_model(self._transposed(self.packed.parameters), True)
        return self._sparse_model(self.packed.values, False)

    def _sparse_model(self, parameters: Array, input_major: bool) -> Any:
        size = self.packed.parameters.size
        return self._configured(self.kernels.Model(self.stages, parameters, size, True, input_major))

    def _transposed(self, flat: Array) -> Array:
        copy = aligned_zeros(flat.size + PADDING, self.dtype)
        self._transpose(flat, copy, self.widths[1], self.inputs)
        return copy

    def _transpose(self, source: Array, target: Array, rows: int, columns: int) -> None:
        self.kernels.transpose_into(source, target, rows, columns)
        rest = slice(rows * columns, self.packed.parameters.size)
        target[rest] = source[rest]

    @contextmanager
    def _input_major(self, *arrays: Array) -> Iterator[list[Array]]:
        """Working copies, so that other threads never see a transposed weight."""
        copies = [self._transposed(array) for array in arrays]
        try:
            yield copies
        finally:
            for array, copy in zip(arrays, copies, strict=True):
                self._transpose(copy, array, self.inputs, self.widths[1])


def choose(layers: Sequence[Layer]) -> type[Stepwise]:
    return Fused if all(type(layer) in FUSABLE for layer in layers) else CompiledSteps
