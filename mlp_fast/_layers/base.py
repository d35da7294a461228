"""What every layer has."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .._data.arrays import Array
from .._data.settings import arguments_of
from .._program.ops import PYTHON, Buffer, Builder
from .._program.tensors import Role, Tensor
from .._storage.pickles import pickle_state, unpickle_state
from .named_arrays import Gradients, NamedArrays
from .packing import FlatVectors

_DICTS = ("parameters", "buffers", "gradients")


class Layer:
    """The base of all layers. For your own, subclass it and write `forward` and `backward`.

    Layers that yours holds as attributes, alone or in lists, tuples and dicts, are its children. They are
    trained, saved and frozen with it; it calls their `forward` and `backward` itself.

    Attributes
    ----------
    parameters : dict of str to ndarray
        The arrays that are trained. Create them in ``__init__``: in a network none can be added or removed, and any
        assignment writes into the array that is there.
    gradients : dict of str to ndarray
        By the same names. They hold the gradient after `backward` or `Network.loss_and_gradient`, and the dict is
        empty after `Network.fit` or `Network.input_gradient`.
    buffers : dict of str to ndarray
        Arrays that are saved and restored, but not trained.
    frozen : bool
        Set it to keep the parameters and buffers out of training. Its children follow.
    inputs : int or None
        The width of the layer's input, if it needs a certain one.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> class Skip(nn.Layer):
    ...     def __init__(self, width):
    ...         self.width, self.dense = width, nn.Dense(width, width)
    ...     def forward(self, x, training=False):
    ...         return x + self.dense.forward(x, training)
    ...     def backward(self, dy):
    ...         return dy + self.dense.backward(dy)
    >>> nn.Network([nn.Dense(3, 4), Skip(4)]).n_parameters
    36
    """

    frozen = False
    inputs: int | None = None

    # These names are long, so that no user's subclass meets them.
    _tensor_roles: ClassVar[dict[str, Role]] = {}
    _not_pickled: ClassVar[tuple[str, ...]] = ("_held_layers", "_flat_placement")  # left out of copies and pickles
    _held_layers: dict[str, Layer] | None = None  # in a network: its children
    _flat_placement: tuple[FlatVectors, int]  # once packed: the flat vectors, and where its parameters start

    @cached_property
    def parameters(self) -> NamedArrays:
        return NamedArrays()

    @cached_property
    def gradients(self) -> Gradients:
        return Gradients()

    @cached_property
    def buffers(self) -> NamedArrays:
        return NamedArrays()

    def forward(self, x: Array, training: bool = False) -> Array:
        """Compute the output.

        Parameters
        ----------
        x : ndarray of shape (rows, inputs)
            A built-in layer also takes any array-like, and a lone row.
        training : bool, default False
            Only if True, keep what `backward` needs.

        Returns
        -------
        ndarray of shape (rows, outputs)
            The output.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward(x, training)")

    def backward(self, dy: Array) -> Array:
        """Set `gradients`, for the last call of `forward` with ``training=True``.

        Parameters
        ----------
        dy : ndarray of shape (rows, outputs)
            The loss's gradient at the output.

        Returns
        -------
        ndarray of shape (rows, inputs)
            Its gradient at the input.
        """
        raise NotImplementedError(f"{type(self).__name__} must define backward(dy)")

    def trace(self, x: Array) -> Array:
        """Compute as for a prediction, but keep what `backward` needs.

        Override it if your layer computes something else while training. Its children need no help.

        Parameters
        ----------
        x : ndarray of shape (rows, inputs)
            The input.

        Returns
        -------
        ndarray of shape (rows, outputs)
            The output.
        """
        return self.forward(x, training=True)

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments that rebuild this layer when it is loaded.

        Returns
        -------
        dict
            By default, the attributes that have the arguments' names.
        """
        return arguments_of(self)

    def __repr__(self) -> str:
        try:
            shown = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        except AttributeError:  # a user's layer need not keep its arguments
            shown = "..."
        return f"{type(self).__name__}({shown})"

    def __setattr__(self, name: str, value: object) -> None:
        """A dict of arrays, or an attribute that is the array of its name, is written into and never replaced."""
        if name in _DICTS:
            getattr(self, name).assign(value)
            return
        own = self.__dict__
        if type(held := own.get(name)) is np.ndarray and self._held_layers is not None:
            for arrays in (own["parameters"], own["buffers"]):
                if arrays.get(name) is held:
                    arrays[name] = value
                    return
        if name == "frozen" and self._held_layers is None and self.frozen and not value:
            from .children import family_tree

            for _, child, _ in family_tree([self])[1:]:  # a copy of a frozen holder has frozen children
                vars(child)["frozen"] = False
        super().__setattr__(name, value)
        if name == "frozen" and self._held_layers:
            for child in self._held_layers.values():
                child.frozen = bool(value)

    def __getstate__(self) -> dict[str, Any]:
        return pickle_state({name: value for name, value in vars(self).items() if name not in self._not_pickled})

    def __setstate__(self, stored: dict[str, Any]) -> None:
        own = vars(self)
        own.update(unpickle_state(stored)[0])
        for name in own.keys() & _DICTS:
            own[name] = (Gradients if name == "gradients" else NamedArrays)(own[name])

    def _on_packed(self, flat: FlatVectors, offset: int) -> None:
        vars(self)["_flat_placement"] = flat, offset

    def _program_tensors(self, prefix: str) -> dict[str, Tensor]:
        """Its own, and then those of its children."""
        tensors = {}
        if self.parameters:
            offset, gradients = self._flat_placement[1], self.gradients._views or {}
            for name, values in self.parameters.items():
                role = self._tensor_roles.get(name, "parameter")
                tensors[name] = Tensor(prefix + name, role, values, self, offset, gradients[name])
                offset += values.size
        for name, values in self.buffers.items():
            tensors[name] = Tensor(prefix + name, "buffer", values, self)
        for path, child in (self._held_layers or {}).items():
            tensors |= {f"{path}.{name}": each for name, each in child._program_tensors(f"{prefix}{path}.").items()}
        return tensors

    def _lower_to_ops(self, builder: Builder, x: Buffer, width: int) -> Buffer:
        """Add the ops that make an output of `width` from `x`."""
        return builder.add(PYTHON, self, (x,), width, {})
