"""Ops, the buffers between them, and the program that they make."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._data.arrays import Array
from .tensors import Parameters, Tensor

if TYPE_CHECKING:
    from .._layers.base import Layer
    from .._losses.base import Loss


class Graph(Protocol):
    """What an op writes its ONNX form into. `export.OnnxGraph` says what each member does."""

    dtype: np.dtype[Any]

    def __call__(
        self, operator: str, *inputs: str | ArrayLike, output: str | None = None, **attributes: int
    ) -> str: ...
    def cast(self, x: str, dtype: DTypeLike) -> str: ...
    def sigmoid(self, x: str) -> str: ...


class OpType(NamedTuple):
    """A kind of op, and how other libraries spell it.

    Attributes
    ----------
    name : str
        That of its kernels, or "python" for a layer of your own.
    onnx : callable or None
        ``onnx(graph, op, *sources)`` adds the op's nodes to an `export.OnnxGraph`, and returns its output's name.
    settings : tuple of str
        The layer's attributes that the op needs.
    pytorch : str or None
        The class in `torch.nn` that computes the same.
    pytorch_arguments : tuple of (str, str)
        The layer's name and PyTorch's for each argument of that class.
    needs_whole_batch : bool
        Whether a row's output depends on the other rows while training.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> kind = nn.Network.from_sizes([3, 1]).program.ops[0].type
    >>> kind.name, kind.pytorch
    ('dense', 'Linear')
    """

    name: str
    onnx: Callable[..., str] | None = None
    settings: tuple[str, ...] = ()
    pytorch: str | None = None
    pytorch_arguments: tuple[tuple[str, str], ...] = ()
    needs_whole_batch: bool = False


PYTHON = OpType("python")


class Buffer(NamedTuple):
    """The values that one op writes and others read, with a row for each row of the input.

    Attributes
    ----------
    number : int
        0 for the input, and one more for each op.
    width : int
        Its columns.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.Network.from_sizes([3, 2]).program.ops[0].target
    Buffer(number=1, width=2)
    """

    number: int
    width: int


class Op(NamedTuple):
    """One operation of a program.

    Attributes
    ----------
    type : OpType
        What it computes.
    sources : tuple of Buffer
        What it reads.
    target : Buffer
        What it writes.
    settings : dict
        Such as a dropout's rate.
    tensors : dict of str to Tensor
        By their names within the layer. Those of a layer of your own include those of the layers that it holds.
    layer : Layer
        The layer that it comes from.
    position : int
        The index in `Network.layers` of that layer, or of the block that holds it.
    path : str
        That layer's key in `Program.layers`.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> op = nn.Network([nn.LayerNorm(4)]).program.ops[0]
    >>> op.settings, list(op.tensors)
    ({'epsilon': 1e-05}, ['weight', 'bias'])
    """

    type: OpType
    sources: tuple[Buffer, ...]
    target: Buffer
    settings: dict[str, Any]
    tensors: dict[str, Tensor]
    layer: Layer
    position: int
    path: str

    def array(self, name: str) -> Array:
        """The values of a tensor.

        Parameters
        ----------
        name : str
            A key of `tensors`.

        Returns
        -------
        ndarray
            Not a copy.
        """
        return self.tensors[name].values

    @property
    def learns(self) -> bool:
        """Whether it has parameters that are not frozen."""
        return any(each.offset is not None and not each.layer.frozen for each in self.tensors.values())

    def __repr__(self) -> str:
        arguments = [f"b{source.number}" for source in self.sources]
        arguments += [f"{name}{list(tensor.shape)}" for name, tensor in self.tensors.items()]
        arguments += [f"{name}={value!r}" for name, value in self.settings.items()]
        return f"b{self.target.number}[{self.target.width}] = {self.type.name}({', '.join(arguments)})"


class Builder:
    """Collects the ops of one layer after another."""

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.position, self.path = 0, "layers.0"

    def add(
        self, kind: OpType, layer: Layer, sources: tuple[Buffer, ...], width: int, settings: dict[str, Any]
    ) -> Buffer:
        target = Buffer(len(self.ops) + 1, width)
        # The layers in a built-in block have ops of their own.
        tensors = layer._program_tensors(f"{self.path}.") if kind is PYTHON or not layer._held_layers else {}
        self.ops.append(Op(kind, sources, target, settings, tensors, layer, self.position, self.path))
        return target


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A network as a list of ops. `Network.program` gives it.

    Attributes
    ----------
    ops : tuple of Op
        In the order in which they run. A layer has one; a `Residual` has a "branch", those of its layers, and an "add".
    layers : dict of str to Layer
        Every layer by its path, such as "layers.1" or, for one that it holds, "layers.1.inner.0".
    parameters : Parameters
        The tensors that an optimizer sees, frozen or not.
    memory : ndarray
        The flat vector that holds the parameters, then the buffers, then some padding.
    loss : Loss
        What is minimised.
    heads : dict of str to str
        What "predict" and "predict_proba" make of the scores, for a built-in loss: "values", "means", "rates",
        "labels", "top_class", "softmax" or "sigmoids".

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.Network.from_sizes([3, 5, 1], "tanh").program
    b1[5] = dense(b0, weight[5, 3], bias[5])
    b2[5] = tanh(b1)
    b3[1] = dense(b2, weight[1, 5], bias[1])
    """

    ops: tuple[Op, ...]
    layers: dict[str, Layer]
    parameters: Parameters
    memory: Array
    loss: Loss
    heads: dict[str, str]

    @cached_property
    def widths(self) -> tuple[int, ...]:
        """That of each buffer."""
        return self.ops[0].sources[0].width, *(op.target.width for op in self.ops)

    @cached_property
    def _ops_by_layer(self) -> list[tuple[Op, ...]]:
        """For each of the network's layers. The last op is that layer's own."""
        return [tuple(ops) for _, ops in groupby(self.ops, lambda op: op.position)]

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """That of all tensors and buffers."""
        return self.memory.dtype

    @cached_property
    def calls_python(self) -> bool:
        """Whether it has a layer of your own."""
        return any(op.type is PYTHON for op in self.ops)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.ops))
