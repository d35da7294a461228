"""The piecewise-linear embedding of numeric features."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._data.arrays import Array, as_finite, as_numeric
from .._data.settings import check_dtype, check_integer
from .._program.ops import Graph, Op, OpType
from .._program.tensors import Tensor
from .packing import FlatVectors
from .weighted import Weighted


def _onnx(g: Graph, op: Op, x: str) -> str:
    gathered = g("Gather", x, op.array("inputs").astype(np.int64), axis=1)
    ramps = g("Mul", g("Sub", gathered, op.array("starts")), op.array("slopes"))
    return g("Add", g("Mul", g("Min", g("Relu", ramps), 1.0), op.array("weight")), op.array("bias"))


class PiecewiseLinear(Weighted):
    """Embed each input by ramps between its `edges`, which are often its quantiles.

    Each pair of neighbouring edges gives one output, which goes from 0 at the lower to 1 at the higher and is flat
    outside. It is then scaled by `weight` and shifted by `bias`, both of shape (outputs,). A Dense layer on top can
    form any piecewise-linear function of each input.

    Parameters
    ----------
    edges : sequence of array-like
        Two or more rising numbers for each input.
    dtype : {"float32", "float64"}, default "float32"
        For a layer on its own. A network supplies its own.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.PiecewiseLinear([[0, 1, 3]]).forward([[2]])
    array([[1. , 0.5]], dtype=float32)
    """

    _op = OpType("piecewise_linear", onnx=_onnx)
    _fixed = ("edges", "inputs", "outputs", "dtype")
    _not_pickled = (*Weighted._not_pickled, "_sources", "_ramps")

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

    @classmethod
    def _example(cls, width: int) -> Self:
        return cls([[-0.5, 0.2, 0.9][: 2 + column % 2] for column in range(width)])

    def _on_packed(self, flat: FlatVectors, offset: int) -> None:
        super()._on_packed(flat, offset)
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

    def _program_tensors(self, prefix: str) -> dict[str, Tensor]:
        tensors = super()._program_tensors(prefix)
        for name, values in zip(("inputs", "starts", "slopes"), self._ramps, strict=True):
            tensors[name] = Tensor(prefix + name, "constant", values, self)
        return tensors

    def settings(self) -> dict[str, Any]:
        return {"edges": self.edges}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(inputs={self.inputs}, outputs={self.outputs})"
