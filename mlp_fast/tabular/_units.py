"""Finding the rows that are no independent draws: copies, and rows of one subject. Each such set is one unit."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..utils import Array, sample_rows
from ._categories import MAX_FLAGS

CHANCE = 0.05  # rows that would have this many twins by chance are separate draws
MANY_VALUES = 30
# Rows. More are of a place or a product, which new rows will have too, and the sooner if a column names it.
LARGEST_SUBJECT, LARGEST_NAMED = 64, 24
TRIED_TRAITS, TRIED_ROWS = 12, 20_000


class Feature(NamedTuple):
    values: Array  # numbers, or the codes of levels
    numeric: bool


def _hashed(*columns: Array) -> Array:
    """One number for each row, equal where the rows are."""
    mixed = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        mixed ^= column if column.dtype == np.uint64 else np.add(column, 0.0, dtype=np.float64).view(np.uint64)
        for _ in range(2):
            mixed ^= mixed >> np.uint64(31)
            mixed *= np.uint64(0x9E3779B97F4A7C15)
    return mixed


def _count(values: Array) -> int:
    ordered = np.sort(values)
    return 1 + int(np.count_nonzero((ordered[1:] != ordered[:-1]) & (ordered[:-1] == ordered[:-1])))


def _cells(*columns: Array) -> tuple[Array, Array, Array]:
    """For the sets of equal rows: the first row of each, the set of each row, and their sizes."""
    return np.unique(_hashed(*columns), return_index=True, return_inverse=True, return_counts=True)[1:]


def _conflicting(targets: Array, first: Array, cell: Array) -> Array:
    return np.bincount(cell, targets != targets[first][cell]) > 0


def _chance_twins(features: list[Feature], first: Array) -> Array:
    """How many twins each distinct row would have if the columns were drawn independently."""
    many, chance = max(MANY_VALUES, len(first) / 4), np.full(len(first), float(len(first)))
    seen, told_apart = np.zeros(len(first), np.uint64), 1
    counted = [(_cells(feature.values[first]), feature.numeric) for feature in features]
    for (_, cell, sizes), numeric in sorted(counted, key=lambda each: -len(each[0][2])):
        before, seen = told_apart, _hashed(seen, cell)
        told_apart = _count(seen) if before < len(first) else before
        # A coarse column that follows from the others, as a dummy does, is no further coincidence.
        if told_apart > before or (numeric and len(sizes) >= many):
            chance *= sizes[cell] / len(first)
    return chance


def _copies(features: list[Feature], targets: Array) -> Array | None:
    """A label that a row shares with its copies."""
    hashed, rows = _hashed(*(feature.values for feature in features)), len(targets)
    if _count(hashed) == rows:
        return None
    first, cell, sizes = _cells(hashed)
    conflicting = _conflicting(targets, first, cell)
    unlikely = _chance_twins(features, first) < CHANCE
    unlikely &= (sizes <= np.where(conflicting, LARGEST_SUBJECT, max(rows / 8, 8))) & (len(first) >= MANY_VALUES // 2)
    draws = np.arange(rows)
    if conflicting.any():  # the target is noisy, so it too may repeat more than chance allows
        _, draw, repeats = _cells(cell, targets)
        if _count(targets) >= max(MANY_VALUES, len(repeats) / 2):
            draws = np.where(repeats[draw] <= LARGEST_SUBJECT, draw, rows + draws)
        elif (times := np.gcd.reduce(repeats)) > 1 and len(repeats) >= MANY_VALUES:
            draws[np.argsort(draw, kind="stable")] = np.arange(rows) // times
    return np.where(unlikely[cell], -1 - cell, draws)


def _traits(anchor: Array, features: list[Feature]) -> list[Feature]:
    """The columns in which rows that share a value of `anchor` mostly agree, beyond chance."""
    rows = np.flatnonzero((_hashed(anchor) >> np.uint64(40)) % np.uint64(1 + len(anchor) // TRIED_ROWS) == 0)
    first, cell, sizes = _cells(anchor[rows])
    twins = np.flatnonzero((first[cell] != np.arange(len(rows))) & (sizes[cell] <= LARGEST_SUBJECT))[:2000]
    if len(twins) < min(len(rows) / 4, 2000) or not len(twins):
        return []
    one, twin = rows[twins], rows[first[cell[twins]]]
    stranger = np.random.default_rng(0).permutation(twin)

    def differing(values: Array, other: Array) -> float:
        return float(np.mean((values[one] != values[other]) & (values[one] == values[one])))

    return [each for each in features if differing(each.values, twin) < 0.5 * differing(each.values, stranger)]


def _anchors(features: list[Feature], counts: list[int], rows: int) -> Iterator[Array]:
    """Values that a subject's rows might share: the finest numbers that repeat, alone and then together."""
    places = [place for place, count in enumerate(counts) if features[place].numeric and 8 <= count < 0.8 * rows]
    places = sorted(places, key=lambda place: -counts[place])[:TRIED_TRAITS] if len(places) > 1 else []
    together, combinations = np.zeros(rows, np.uint64), 1
    for place in places:
        if counts[place] >= rows / LARGEST_SUBJECT:
            yield features[place].values
        if combinations < 100 * rows:
            together, combinations = _hashed(together, features[place].values), combinations * counts[place]
            if place != places[0] and combinations >= rows:
                yield together


