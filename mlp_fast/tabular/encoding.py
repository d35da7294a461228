"""From a table to a float32 matrix: scaled and clipped numbers, then flags for gaps and categories."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .. import checks
from ..checks import Array
from . import categories
from .categories import Categories
from .frames import Table
from .values import CATEGORY, NUMBER, NUMERAL, TIME, as_floats, kind_of

CLIP = 3.0
DAY = 86_400
_PERIODS = np.array([DAY, 7 * DAY, 365.2425 * DAY])


def _spread(values: Array) -> tuple[float, float]:
    """The median, and the interquartile range or else half the range. Infinities have no say."""
    finite = values[np.isfinite(values)]
    if not len(finite):
        return 0.0, 0.0
    lowest, low, median, high, highest = np.quantile(finite, [0, 0.25, 0.5, 0.75, 1]).tolist()
    return median, high - low or highest / 2 - lowest / 2


@dataclass
class Encoder:
    names: list[str] | None
    kinds: list[str]
    categories: dict[int, Categories] = field(default_factory=dict)  # by column
    # Each column gives some numbers. Those that vary are used, and those that had gaps get a flag.
    used: Array = field(init=False)
    centres: Array = field(init=False)
    scales: Array = field(init=False)
    gappy: Array = field(init=False)

    @classmethod
    def learn(cls, table: Table, targets: Array, seed: int) -> tuple["Encoder", Array]:
        """The encoder, and the training matrix. `targets` has the columns whose means describe a category."""
        self, statistics = cls(table.names, []), {}
        columns = [table.column(index) for index in range(table.width)]
        for index, values in enumerate(columns):
            with self._blaming(index):
                self.kinds.append(CATEGORY if table.is_categorical(index) else kind_of(values))
                if self.kinds[-1] in (CATEGORY, NUMERAL):
                    self.categories[index], statistics[index] = categories.learn(values, targets, seed)
        summaries = [
            (*_spread(values), np.isnan(values).mean())
            for index, column in enumerate(columns)
            for values in self._numbers(index, column, statistics.get(index)).T
        ]
        centres, scales, gaps = np.reshape(summaries, (-1, 3)).T
        self.used, self.gappy = np.flatnonzero(scales > 0), np.flatnonzero((gaps > 0) & (gaps < 1))
        self.centres, self.scales = centres[self.used], scales[self.used]
        return self, self._encode(columns, table.rows, statistics)

    @cached_property
    def width(self) -> int:
        return max(1, len(self.used) + len(self.gappy) + sum(each.flags for each in self.categories.values()))

    def transform(self, table: Table, owner: str) -> Array:
        places = table.places(self.names, len(self.kinds), owner)
        if table.array is not None and table.array.dtype.kind in "biuf" and set(self.kinds) == {NUMBER}:
            matrix = np.zeros((table.rows, self.width), np.float32)
            for start, stop in checks.blocks(table.rows, table.width):
                self._scale(table.array[start:stop].astype(np.float64), matrix[start:stop])
            return matrix
        return self._encode([table.column(place) for place in places], table.rows, {})

    @contextmanager
    def _blaming(self, index: int) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError) as error:
            name = index if self.names is None else repr(self.names[index])
            held = f" as a {self.kinds[index]}" if index < len(self.kinds) else ""
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"column {name} of X cannot be read{held}: {error}") from None

    def _numbers(self, index: int, values: Array, statistics: Array | None = None) -> Array:
        if statistics is not None and self.kinds[index] == CATEGORY:
            return statistics
        numbers = as_floats(values, self.kinds[index])[:, None]
        more = numbers % _PERIODS if self.kinds[index] == TIME else statistics
        return numbers if more is None else np.hstack([numbers, more])

    def _scale(self, numbers: Array, matrix: Array) -> None:
        count = len(self.used)
        with np.errstate(over="ignore"):
            scaled = (numbers.take(self.used, axis=1) - self.centres) / self.scales
        scaled[np.isnan(scaled)] = 0
        scaled = np.minimum(np.maximum(scaled, -1e9), 1e9)
        matrix[:, :count] = CLIP * scaled / np.hypot(scaled, CLIP)
        if len(self.gappy):
            matrix[:, count : count + len(self.gappy)] = np.isnan(numbers[:, self.gappy])

    def _encode(self, columns: list[Array], rows: int, statistics: dict[int, Array]) -> Array:
        matrix = np.zeros((rows, self.width), np.float32)
        for start, stop in checks.blocks(rows, len(columns)):
            parts, first_flag = [], len(self.used) + len(self.gappy)
            for index, column in enumerate(columns):
                with self._blaming(index):
                    if (known := self.categories.get(index)) is None:
                        parts.append(self._numbers(index, column[start:stop]))
                        continue
                    codes = known.codes(column[start:stop])
                    described = statistics[index][start:stop] if statistics else known.statistics[codes]
                    parts.append(self._numbers(index, column[start:stop], described))
                matrix[start:stop, first_flag : first_flag + known.flags] = codes[:, None] == np.arange(known.flags)
                first_flag += known.flags
            self._scale(np.concatenate(parts, axis=1), matrix[start:stop])
        return matrix
