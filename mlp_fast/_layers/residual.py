"""The residual block."""

import copy
from collections.abc import Iterable
from typing import Any, Self

from numpy.typing import DTypeLike

from .._data.arrays import Array, Rows
from .._program.ops import Buffer, Builder, OpType
from .base import Layer
from .built_in import BuiltIn, as_layers, is_built_in
from .children import family_tree
from .dense import Dense
from .weighted import Weighted

BRANCH = OpType("branch", onnx=lambda g, op, x: x)


class Residual(BuiltIn):
    """x + f(x), where f is a chain of layers that ends at the width at which it began.

    Those layers are its children: they are trained, saved and frozen with it, and may be blocks themselves. By
    default a network starts each block's last Dense smaller by the root of the number of blocks, so that a deep stack
    trains without normalisation too.

    Parameters
    ----------
    layers : iterable of Layer
        In order. They are kept as the tuple `layers`, activations and dropouts as copies.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> block = nn.Residual([nn.LayerNorm(8), nn.Dense(8, 8), nn.GELU()])
    >>> nn.Network([nn.Dense(3, 8), block, nn.Dense(8, 1)]).widths
    (3, 8, 8, 1)
    >>> nn.Residual([nn.ReLU()]).forward([[-1.0, 2.0]])
    array([[-1.,  4.]])
    """

    _op = OpType("add", onnx=lambda g, op, x, y: g("Add", x, y))
    _fixed = ("layers", "inputs")
    _holds_layers = True

    def __init__(self, layers: Iterable[Layer]) -> None:
        # One activation may be listed in many places, but each place keeps its own input.
        self.layers = tuple(
            copy.deepcopy(each) if is_built_in(each) and not isinstance(each, Weighted | Residual) else each
            for each in as_layers(layers, "a Residual")
        )
        self.inputs = next((each.inputs for each in self.layers if each.inputs is not None), None)
        self._refuse_shared_layers(family_tree([self])[0][2])

    @classmethod
    def _example(cls, width: int) -> Self:
        return cls([Dense(width, width)])

    def _refuse_shared_layers(self, children: dict[str, Layer]) -> None:
        for index, layer in enumerate(self.layers):
            if f"layers.{index}" not in children:
                raise ValueError(f"a Residual's layers[{index}], {layer!r}, appears twice, but it cannot be shared")

    def _dtype_for(self, x: Rows) -> DTypeLike:
        weighted = (each for _, each, _ in family_tree([self]) if isinstance(each, Weighted))
        return next((each.dtype for each in weighted), super()._dtype_for(x))

    def _forward(self, x: Array, training: bool) -> Array:
        y = x.copy()  # a layer of the user's own may change what it is given
        for layer in self.layers:
            y = layer.forward(y, training)
        if y.shape != x.shape:
            raise ValueError(
                f"a Residual's layers must end at the width at which they begin, {x.shape[1]}, not {y.shape[1]}"
            )
        return x + y

    def _backward(self, dy: Array) -> Array:
        dx = dy.copy()
        for layer in reversed(self.layers):
            dx = layer.backward(dx)
        return dy + dx

    def _lower_to_ops(self, builder: Builder, x: Buffer, width: int) -> Buffer:
        if not all(is_built_in(each) for _, each, _ in family_tree([self])):
            return Layer._lower_to_ops(self, builder, x, width)
        y, path = builder.add(BRANCH, self, (x,), width, {}), builder.path
        for index, layer in enumerate(self.layers):
            assert isinstance(layer, BuiltIn)
            builder.path = f"{path}.layers.{index}"
            y = layer._lower_to_ops(builder, y, layer._output_width(y.width))
        builder.path = path
        return builder.add(self._op, self, (x, y), width, {})

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({"layers": list(self.layers)} if is_built_in(self) else {})
