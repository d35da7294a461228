"""Describing layers to the kernels, as stages of a core, an activation and dropout."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._data.arrays import Array
from .._layers.activations import Activation
from .._layers.base import Layer, Weighted
from .._layers.dense import Dense
from .._layers.dropout import Dropout
from .._layers.normalization import BatchNorm, LayerNorm
from .._layers.piecewise import PiecewiseLinear
from . import native

Stage = dict[str, Any]

_EMPTY: Stage = {
    "core": None,
    "weight": 0,
    "bias": 0,
    "epsilon": 0,
    "activation": None,
    "activation_setting": 0,
    "drop_rate": 0,
    "drop_seed": 0,
}


def activation_setting(layer: Activation) -> float:
    return getattr(layer, layer._fixed[0]) if layer._fixed else 0


def describe(
    layers: Sequence[Layer], widths: Sequence[int], offsets: Sequence[int], fuse: bool = True
) -> tuple[list[Stage], list[int]]:
    """The stages, and for each the index of its first layer."""
    stages: list[Stage] = []
    firsts = []
    filled = 2  # how far the last stage has got: core, activation, dropout
    for index, layer in enumerate(layers):
        part = 0 if isinstance(layer, Weighted) else 1 if isinstance(layer, Activation) else 2
        if part <= filled or not fuse:
            stages.append(_EMPTY | {"inputs": widths[index], "outputs": widths[index + 1]})
            firsts.append(index)
        filled = part
        if isinstance(layer, Weighted):
            stages[-1].update(weight=offsets[index], bias=offsets[index] + layer.weight.size)
        if isinstance(layer, Dense):
            stages[-1].update(core="dense")
        elif isinstance(layer, LayerNorm):
            stages[-1].update(core="layer_norm", epsilon=layer.epsilon)
        elif isinstance(layer, PiecewiseLinear):
            stages[-1].update(core="piecewise", table=layer._ramps)
        elif isinstance(layer, BatchNorm):
            stages[-1].update(core="batch_norm", epsilon=layer.epsilon, table=layer._flat[2])
        elif isinstance(layer, Activation):
            stages[-1].update(activation=layer.name, activation_setting=activation_setting(layer))
        elif isinstance(layer, Dropout):
            stages[-1].update(drop_rate=layer.rate, drop_seed=layer._key())
    return stages, firsts


def given_gradient(width: int, dtype: np.dtype[Any]) -> tuple[None, Array, int]:
    """In place of a loss: the targets are the gradient at the output."""
    return None, np.zeros(1, dtype), width


def sparse_view(x: Any) -> Any:
    """A checked CSR matrix as the kernels read it."""
    columns, starts = np.ascontiguousarray(x.indices, np.int32), np.ascontiguousarray(x.indptr, np.int64)
    return native.kernels(x.dtype).SparseRows(np.require(x.data, requirements=["C", "A"]), columns, starts, x.shape[1])
