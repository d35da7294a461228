"""Layer normalisation."""

import numpy as np
from numpy.typing import DTypeLike

from .._data.arrays import Array
from .._data.settings import check_dtype, check_integer, check_number
from .._program.ops import Graph, Op, OpType
from .weighted import Weighted


def inverse_deviation(variance: Array, epsilon: float) -> Array:
    # Adding variance - variance turns an overflow into NaN, where it would give zeros.
    return 1 / np.sqrt(variance + epsilon) + (variance - variance)


def _onnx(g: Graph, op: Op, x: str) -> str:
    def mean(values: str) -> str:
        return g("Div", g("ReduceSum", values, np.array([1])), float(op.target.width))

    centred = g("Sub", x, mean(x))
    deviation = g("Sqrt", g("Add", mean(g("Mul", centred, centred)), op.settings["epsilon"]))
    return g("Add", g("Mul", g("Div", centred, deviation), op.array("weight")), op.array("bias"))


class LayerNorm(Weighted):
    """Standardise each row over its values, then scale by `weight` and shift by `bias`, both of shape (width,).

    Parameters
    ----------
    width : int
        Of the input and the output.
    epsilon : float, default 1e-5
        Is added to the variance.
    dtype : {"float32", "float64"}, default "float32"
        For a layer on its own. A network supplies its own.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.LayerNorm(2).forward([[10, 30]]).round(3)
    array([[-1.,  1.]], dtype=float32)
    """

    _op = OpType(
        "layer_norm",
        onnx=_onnx,
        settings=("epsilon",),
        pytorch="LayerNorm",
        pytorch_arguments=(("width", "normalized_shape"), ("epsilon", "eps")),
    )
    _fixed = ("width", "inputs", "outputs", "epsilon", "dtype")

    def __init__(self, width: int, *, epsilon: float = 1e-5, dtype: DTypeLike = "float32") -> None:
        self.width = self.inputs = self.outputs = check_integer("width", width)
        self.epsilon, self.dtype = check_number("epsilon", epsilon, above=True), check_dtype(dtype)

    def _forward(self, x: Array, training: bool) -> Array:
        normal = x - x.mean(axis=1, keepdims=True)
        inverse = inverse_deviation(np.mean(normal * normal, axis=1, keepdims=True), self.epsilon)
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
