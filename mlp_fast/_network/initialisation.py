"""The first weights of a network's layers, and the seeds of its dropouts."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from .._layers.activations import Activation
from .._layers.base import Layer
from .._layers.dense import Dense
from .._layers.dropout import Dropout
from .._layers.embedding import Embedding
from .._layers.initializers import INITIALIZERS, Initializer
from .._layers.residual import Residual


def _in_order(layers: Sequence[Layer]) -> Iterator[Layer]:
    """Each block is followed by its layers."""
    for layer in layers:
        yield layer
        yield from _in_order(layer.layers if isinstance(layer, Residual) else ())


def _suited(layers: Sequence[Layer], index: int) -> Initializer:
    for layer in layers[index + 1 :]:
        if isinstance(layer, Activation):
            return layer._initializer(first=not any(isinstance(each, Dense) for each in layers[:index]))
        if isinstance(layer, Dense):
            break
    return INITIALIZERS["glorot"]


def _scaled(draw: Initializer, factor: float) -> Initializer:
    return lambda rng, shape: factor * draw(rng, shape)


def _suggestions(layers: Sequence[Layer]) -> dict[int, Initializer]:
    """By the ids of the dense layers."""
    ordered = list(_in_order(layers))
    suggested = {id(each): _suited(ordered, index) for index, each in enumerate(ordered) if isinstance(each, Dense)}
    blocks = [each for each in ordered if isinstance(each, Residual)]
    for block in blocks:  # each adds to the variance, which would otherwise double from block to block
        for last in [each for each in block.layers if isinstance(each, Dense)][-1:]:
            suggested[id(last)] = _scaled(suggested[id(last)], 1 / math.sqrt(len(blocks)))
    return suggested


def initialise(layers: Sequence[Layer], held: Sequence[Layer], seed: int, rng: np.random.Generator) -> None:
    suggested = _suggestions(layers)
    for index, layer in enumerate([*layers, *held]):
        if isinstance(layer, Dense) and "parameters" not in vars(layer):
            layer._draw(rng, suggested.get(id(layer), INITIALIZERS["glorot"]))
        elif isinstance(layer, Embedding) and "parameters" not in vars(layer):
            layer._draw(rng)
        elif isinstance(layer, Dropout) and layer.seed is None:
            vars(layer)["seed"] = int(np.random.SeedSequence([seed, 2, index]).generate_state(1)[0])
