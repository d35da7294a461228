"""What the built-in layers share: the checks around their arithmetic, and their one op."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._data.arrays import Array, Inputs, Rows, as_contiguous, as_csr, as_numeric, as_rows
from .._program.ops import Buffer, Builder, OpType
from .base import Layer

type Pullback = Callable[[Array], Any]  # from the gradient at the output to that at the input

STALE = -1  # `backward` has answered the last of several calls of `forward`
LAYERS: dict[str, type[BuiltIn]] = {}  # the NumPy definitions

# While a network runs a layer of the user's own: the ids of the layers that it trains there, or none if it does not.
driven_layers: ContextVar[frozenset[int] | None] = ContextVar("driven_layers", default=None)


class BuiltIn(Layer):
    """A subclass declares its `_op`, and writes `_forward` and `_backward` on plain 2-D arrays."""

    _op: ClassVar[OpType]
    _fixed: ClassVar[tuple[str, ...]] = ()  # settings that programs have copied
    _takes_sparse: ClassVar[bool] = False
    _holds_layers: ClassVar[bool] = False
    _not_pickled = (
        *Layer._not_pickled,
        "_last_output",
        "_kept",
        "_lone_program",
        "_threads",
        "_bfloat16",
        "_open_forwards",
    )
    _last_output: tuple[tuple[int, ...], DTypeLike, Pullback | None] | None = None  # the output that `backward` is for
    _kept: Any = None
    _lone_program: Any = None  # what the compiled front door has bound for calls of this layer alone
    _open_forwards = 0  # calls of `forward` since the last of `backward`
    _threads = 0
    _bfloat16 = False

    def __init_subclass__(cls) -> None:
        if isinstance(vars(cls).get("_op"), OpType):
            LAYERS.setdefault(cls.__name__, cls)

    @classmethod
    def _example(cls, width: int) -> Self:
        """One for inputs of this width, by which the tests and the benchmarks pick a layer up."""
        return cls()

    def forward(self, x: Inputs, training: bool = False) -> Array:
        rows, lone = as_rows("x", x, self.inputs)
        if isinstance(rows, np.ndarray):
            rows = as_contiguous(rows, self._dtype_for(rows))
        elif self._takes_sparse:
            rows = as_csr("x", rows, self._dtype_for(rows))
        else:
            raise TypeError(f"{type(self).__name__} cannot take sparse input; only Dense can")
        if training and (driven := driven_layers.get()) is not None and self.parameters:
            rows = rows.copy()  # a holder may go on to change it, as in x += f(x)
            if driven and id(self) not in driven and not self.frozen:
                raise ValueError(
                    f"a layer of your own calls a {self!r} that is not its child, and so would not be trained through "
                    "it. Create that in __init__, as an attribute or in a list or dict that is one, and share it with "
                    "no other layer; or set its frozen to True"
                )
        y, pullback = self._compiled_forward(rows, training) or (self._forward(rows, training), None)
        y = y[0] if lone else y
        if training:
            own = self.__dict__  # quicker than __setattr__
            own["_last_output"], own["_open_forwards"] = (y.shape, y.dtype, pullback), max(self._open_forwards, 0) + 1
        return y

    def backward(self, dy: ArrayLike) -> Array:
        return self._checked_backward(dy, True)

    def _checked_backward(self, dy: ArrayLike, wants_dx: bool) -> Any:
        if self._last_output is None:
            raise RuntimeError("call forward(x, training=True) before backward")
        shape, dtype, pullback = self._last_output
        dy = as_gradient(dy, shape, dtype)
        if self._open_forwards == STALE and driven_layers.get() is not None:
            raise ValueError(
                f"one {type(self).__name__} is used in two places, but keeps only its last input for backward: "
                "give each place a layer of its own"
            )
        self.__dict__["_open_forwards"] = STALE if self._open_forwards > 1 else 0
        back: Pullback = pullback or (self._backward if wants_dx else self._set_gradients)
        self.gradients.show()
        return back(dy[None])[0] if dy.ndim == 1 else back(dy)

    def _dtype_for(self, x: Rows) -> DTypeLike:
        return np.float64 if x.dtype.kind == "f" and x.dtype.itemsize >= 8 else np.float32

    def _output_width(self, inputs: int) -> int:
        return inputs

    def _forward(self, x: Rows, training: bool) -> Array:
        raise NotImplementedError

    def _backward(self, dy: Array) -> Array:
        raise NotImplementedError

    def _set_gradients(self, dy: Array) -> None:
        """`_backward`, when nobody needs its result."""
        self._backward(dy)

    def _compiled_forward(self, x: Rows, training: bool) -> tuple[Array, Pullback | None] | None:
        """The subclasses of the compiled front door run a kernel here, for whatever input it takes."""
        return None

    def _op_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._op.settings}

    def _lower_to_ops(self, builder: Builder, x: Buffer, width: int) -> Buffer:
        if not is_built_in(self):
            return super()._lower_to_ops(builder, x, width)
        return builder.add(self._op, self, (x,), width, self._op_settings())

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._fixed and name in vars(self):
            raise AttributeError(f"{type(self).__name__}.{name} cannot be changed: build a new layer")
        (Layer if name in ("parameters", "buffers", "gradients", "frozen") else object).__setattr__(self, name, value)


def as_layers(layers: Iterable[Layer], holder: str) -> list[Layer]:
    if not isinstance(layers, Iterable):
        raise TypeError(f"layers must be a list of layers, not {layers!r}")
    given = list(layers)
    if not given:
        raise ValueError(f"{holder} needs at least one layer")
    for index, layer in enumerate(given):
        if not isinstance(layer, Layer):
            raise TypeError(f"layers[{index}] must be a layer, such as ReLU(), not {layer!r}")
    return given


def as_gradient(dy: ArrayLike, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    dy = as_numeric("dy", dy)
    if dy.shape != shape:
        raise ValueError(f"dy must have the shape of the last training output, {shape}, not {dy.shape}")
    return as_contiguous(dy, dtype)


def is_built_in(layer: Layer) -> bool:
    """A user's subclass may compute anything, and so has no op."""
    return isinstance(vars(type(layer)).get("_op"), OpType)


def op_types() -> dict[str, OpType]:
    """The op of each built-in layer.

    Returns
    -------
    dict of str to OpType
        By the name of the layer's class.

    Examples
    --------
    >>> from mlp_fast.program import op_types
    >>> op_types()["BatchNorm"].pytorch
    'BatchNorm1d'
    """
    return {name: kind._op for name, kind in LAYERS.items()}
