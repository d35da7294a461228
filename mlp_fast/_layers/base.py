"""What every layer has, and how layers' arrays come to share one flat vector."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._data.arrays import Array, Rows, as_contiguous, as_csr, as_numeric, as_rows
from .._data.settings import arguments_of
from .._storage.pickles import pickle_state, unpickle_state
from .tensors import Gradients, Tensors

PADDING = 16  # the kernels may read one cache line past the parameters


class Layer:
    """The base of all layers. For your own, subclass it and write `forward` and `backward`.

    Arrays put in `parameters` are trained; `backward` must set `gradients` of the same names.
    Arrays put in `buffers` are saved and restored, but not trained.
    """

    frozen = False
    """Set this to keep the layer's parameters and buffers out of training."""

    inputs: int | None = None
    """The width of the layer's input, if it needs a certain one."""

    _in_network = False

    @cached_property
    def parameters(self) -> Tensors:
        return Tensors()

    @cached_property
    def gradients(self) -> Gradients:
        return Gradients()

    @cached_property
    def buffers(self) -> Tensors:
        return Tensors()

    def forward(self, x: Any, training: bool = False) -> Array:
        """Map (rows, inputs) to (rows, outputs). Only if `training`, keep what `backward` needs."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(x, training)")

    def backward(self, dy: Any) -> Array:
        """From the loss's gradient at the output, set `gradients` and return the gradient at the input."""
        raise NotImplementedError(f"{type(self).__name__} must define backward(dy)")

    def trace(self, x: Any) -> Array:
        """Compute as for a prediction, but keep what `backward` needs.

        A layer that computes something else while training overrides this.
        """
        return self.forward(x, training=True)

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments that rebuild this layer when it is loaded."""
        return arguments_of(self)

    def __repr__(self) -> str:
        try:
            shown = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        except AttributeError:  # a user's layer need not keep its arguments
            shown = "..."
        return f"{type(self).__name__}({shown})"

    def __setattr__(self, name: str, value: Any) -> None:
        """A dict of arrays, or an attribute that is the array of its name, is written into and never replaced."""
        if name in _DICTS:
            getattr(self, name).assign(value)
            return
        own = self.__dict__
        if type(held := own.get(name)) is np.ndarray and self._in_network:
            for arrays in (own["parameters"], own["buffers"]):
                if arrays.get(name) is held:
                    arrays[name] = value
                    return
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        left_out = _NOT_COPIED | {"gradients"} if isinstance(self, Weighted) else _NOT_COPIED
        return pickle_state({name: value for name, value in vars(self).items() if name not in left_out})

    def __setstate__(self, stored: dict[str, Any]) -> None:
        own = vars(self)
        own.update(unpickle_state(stored, "layer")[0])
        own.update({name: (Gradients if name == "gradients" else Tensors)(own[name]) for name in _DICTS if name in own})

    def _on_packed(self, values: Array, gradient: Array, buffers: Array) -> None:
        """Learn where this layer's arrays start in the flat vectors."""


_NOT_COPIED = {
    "_in_network",
    "_kept",
    "_shape",
    "_flat",
    "_model",
    "_threads",
    "_bfloat16",
    "_ramps",
    "_sources",
    "_tracing",
}
_DICTS = ("parameters", "buffers", "gradients")


class BuiltIn(Layer):
    """Checks arguments, then leaves the arithmetic to `_forward` and `_backward` on plain 2-D arrays."""

    _fixed: tuple[str, ...] = ()  # settings that compiled networks have copied
    _takes_sparse = False
    _shape: tuple[int, ...] | None = None  # of the output that `backward` may be called for
    _dtype: DTypeLike
    _kept: Any = None
    _threads = 0
    _bfloat16 = False

    def forward(self, x: Any, training: bool = False) -> Array:
        rows, lone = as_rows("x", x, self.inputs)
        if isinstance(rows, np.ndarray):
            rows = as_contiguous(rows, self._dtype_for(rows))
        elif self._takes_sparse:
            rows = as_csr("x", rows, self._dtype_for(rows))
        else:
            raise TypeError(f"{type(self).__name__} cannot take sparse input; only Dense can")
        y = self._forward(rows, training)
        y = y[0] if lone else y
        if training:
            vars(self).update(_shape=y.shape, _dtype=y.dtype)  # quicker than __setattr__
        return y

    def backward(self, dy: Any) -> Array:
        if self._shape is None:
            raise RuntimeError("call forward(x, training=True) before backward")
        dy = as_numeric("dy", dy)
        if dy.shape != self._shape:
            raise ValueError(f"dy must have the shape of the last training output, {self._shape}, not {dy.shape}")
        dy = as_contiguous(dy, self._dtype)
        self.gradients.show()
        return self._backward(dy[None])[0] if dy.ndim == 1 else self._backward(dy)

    def _dtype_for(self, x: Rows) -> DTypeLike:
        return np.float64 if x.dtype.kind == "f" and x.dtype.itemsize >= 8 else np.float32

    def _forward(self, x: Rows, training: bool) -> Array:
        raise NotImplementedError

    def _backward(self, dy: Array) -> Array:
        raise NotImplementedError

    def _multiply(self, left: Array, right: Array) -> Array:
        return left * right

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._fixed and name in vars(self):
            raise AttributeError(f"{type(self).__name__}.{name} cannot be changed: build a new layer")
        (Layer if name in _DICTS else object).__setattr__(self, name, value)


