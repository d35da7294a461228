"""A column of categories as numbers: its common levels one by one, and all by their mean target."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from ..checks import Array
from .values import as_codes

MAX_FLAGS = 48
MIN_COUNT = 2  # a level seen once, as an identifier is, teaches nothing


@dataclass
class Categories:
    levels: list[str | None]  # the most common first; None is the gap
    flags: int  # how many of them have a column of their own
    statistics: Array  # for each level, and last for any other; no columns if all levels have flags

    @cached_property
    def _numbers(self) -> dict[str | None, int]:
        return {level: number for number, level in enumerate(self.levels)}

    def codes(self, values: Array) -> Array:
        return as_codes(values, self._numbers)


def learn(values: Array, targets: Array, seed: int) -> tuple[Categories, Array]:
    """Also gives the training rows' statistics, in which no row's own target has a part."""
    found: dict[str | None, int] = {}
    codes = as_codes(values, found, learn=True)
    counts, names = np.bincount(codes), list(found)
    common = sorted(np.flatnonzero(counts >= MIN_COUNT), key=lambda code: (-counts[code], names[code] or ""))
    levels = [names[code] for code in common]
    if len(levels) <= MAX_FLAGS:
        return Categories(levels, len(levels) * (len(names) > 1), np.zeros((len(levels) + 1, 0))), np.zeros(
            (len(codes), 0)
        )
    statistics, training = [], []
    for target in targets.T.astype(np.float64):
        encoder = TargetEncoder(target_type="continuous", cv=KFold(5, shuffle=True, random_state=seed))
        training.append(encoder.fit_transform(codes[:, None], target)[:, 0])
        statistics.append(np.append(encoder.encodings_[0][common], encoder.target_mean_))
    # A training row sees how often its level occurs in the others, as a new row does.
    statistics.append(np.log1p(np.append(counts[common], 0)))
    training.append(np.log(counts[codes]))
    flags = int(np.sum(counts[common[:MAX_FLAGS]] >= len(codes) / 500))
    return Categories(levels, flags, np.column_stack(statistics)), np.column_stack(training)
