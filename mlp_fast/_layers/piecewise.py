"""The piecewise-linear embedding of numeric features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._data.arrays import Array, as_finite, as_numeric
from .._data.settings import check_dtype, check_integer
from .base import Weighted


class PiecewiseLinear(Weighted):
    """Embed each input by ramps between its `edges`, which are often its quantiles.

    `edges` has a rising list for each input. Each pair of neighbours gives one output, which goes
    from 0 at the lower to 1 at the higher and is flat outside; it is then scaled by `weight` and
    shifted by `bias`. A Dense layer on top can form any piecewise-linear function of each input.
    """

    _fixed = ("edges", "inputs", "outputs", "dtype")

    def __init__(self, edges: Sequence[ArrayLike], *, dtype: DTypeLike = "float32") -> None:
        self.dtype = check_dtype(dtype)
        checked = []
        for index, given in enumerate(edges):
            name = f"edges[{index}]"
            values = as_finite(name, np.atleast_1d(as_numeric(name, given)), np.float64)
            if values.ndim != 1 or len(values) < 2 or not (np.diff(values) > 1e-30).all():
                raise ValueError(f"{name} must be two or more rising numbers, not {given!r}")
            checked.append(tuple(values.tolist()))
        self.edges, self.inputs = tuple(checked), check_integer("the number of inputs", len(checked))
        self.outputs = sum(map(len, checked)) - self.inputs

    def _on_packed(self, values: Array, gradient: Array, buffers: Array) -> None:
        super()._on_packed(values, gradient, buffers)
        self._sources = np.repeat(np.arange(self.inputs), [len(each) - 1 for each in self.edges])
        starts, ends = (np.concatenate([each[part] for each in self.edges]) for part in (np.s_[:-1], np.s_[1:]))
        self._ramps = np.array([self._sources, starts, 1 / (ends - starts)], self.dtype)

    def _forward(self, x: Array, training: bool) -> Array:
        ramps = np.clip((x[:, self._sources] - self._ramps[1]) * self._ramps[2], 0, 1)
        if training:
            self._kept = ramps
        return ramps * self.weight + self.bias

    def _backward(self, dy: Array) -> Array:
        ramps = self._kept
        self.gradients["weight"], self.gradients["bias"] = np.einsum("ij,ij->j", dy, ramps), dy.sum(axis=0)
        slopes = dy * (self.weight * self._ramps[2]) * ((ramps > 0) & (ramps < 1))
        return np.add.reduceat(slopes, np.searchsorted(self._sources, np.arange(self.inputs)), axis=1)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"weight": (self.outputs,), "bias": (self.outputs,)}

    def _create(self) -> None:
        self._adopt({"weight": np.ones(self.outputs), "bias": np.zeros(self.outputs)}, self.dtype)

    def settings(self) -> dict[str, Any]:
        return {"edges": self.edges}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(inputs={self.inputs}, outputs={self.outputs})"
