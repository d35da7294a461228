"""A network's arrays as they were, to go back to."""

import numpy as np

from .._data.arrays import Array, Rows
from .._data.dataset import Dataset
from .._optimizers.base import Optimizer
from .._optimizers.state import TrainingState
from .lazy import first_table, rows_read
from .protocol import Engine


class Snapshot:
    """Of a table that is updated lazily on such an `x`, it copies only the rows that `keep_rows` announces."""

    def __init__(self, engine: Engine, optimizer: Optimizer, x: Rows) -> None:
        self.engine, self.optimizer, self.memory = engine, optimizer, engine.program.memory
        self.table = first_table(engine.program, optimizer, x)
        self.view = np.empty((0, 0)) if self.table is None else self.table._by_input(self.memory)
        self.others = self.memory[self.view.size :].copy()
        self.kept: list[tuple[Array | slice, Array]] = []  # the oldest first
        self.count = 0  # of their rows
        self.is_whole = self.table is None

    def keep_rows(self, dataset: Dataset) -> None:
        """Call it before training on these."""
        if self.table is None or self.is_whole:
            return
        if first_table(self.engine.program, self.optimizer, dataset.x) is not self.table:
            self._keep(slice(None), self.view.copy("K"))
            return
        rows = rows_read(self.table, dataset)
        if 8 * len(rows) > len(self.view):  # then many repeat
            is_read = np.zeros(len(self.view), bool)
            is_read[rows] = True
            rows = np.flatnonzero(is_read)
        self._keep(np.array(rows), self.engine.take_rows(self.view, rows))

    def extend_over(self, later: Snapshot) -> None:
        """Take over what was announced to a later one."""
        if self.table is None or self.is_whole:
            return
        for rows, values in later.kept if later.table else [(slice(None), self.table._by_input(later.others))]:
            self._keep(rows, values)

    def _keep(self, rows: Array | slice, values: Array) -> None:
        self.kept.append((rows, values))
        self.count += len(values)
        self.is_whole |= isinstance(rows, slice)
        if self.count > len(self.view) and not self.is_whole:  # which bounds the memory
            self._keep(slice(None), self.view.copy("K"))

    def restore(self) -> None:
        self.memory[self.view.size :] = self.others
        for rows, values in reversed(self.kept):
            self.view[rows] = values

    def untracked(self, state: TrainingState) -> list[Array]:
        """The values and the squared gradients, but for the table's: a lazy update itself tells if it overflows."""
        return [each[self.view.size :] for each in (self.memory, *state.moments[-1:])]
