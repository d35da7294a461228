"""From a table to a float32 matrix: scaled and clipped numbers, then flags for gaps and levels."""

import dataclasses
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .. import FitWarning
from ..utils import Array, column_positions, row_blocks
from . import _categories
from ._categories import Categories
from ._reading import inference
from ._reading.amounts import Amounts
from ._reading.columns import Column, Reading
from ._reading.dates import Dates
from ._reading.frames import Table

CLIP = 3.0
DAY = 86_400
SIZEABLE_BATCH = 10
_PERIODS = (DAY, 7 * DAY, 365.2425 * DAY)
_ARRAYS = ("used", "centres", "scales", "gappy")


def _plain_spread(ordered: Array) -> tuple[float, float]:
    """The median, and the interquartile range or else about half the range."""
    places = (len(ordered) - 1) * np.array([0.25, 0.5, 0.75])
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    low, median, high = (np.where(below == above, below, below * (1 - places % 1) + above * (places % 1))).tolist()
    if high > low:
        return median, high - low
    others = np.unique(ordered[ordered != median])
    return median, float(np.quantile(np.abs(others / 2 - median / 2), 0.95, method="lower")) if len(others) else 0.0


def _spread(values: Array) -> tuple[float, float]:
    """A centre and a scale in which infinities have no say, nor a sentinel, however often it occurs."""
    ordered = np.sort(values[np.isfinite(values)].astype(np.float64, copy=False))
    if not len(ordered):
        return 0.0, 0.0
    above, below = np.searchsorted(ordered, ordered[0], "right"), np.searchsorted(ordered, ordered[-1])
    spread = _plain_spread(ordered)
    for rest in (ordered[:below], ordered[above:], ordered[above:below]):
        if len(rest) and spread[1] / 20 > rest[-1] / 2 - rest[0] / 2 > 0:
            return _plain_spread(rest)
    return spread


def _numbers(column: Column, numbers: Array | None, statistics: list[Array]) -> Iterator[Array]:
    """The numbers that a column gives, one array for each."""
    if numbers is not None:
        yield numbers
        if isinstance(column.format, Dates):
            yield from (numbers % period for period in _PERIODS)
    for each in statistics:
        yield from each.T


def _blame(error: Exception, name: str | int, table: Table) -> Exception:
    kind = TypeError if isinstance(error, TypeError) else ValueError
    return kind(f"column {name!r} of {table.name} cannot be read: {error}")


def read_for_training(table: Table, rows: Array | None, targets: Array) -> list[tuple[Column, Reading]]:
    """Each column's reader, and what it reads in all rows or in `rows`."""
    found = []
    for place in range(table.width):
        name = place if table.names is None else table.names[place]
        try:
            cells = table.cells(place)
            found.append(inference.infer(name, cells if rows is None else cells.take(rows), targets))
        except (OverflowError, TypeError, ValueError) as error:
            raise _blame(error, name, table) from None
    return found


def _why_left_out(column: Column, reading: Reading, grouped: bool) -> str:
    if not column.has_value(reading).any():
        return "it is empty"
    if not reading.codes or np.ptp(reading.codes["levels"]) == 0:
        return "it is constant"
    return "no level occurs in two groups of rows" if grouped else "no value repeats, as in an identifier or free text"


