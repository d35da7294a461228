"""Levels as numbers: the common ones one by one, and all by their mean target."""

from dataclasses import dataclass

import numpy as np
import sklearn
from sklearn.model_selection import PredefinedSplit
from sklearn.preprocessing import TargetEncoder

from ..utils import Array
from ._reading.levels import UNSEEN

MAX_FLAGS = 48
MIN_UNITS = 2  # a level of one row and its copies, as an identifier is, teaches nothing


@dataclass
class Categories:
    flags: int  # how many levels, the most common, have a column of their own
    statistics: Array  # for each level, and last for any other; no columns if all levels have flags


def count_units(codes: Array, units: Array | None, levels: int) -> Array:
    """In how many independent units each level occurs. The last count is that of UNSEEN."""
    codes = codes % (levels + 1)
    if units is not None:
        codes = np.unique(units * (levels + 1) + codes) % (levels + 1)
    return np.bincount(codes, minlength=levels + 1)


def learn(
    names: list[str | None], codes: Array, targets: Array, units: Array | None, folds: Array, spelled: bool
) -> tuple[list[str | None], Categories, Array, Array]:
    """The levels worth keeping, the most common first, and their encoding. Then the training rows' codes among
    those, and their statistics, in which no target of a row's own fold has a part. A lone level is worth
    keeping only if it is `spelled` in several ways."""
    counts = count_units(codes, units, len(names))
    common = np.flatnonzero(counts[:-1] >= MIN_UNITS).tolist() if spelled or np.count_nonzero(counts) > 1 else []
    common.sort(key=lambda code: (-counts[code], names[code] or ""))
    renumbered = np.full(len(counts), UNSEEN)
    renumbered[common] = np.arange(len(common))
    levels = [names[code] for code in common]
    if len(levels) <= MAX_FLAGS:
        unused = np.zeros((len(codes), 0))
        return levels, Categories(len(levels), np.zeros((len(levels) + 1, 0))), renumbered[codes], unused
    statistics, training = [], []
    for target in targets.T.astype(np.float64):
        encoder = TargetEncoder(target_type="continuous", cv=PredefinedSplit(folds))
        with sklearn.config_context(transform_output="default", enable_metadata_routing=False):
            training.append(encoder.fit_transform(codes[:, None], target)[:, 0])
        means = np.full(len(counts), encoder.target_mean_)
        means[encoder.categories_[0]] = encoder.encodings_[0]
        statistics.append(means[[*common, UNSEEN]])
    # A training row sees how often its level occurs in the others, as a new row does.
    statistics.append(np.log1p(counts[[*common, UNSEEN]]))
    training.append(np.log(counts[codes]))
    flags = int(np.sum(counts[common[:MAX_FLAGS]] >= counts.sum() / 500))
    return levels, Categories(flags, np.column_stack(statistics)), renumbered[codes], np.column_stack(training)
