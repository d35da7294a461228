"""Turning a list of layers into a chain: checked, initialised, and sharing one flat vector."""

import copy
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from .._layers.activations import Activation, Sigmoid
from .._layers.base import BuiltIn, FlatParameters, Layer, Weighted, pack
from .._layers.dense import Dense
from .._layers.dropout import Dropout
from .._layers.initializers import INITIALIZERS, Initializer
from .._losses import LOSSES
from .._losses.base import Loss
from .._losses.classification import BinaryCrossEntropy, CrossEntropy


def own(layers: Iterable[Layer]) -> tuple[Layer, ...]:
    """The layers themselves, but copies of any that are in use already."""
    if not isinstance(layers, Iterable):
        raise TypeError(f"layers must be a list of layers, not {layers!r}")
    owned: list[Layer] = []
    for index, layer in enumerate(layers):
        if not isinstance(layer, Layer):
            raise TypeError(f"layers[{index}] must be a layer, such as ReLU(), not {layer!r}")
        repeated = any(layer is earlier for earlier in owned)
        if repeated and (isinstance(layer, Weighted) or layer.parameters):
            raise ValueError(f"layers[{index}] appears twice, but weights cannot be shared")
        owned.append(copy.deepcopy(layer) if repeated or layer._in_network else layer)
    if not owned:
        raise ValueError("a network needs at least one layer")
    return tuple(owned)


def check_activation(activation: object) -> None:
    """The place after `sizes` is easily taken for that of the loss."""
    for each in activation if isinstance(activation, list | tuple) else [activation]:
        if isinstance(each, Loss) or (isinstance(each, str) and each in LOSSES):
            raise TypeError(f"{each!r} is a loss, not an activation: pass it as loss={each!r}")
        if not isinstance(each, Layer | Iterable):
            raise TypeError(f'activation must be a name, such as "relu", or a layer, such as ReLU(), not {each!r}')


def refuse_squashed_scores(layers: Sequence[Layer], loss: Loss) -> None:
    last = next((layer for layer in reversed(layers) if not isinstance(layer, Dropout)), None)
    if isinstance(last, Sigmoid) and isinstance(loss, BinaryCrossEntropy | CrossEntropy):
        raise ValueError(
            f"drop the last Sigmoid: {type(loss).__name__} takes raw scores and turns them into probabilities itself, "
            "and predict_proba gives those"
        )


def measure(layers: Sequence[Layer], dtype: DTypeLike) -> list[int]:
    """The width of the input, and of each layer's output."""
    known = [layer.inputs for layer in layers if layer.inputs is not None]
    if not known:
        raise ValueError("a network needs a layer that fixes its width, such as Dense")
    widths = known[:1]
    for index, layer in enumerate(layers):
        if layer.inputs not in (None, widths[-1]):
            raise ValueError(f"layers[{index}], {layer!r}, takes {layer.inputs} inputs but is given {widths[-1]}")
        if type(layer).forward is BuiltIn.forward:
            widths.append(layer.outputs if isinstance(layer, Weighted) else widths[-1])
            continue
        with np.errstate(all="ignore"):
            shape = np.shape(copy.deepcopy(layer).forward(np.ones((2, widths[-1]), dtype), training=False))
        if len(shape) != 2 or shape[0] != 2:
            raise ValueError(f"layers[{index}], {layer!r}, must return one row for each row, not shape {shape} for 2")
        widths.append(shape[1])
    return widths


def _suited(layers: Sequence[Layer], index: int) -> Initializer:
    for layer in layers[index + 1 :]:
        if isinstance(layer, Activation):
            return layer._initializer(first=not any(isinstance(each, Dense) for each in layers[:index]))
        if isinstance(layer, Dense):
            break
    return INITIALIZERS["glorot"]


def initialise(layers: Sequence[Layer], rng: "np.random.Generator", seed: int, dtype: DTypeLike) -> FlatParameters:
    for index, layer in enumerate(layers):
        if isinstance(layer, Dense) and "parameters" not in vars(layer):
            layer._draw(rng, _suited(layers, index), dtype)
        elif isinstance(layer, Dropout) and layer.seed is None:
            vars(layer)["seed"] = int(np.random.SeedSequence([seed, 2, index]).generate_state(1)[0])
    packed = pack(layers, dtype)
    for layer in layers:
        layer._in_network = True
    return packed
