"""The moving average of the weights.

Between steps a network holds the average, so whatever reads it gets that. The optimizer's own iterate takes its place
while steps are being made.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

from .._data.arrays import Array, Rows
from .._layers.packing import aligned_zeros
from .._optimizers.state import TrainingState
from .._program.ops import Program
from .lazy import first_table

AVERAGE, ITERATE = "average.mean", "average.iterate"  # among the optimizer's arrays
NO_AVERAGE = nullcontext()


class Average(NamedTuple):
    values: Array  # the network's
    mean: Array
    runs: list[slice]
    decay: float

    def update(self, step: int) -> None:
        """At first its memory is a ninth of the steps so far, so that the first weights are soon forgotten."""
        newest = max(1 - self.decay, 9 / (step + 8))
        for run in self.runs:
            self.mean[run] += newest * (self.values[run] - self.mean[run])


@contextmanager
def _swapped(average: Average, iterate: Array) -> Iterator[Average]:
    values, mean, runs, _ = average
    for run in runs:
        if (values[run] == mean[run]).all():
            values[run] = iterate[run]
        else:  # somebody has set or restored the weights, and training goes on from those
            mean[run] = values[run]
    try:
        yield average
    finally:
        for run in runs:
            iterate[run], values[run] = values[run], mean[run]


def iterate_in_place(program: Program, state: TrainingState, x: Rows) -> AbstractContextManager[Average | None]:
    """For steps on `x`. A table that they update lazily is left out: a rare row's average would lag far behind."""
    optimizer, values = state.optimizer, program.parameters.values
    if optimizer is None or optimizer.average is None:
        return NO_AVERAGE
    for name in {AVERAGE, ITERATE}.difference(state.arrays):
        state.arrays[name] = aligned_zeros(values.size, values.dtype)
        state.arrays[name][:] = values
    table = first_table(program, optimizer, x)
    first = 0 if table is None else table.values.size
    runs = [slice(max(run.start, first), run.stop) for run in program.parameters._learning().runs]
    return _swapped(Average(values, state.arrays[AVERAGE], runs, optimizer.average), state.arrays[ITERATE])
