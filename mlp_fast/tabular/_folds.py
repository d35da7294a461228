"""Dealing rows into folds, so that a left-out row is as new to a member as the rows it will be asked about."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv

from ..utils import Array, ranks_within
from ._reading import levels
from ._reading.frames import Cells, as_array, factorize
from ._units import Feature, names_subjects

RUNS_IN_A_FOLD = 4
SIZEABLE_LEVEL = 8  # units; to spread out every rarer level would leave no runs

type Split = tuple[Array, Array]  # the rows to train on, and those left out


class Splitter(Protocol):
    """One of scikit-learn's, such as KFold."""

    def split(self, X: Any, y: Any, groups: Any) -> Iterable[tuple[Array, Array]]: ...


def read_groups(groups: Any, rows: int) -> Array:
    """A number for each row's group."""
    given = as_array(groups)
    if given.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"groups must have one value for each row, {rows}, but its shape is {given.shape}")
    if (gaps := pd.isna(given)).any():
        raise ValueError(f"groups[{np.argmax(gaps)}] is a gap: give that row a group, its own if need be")
    values, index = Cells.of(given.ravel()).distinct()
    return factorize([levels.spelling_of(levels.name_of(value)) for value in values])[1][index]


def _spread_out(folds: Array, strata: Array, count: int, excess: float, least: int, rng: np.random.Generator) -> None:
    """Deal again, one run to a fold, each stratum of `least` units of which a fold has `excess` over its share."""
    table = np.bincount(strata * count + folds, minlength=(strata.max() + 1) * count).reshape(-1, count)
    sizes = table.sum(axis=1)
    lopsided = (sizes >= least) & (table.max(axis=1) > np.ceil(sizes * (1 / count + excess) - 1e-9))
    if len(moved := np.flatnonzero(lopsided[strata])):
        turns = rng.integers(count, size=len(sizes))[strata[moved]]
        rank, size = ranks_within(strata[moved])
        folds[moved] = ((rank / size * count + 1e-9).astype(np.intp) + turns) % count


def is_sorted(values: Array) -> bool:
    values = values[~np.isnan(values)]
    rising, falling = np.count_nonzero(values[1:] > values[:-1]), np.count_nonzero(values[1:] < values[:-1])
    return bool(min(rising, falling) < 0.01 * max(rising, falling))


def is_serial(values: Array) -> bool:
    """Whether the values could count rows or time: most differ, and by whole or equal steps."""
    steps = np.diff(np.sort(values[np.isfinite(values)]).astype(np.float64).clip(-1e300, 1e300))
    if np.count_nonzero(steps) <= len(values) / 3:
        return False
    return bool(not (steps % 1).any() or np.ptp(steps) < 0.01 * steps.max())


def _sorting_keys(features: list[Feature], target: Array | None) -> Iterator[Array]:
    """The numbers other than time by which the rows are sorted. A long run of those is a range that a member misses."""
    for values, numeric in features:
        if numeric and is_sorted(values) and not is_serial(values):
            yield values
    if target is not None and is_sorted(target):
        yield target


def deal(
    units: Array | None,
    features: list[Feature],
    target: Array,
    classifies: bool,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Each row's fold, of at most `count`. `features` leaves out dates.

    Neighbouring rows are often of one subject or one day, so they go in runs, which costs shuffled rows nothing.
    """
    unit = np.arange(len(target)) if units is None else pd.factorize(units)[0]
    first = unit if units is None else np.unique(unit, return_index=True)[1]
    count = min(count, len(first))
    runs = count * min(RUNS_IN_A_FOLD, len(first) // count)
    run = np.arange(len(first)) * runs // len(first)
    folds = np.concatenate([rng.permutation(count) for _ in range(runs // count)])[run]
    for values, numeric in features:
        if not numeric and not names_subjects(values, features):
            if np.count_nonzero(np.diff(values)) < 1.5 * values.max() < len(values) * 0.75:  # sorted by this column
                _spread_out(folds, values[first], count, 0.4 / count, 2, rng)
            else:
                _spread_out(folds, values[first], count, 1 / 3, SIZEABLE_LEVEL, rng)
    for values in _sorting_keys(features, None if classifies else target):
        # Equal values stay in one band, so that a column of a few years is not cut up.
        _, value, sizes = np.unique(values[first], return_inverse=True, return_counts=True)
        bands = (np.cumsum(sizes) - sizes)[value] * 2 * runs // len(first)
        _spread_out(folds, bands, count, 1 / 3, 2, rng)
    if classifies:
        _spread_out(folds, target[first], count, 0.4 / count, 2, rng)
    if len(np.unique(folds)) < count:  # a handful of rows
        folds = np.arange(len(first)) % count
    return folds[unit]


def splits_of(folds: Array) -> list[Split]:
    return [(folds != fold, folds == fold) for fold in range(folds.max() + 1)]


def given_splits(cv: Any, x: Any, y: Array, groups: Array | None, kept: Array | None) -> list[Split]:
    """The splits of a scikit-learn splitter or of an iterable, as places among the `kept` rows."""
    place = np.arange(len(y))
    if kept is not None:
        place = np.where(np.isin(place, kept), np.searchsorted(kept, place), -1)
    splits = []
    for number, pair in enumerate(check_cv(cv).split(x, y, groups)):
        try:
            training, held = (rows[rows >= 0] for rows in (place[np.asarray(part)] for part in pair))
        except (IndexError, ValueError) as error:
            raise ValueError(f"split {number} of cv is not two lists of row numbers: {error}") from None
        if not len(training) or not len(held) or np.isin(held, training).any():
            raise ValueError(f"split {number} of cv must have some rows to train on, and others to leave out")
        splits.append((training, held))
    if not splits:
        raise ValueError("cv gave no splits: a generator serves for one fit only, so pass a list")
    return splits


def folds_of(splits: list[Split], rows: int) -> Array | None:
    """Each row's fold, if the splits leave out every row once."""
    held = np.concatenate([rows for _, rows in splits])
    if len(held) != rows or len(np.unique(held)) != rows:
        return None
    return np.repeat(np.arange(len(splits)), [len(rows) for _, rows in splits])[np.argsort(held)]
