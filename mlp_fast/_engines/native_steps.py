"""An optimizer and its state, as the kernels take them for whole steps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.arrays import Array, Rows
from .._data.dataset import Dataset
from .._optimizers import kernel_settings
from .._optimizers.soap import SOAP
from .._optimizers.state import TrainingState
from .._program.ops import Program
from .averaging import iterate_in_place
from .compiled_segments import CompiledSegment

if TYPE_CHECKING:
    from .extension import NativeProgram


def step_settings(program: Program, state: TrainingState, x: Rows) -> dict[str, Any] | None:
    """None if the kernels cannot make steps with this optimizer on such rows."""
    optimizer = state.optimizer
    if optimizer is None or (settings := kernel_settings(optimizer)) is None:
        return None
    if optimizer.average is not None:
        settings["average"] = optimizer.average
    if isinstance(optimizer, SOAP):
        if not isinstance(x, np.ndarray) and not optimizer._updates_rows_apart(program.parameters[0]):
            return None  # a table has no gradient in memory to rotate
        settings["rotations"] = optimizer._rotations(program.parameters, state.arrays)
    return settings


@contextmanager
def working_arrays(
    program: Program, whole: CompiledSegment, state: TrainingState, x: Rows
) -> Iterator[tuple[NativeProgram, Any, tuple[Array, ...]]]:
    """As `CompiledSegment.training_on`. An average follows the moments."""
    with (
        iterate_in_place(program, state, x) as average,
        whole.training_on(x, (*state.moments, average.mean) if average else state.moments) as working,
    ):
        yield working


def averaged_step(program: Program, state: TrainingState, take: Callable[..., float | None], *given: Any) -> Any:
    with iterate_in_place(program, state, given[0]):
        return take(*given)


def between_refreshes(
    train: Callable[[Dataset, Array], Array],
    program: Program,
    state: TrainingState,
    dataset: Dataset,
    batch: int,
    rates: Array,
) -> Array:
    """SOAP's steps, in runs between which Python finds new bases."""
    optimizer, done = state.optimizer, 0
    assert isinstance(optimizer, SOAP)
    records: list[Array] = []
    while done < len(rates) and (not records or np.isfinite(records[-1]).all()):
        steps = optimizer._steps_to_refresh(int(state.count[0]))
        records.append(train(dataset.part(slice(done * batch, (done + steps) * batch)), rates[done : done + steps]))
        done += steps
        if records[-1].shape[1] == steps:
            optimizer._refresh(program.parameters._learning(), state.arrays)
    return np.hstack(records)
