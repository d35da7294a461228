"""The fully connected layer."""

from inspect import getfullargspec, signature
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from .._data.arrays import Array, Rows, as_numeric
from .._data.settings import check_choice, check_dtype, check_flag, check_integer
from .._program.ops import OpType
from .._program.tensors import Role
from .initializers import INITIALIZERS, Initializer
from .weighted import Weighted

# Up to so many, inputs are mostly dense, and a first layer that does meet sparse rows is cheap to transpose.
WIDE_INPUTS = 3072


class Dense(Weighted):
    """y = Wx + b, with `weight` of shape (outputs, inputs) and `bias` of shape (outputs,).

    A layer whose weights were read or set before it joined a network keeps them, so only its own `seed` fixes
    those. It takes sparse input too. As a network's first layer with over 3,072 inputs, it keeps `weight` in Fortran
    order, so that each input's weights lie together.

    Parameters
    ----------
    inputs, outputs : int
        The widths.
    bias : bool, default True
        Without one, y = Wx and the attribute `bias` is None.
    init : str or callable, optional
        "he", "glorot" or "lecun" (uniform), one of those with "_normal", "orthogonal", "zeros", or
        ``init(rng, shape)``. By default a network picks one to suit the next activation; a layer on its own, or
        held by one of yours, uses "glorot".
    seed : int, optional
        For the first weights. By default a network's own seed decides them.
    dtype : {"float32", "float64"}, default "float32"
        For a layer on its own. A network supplies its own.

    Attributes
    ----------
    has_bias : bool
        What `bias` was given as.

    Examples
    --------
    >>> import numpy as np, mlp_fast as nn
    >>> layer = nn.Dense(4, 3, seed=0)
    >>> y = layer.forward(np.ones((2, 4)), training=True)
    >>> layer.backward(np.ones_like(y)).shape, layer.gradients["weight"].shape
    ((2, 4), (3, 4))
    """

    _op = OpType(
        "dense",
        onnx=lambda g, op, x: g("Gemm", x, *map(op.array, op.tensors), transB=1),
        pytorch="Linear",
        pytorch_arguments=(("inputs", "in_features"), ("outputs", "out_features")),
    )
    _tensor_roles: ClassVar[dict[str, Role]] = {"weight": "weight", "bias": "bias"}
    _fixed = ("inputs", "outputs", "has_bias", "dtype", "init", "seed")
    _takes_sparse = True
    has_bias = True

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        bias: bool = True,
        init: str | Initializer | None = None,
        seed: int | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        self.inputs, self.outputs = check_integer("inputs", inputs), check_integer("outputs", outputs)
        if not check_flag("bias", bias):
            self.has_bias = False
        if init is not None and not callable(init):
            check_choice("init", init, INITIALIZERS)
        self.init = init
        self.seed = None if seed is None else check_integer("seed", seed, 0)
        self.dtype = check_dtype(dtype)

    @classmethod
    def _example(cls, width: int) -> Self:
        return cls(width, width)

    def _forward(self, x: Rows, training: bool) -> Array:
        if training:
            self._kept = x
        y = x @ self.weight.T  # (rows, inputs) @ (inputs, outputs)
        if self.has_bias:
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
        if self.has_bias:
            dy.sum(axis=0, out=self.gradients["bias"])

    def _create(self) -> None:
        self._draw(np.random.default_rng(), INITIALIZERS["glorot"])

    def _draw(self, rng: np.random.Generator, suggested: Initializer) -> None:
        draw = INITIALIZERS[self.init] if isinstance(self.init, str) else self.init or suggested
        shape = (self.outputs, self.inputs)
        weight = as_numeric("init", draw(rng if self.seed is None else np.random.default_rng(self.seed), shape))
        if weight.shape != shape:
            raise ValueError(f"init must return an array of shape {shape}, not {weight.shape}")
        self._adopt({"weight": weight} | ({"bias": np.zeros(self.outputs)} if self.has_bias else {}))

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {"weight": (self.outputs, self.inputs)} | ({"bias": (self.outputs,)} if self.has_bias else {})

    def settings(self) -> dict[str, Any]:
        passed_on = {"inputs": self.inputs, "outputs": self.outputs} if getfullargspec(type(self)).varkw else {}
        named = {name: value for name, value in super().settings().items() if name not in ("bias", "init", "seed")}
        takes_bias = passed_on or "bias" in signature(type(self)).parameters
        return passed_on | named | ({"bias": False} if takes_bias and not self.has_bias else {})