@dataclass
class Encoder:
    columns: list[Column]
    categories: list[dict[str, Categories]]  # of each column that is not left out: for "levels" and "spellings"
    # Each such column gives some numbers. Those that vary are used, and those that had gaps get a flag.
    used: Array
    centres: Array
    scales: Array
    gappy: Array

    @classmethod
    def learn(
        cls, read: list[tuple[Column, Reading]], targets: Array, units: Array | None, folds: Array
    ) -> tuple[Encoder, Array]:
        """The encoder, and the training matrix. `targets` has the columns whose means describe a level."""
        columns, encodings, readings, statistics, summaries = [], [], [], [], []
        for found, reading in read:
            names: dict[str, Any] = {}
            encoding, codes, described = {}, {}, []
            for view, given in reading.codes.items():
                names[view], known, renumbered, means = _categories.learn(
                    getattr(found, view), given, targets, units, folds, bool(found.spellings)
                )
                if names[view]:
                    encoding[view], codes[view] = known, renumbered
                    described.append(means)
            column, kept = dataclasses.replace(found, **names), Reading(reading.numbers, codes)
            summary = [(*_spread(each), np.isnan(each).mean()) for each in _numbers(column, kept.numbers, described)]
            column.readable = float(column.has_value(kept).mean())
            columns.append(column)
            if not encoding and not any(scale or 0 < gaps < 1 for _, scale, gaps in summary):
                column.left_out = _why_left_out(found, reading, units is not None)
                continue
            encodings.append(encoding)
            readings.append(kept)
            statistics.append(described)
            summaries += summary
        if not readings:
            reasons = "; ".join(f"{column.name!r}: {column.left_out}" for column in columns[:10])
            raise ValueError(f"X has no column to learn from. {reasons}")
        centres, scales, gaps = np.reshape(summaries, (-1, 3)).T
        used, gappy = np.flatnonzero(scales > 0), np.flatnonzero((gaps > 0) & (gaps < 1))
        self = cls(columns, encodings, used, centres[used], scales[used], gappy)
        return self, self._encode(readings, len(targets), statistics)

    @cached_property
    def names(self) -> list[str] | None:
        return [str(column.name) for column in self.columns] if isinstance(self.columns[0].name, str) else None

    @cached_property
    def width(self) -> int:
        flags = sum(each.flags for encoding in self.categories for each in encoding.values())
        return len(self.used) + len(self.gappy) + flags

    @cached_property
    def _kept(self) -> dict[int, Column]:
        return {place: column for place, column in enumerate(self.columns) if not column.left_out}

    @cached_property
    def _plain_places(self) -> Array | None:
        """Where the columns are, if all are numbers and nothing else."""
        plain = all(isinstance(column.format, Amounts) and not column.levels for column in self._kept.values())
        return np.array(list(self._kept)) if plain else None

    def _places(self, table: Table, owner: str) -> list[int]:
        """Where the table has each column that is read."""
        if self.names is None or table.names is None:
            if table.width != (width := len(self.columns)):
                raise ValueError(
                    f"{table.name} has {table.width} features, but {owner} is expecting {width} features as input."
                )
            return list(self._kept)
        return column_positions(table.name, table.names, [self.names[place] for place in self._kept])

    def transform(self, table: Table, owner: str) -> Array:
        places, array = self._places(table, owner), table.array
        if array is not None and array.dtype.kind in "biuf" and self._plain_places is not None:
            # The cells are the numbers, so a wide array need not be taken apart.
            matrix = np.zeros((table.rows, self.width), np.float32)
            for start, stop in row_blocks(table.rows, table.width):
                self._scale(array[start:stop].take(self._plain_places, axis=1).astype(np.float64), matrix[start:stop])
            for place in self._plain_places[np.isnan(array[:1, self._plain_places]).any(axis=0)]:
                _warn_if_unread(self.columns[place], Reading(array[:, place], {}), table)
            return matrix
        readings = []
        for place, column in zip(places, self._kept.values(), strict=True):
            try:
                readings.append(column.read(table.cells(place)))
            except (OverflowError, TypeError, ValueError) as error:
                raise _blame(error, column.name, table) from None
            _warn_if_unread(column, readings[-1], table)
        return self._encode(readings, table.rows)

    def _scale(self, numbers: Array, matrix: Array) -> None:
        count = len(self.used)
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = (numbers[:, self.used] - self.centres) / self.scales
        scaled[np.isnan(scaled)] = 0
        scaled = np.minimum(np.maximum(scaled, -1e9), 1e9)
        matrix[:, :count] = CLIP * scaled / np.sqrt(scaled * scaled + CLIP**2)
        if len(self.gappy):
            matrix[:, count : count + len(self.gappy)] = np.isnan(numbers[:, self.gappy])

    def _encode(self, readings: list[Reading], rows: int, statistics: list[list[Array]] | None = None) -> Array:
        """`statistics` are given for the training rows, whose own are cross-fitted."""
        matrix = np.zeros((rows, self.width), np.float32)
        for start, stop in row_blocks(rows, len(readings)):
            block, first_flag = slice(start, stop), len(self.used) + len(self.gappy)
            numbers: list[Array] = []
            for index, (column, (values, codes)) in enumerate(zip(self._kept.values(), readings, strict=True)):
                described = [each[block] for each in statistics[index]] if statistics else []
                for view, known in self.categories[index].items():
                    found = codes[view][block]
                    matrix[block, first_flag : first_flag + known.flags] = found[:, None] == np.arange(known.flags)
                    first_flag += known.flags
                    if known.statistics.size and not statistics:
                        described.append(known.statistics[found])
                numbers += _numbers(column, None if values is None else values[block], described)
            if numbers:
                self._scale(np.array(numbers, np.float64).T, matrix[block])
        return matrix

    def flatten(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """As plain data and named tensors."""
        tensors = {f"encoder.{name}": getattr(self, name) for name in _ARRAYS}
        for index, encoding in enumerate(self.categories):
            tensors |= {f"{view}.{index}": each.statistics for view, each in encoding.items()}
        flags = [{view: each.flags for view, each in encoding.items()} for encoding in self.categories]
        return {"columns": [column.record() for column in self.columns], "flags": flags}, tensors

    @classmethod
    def rebuild(cls, description: dict[str, Any], tensors: dict[str, Array]) -> Encoder:
        encodings = [
            {view: Categories(count, tensors[f"{view}.{index}"]) for view, count in flags.items()}
            for index, flags in enumerate(description["flags"])
        ]
        columns = list(map(Column.from_record, description["columns"]))
        return cls(columns, encodings, *(tensors[f"encoder.{name}"] for name in _ARRAYS))


def _warn_if_unread(column: Column, reading: Reading, table: Table) -> None:
    surprising = table.rows >= SIZEABLE_BATCH and (1 - column.readable) ** table.rows < 1e-3
    if surprising and not column.has_value(reading).any():
        wanted = f"a readable {column.format.kind}" if column.format else "a level that training had"
        message = f"no row of {table.name} has {wanted} in column {column.name!r}: see columns_ for how it is read"
        warnings.warn(message, FitWarning, stacklevel=5)
