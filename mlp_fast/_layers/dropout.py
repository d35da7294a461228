"""Dropout with masks that are a function of a counter, and so the same in every engine."""

import math

import numpy as np

from .._data.arrays import Array, Inputs
from .._data.settings import check_integer, check_number, check_seed
from .._program.ops import OpType
from .built_in import BuiltIn

GOLDEN = 0x9E3779B9


def _scramble(h: Array) -> Array:
    """Chris Wellons's lowbias32 hash, in place."""
    h ^= h >> 16
    h *= 0x7FEB352D
    h ^= h >> 15
    h *= 0x846CA68B
    h ^= h >> 16
    return h


class Dropout(BuiltIn):
    """While training, set each value to 0 with probability `rate`, and scale the rest by 1 / (1 - rate).

    Parameters
    ----------
    rate : float, default 0.5
        From 0, and below 1.
    seed : int, optional
        For the masks. By default a network's own seed decides them.

    Attributes
    ----------
    step : int
        Counts the training calls of a layer on its own, so that each has another mask. A network uses its own count.

    Examples
    --------
    >>> import numpy as np, mlp_fast as nn
    >>> np.unique(nn.Dropout(0.5, seed=0).forward(np.ones((9, 9)), training=True))
    array([0., 2.])
    """

    _op = OpType("dropout", onnx=lambda g, op, x: x, pytorch="Dropout", pytorch_arguments=(("rate", "p"),))
    _fixed = ("rate", "seed")

    def __init__(self, rate: float = 0.5, *, seed: int | None = None) -> None:
        self.rate = check_number("rate", rate, 0, 1)
        self.seed = None if seed is None else check_integer("seed", seed, 0)
        self.step = 0

    def _forward(self, x: Array, training: bool) -> Array:
        if not training:
            return x
        self._kept = self._mask(x)
        self.step += 1
        return x * self._kept

    def _backward(self, dy: Array) -> Array:
        return dy if self._kept is None else dy * self._kept

    def _key(self) -> int:
        if self.seed is None:
            vars(self)["seed"] = check_seed(None)
        return vars(self)["seed"] % 2**32

    def _op_settings(self) -> dict[str, float]:
        return {"rate": self.rate, "seed": self._key()}

    def _mask(self, x: Array) -> Array:
        key = _scramble(_scramble(np.array([self.step % 2**32], np.uint32)) + self._key())
        rows = _scramble(key + np.arange(x.shape[0], dtype=np.uint32) * GOLDEN)
        hashes = _scramble(rows[:, None] + np.arange(x.shape[1], dtype=np.uint32) * GOLDEN)
        return (hashes >> 8 >= math.floor(self.rate * 2**24)) * x.dtype.type(1 / (1 - self.rate))

    def trace(self, x: Inputs) -> Array:
        y = self.forward(x)
        self._last_output, self._kept = (y.shape, y.dtype, None), None
        return y

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rate={self.rate})"
