"""A network as a description and named tensors, and back. docs/saving.md gives the format."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .._data.arrays import Array
from .._data.settings import arguments_of, check_dtype, check_integer
from .._layers.base import Layer, Weighted, pack
from .._losses import LOSSES
from .._losses.base import Loss
from .._optimizers import OPTIMIZERS
from .._optimizers.base import Optimizer
from .._optimizers.schedules import SCHEDULES, Schedule
from . import migrations


class Contents(NamedTuple):
    """All that is stored of a network. A pickle holds these fields."""

    layers: Sequence[Layer]
    loss: Loss
    dtype: str
    seed: int
    precision: str | None
    input_names: list[str | int] | None
    optimizer: Optimizer | None
    optimizer_state: dict[str, Array]
    training: dict[str, Any]


class UnknownNameError(ValueError):
    def __init__(self, name: str) -> None:
        super().__init__(f"the model uses {name}, which a file cannot hold: pass it as load(path, custom=[{name}])")
        self.name = name


def _describe(part: Any) -> dict[str, Any]:
    """The user's own classes are marked, so that one is never taken for a built-in of the same name."""
    name = type(part).__name__
    try:
        arguments = part.settings() if isinstance(part, Layer) else arguments_of(part)
    except AttributeError as error:
        raise TypeError(
            f"to be saved, {name} must keep its arguments as attributes of the same names: {error}"
        ) from None
    rate = arguments.get("learning_rate")
    if isinstance(rate, Schedule):
        arguments["learning_rate"] = _describe(rate)
    elif callable(rate):
        arguments["learning_rate"] = {"type": getattr(rate, "__name__", type(rate).__name__), "custom": True}
    return {"type": name, "custom": type(part).__module__.partition(".")[0] != "mlp_fast", "settings": arguments}


def flatten(contents: Contents) -> tuple[dict[str, Any], dict[str, Array]]:
    optimizer = None if contents.optimizer is None else _describe(contents.optimizer)
    description = {
        "dtype": contents.dtype,
        "precision": contents.precision,
        "seed": contents.seed,
        "input_names": contents.input_names,
        "layers": [_describe(layer) | {"frozen": bool(layer.frozen)} for layer in contents.layers],
        "loss": _describe(contents.loss),
        "training": contents.training | {"optimizer": optimizer},
    }
    tensors = {f"optimizer.{name}": np.asarray(array) for name, array in contents.optimizer_state.items()}
    for index, layer in enumerate(contents.layers):
        tensors |= {f"layers.{index}.{name}": array for name, array in (layer.parameters | layer.buffers).items()}
    return description, tensors


def save(path: str | os.PathLike[str], contents: Contents) -> None:
    from . import archive

    archive.write(path, *flatten(contents))


class _Builder:
    def __init__(self, layer_types: Mapping[str, Any], custom: Iterable[Any], tensors: dict[str, Array]) -> None:
        others = (*LOSSES.values(), *OPTIMIZERS.values(), *SCHEDULES)
        self.built_in = {**layer_types, **{kind.__name__: kind for kind in others}}
        self.custom = {getattr(each, "__name__", type(each).__name__): each for each in custom}
        self.tensors = tensors

    def build(self, description: dict[str, Any], base: type | None = None) -> Any:
        name = description["type"]
        if description["custom"] and name not in self.custom:
            raise UnknownNameError(name)
        kind = (self.custom if description["custom"] else self.built_in)[name]
        if "settings" not in description and base is None:
            return kind
        if not issubclass(kind, base or Schedule):
            raise TypeError(f"{name} is out of place")
        arguments = dict(description["settings"])
        if isinstance(arguments.get("learning_rate"), dict):
            arguments["learning_rate"] = self.build(arguments["learning_rate"])
        return kind(**arguments)

    def take(self, name: str, shape: tuple[int, ...]) -> Array:
        tensor = self.tensors.pop(name)
        if tensor.shape != shape:
            raise ValueError(f"{name} has shape {tensor.shape}, not {shape}")
        return tensor

    def layer(self, index: int, description: dict[str, Any], dtype: np.dtype[Any]) -> Layer:
        layer = self.build(description, Layer)
        layer.frozen = bool(description["frozen"])
        if isinstance(layer, Weighted) and not description["custom"]:  # nothing is allocated until the shapes agree
            layer._adopt(
                {name: self.take(f"layers.{index}.{name}", shape) for name, shape in layer.shapes().items()}, dtype
            )
            return layer
        pack([layer], dtype)
        for arrays in (layer.parameters, layer.buffers):
            arrays.update({name: self.take(f"layers.{index}.{name}", array.shape) for name, array in arrays.items()})
        return layer


def take_all(tensors: dict[str, Array], prefix: str) -> dict[str, Array]:
    return {name.removeprefix(prefix): tensors.pop(name) for name in list(tensors) if name.startswith(prefix)}


def rebuild(
    description: dict[str, Any], tensors: dict[str, Array], layer_types: Mapping[str, Any], custom: Iterable[Any] = ()
) -> Contents:
    builder, dtype = _Builder(layer_types, custom, tensors), check_dtype(description["dtype"])
    layers = [builder.layer(index, each, dtype) for index, each in enumerate(description["layers"])]
    if left := [name for name in tensors if name.startswith("layers.")]:
        raise ValueError(f"no layer takes {left}")
    training, optimizer = description["training"], None
    try:
        optimizer = training["optimizer"] and builder.build(training["optimizer"], Optimizer)
    except UnknownNameError as error:  # predictions do not need it
        training["missing"] = error.name
    loss, seed = builder.build(description["loss"], Loss), check_integer("seed", description["seed"], 0)
    state, names = take_all(tensors, "optimizer."), description.get("input_names")
    return Contents(layers, loss, dtype.name, seed, description.get("precision"), names, optimizer, state, training)


@contextmanager
def opened(path: str | os.PathLike[str], kind: str) -> Iterator[tuple[dict[str, Any], dict[str, Array]]]:
    """The description and the tensors of a file that holds a `kind`. Errors in reading them name the file."""
    from . import archive

    version, text, tensors = archive.read(path)
    try:
        description, tensors = migrations.upgrade_file(version, json.loads(text), tensors)
        if (found := description.get("kind", "network")) != kind:
            raise TypeError(f"it holds a {found}")
        yield description, tensors
    except UnknownNameError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{os.fspath(path)} does not describe a valid {kind}: {error!r}") from error