def _subjects(features: list[Feature], counts: list[int], targets: Array) -> Array | None:
    """For rows that share several fine-grained numbers, as a customer's do, the number of their subject, or else -1."""
    for anchor in _anchors(features, counts, len(targets)):
        traits = _traits(anchor, features)
        if sum(trait.numeric for trait in traits) < 2:
            continue
        first, cell, sizes = _cells(*(trait.values for trait in traits))
        named = any(not trait.numeric and 2 * _count(trait.values) > len(first) for trait in traits)
        found = (sizes > 1) & (sizes <= (LARGEST_NAMED if named else LARGEST_SUBJECT))
        found &= _chance_twins(traits, first) < CHANCE / 10
        if sizes[found].sum() < len(targets) / 4:
            continue
        # Rows that were drawn one by one leave subjects scattered and of all sizes, and new rows will meet those
        # subjects again. Only a table that holds its subjects whole suggests that the next ones are new.
        adjacent = np.count_nonzero(np.diff(cell)) < 1.1 * len(first)
        alike = np.bincount(sizes).max() > 0.8 * len(first)
        # So does one whose many traits all but fix the target: its rows are next to copies.
        within = np.sum((targets - (np.bincount(cell, targets) / sizes)[cell]) ** 2) / (len(cell) - len(first))
        if adjacent or alike or within <= targets.var() * (0.1 if len(traits) > 3 else 0.01):
            return np.where(found[cell], cell, -1)
        break
    return None


def names_subjects(codes: Array, features: list[Feature]) -> bool:
    """Whether a category has many small levels, which several columns of numbers tell apart as well."""
    sizes = np.bincount(codes)
    if len(sizes) <= MAX_FLAGS or len(codes) > LARGEST_NAMED * len(sizes):
        return False
    rows = sample_rows(len(codes) - 1, TRIED_ROWS)
    rows = rows[codes[rows] == codes[rows + 1]]
    strangers = np.random.default_rng(0).permutation(rows)

    def distance(values: Array, other: Array) -> float:
        one, two = (np.nan_to_num(values[each].astype(np.float64), posinf=0, neginf=0) for each in (rows + 1, other))
        return float(np.quantile(np.abs(one / 2 - two / 2), 0.75))

    numbers = (values for values, numeric in features if numeric)
    return len(rows) > 0 and sum(distance(each, rows) < 0.5 * distance(each, strangers) for each in numbers) > 1


def _rounded(values: Array) -> Array:
    """Copies may have passed through float32 or a file."""
    return values.astype(np.float32) if values.dtype == np.float64 and not (np.abs(values) > 2**16).any() else values


def find(features: list[Feature], targets: Array) -> Array | None:
    """Each row's unit, or None if every row is its own. `targets` is (rows, columns)."""
    features = [feature._replace(values=_rounded(feature.values)) for feature in features]
    target, counts = _hashed(*_rounded(targets).T), [_count(feature.values) for feature in features]
    # Copies may have been given identifiers or row numbers of their own.
    content = [
        feature
        for feature, count in zip(features, counts, strict=True)
        if count < len(target) or (feature.numeric and (np.rint(feature.values) != feature.values).any())
    ]
    labels = _copies(content, target) if content else None
    if (subjects := _subjects(features, counts, targets[:, 0])) is not None:
        labels = np.where(
            subjects < 0, np.arange(len(target)) if labels is None else labels, 2 * len(target) + subjects
        )
    if labels is None or _count(labels) == len(labels):
        return None
    return np.unique(labels, return_inverse=True)[1]
