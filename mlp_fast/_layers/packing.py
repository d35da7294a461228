"""How layers' arrays come to share one flat vector."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._data.arrays import Array
from .named_arrays import Gradients, NamedArrays

if TYPE_CHECKING:
    from .base import Layer

PADDING = 16  # the kernels may read one cache line past the parameters


class FlatVectors(NamedTuple):
    memory: Array  # all parameters, then all buffers, then padding
    gradient: Array  # as long as the parameters


def aligned_zeros(size: int, dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line."""
    spare = np.zeros(size + 16, dtype)
    start = -spare.__array_interface__["data"][0] % 64 // spare.itemsize
    return spare[start : start + size]


def pack(layers: Sequence[Layer], dtype: DTypeLike, input_major: bool = False) -> FlatVectors:
    """Move the layers' arrays into one flat vector, and leave the layers with views of it.

    With `input_major`, the very first lies in Fortran order.
    """
    offsets = [0]
    for layer in layers:
        offsets.append(offsets[-1] + sum(array.size for array in layer.parameters.values()))
    size = offsets[-1]
    buffers = sum(array.size for layer in layers for array in layer.buffers.values())
    values, gradient = aligned_zeros(size + buffers + PADDING, dtype), aligned_zeros(size, dtype)

    def views(arrays: dict[str, Array], vector: Array, start: int) -> dict[str, Array]:
        result = {}
        for name, array in arrays.items():
            order: Literal["C", "F"] = "F" if input_major and start == 0 else "C"
            result[name] = vector[start : start + array.size].reshape(array.shape, order=order)
            start += array.size
        return result

    flat, buffer_start = FlatVectors(values, gradient), size
    for layer, start in zip(layers, offsets, strict=False):
        own = vars(layer)
        moved: dict[int, tuple[Array, Array]] = {}  # holding the old array keeps its id from being reused
        for kind, first in (("parameters", start), ("buffers", buffer_start)):
            old = getattr(layer, kind)
            own[kind] = new = NamedArrays.of_views(views(old, values, first))
            new.update(old)
            moved |= {id(array): (array, new[name]) for name, array in old.items()}
        old, own["gradients"] = own.get("gradients", {}), Gradients.of_views(views(layer.parameters, gradient, start))
        moved |= {id(array): (array, own["gradients"][name]) for name, array in old.items() if name in layer.parameters}
        # A layer may also hold its arrays as attributes.
        own.update({name: moved[id(value)][1] for name, value in own.items() if id(value) in moved})
        layer._on_packed(flat, start)
        buffer_start += sum(array.size for array in layer.buffers.values())
    return flat
