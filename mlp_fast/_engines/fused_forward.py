"""The engine whose forward pass is one native call. It trains layer by layer, as BatchNorm needs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._data.arrays import Array, Rows
from .._data.dataset import Dataset
from .._layers.base import PADDING, FlatParameters, Layer, aligned_zeros
from .._losses import LOSSES
from .._losses.base import Loss
from . import native, stages
from .compiled_steps import CompiledSteps
from .stepwise import FINITE_SCORES, SCORES

_LOSSES = frozenset(LOSSES.values())
SMALL_INPUT = 4096  # values that are converted at once


class FusedForward(CompiledSteps):
    def __init__(self, layers: Sequence[Layer], widths: Sequence[int], loss: Loss, packed: FlatParameters) -> None:
        super().__init__(layers, widths, loss, packed)
        self.kernels = native.kernels(self.dtype)
        self.stages, self.firsts = stages.describe(layers, widths, packed.offsets)
        self.model = self.kernels.Model(self.stages, packed.values, packed.parameters.size)
        self.fused_loss = type(loss) in _LOSSES
        self.loss_settings = np.array(loss._kernel_settings(), self.dtype) if self.fused_loss else None
        names = ("scores", "finite scores", *(loss._heads if self.fused_loss else (None, None)))
        self.heads = [None if name is None else self.kernels.HEADS.index(name) for name in names]

    def route(self, layer: Layer) -> str:
        return super().route(layer) + ", fused for predictions"

    def configure(self, threads: int, bfloat16: bool) -> None:
        super().configure(threads, bfloat16)
        self._configured(self.model)

    def _configured(self, model: Any) -> Any:
        model.threads, model.bfloat16 = self.threads, self.bfloat16
        return model

    def _describe_loss(self, dataset: Dataset) -> tuple[Any, ...]:
        return self.loss.name, self.loss_settings, dataset.y.shape[1]

    def mean_loss(self, dataset: Dataset) -> float:
        if not self.fused_loss:
            return super().mean_loss(dataset)
        total, loss = 0.0, self._describe_loss(dataset)
        for block in dataset.blocks(64):
            model, rows = self._model_and_rows(block.x, block.size)
            total += float(model.loss_sums((rows, *block[1:]), loss).sum())
        return total / dataset.size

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
        code = self.heads[head]
        if code is not None:
            result = self.model.predict(x, code)
            if result is None and type(x) is np.ndarray and x.dtype.kind in "biu" and x.size <= SMALL_INPUT:
                result = self.model.predict(x.astype(self.dtype), code)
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
        if self.heads[head] is not None:
            return model.predict(rows, self.heads[head])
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
