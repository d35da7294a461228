"""A network's arrays as they were, to go back to."""

from .._data.arrays import Array, Rows
from .._data.dataset import Dataset
from .._program.ops import Program
from .base import Optimizer
from .lazy import first_table, rows_read
from .state import TrainingState


class Snapshot:
    """Of a table that is updated lazily on such an `x`, it copies only the rows that `keep_rows` announces."""

    def __init__(self, program: Program, optimizer: Optimizer, x: Rows) -> None:
        self.program, self.optimizer, self.table = program, optimizer, first_table(program, optimizer, x)
        self.start = 0 if self.table is None else self.table.values.size
        self.others = program.memory[self.start :].copy()
        self.kept: list[tuple[Array | slice, Array]] = []  # the oldest first
        self.count = 0  # of their rows

    def keep_rows(self, dataset: Dataset) -> None:
        """Call it before training on these."""
        if self.table is None or self.count >= len(view := self.table._by_input(self.program.memory)):
            return
        lazy = first_table(self.program, self.optimizer, dataset.x) is self.table
        if lazy and self.count + len(rows := rows_read(self.table, dataset)) < len(view):
            self.kept.append((rows, view.take(rows, axis=0) if view.flags.c_contiguous else view[rows]))
        else:
            self.kept.append((slice(None), view.copy("K")))
        self.count += len(self.kept[-1][1])

    def extend_over(self, later: Snapshot) -> None:
        """Take over what was announced to a later one."""
        if self.table is None or self.count >= len(self.table._by_input(self.program.memory)):
            return
        kept = later.kept if later.table is self.table else [(slice(None), self.table._by_input(later.others))]
        self.kept += kept
        self.count += sum(len(values) for _, values in kept)

    def restore(self) -> None:
        self.program.memory[self.start :] = self.others
        for rows, values in reversed(self.kept):
            assert self.table is not None
            self.table._by_input(self.program.memory)[rows] = values

    def untracked(self, state: TrainingState) -> list[Array]:
        """The values and the squared gradients, but for the table's: a lazy update itself tells if it overflows."""
        return [each[self.start :] for each in (self.program.memory, *state.moments[-1:])]
