"""A network as a description and named tensors, and back. docs/saving.md gives the format."""

import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .._data.arrays import Array
from .._data.scales import LOSS_POWERS, Scales
from .._data.settings import Precision, arguments_of, check_choice, check_dtype, check_integer
from .._layers.base import Layer
from .._layers.built_in import is_built_in
from .._layers.children import descendants, family_tree
from .._layers.dense import Dense
from .._layers.dropout import Dropout
from .._layers.packing import pack
from .._layers.weighted import Weighted
from .._losses import LOSSES
from .._losses.base import Loss
from .._optimizers import OPTIMIZERS
from .._optimizers.base import Optimizer
from .._optimizers.schedules import SCHEDULES, Schedule
from .._optimizers.state import TrainingState
from .._program.tensors import Parameters
from . import migrations

CHILD = "mlp_fast child"  # marks a layer among the arguments of its holder


class Contents(NamedTuple):
    """All that is stored of a network. A pickle holds these fields."""

    layers: Sequence[Layer]
    loss: Loss
    dtype: str
    seed: int
    precision: Precision
    input_names: list[str | int] | None
    standardize: bool
    scales: dict[str, Array]  # "x" and perhaps "y", each a row of centres and a row of scales; none until learned
    optimizer: Optimizer | None
    optimizer_state: dict[str, Array]
    training: dict[str, Any]


def _with_flat_vectors(convert: Callable[[Array], Array], arrays: dict[str, Array], size: int) -> dict[str, Array]:
    return {name: convert(each) if np.shape(each) == (size,) else each for name, each in arrays.items()}


def stored_optimizer_state(arrays: dict[str, Array], parameters: Parameters) -> dict[str, Array]:
    """What is stored does not depend on the order in which a tensor lies in memory."""
    return _with_flat_vectors(parameters._row_major, arrays, parameters.values.size)


def resume_training(contents: Contents, state: TrainingState, parameters: Parameters, layers: Sequence[Layer]) -> None:
    arrays = {}
    if contents.optimizer is not None:
        state.start(contents.optimizer, parameters)
        arrays = migrations.upgrade_optimizer_state(contents.training, contents.optimizer_state, parameters, layers)
    state.resume(contents.training, _with_flat_vectors(parameters._as_laid_out, arrays, parameters.values.size))


def stored_scales(scales: Scales | None) -> dict[str, Array]:
    if scales is None:
        return {}
    pairs = {"x": (scales.x_centres, scales.x_scales), "y": (scales.y_centres, scales.y_scales)}
    return {name: np.array(pair) for name, pair in pairs.items() if pair[0] is not None}


def restored_scales(contents: Contents, inputs: int, outputs: int) -> Scales | None:
    if not contents.scales:
        return None
    widths = {"x": inputs} if contents.standardize else {}
    if type(contents.loss) in LOSS_POWERS:
        widths["y"] = contents.loss.target_width(outputs)
    for name, pair in contents.scales.items():
        if pair.shape != (2, widths.get(name)) or not (np.isfinite(pair).all() and (pair[1] > 0).all()):
            raise ValueError(f"scales.{name} does not hold a centre and a positive scale for each column")
    return Scales._for_loss(contents.loss, outputs, contents.scales["x"], contents.scales.get("y"))


class UnknownNameError(ValueError):
    def __init__(self, name: str) -> None:
        super().__init__(f"the model uses {name}, which a file cannot hold: pass it as load(path, custom=[{name}])")
        self.name = name


def _describe(part: Any, paths: Mapping[int, str] = {}) -> dict[str, Any]:
    """The user's own classes are marked, so that one is never taken for a built-in of the same name."""
    name = type(part).__name__
    try:
        arguments = part.settings() if isinstance(part, Layer) else arguments_of(part)
    except AttributeError as error:
        raise TypeError(
            f"to be saved, {name} must keep its arguments as attributes of the same names: {error}"
        ) from None
    described = {"type": name, "custom": type(part).__module__.partition(".")[0] != "mlp_fast"}
    if isinstance(part, Optimizer):  # its constructor may hide some behind **options
        others = {key: value for key, value in vars(part).items() if key in part._checks and key not in arguments}
        described["assigned"] = _describe_settings(others, paths)
    return described | {"settings": _describe_settings(arguments, paths)}


def _describe_settings(given: dict[str, Any], paths: Mapping[int, str]) -> dict[str, Any]:
    settings = _with_layers_described(given, paths)
    if isinstance(rate := settings.get("learning_rate"), Schedule):
        settings["learning_rate"] = _describe(rate)
    elif callable(rate):
        settings["learning_rate"] = {"type": getattr(rate, "__name__", type(rate).__name__), "custom": True}
    return settings


def _with_layers_described(value: Any, paths: Mapping[int, str]) -> Any:
    """A layer may have been given its children as arguments."""
    if isinstance(value, Layer) and id(value) in paths:
        return {CHILD: paths[id(value)]} | _describe(value, paths)
    if isinstance(value, dict):
        return {key: _with_layers_described(each, paths) for key, each in value.items()}
    return [_with_layers_described(each, paths) for each in value] if isinstance(value, list | tuple) else value


def _describe_layer(layer: Layer) -> dict[str, Any]:
    held = descendants(layer)
    children = {
        path: {"frozen": bool(child.frozen)} | ({"seed": child.seed} if isinstance(child, Dropout) else {})
        for path, child in held.items()
    }
    paths = {id(child): path for path, child in held.items()}
    return _describe(layer, paths) | {"frozen": bool(layer.frozen), "children": children}


