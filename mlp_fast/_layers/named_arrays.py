"""A layer's named arrays. In a network they are views of one flat vector, and nothing may detach them from it."""

from collections.abc import Mapping
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from .._data.arrays import Array, as_numeric


class NamedArrays(dict[str, Array]):
    """Named arrays. Assigning to a name that exists writes into its array, so views of it stay true."""

    _views: dict[str, Array] | None = None  # once packed: all arrays, whether shown or withdrawn

    @classmethod
    def of_views(cls, views: dict[str, Array]) -> Self:
        arrays = cls(views)
        arrays._views = views
        return arrays

    def __setitem__(self, name: str, values: ArrayLike) -> None:
        array, held = as_numeric(name, values), (self._views or self).get(name)
        if held is None and self._views is not None:
            self._refuse(f"{name!r} cannot be added")
        if held is None:  # not copied if it can be helped, so that `pack` can follow an attribute that holds it too
            held = np.require(array, np.result_type(array, np.float32), "W")
        elif array.shape != held.shape:
            raise ValueError(f"{name} must have shape {held.shape}, not {array.shape}")
        elif array is not held:
            held[...] = array
        super().__setitem__(name, held)

    def update(self, *given: Any, **named: ArrayLike) -> None:
        for name, values in dict(*given, **named).items():
            self[name] = values

    def __ior__(self, other: Any) -> Self:  # type: ignore[misc,override]
        self.update(other)
        return self

    def setdefault(self, name: str, values: ArrayLike) -> Array:
        if name not in self:
            self[name] = values
        return self[name]

    def assign(self, arrays: Mapping[str, ArrayLike]) -> None:
        """Take the place of the whole dict."""
        for name in [name for name in self._views or self if name not in arrays]:
            del self[name]
        self.update(arrays)

    def __delitem__(self, name: str) -> None:
        if self._views is not None:
            self._refuse(f"{name!r} cannot be removed")
        super().__delitem__(name)

    def pop(self, name: str, *default: Any) -> Any:
        if name in self and self._views is not None:
            del self[name]
        return super().pop(name, *default)

    def popitem(self) -> tuple[str, Array]:
        name = next(reversed(self), "")
        return name, self.pop(name)

    def clear(self) -> None:
        self.assign({})

    def _refuse(self, change: str) -> NoReturn:
        raise ValueError(
            f"{change}: this layer's arrays are fixed as {list(self._views or ())}. Create them in its __init__, and "
            "set frozen to leave them out of training"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self._views or self),)


class Gradients(NamedArrays):
    """Empty while its arrays hold anything but a gradient, as they do after an optimizer's step."""

    def withdraw(self) -> None:
        dict.clear(self)

    def show(self) -> None:
        dict.update(self, self._views or {})

    def __delitem__(self, name: str) -> None:
        """A gradient that is taken away is zero."""
        (self._views or self)[name][...] = 0

    def __missing__(self, name: str) -> NoReturn:
        raise KeyError(f"there is no gradient for {name!r}: loss_and_gradient and backward leave one, and fit does not")
