"""The fully connected layer."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._data.arrays import Array, Rows, as_numeric
from .._data.settings import check_choice, check_dtype, check_integer
from .base import Weighted
from .initializers import INITIALIZERS, Initializer


class Dense(Weighted):
    """y = Wx + b, with `weight` of shape (outputs, inputs) and `bias` of shape (outputs,).

    `init` names an initialiser, or is a function of a NumPy generator and the weight's shape. By
    default a network picks one to suit the next activation, and a lone layer uses "glorot". A network
    also supplies the dtype, and the seed if the layer has none. A layer whose weights were read or
    set before it joined the network keeps them.
    """

    _fixed = ("inputs", "outputs", "dtype", "init", "seed")
    _takes_sparse = True

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        init: str | Initializer | None = None,
        seed: int | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        self.inputs, self.outputs = check_integer("inputs", inputs), check_integer("outputs", outputs)
        if init is not None and not callable(init):
            check_choice("init", init, INITIALIZERS)
        self.init = init
        self.seed = None if seed is None else check_integer("seed", seed, 0)
        self.dtype = check_dtype(dtype)

    def _forward(self, x: Rows, training: bool) -> Array:
        if training:
            self._kept = x
        y = x @ self.weight.T  # (rows, inputs) @ (inputs, outputs)
        y += self.bias
        return y

    def _backward(self, dy: Array) -> Array:
        self._set_gradients(dy)
        return dy @ self.weight  # (rows, outputs) @ (outputs, inputs)

    def _set_gradients(self, dy: Array) -> None:
        x = self._kept
        if isinstance(x, np.ndarray):
            np.matmul(dy.T, x, out=self.gradients["weight"])  # (outputs, rows) @ (rows, inputs)
        else:
            self.gradients["weight"] = (x.T @ dy).T
        dy.sum(axis=0, out=self.gradients["bias"])

    def _create(self) -> None:
        self._draw(np.random.default_rng(), INITIALIZERS["glorot"], self.dtype)

    def _draw(self, rng: "np.random.Generator", suggested: Initializer, dtype: DTypeLike) -> None:
        draw = INITIALIZERS[self.init] if isinstance(self.init, str) else self.init or suggested
        shape = (self.outputs, self.inputs)
        weight = as_numeric("init", draw(rng if self.seed is None else np.random.default_rng(self.seed), shape))
        if weight.shape != shape:
            raise ValueError(f"init must return an array of shape {shape}, not {weight.shape}")
        self._adopt({"weight": weight, "bias": np.zeros(self.outputs)}, dtype)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"weight": (self.outputs, self.inputs), "bias": (self.outputs,)}

    def settings(self) -> dict[str, Any]:
        return {"inputs": self.inputs, "outputs": self.outputs}
