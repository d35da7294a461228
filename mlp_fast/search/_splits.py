"""Which rows a trial trains on, and which it is scored on."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from ..utils import Array, check_integer, holdout_split
from ._labels import Labels, as_labels, distinct

type Split = tuple[Array, Array]  # the rows to train on, and those held out


class Splitter(Protocol):
    """One of scikit-learn's, such as KFold."""

    def split(self, X: Any, y: Any, groups: Any) -> Iterable[Split]: ...


type CV = int | Splitter | Iterable[tuple[Any, Any]]


def read_groups(groups: Any, rows: int) -> Array:
    """A number for each row's group. Without groups, each row is one."""
    if groups is None:
        return np.arange(rows)
    given = as_labels(groups)
    if given.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"groups must have one value for each row, {rows}, but its shape is {given.shape}")
    if len(names := distinct("groups", given)) < 2:
        raise ValueError("groups must name two groups at least")
    return Labels(names, renumbered=True).indices(given)


def _strata(groups: Array, classes: Array | None) -> Array:
    """Each group's rarest class, which most needs spreading out."""
    strata = np.zeros(groups.max() + 1, np.intp)
    if classes is not None:
        order = np.argsort(np.bincount(classes)[classes], kind="stable")
        strata[:] = classes[order[np.unique(groups[order], return_index=True)[1]]]
    return strata


def _split(held: Array) -> Split:
    return np.flatnonzero(~held), np.flatnonzero(held)


def holdout(fraction: float, groups: Array, classes: Array | None, seed: int) -> Split:
    strata = _strata(groups, classes)
    return _split(np.isin(groups, holdout_split(len(strata), fraction, None if classes is None else strata, seed)[1]))


def k_fold(count: int, groups: Array, classes: Array | None, seed: int) -> list[Split]:
    """Shuffled groups are dealt out class by class, the largest first."""
    sizes = np.bincount(groups)
    if check_integer("cv", count, 2) > len(sizes):
        raise ValueError(f"cv={count} needs as many {'rows' if sizes.max() == 1 else 'groups'}, not {len(sizes)}")
    order = np.lexsort((np.random.default_rng([seed, 1]).random(len(sizes)), -sizes, _strata(groups, classes)))
    folds = (np.argsort(order) % count)[groups]
    return [_split(folds == fold) for fold in range(count)]


def checked(pairs: Any, groups: Array) -> list[Split]:
    """The user's own splits, as row numbers."""
    if isinstance(pairs, str) or not isinstance(pairs, Iterable):
        raise TypeError(f"cv must be a number of folds, a splitter or pairs of row numbers, not {pairs!r}")
    rows, splits = np.arange(len(groups)), []
    for number, pair in enumerate(pairs):
        try:
            training, held = (rows[np.asarray(side)] if len(side) else rows[:0] for side in pair)
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(f"cv's split {number} is not a pair of lists of row numbers: {error}") from None
        if not len(training) or not len(held) or np.isin(held, training).any():
            raise ValueError(f"cv's split {number} needs rows to train on, and other rows to score")
        if np.isin(groups[held], groups[training]).any():
            raise ValueError(f"cv's split {number} has a group on both sides: use GroupKFold, or a number of folds")
        splits.append((training, held))
    if not splits:
        raise ValueError("cv gave no splits. A generator serves only once: pass a list")
    return splits
