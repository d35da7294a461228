"""Layers that standardise their input, then scale it by `weight` and shift it by `bias`."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._data.arrays import Array
from .._data.settings import check_dtype, check_fraction, check_integer, check_number
from .base import Weighted


class _Normalization(Weighted):
    _fixed = ("width", "inputs", "outputs", "epsilon", "momentum", "dtype")

    def __init__(self, width: int, *, epsilon: float = 1e-5, dtype: DTypeLike = "float32") -> None:
        self.width = self.inputs = self.outputs = check_integer("width", width)
        self.epsilon = check_number("epsilon", epsilon, above=True)
        self.dtype = check_dtype(dtype)

    def _inverse_deviation(self, variance: Array) -> Array:
        # Adding variance - variance turns an overflow into NaN, where it would give zeros.
        return 1 / np.sqrt(variance + self.epsilon) + (variance - variance)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"weight": (self.width,), "bias": (self.width,)}

    def _create(self) -> None:
        ones = ("weight", "running_variance")
        self._adopt({name: np.full(shape, float(name in ones)) for name, shape in self.shapes().items()}, self.dtype)

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings().items() if name != "dtype"}


class LayerNorm(_Normalization):
    """Standardise each row over its `width` values."""

    def _forward(self, x: Array, training: bool) -> Array:
        normal = x - x.mean(axis=1, keepdims=True)
        inverse = self._inverse_deviation(np.mean(normal * normal, axis=1, keepdims=True))
        normal *= inverse
        if training:
            self._kept = normal, inverse
        return normal * self.weight + self.bias

    def _backward(self, dy: Array) -> Array:
        normal, inverse = self._kept
        self.gradients["weight"], self.gradients["bias"] = np.einsum("ij,ij->j", dy, normal), dy.sum(axis=0)
        scaled = dy * self.weight
        along = np.mean(scaled * normal, axis=1, keepdims=True)
        return inverse * (scaled - scaled.mean(axis=1, keepdims=True) - normal * along)


class BatchNorm(_Normalization):
    """Standardise each of `width` columns over the batch while training, and by running statistics otherwise.

    The running statistics are `buffers["running_mean"]` and `buffers["running_variance"]`; each batch
    moves them by the share `momentum`. A frozen layer, and a batch of one row, use them in training too.
    """

    _tracing = False

    def __init__(
        self, width: int, *, epsilon: float = 1e-5, momentum: float = 0.1, dtype: DTypeLike = "float32"
    ) -> None:
        super().__init__(width, epsilon=epsilon, dtype=dtype)
        self.momentum = check_fraction("momentum", momentum)

    def _forward(self, x: Array, training: bool) -> Array:
        rows, running_mean, running_variance = len(x), self.buffers["running_mean"], self.buffers["running_variance"]
        if training and rows > 1 and not (self.frozen or self._tracing):
            y, statistics = self._forward_by_batch(x)
            running_mean += self.momentum * (statistics[0] - running_mean)
            running_variance += self.momentum * (statistics[1] * (rows / (rows - 1)) - running_variance)
            self._kept = x, statistics, True
            return y
        y, statistics = self._normalise(x, running_mean, running_variance)
        if training:
            self._kept = x, statistics, False
        return y

    def _normalise(self, x: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The output, and the mean, variance and inverse deviation as rows."""
        inverse = self._inverse_deviation(variance)
        y = x - mean
        y *= inverse * self.weight
        y += self.bias
        return y, np.array([mean, variance, inverse])

    def _forward_by_batch(self, x: Array) -> tuple[Array, Array]:
        return self._normalise(x, x.mean(axis=0), x.var(axis=0))

    def _backward(self, dy: Array) -> Array:
        x, (mean, _, inverse), by_batch = self._kept
        normal = (x - mean) * inverse
        along, total = np.einsum("ij,ij->j", dy, normal), dy.sum(axis=0)
        self.gradients["weight"], self.gradients["bias"] = along, total
        if by_batch:  # each row also moved the mean and the variance
            dy = dy - (total + normal * along) / len(dy)
        return dy * (inverse * self.weight)

    def trace(self, x: Any) -> Array:
        self._tracing = True
        try:
            return self.forward(x, training=True)
        finally:
            self._tracing = False

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return super().shapes() | {"running_mean": (self.width,), "running_variance": (self.width,)}
