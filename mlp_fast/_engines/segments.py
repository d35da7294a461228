"""The runs of ops that Python chains together, forward and then back."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from .._data.arrays import Array, Rows
from .._layers.base import Layer
from .._layers.built_in import BuiltIn, Pullback, driven_layers
from .._layers.children import backward_once, descendants, family_tree, redirected, trace_instead
from .._layers.dropout import Dropout
from .._program.ops import PYTHON, Op


class Segment(Protocol):
    ops: Sequence[Op]

    def scores(self, x: Rows) -> Array:
        """Its output in a prediction."""

    def outputs(self, x: Rows) -> list[Array]:
        """The same for each of its layers."""

    def forward(self, x: Rows, step: int | None, wants_dx: bool) -> tuple[Array, Pullback]:
        """Its output in that training step, or without one as in a prediction; and its backward pass."""


class LayerSegment:
    """One layer, through its own `forward` and `backward`."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self.ops, op = ops, ops[-1]
        self.layer, self.held = op.layer, list(descendants(op.layer).values())
        self.dropouts = [each for each in (self.layer, *self.held) if isinstance(each, Dropout)]
        self.reached = [each for _, each, _ in family_tree([op.layer])[1:] if each.parameters and op.type is PYTHON]
        self.held_gradients = [each for layer in self.held for each in (layer.gradients._views or {}).values()]
        self.driven = frozenset(map(id, (self.layer, *self.held))) if op.type is PYTHON else None

    def scores(self, x: Rows) -> Array:
        return self.layer.forward(x, training=False)

    def outputs(self, x: Rows) -> list[Array]:
        return [self.scores(x)]

    def forward(self, x: Rows, step: int | None, wants_dx: bool) -> tuple[Array, Pullback]:
        layer = self.layer
        for gradient in self.held_gradients:  # a child may have no part in this batch
            gradient.fill(0)
        if step is None:
            tracing = [each for _, each, _ in family_tree([layer])[1:] if type(each).trace is not Layer.trace]
            with redirected(tracing, "forward", trace_instead):
                y = self._drive(frozenset(), layer.trace, x)
        else:
            for dropout in self.dropouts:
                dropout.step = step
            y = self._drive(frozenset() if layer.frozen else self.driven, layer.forward, x, training=True)
        if not wants_dx and isinstance(layer, BuiltIn) and type(layer).backward is BuiltIn.backward:
            return y, partial(layer._checked_backward, wants_dx=False)
        return y, self._backward if self.reached else partial(self._drive, frozenset(), layer.backward)

    def _backward(self, dy: Array) -> Array:
        learning = [each for each in self.reached if not each.frozen]
        elsewhere = set(map(id, learning)).difference(self.driven or ())  # their own holders call them
        with redirected(learning, "backward", partial(backward_once, elsewhere)):
            return self._drive(frozenset(), self.layer.backward, dy)

    def _drive(self, trained: frozenset[int] | None, method: Callable[..., Array], x: Rows, **options: bool) -> Array:
        """Built-in layers then know that a layer of the user's own is calling them."""
        if self.driven is None:
            return method(x, **options)
        token = driven_layers.set(trained)
        try:
            return method(x, **options)
        finally:
            driven_layers.reset(token)
