"""Telling built-in layers from those that only look like them."""

from collections.abc import Collection

from ..layers.base import Layer


def built_in_name(part: object) -> str | None:
    """The class name of a built-in layer or loss. A subclass may compute anything, so it has none."""
    return type(part).__name__ if type(part).__module__.startswith("mlp_fast.") else None


def layer_name(index: int, layer: Layer, supported: Collection[str], target: str) -> str:
    name = built_in_name(layer)
    if name is None or name not in supported:
        raise TypeError(f"layers[{index}], {type(layer).__name__}, cannot be converted to {target}")
    return name