class Weighted(BuiltIn):
    """A built-in layer with a weight and a bias, which come into being when first needed."""

    inputs: int
    outputs: int
    dtype: np.dtype[Any]
    _flat: tuple[Array, Array, Array]  # the parameters, their gradient and the buffers, from this layer's start

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each parameter and buffer."""
        raise NotImplementedError

    def _create(self) -> None:
        """Set the first values."""
        raise NotImplementedError

    def _adopt(self, arrays: dict[str, Array], dtype: DTypeLike) -> None:
        vars(self)["parameters"] = Tensors({name: arrays.pop(name) for name in ("weight", "bias")})
        vars(self)["buffers"] = Tensors(arrays)
        pack([self], dtype)

    def _created(self, name: str) -> Any:
        self._create()
        return vars(self)[name]

    @cached_property
    def parameters(self) -> Tensors:
        return self._created("parameters")

    @cached_property
    def gradients(self) -> Gradients:
        return self._created("gradients")

    @cached_property
    def buffers(self) -> Tensors:
        return self._created("buffers")

    @property
    def weight(self) -> Array:
        return self.parameters["weight"]

    @weight.setter
    def weight(self, values: ArrayLike) -> None:
        self.parameters["weight"] = values

    @property
    def bias(self) -> Array:
        return self.parameters["bias"]

    @bias.setter
    def bias(self, values: ArrayLike) -> None:
        self.parameters["bias"] = values

    def _dtype_for(self, x: Rows) -> DTypeLike:
        return self.weight.dtype

    def _on_packed(self, values: Array, gradient: Array, buffers: Array) -> None:
        vars(self).pop("_model", None)
        vars(self).update(_flat=(values, gradient, buffers), dtype=values.dtype)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "parameters" in state:
            self._adopt({**self.parameters, **self.buffers}, self.dtype)


class FlatParameters(NamedTuple):
    values: Array  # all parameters, then all buffers, then padding
    parameters: Array
    gradient: Array
    offsets: list[int]  # where each layer's parameters start, and where the last one's end


def aligned_zeros(size: int, dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line."""
    spare = np.zeros(size + 16, dtype)
    start = -spare.__array_interface__["data"][0] % 64 // spare.itemsize
    return spare[start : start + size]


def pack(layers: Sequence[Layer], dtype: DTypeLike) -> FlatParameters:
    """Move the layers' arrays into one flat vector, and leave the layers with views of it."""
    offsets = [0]
    for layer in layers:
        offsets.append(offsets[-1] + sum(array.size for array in layer.parameters.values()))
    size = offsets[-1]
    buffers = sum(array.size for layer in layers for array in layer.buffers.values())
    values, gradient = aligned_zeros(size + buffers + PADDING, dtype), aligned_zeros(size, dtype)

    def views(arrays: dict[str, Array], flat: Array, start: int) -> dict[str, Array]:
        result = {}
        for name, array in arrays.items():
            result[name] = flat[start : start + array.size].reshape(array.shape)
            start += array.size
        return result

    buffer_start = size
    for layer, start in zip(layers, offsets, strict=False):
        own = vars(layer)
        moved: dict[int, tuple[Array, Array]] = {}  # holding the old array keeps its id from being reused
        for kind, first in (("parameters", start), ("buffers", buffer_start)):
            old = getattr(layer, kind)
            own[kind] = new = Tensors.of_views(views(old, values, first))
            new.update(old)
            moved |= {id(array): (array, new[name]) for name, array in old.items()}
        old, own["gradients"] = own.get("gradients", {}), Gradients.of_views(views(layer.parameters, gradient, start))
        moved |= {id(array): (array, own["gradients"][name]) for name, array in old.items() if name in layer.parameters}
        # A layer may also hold its arrays as attributes.
        own.update({name: moved[id(value)][1] for name, value in own.items() if id(value) in moved})
        layer._on_packed(values[start:], gradient[start:], values[buffer_start:])
        buffer_start += sum(array.size for array in layer.buffers.values())
    return FlatParameters(values, values[:size], gradient, offsets)
