"""A network's arrays, each with its name, its role and its place in the flat vector."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import numpy as np

from .._data.arrays import Array

if TYPE_CHECKING:
    from .._layers.base import Layer

type Role = Literal["weight", "embedding", "bias", "gain", "parameter", "buffer", "constant"]
type Span = tuple[int, int, bool]  # start, stop, and whether penalties apply

PENALISED = ("weight", "embedding")


class Tensor(NamedTuple):
    """One named array of a network.

    Attributes
    ----------
    name : str
        Such as "layers.0.weight", or "layers.1.inner.0.bias" in a layer that another holds.
    role : {"weight", "embedding", "bias", "gain", "parameter", "buffer", "constant"}
        A "weight" is a dense layer's matrix, (outputs, inputs), and an "embedding" has a row for each id; those two
        are penalised. A "gain" scales one output, and a "parameter" is one of a layer of your own. The last two roles
        are not trained.
    values : ndarray
        The live array: writing into it changes the network.
    layer : Layer
        Whose it is.
    offset : int or None
        Where it starts in `Network.get_parameters()`, if it is trained.
    gradient : ndarray or None
        Of the same shape, if it is trained. It holds the batch's gradient during an optimizer's step.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> tensor = nn.Network.from_sizes([3, 5, 1]).program.parameters[2]
    >>> tensor.name, tensor.role, tensor.offset, tensor.shape
    ('layers.2.weight', 'weight', 20, (1, 5))
    """

    name: str
    role: Role
    values: Array
    layer: Layer
    offset: int | None = None
    gradient: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """That of `values`."""
        return self.values.shape

    def _within(self, vector: Array) -> Array:
        """Its part of a flat vector, laid out like its values."""
        run = vector[self.offset :][: self.values.size]
        return run.reshape(self.shape, order="C" if self.values.flags.c_contiguous else "F")

    def _by_input(self, vector: Array) -> Array:
        """The same with a row for each id, or for each of a dense layer's inputs."""
        return self._within(vector).T if self.role == "weight" else self._within(vector)

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.role}, shape={self.shape})"


class Parameters(tuple[Tensor, ...]):
    """A tuple of trained tensors, and the flat vectors that they are views of.

    Parameters
    ----------
    tensors : iterable of Tensor
        In the order of their offsets.
    values, gradient : ndarray of shape (n_parameters,)
        Of the whole network, kept as attributes. Each tensor lies in them in its own order, C or Fortran.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> parameters = nn.Network.from_sizes([3, 1]).program.parameters
    >>> [tensor.role for tensor in parameters], parameters.values.shape
    (['weight', 'bias'], (4,))
    """

    values: Array
    gradient: Array

    def __new__(cls, tensors: Iterable[Tensor], values: Array, gradient: Array) -> Self:
        self = super().__new__(cls, tensors)
        self.values, self.gradient = values, gradient
        return self

    def _learning(self) -> Parameters:
        if not any(tensor.layer.frozen for tensor in self):
            return self
        return Parameters((tensor for tensor in self if not tensor.layer.frozen), self.values, self.gradient)

    def _row_major(self, vector: Array) -> Array:
        """A flat vector as users and files have it. Only the first tensor can lie otherwise, and cause a copy."""
        if not self or self[0].values.flags.c_contiguous:
            return vector
        return np.concatenate([self[0]._within(vector), vector[self[0].values.size :]], axis=None)

    def _as_laid_out(self, vector: Array) -> Array:
        """The reverse."""
        if not self or self[0].values.flags.c_contiguous:
            return vector
        size = self[0].values.size
        return np.concatenate([vector[:size].reshape(self[0].shape).T, vector[size:]], axis=None)

    @cached_property
    def _spans(self) -> list[Span]:
        return _merged((each.offset or 0, each.values.size, each.role in PENALISED) for each in self)

    @cached_property
    def runs(self) -> list[slice]:
        """The parts of the flat vectors that these tensors fill, with neighbours joined."""
        return [slice(*span[:2]) for span in _merged((start, stop - start, False) for start, stop, _ in self._spans)]


def _merged(parts: Iterable[tuple[int, int, bool]]) -> list[Span]:
    """Join neighbours that are treated alike, and drop empty parts."""
    spans: list[Span] = []
    for start, size, penalised in parts:
        if spans and spans[-1][1:] == (start, penalised):
            spans[-1] = (spans[-1][0], start + size, penalised)
        elif size:
            spans.append((start, start + size, penalised))
    return spans
