"""The engine that runs whole epochs in one native call. Whatever the kernels do not know, it does stepwise."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._data.arrays import Array, as_contiguous
from .._data.dataset import Dataset
from .._layers.base import Layer
from .._layers.normalization import BatchNorm
from .._optimizers.state import TrainingState
from . import stages
from .compiled_layers import FUSABLE
from .compiled_steps import BUILT_IN_OPTIMIZERS, CompiledSteps
from .fused_forward import FusedForward
from .stepwise import SCORES, Stepwise


class Fused(FusedForward):
    def route(self, layer: Layer) -> str:
        return "compiled, fused"

    def _stage_learns(self) -> list[bool]:
        return [not self.layers[index].frozen for index in self.firsts]

    def train(self, dataset: Dataset, batch: int, rates: Array, state: TrainingState, norms: Array | None) -> Array:
        if not self.fused_loss or state.optimizer is None or type(state.optimizer) not in BUILT_IN_OPTIMIZERS:
            return super().train(dataset, batch, rates, state, norms)
        self._show_gradient(None)
        losses, before = np.zeros((2, len(rates))), int(state.count[0])
        stage_norms = None if norms is None else np.zeros(len(self.stages) + 1)
        loss, learns, rule = self._describe_loss(dataset), self._stage_learns(), state.optimizer._kernel_settings()

        def run(model: Any, rows: Any, moments: tuple[Array, ...]) -> None:
            data = (rows, *dataset[1:])
            model.train(data, loss, batch, learns, rule, moments, rates, state.step, state.count, losses, stage_norms)

        if isinstance(dataset.x, np.ndarray):
            run(self.model, dataset.x, state.moments)
        else:
            with self._input_major(self.packed.parameters, *state.moments) as (parameters, *moments):
                run(self._sparse_model(parameters, True), stages.sparse_view(dataset.x), tuple(moments))
        if norms is not None and stage_norms is not None:
            norms[self.firsts] += stage_norms[1:]
        return losses[:, : state.count[0] - before]

    def backpropagate(self, batch: Dataset, step: int | None) -> float:
        if self.fused_loss:
            return self._gradient(batch, self._describe_loss(batch), self.packed.gradient, step)
        # A loss in NumPy sits between two native calls; the second repeats the forward pass.
        model, rows = self._model_and_rows(batch.x, batch.size)
        value, dy = self._loss_and_slope(model.predict(rows, SCORES, False, step), batch)
        given = stages.given_gradient(self.outputs, self.dtype)
        self._gradient(Dataset(batch.x, as_contiguous(dy, self.dtype)), given, self.packed.gradient, step)
        return value

    def _loss_and_gradient(self, dataset: Dataset) -> tuple[float, Array]:
        if not self.fused_loss:
            return super()._loss_and_gradient(dataset)
        blocks, value, total = dataset.blocks(64), 0.0, None
        for block in blocks:
            share, gradient = block.size / dataset.size, np.zeros_like(self.packed.gradient)
            value += share * self._gradient(block, self._describe_loss(block), gradient, None)
            total = gradient if share == 1 else share * gradient + (0 if total is None else total)
        assert total is not None
        return value, total

    def _gradient(self, batch: Dataset, loss: tuple[Any, ...], gradient: Array, step: int | None) -> float:
        learns = self._stage_learns()
        if isinstance(batch.x, np.ndarray):
            return self.model.gradient(tuple(batch), loss, learns, gradient, None, step)
        model, data = self._model_for(batch.x, True), (stages.sparse_view(batch.x), *batch[1:])
        with self._input_major(gradient) as (transposed,):
            return model.gradient(data, loss, learns, transposed, None, step)

    def input_gradient(self, x: Array, dy: Array) -> Array:
        self._show_gradient(None)
        dx, given = np.empty_like(x), stages.given_gradient(self.outputs, self.dtype)
        self.model.gradient((x, dy, None, None), given, [False] * len(self.stages), self.packed.gradient, dx, None)
        return dx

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
    if not all(type(layer) in FUSABLE for layer in layers):
        return CompiledSteps
    return FusedForward if any(isinstance(layer, BatchNorm) for layer in layers) else Fused
