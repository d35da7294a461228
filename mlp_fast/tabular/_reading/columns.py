"""The reader of one column: its kind, its format and its levels."""

import dataclasses
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...utils import Array, sample_rows
from . import durations
from .amounts import Amounts
from .dates import Dates
from .frames import Cells
from .levels import UNSEEN, Levels, key_of, name_of, spelling_of

SAMPLE = 500  # values that speak for a column
CATEGORY = "category"
FORMATS: dict[str, type[Amounts | Dates]] = {kind.kind: kind for kind in (Amounts, Dates)}


class Reading(NamedTuple):
    """What a column says of each row."""

    numbers: Array | None  # seconds for dates; NaN for gaps
    codes: dict[str, Array]  # the place among the column's "levels" and its "spellings", for each that it has


@dataclass
class Column:
    name: str | int  # its place, in a table without names
    format: Amounts | Dates | None = None  # None for a category
    levels: list[str | None] = field(default_factory=list)  # None is the gap; numbers and dates may have some too
    spellings: list[str | None] = field(default_factory=list)  # of the levels that have several, such as Aa and aa
    readable: float = 1.0  # the share of training rows with a value or a level other than the gap
    left_out: str | None = None  # why

    def record(self) -> dict[str, Any]:
        """As plain data."""
        return {"name": self.name, "kind": self.format.kind if self.format else CATEGORY} | dataclasses.asdict(self)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Column:
        column = cls(**{name: value for name, value in record.items() if name != "kind"})
        column.format = None if record["kind"] == CATEGORY else FORMATS[record["kind"]](**record["format"])
        return column

    @cached_property
    def _levels(self) -> Levels:
        return Levels(self.levels)

    @cached_property
    def _spellings(self) -> dict[str | None, int]:
        return {spelling: code for code, spelling in enumerate(self.spellings)}

    def read(self, cells: Cells) -> Reading:
        if self.format and cells.index is not None and len(cells.values) > 2:
            sample = (cells.values[place] for place in sample_rows(len(cells.values), SAMPLE))
            self.format.check([value for value in sample if isinstance(value, str)])
        if not self.levels:
            return Reading(self.numbers(cells), {})
        values, index = cells.distinct()
        numbers = self.parse(values)
        values = self.tidy(values, numbers)
        codes = {"levels": np.array(list(map(self._levels.code, values)), np.intp)[index]}
        if self.spellings:
            found = [self._spellings.get(spelling_of(name_of(value)), UNSEEN) for value in values]
            codes["spellings"] = np.array(found, np.intp)[index]
        return Reading(None if numbers is None else numbers[index], codes)

    def numbers(self, cells: Cells) -> Array | None:
        if cells.index is None:
            dtype = cells.values.dtype.kind
            if isinstance(self.format, Amounts) and dtype != "M":
                return self.format.in_unit(cells.values) if dtype == "m" else cells.values
            if isinstance(self.format, Dates) and dtype == "M":
                return durations.typed_seconds(cells.values)
        values, index = cells.distinct()
        numbers = self.parse(values)
        return None if numbers is None else numbers[index]

    def parse(self, values: list[Any]) -> Array | None:
        return None if self.format is None else np.fromiter(map(self.format.read, values), np.float64, len(values))

    def tidy(self, values: list[Any], numbers: Array | None) -> list[Any]:
        """The values, with those that only this column's format explains written plainly: "$5" is the level 5."""
        if numbers is None:
            return values
        if isinstance(self.format, Dates):
            days = (numbers * 1e6).astype("M8[us]")
            return [value if np.isnat(day) else day.item() for value, day in zip(values, days, strict=True)]
        return [
            value if math.isnan(number) or (self.format.unit == "" and _is_numeral(value)) else number  # type: ignore[union-attr]
            for value, number in zip(values, numbers.tolist(), strict=True)
        ]

    def has_value(self, reading: Reading) -> Array:
        """Whether each row has a readable value, or a known level other than the gap."""
        found = np.False_ if reading.numbers is None else ~np.isnan(reading.numbers)
        if codes := reading.codes:
            return found | ((codes["levels"] != UNSEEN) & (codes["levels"] != self._levels.code(None)))
        return np.asarray(found)


def _is_numeral(value: Any) -> bool:
    return not isinstance(value, str) or not isinstance(key_of(value), str)
