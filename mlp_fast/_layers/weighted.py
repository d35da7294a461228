"""The built-in layers that have a weight, and most a bias."""

from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._data.arrays import Array, Rows
from .._program.tensors import Role
from .built_in import BuiltIn
from .named_arrays import Gradients, NamedArrays
from .packing import FlatVectors, pack


class Weighted(BuiltIn):
    """Its arrays come into being when first needed."""

    inputs: int
    outputs: int
    dtype: np.dtype[Any]

    _tensor_roles: ClassVar[dict[str, Role]] = {"weight": "gain", "bias": "bias"}
    _not_pickled = (*BuiltIn._not_pickled, "gradients")

    @classmethod
    def _example(cls, width: int) -> Self:
        return cls(width)  # type: ignore[call-arg]

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each parameter and buffer."""
        return {"weight": (self.outputs,), "bias": (self.outputs,)}

    def _create(self) -> None:
        """Set the first values."""
        self._adopt({"weight": np.ones(self.outputs), "bias": np.zeros(self.outputs)})

    def _adopt(self, arrays: dict[str, Array]) -> None:
        """They must be packed before the layer is used."""
        vars(self)["parameters"] = NamedArrays(
            {name: arrays.pop(name) for name in self._tensor_roles if name in arrays}
        )
        vars(self)["buffers"] = NamedArrays(arrays)

    def _created(self, name: str) -> Any:
        self._create()
        pack([self], self.dtype)
        return vars(self)[name]

    @cached_property
    def parameters(self) -> NamedArrays:
        return self._created("parameters")

    @cached_property
    def gradients(self) -> Gradients:
        return self._created("gradients")

    @cached_property
    def buffers(self) -> NamedArrays:
        return self._created("buffers")

    @property
    def weight(self) -> Array:
        """``parameters["weight"]``. Assigning to it writes into the array."""
        return self.parameters["weight"]

    @weight.setter
    def weight(self, values: ArrayLike) -> None:
        self.parameters["weight"] = values

    @property
    def bias(self) -> Any:
        """``parameters["bias"]``, of shape (outputs,), or None. Assigning to it writes into the array."""
        return self.parameters.get("bias")

    @bias.setter
    def bias(self, values: ArrayLike) -> None:
        self.parameters["bias"] = values

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings().items() if name != "dtype"}

    def _output_width(self, inputs: int) -> int:
        return self.outputs

    def _dtype_for(self, x: Rows) -> DTypeLike:
        return self.weight.dtype

    def _on_packed(self, flat: FlatVectors, offset: int) -> None:
        vars(self).pop("_lone_program", None)
        vars(self).update(_flat_placement=(flat, offset), dtype=flat.memory.dtype)

    def __setstate__(self, stored: dict[str, Any]) -> None:
        super().__setstate__(stored)
        if "parameters" in stored:
            pack([self], self.dtype)
