"""What `Network.step` does around an engine's step."""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from .._data.arrays import Array, as_finite, as_numeric, as_rows
from .._data.dataset import Dataset
from .._data.reader import DatasetReader
from .._engines.protocol import Engine, Outside
from .._errors import DivergenceError
from .._optimizers.base import Optimizer
from .._optimizers.bfgs import BFGS
from .._optimizers.schedules import Schedule
from .._optimizers.state import TrainingState

type StepData = tuple[Any, Any, Any, Any]  # x, y, the weights and the outside gradient, as the user gave them
type CheckedData = tuple[Dataset, Array | Outside | None]


def _as_gradient(reader: DatasetReader, rows: int, given: Any) -> Array:
    values = as_numeric("output_gradient", given)
    dy = as_rows("output_gradient", np.atleast_1d(values), reader.outputs)[0]
    if len(dy) != rows:
        raise ValueError(f"x has {rows} rows, but output_gradient has {len(dy)}")
    if reader.scaler is None or reader.scaler.output_gradient is None:
        return as_finite("output_gradient", dy, reader.dtype)
    return reader.standardized("output_gradient", reader.scaler.output_gradient, dy)


def read_step(reader: DatasetReader, x: Any, y: Any, weights: Any, output_gradient: Any) -> CheckedData:
    if output_gradient is None:
        y, weights = ([each] if np.isscalar(each) else each for each in (y, weights))  # of a lone row
        batch = reader.read(x, y, weights)
        return reader.weigh_as_given(batch, None, "sample_weight"), None
    if weights is not None:
        raise ValueError("sample_weight goes with y: multiply output_gradient by it yourself")
    batch, scaler = reader.read_inputs("x", x), reader.scaler
    checked = partial(_as_gradient, reader, batch.size)
    if not callable(output_gradient):
        return batch, checked(output_gradient)
    return batch, lambda scores: checked(output_gradient(scores if scaler is None else scaler.restore(scores)))


def refuse_line_searches(optimizer: Optimizer) -> None:
    if isinstance(optimizer, BFGS):
        raise ValueError("BFGS makes no single steps, but searches along a line: use fit, or pass another optimizer=")


def _continues(optimizer: Optimizer, last: Optimizer | None) -> bool:
    """One that is built anew for each step, perhaps at another rate, would otherwise never gather any momentum."""
    if optimizer is last:
        return True
    if last is None or type(optimizer) is not type(last):
        return False
    settings = vars(optimizer)
    if not (callable(optimizer.learning_rate) or callable(last.learning_rate)):
        settings = settings | {"learning_rate": last.learning_rate}
    try:
        return settings == vars(last)
    except ValueError:  # the user's own holds other arrays
        return False


def _scheduled_rate(state: TrainingState) -> float:
    rate = state.rates(1).item()
    state.refuse_spent_rate(rate, sys.maxsize)  # nobody has said how many steps will follow
    return rate


def checked_step(
    engine: Engine,
    state: TrainingState,
    optimizer: Optimizer,
    data: StepData,
    shortcut: Callable[..., float | None],
    read: Callable[[StepData], CheckedData],
) -> float:
    """A step with a schedule or another optimizer, or on data that the `shortcut` leaves to `read`."""
    refuse_line_searches(optimizer)
    (x, y, weights, output_gradient), loss, rate = data, None, None
    if _continues(optimizer, state.optimizer):
        state.optimizer = optimizer
        rate = _scheduled_rate(state)
        loss = shortcut(x, output_gradient if y is None else y, weights, y is None, rate)
    if loss is None:
        batch, outside = read(data)
        if rate is None:
            state.start(optimizer, engine.program.parameters)
            rate = _scheduled_rate(state)
        loss = engine.checked_step(batch, outside, rate, state)
    if isinstance(optimizer.learning_rate, Schedule) and y is not None and math.isfinite(loss):
        optimizer.learning_rate.observe(loss, state.schedule_memory)
    return loss


def diverge(loss: float, engine: Engine, state: TrainingState) -> NoReturn:
    what, kept = "the loss is not finite", "The weights have not changed."
    if math.isnan(loss):
        state.forget_arrays(engine.program.parameters)
        what, kept = "the update overflowed", "The weights are finite, and the optimizer's moments start again."
    raise DivergenceError(
        f"the step diverged: {what}. The learning rate is probably too high, or x or y need scaling; clip_norm may "
        f"help. {kept}"
    )
