"""The layers that a layer holds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from .._data.arrays import Array
from .base import Layer
from .built_in import is_built_in


def _layers_in(value: object, path: str, seen: set[int]) -> Iterator[tuple[str, Layer]]:
    if not isinstance(value, Layer | list | tuple | dict) or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Layer):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _layers_in(item, f"{path}.{key}", seen)


def _visit(layer: Layer, path: str, seen: set[int]) -> Iterator[tuple[str, Layer, dict[str, Layer]]]:
    children: dict[str, Layer] = {}
    holds_none = is_built_in(layer) and not getattr(layer, "_holds_layers", False)
    for name, value in () if holds_none else list(vars(layer).items()):
        if name not in layer._not_pickled:
            children.update(_layers_in(value, name, seen))
    yield path, layer, children
    for name, child in children.items():
        yield from _visit(child, f"{path}.{name}", seen)


def family_tree(layers: Sequence[Layer]) -> list[tuple[str, Layer, dict[str, Layer]]]:
    """Each layer with its path and its children, parents first.

    A layer has one parent. To a second holder, and to any holder of one of `layers`, it is a mere reference.
    """
    seen = set(map(id, layers))
    return [entry for index, layer in enumerate(layers) for entry in _visit(layer, f"layers.{index}", seen)]


def descendants(layer: Layer) -> dict[str, Layer]:
    """In a network, the layers that it holds at any depth, by their paths."""
    found: dict[str, Layer] = {}
    for path, child in (layer._held_layers or {}).items():
        found |= {path: child} | {f"{path}.{rest}": each for rest, each in descendants(child).items()}
    return found


@contextmanager
def redirected(layers: Iterable[Layer], method: str, instead: Callable[..., Array]) -> Iterator[None]:
    """Their holder's calls of this method go to `instead`, which gets the layer first."""
    changed = [each for each in layers if method not in vars(each)]
    for layer in changed:
        vars(layer)[method] = partial(instead, layer)
    try:
        yield
    finally:
        for layer in changed:
            vars(layer).pop(method, None)


def trace_instead(layer: Layer, x: Array, training: bool = False) -> Array:
    if not training:  # perhaps in another thread
        return type(layer).forward(layer, x, False)
    redirect = vars(layer).pop("forward")
    try:
        return layer.trace(x)
    finally:
        vars(layer)["forward"] = redirect


def backward_once(done: set[int], layer: Layer, *arguments: Array, **options: Array) -> Array:
    if id(layer) in done:
        raise ValueError(f"the backward of one {layer!r} is called twice for a batch, which would lose a gradient")
    done.add(id(layer))
    return type(layer).backward(layer, *arguments, **options)
