"""Working out, from the training rows, how to read a column."""

import math
import re
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from ...utils import Array, sample_rows
from . import levels
from .amounts import Amounts, mixed_units, percent_among
from .columns import SAMPLE, Column, Reading
from .dates import Dates
from .frames import Cells

_COMPACT = re.compile(r"\d{7,8}|\d{14}|\d\d\.(?:19|20)\d\d")
FEW_VALUES = 48  # so few, or any that repeat, can serve as categories, whatever they are


def _share_read(form: Amounts | Dates, values: list[Any]) -> float:
    def reads(value: Any) -> bool:
        try:
            return not math.isnan(form.read(value))
        except ValueError:  # of this kind, though it is not clear which value
            return True

    return sum(map(reads, values)) / max(len(values), 1)


def _are_compact_dates(values: list[Any]) -> bool:
    """Such as 20200213 or 02.2020. Only one in 27 other numbers of that size is a valid date."""
    long = [value for value in values if _COMPACT.fullmatch(levels.name_of(value) or "")]
    return len(set(long)) >= 5 and _share_read(Dates.glance(long), long) * len(long) > 0.9 * len(values)


def _are_versions(values: list[Any]) -> bool:
    """Such as 3.9.12. Days would be padded with a zero, or take most values up to 31."""
    found = [parts for value in values if (parts := re.fullmatch(r"([1-9]\d?)\.(0|[1-9]\d?)\.\d\d?", str(value)))]
    return len(found) > 0.9 * len(values) and len({parts[1] for parts in found}) <= 12


def _typed_format(values: Array) -> Amounts | Dates:
    if values.dtype.kind in "mM":
        return Dates() if values.dtype.kind == "M" else Amounts(unit="s")
    sample = values[sample_rows(len(values), SAMPLE)].astype(np.float64)
    sample = sample[~np.isnan(sample)]
    if np.mean(sample > 1e6 if len(sample) else 0) > 0.9 and _are_compact_dates(sample.tolist()):
        return Dates.learn(sample.tolist(), np.unique(values.astype(np.float64)).tolist())
    return Amounts(percent=percent_among(sample))


def _format(values: list[Any], counts: Array) -> Amounts | Dates | None:
    """The format of most values or of most rows, so that neither one frequent word nor some rare ones hide it."""
    places = np.flatnonzero(~pd.isna(np.fromiter(values, object, len(values))) & (counts > 0))
    if not len(places):
        return Amounts()
    by_row = np.random.default_rng(0).choice(places, SAMPLE, p=counts[places] / counts[places].sum())
    chosen = places[sample_rows(len(places), SAMPLE)]
    present = {place for place in {*chosen, *by_row} if levels.key_of(levels.name_of(values[place])) is not None}
    sample, rows = ([values[place] for place in each if place in present] for each in (chosen, by_row))
    if _are_versions(sample):
        return None
    if units := mixed_units(sample):
        if len(places) <= max(FEW_VALUES, counts.sum() / 5):
            return None
        raise ValueError(f"its amounts are in different units, {' and '.join(units)}: convert them to one")
    for kind in (Dates,) if _are_compact_dates(sample) else (Amounts, Dates):
        form = kind.glance(sample)
        if _share_read(form, sample) > 0.5 or _share_read(form, rows) > 0.5:
            return kind.learn(sample, values)
    return None


def _is_rough(numbers: Array, target: Array) -> bool:
    """Whether the target differs between the values, and neighbours are hardly alike, as with postcodes."""
    _, codes, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    if len(counts) <= 8 or 2 * len(counts) > len(numbers):
        return False
    target = rankdata(target)  # or a few large targets would pass for roughness
    means = np.bincount(codes, target) / counts
    between = np.sum(counts * (means - target.mean()) ** 2) / (len(counts) - 1)
    within = np.sum((target - means[codes]) ** 2) / (len(target) - len(counts))
    steps = np.mean(np.diff(means) ** 2 / (1 / counts[1:] + 1 / counts[:-1]))
    return bool(steps > max(within * (1 + 5 / len(counts) ** 0.5), 0.2 * between))


def _has_codes(values: list[Any], index: Array, numbers: Array, targets: Array) -> bool:
    """Whether a column of numbers or dates held as text also needs levels."""
    counts, unread = np.bincount(index, minlength=len(values)), np.flatnonzero(np.isnan(numbers))
    words = levels.group([levels.name_of(values[place]) for place in unread], counts[unread])[1]
    sizes = np.sort(np.bincount(words, counts[unread]))[:-1]
    if sizes[sizes > 1].sum() >= 5:  # the flag for a gap cannot tell several words apart
        return True
    places = [place for place in sample_rows(len(values), SAMPLE) if isinstance(values[place], str)]
    if 2 * len(values) > len(index) or not places:
        return False
    if any(re.fullmatch(r"0\d+", values[place]) for place in places):
        return True
    read = ~np.isnan(numbers)
    # Versions 3.1 and 3.10 are one number.
    common = {(numbers[place], values[place].strip()) for place in places if counts[place] >= 5 and read[place]}
    if len(dict(common)) < len(common):
        return True
    rows = read[index]
    return any(_is_rough(numbers[index[rows]], target[rows]) for target in targets.T)


def _with_levels(column: Column, values: list[Any], index: Array) -> dict[str, Array]:
    """Give the column every level and every telling spelling. Rare ones are dropped once the folds are known."""
    names, counts = list(map(levels.name_of, values)), np.bincount(index, minlength=len(values))
    column.levels, level = levels.group(names, counts)
    codes = {"levels": level[index]}
    shared = np.flatnonzero((np.bincount(level) > 1)[level])
    rows: dict[str | None, list[int]] = {}
    for place in shared.tolist():
        rows.setdefault(levels.spelling_of(names[place]), []).append(place)
    common = {spelling: places for spelling, places in rows.items() if counts[places].sum() > 1}
    rivals = np.bincount([level[places[0]] for places in common.values()], minlength=len(column.levels))
    column.spellings = [spelling for spelling, places in common.items() if rivals[level[places[0]]] > 1]
    if column.spellings:
        spelled = np.full(len(values), levels.UNSEEN)
        for code, spelling in enumerate(column.spellings):
            spelled[common[spelling]] = code
        codes["spellings"] = spelled[index]
    return codes


def infer(name: str | int, cells: Cells, targets: Array) -> tuple[Column, Reading]:
    """The column's reader, and what it reads in these cells. `targets` is (rows, columns)."""
    if cells.index is None:
        column = Column(name, _typed_format(cells.values))
        return column, column.read(cells)
    values, index = cells.distinct()
    try:
        column = Column(name, _format(values, np.bincount(index, minlength=len(values))))
        numbers = column.parse(values)
    except ValueError as error:
        if not cells.categorical:
            raise ValueError(f"{error}. If its values are codes, give it a categorical dtype") from None
        column, numbers = Column(name), None
    if cells.categorical and numbers is not None and all(map(_is_code, values)):
        column, numbers = Column(name), None
    codes = {}
    if numbers is None or cells.categorical or _has_codes(values, index, numbers, targets):
        codes = _with_levels(column, column.tidy(values, numbers), index)
    return column, Reading(None if numbers is None else numbers[index], codes)


def read_amounts(cells: Cells) -> Array:
    """Cells that have to be numbers, with NaN for any that is not."""
    values, index = cells.distinct()
    form = Amounts.learn([values[place] for place in sample_rows(len(values), SAMPLE)], values)
    return np.array(list(map(form.read, values)))[index]


def _is_code(value: Any) -> bool:
    name = levels.name_of(value)
    return name is None or name.strip().lstrip("-").isdecimal()