def flatten(contents: Contents) -> tuple[dict[str, Any], dict[str, Array]]:
    optimizer = None if contents.optimizer is None else _describe(contents.optimizer)
    description = {
        "dtype": contents.dtype,
        "precision": contents.precision,
        "seed": contents.seed,
        "input_names": contents.input_names,
        "standardize": contents.standardize,
        "layers": list(map(_describe_layer, contents.layers)),
        "loss": _describe(contents.loss),
        "training": contents.training | {"optimizer": optimizer},
    }
    tensors = {f"scales.{name}": pair for name, pair in contents.scales.items()}
    for name, array in contents.optimizer_state.items():
        if not isinstance(name, str) or not np.can_cast(np.asarray(array).dtype, np.float64):
            raise TypeError(f"cannot save the optimizer's state[{name!r}]: only arrays of real numbers, named by text")
        tensors[f"optimizer.{name}"] = np.asarray(array)
    for index, layer in enumerate(contents.layers):
        own = layer._program_tensors(f"layers.{index}.").values()
        tensors |= {each.name: each.values for each in own if each.role != "constant"}
    return description, tensors


class _Builder:
    def __init__(
        self, layer_types: Mapping[str, type[Layer]], custom: Iterable[Any], tensors: dict[str, Array]
    ) -> None:
        others = (*LOSSES.values(), *OPTIMIZERS.values(), *SCHEDULES)
        self.built_in: dict[str, Any] = {**layer_types, **{kind.__name__: kind for kind in others}}
        self.custom = {getattr(each, "__name__", type(each).__name__): each for each in custom}
        self.tensors = tensors
        self.children: dict[str, Layer] = {}  # those among the arguments of the layer in hand

    def build(self, description: dict[str, Any], base: type | None = None) -> Any:
        name = description["type"]
        if description["custom"] and name not in self.custom:
            raise UnknownNameError(name)
        kind = (self.custom if description["custom"] else self.built_in)[name]
        if "settings" not in description and base is None:
            return kind
        if not issubclass(kind, base or Schedule):
            raise TypeError(f"{name} is out of place")
        part = kind(**self.settings(description["settings"]))
        for key, value in self.settings(description.get("assigned", {})).items() if base is Optimizer else ():
            setattr(part, check_choice("setting", key, {each: each for each in part._checks}), value)
        return part

    def settings(self, described: dict[str, Any]) -> dict[str, Any]:
        settings = self.with_layers(described)
        if isinstance(settings.get("learning_rate"), dict):
            settings["learning_rate"] = self.build(settings["learning_rate"])
        return settings

    def with_layers(self, value: Any) -> Any:
        if isinstance(value, dict) and CHILD in value:
            if value[CHILD] not in self.children:
                self.children[value[CHILD]] = self.build(value, Layer)
            return self.children[value[CHILD]]
        if isinstance(value, dict):
            return {key: self.with_layers(each) for key, each in value.items()}
        return list(map(self.with_layers, value)) if isinstance(value, list) else value

    def take(self, name: str, shape: tuple[int, ...]) -> Array:
        tensor = self.tensors.pop(name)
        if tensor.shape != shape:
            raise ValueError(f"{name} has shape {tensor.shape}, not {shape}")
        return tensor

    def layer(self, index: int, description: dict[str, Any], dtype: np.dtype[Any]) -> Layer:
        self.children = {}
        layer, children = self.build(description, Layer), description["children"]
        self.fill(layer, f"layers.{index}", description, dtype)
        for path, child, _ in family_tree([layer])[1:]:
            if (path := path.removeprefix("layers.0.")) in children:
                self.fill(child, f"layers.{index}.{path}", children[path], dtype)
            elif isinstance(child, Dense) and child.seed is None:
                warnings.warn(f"the file has no weights for layers.{index}.{path}: they are new", stacklevel=6)
        return layer

    def fill(self, layer: Layer, path: str, description: dict[str, Any], dtype: np.dtype[Any]) -> None:
        layer.frozen = bool(description["frozen"])
        if isinstance(layer, Dropout) and "seed" in description:
            vars(layer)["seed"] = check_integer("seed", description["seed"], 0)
        if isinstance(layer, Weighted) and is_built_in(layer):  # nothing is allocated until the shapes agree
            layer._adopt({name: self.take(f"{path}.{name}", shape) for name, shape in layer._shapes().items()})
            return
        pack([layer], dtype)
        for arrays in (layer.parameters, layer.buffers):
            arrays.update({name: self.take(f"{path}.{name}", array.shape) for name, array in arrays.items()})


def take_all(tensors: dict[str, Array], prefix: str) -> dict[str, Array]:
    return {name.removeprefix(prefix): tensors.pop(name) for name in list(tensors) if name.startswith(prefix)}


def rebuild(
    description: dict[str, Any],
    tensors: dict[str, Array],
    layer_types: Mapping[str, type[Layer]],
    custom: Iterable[Any] = (),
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
    return Contents(
        layers=layers,
        loss=loss,
        dtype=dtype.name,
        seed=seed,
        precision=description.get("precision"),
        input_names=description.get("input_names"),
        standardize=description["standardize"],
        scales=take_all(tensors, "scales."),
        optimizer=optimizer,
        optimizer_state=take_all(tensors, "optimizer."),
        training=training,
    )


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
