"""Batch normalisation."""

import numpy as np
from numpy.typing import DTypeLike

from .._data.arrays import Array, Inputs
from .._data.settings import check_dtype, check_fraction, check_integer, check_number
from .._program.ops import Graph, Op, OpType
from .layer_norm import inverse_deviation
from .weighted import Weighted


def _onnx(g: Graph, op: Op, x: str) -> str:
    gain = op.array("weight") / np.sqrt(op.array("running_variance") + op.settings["epsilon"])
    return g("Add", g("Mul", g("Sub", x, op.array("running_mean")), gain), op.array("bias"))


class BatchNorm(Weighted):
    """Standardise each column, then scale by `weight` and shift by `bias`, both of shape (width,).

    Training uses the batch's statistics. Predictions, a frozen layer and a batch of one row use running ones:
    ``buffers["running_mean"]`` and ``buffers["running_variance"]``.

    Parameters
    ----------
    width : int
        Of the input and the output.
    epsilon : float, default 1e-5
        Is added to the variance.
    momentum : float, default 0.1
        The fraction by which each batch moves the running statistics.
    dtype : {"float32", "float64"}, default "float32"
        For a layer on its own. A network supplies its own.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> layer = nn.BatchNorm(1)
    >>> layer.forward([[10], [30]], training=True).round(3).ravel(), layer.buffers["running_mean"]
    (array([-1.,  1.], dtype=float32), array([2.], dtype=float32))
    """

    _op = OpType(
        "batch_norm",
        onnx=_onnx,
        settings=("epsilon", "momentum"),
        pytorch="BatchNorm1d",
        pytorch_arguments=(("width", "num_features"), ("epsilon", "eps"), ("momentum", "momentum")),
        needs_whole_batch=True,
    )
    _fixed = ("width", "inputs", "outputs", "epsilon", "momentum", "dtype")
    _not_pickled = (*Weighted._not_pickled, "_tracing")
    _tracing = False

    def __init__(
        self, width: int, *, epsilon: float = 1e-5, momentum: float = 0.1, dtype: DTypeLike = "float32"
    ) -> None:
        self.width = self.inputs = self.outputs = check_integer("width", width)
        self.epsilon, self.dtype = check_number("epsilon", epsilon, above=True), check_dtype(dtype)
        self.momentum = check_fraction("momentum", momentum)

    def _uses_batch(self, x: Array, training: bool) -> bool:
        return training and len(x) > 1 and not (self.frozen or self._tracing)

    def _track(self, mean: Array, variance: Array, rows: int) -> None:
        running_mean, running_variance = self.buffers["running_mean"], self.buffers["running_variance"]
        running_mean += self.momentum * (mean - running_mean)
        running_variance += self.momentum * (variance * (rows / (rows - 1)) - running_variance)

    def _forward(self, x: Array, training: bool) -> Array:
        if by_batch := self._uses_batch(x, training):
            mean, variance = x.mean(axis=0), x.var(axis=0)
            self._track(mean, variance, len(x))
        else:
            mean, variance = self.buffers["running_mean"], self.buffers["running_variance"]
        inverse = inverse_deviation(variance, self.epsilon)
        if training:
            self._kept = x, mean.copy(), inverse, by_batch
        y = x - mean
        y *= inverse * self.weight
        y += self.bias
        return y

    def _backward(self, dy: Array) -> Array:
        x, mean, inverse, by_batch = self._kept
        normal = (x - mean) * inverse
        along, total = np.einsum("ij,ij->j", dy, normal), dy.sum(axis=0)
        self.gradients["weight"], self.gradients["bias"] = along, total
        if by_batch:  # each row also moved the mean and the variance
            dy = dy - (total + normal * along) / len(dy)
        return dy * (inverse * self.weight)

    def trace(self, x: Inputs) -> Array:
        self._tracing = True
        try:
            return self.forward(x, training=True)
        finally:
            self._tracing = False

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(("weight", "bias", "running_mean", "running_variance"), (self.width,))

    def _create(self) -> None:
        ones = ("weight", "running_variance")
        self._adopt({name: np.full(self.width, float(name in ones)) for name in self._shapes()})
