"""What `standardize=True` converts for a given program, and the shortcuts that do so in native calls alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._data.arrays import BLOCK_VALUES, Array
from .._data.scales import LOSS_POWERS, ColumnMap, Scaler
from .._data.standardization import Standardization
from .._engines.protocol import NO_SHORTCUTS, NO_STEP, Engine
from .._layers.activations import Activation, ReLU, Softplus
from .._layers.dropout import Dropout
from .._layers.embedding import Embedding
from .._layers.piecewise_linear import PiecewiseLinear
from .._program.ops import Program

type Shortcut = Callable[[object], Array | None]


def standardization_for(program: Program) -> Standardization:
    """Where the user has built units into the layers, they stay."""
    layers = [ops[-1].layer for ops in program._ops_by_layer]
    first = next((each for each in layers if not isinstance(each, Embedding | Dropout)), None)
    last = next((each for each in reversed(layers) if not isinstance(each, Dropout)), None)
    inputs = np.full(program.widths[0], not isinstance(first, PiecewiseLinear))  # its edges are in the units of x
    if isinstance(layers[0], Embedding):
        inputs[layers[0]._id_columns] = False
    if type(program.loss) not in LOSS_POWERS:  # a user's subclass may compute anything
        return Standardization(inputs, None)
    if isinstance(last, Activation):  # its range is meant for y, and only that of "not negative" has no unit
        return Standardization(inputs, "scale" if isinstance(last, ReLU | Softplus) else None)
    return Standardization(inputs, "centre and scale")


def _between(inputs: ColumnMap, shortcut: Shortcut, restore: ColumnMap | None) -> Shortcut:
    array = np.ndarray

    def scaled(x: Any) -> Array | None:
        if type(x) is not array or x.size > BLOCK_VALUES:  # more go a block at a time
            return None
        result = shortcut(inputs(x))
        return result if restore is None or result is None else restore(result)

    return scaled


def _step(engine: Engine, scaler: Scaler, x: object, y: object, weights: object, summed: bool, rate: float) -> Any:
    of_y = scaler.output_gradient if summed else scaler.targets
    if engine.step is NO_STEP or (of_y and weights is not None):  # a target of no weight may hold anything
        return None
    return engine.step(scaler.inputs(x), of_y(y) if of_y else y, weights, summed, rate)


def shortcuts(engine: Engine, scaler: Scaler | None) -> tuple[dict[str, Shortcut], Callable[..., float | None]]:
    """The engine's shortcuts in the user's units, and what takes the place of its `step` if there are scales."""
    if scaler is None:
        return engine.shortcuts, NO_STEP
    if max(engine.program.ops[0].settings.get("levels", [0])) > 2**24:
        return NO_SHORTCUTS, NO_STEP  # once in float64, an id no longer shows that float32 may have rounded it
    scaled = {
        method: _between(scaler.inputs, engine.shortcuts[method], scaler.results.get(method))
        for method, nothing in NO_SHORTCUTS.items()
        if engine.shortcuts[method] is not nothing
    }
    return NO_SHORTCUTS | scaled, partial(_step, engine, scaler)
