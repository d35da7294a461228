"""Choosing the fine trials, a round at a time, ever closer to the best."""

import math
from typing import NamedTuple

import numpy as np

from ..utils import Array
from . import _space, _surrogate
from ._space import Dimension, Range, Space
from ._trial import Outcome

# A short trial misjudges the rate either way, so the best coarse points are tried at these powers of ten times theirs.
RATE_SHIFTS = (0, 0.5, -0.5, 1, -1, 0)
SMALLEST_ROUND, LARGEST_ROUND = 4, 64
PARENTS, CANDIDATES = 4, 500
STEP, JUMP = 0.56, 0.3  # the largest deviation of a candidate from its parent; the chance of a new value from a list
TAIL = 0.005  # of a distribution, at each end, which may be unbounded
MARGIN = 0.05
MODELLED = 300  # trials of a stage, at most


class Ranked(NamedTuple):
    """The finished trials of a stage, best first."""

    positions: Array
    merits: Array


def rank(positions: Array, outcomes: dict[int, Outcome], trust_loss: bool) -> Ranked:
    """A score such as accuracy is noisy and often tied, so the rank of the loss counts as much, or else breaks ties."""
    from scipy.stats import norm, rankdata

    numbers = sorted(outcomes)
    values = np.array([(outcomes[number].score, -outcomes[number].validation_loss) for number in numbers])
    share = 0.5 if trust_loss else 0.5 / len(numbers)
    ranks = rankdata(np.nan_to_num(values, nan=-math.inf), axis=0) @ [1 - share, share]
    order = np.argsort(-ranks, kind="stable")
    return Ranked(positions[numbers][order], norm.ppf((ranks[order] - 0.5) / len(numbers)))


def _rates(space: Space) -> tuple[Array, Array] | None:
    """Positions all along the learning rate, and its logarithm at each."""
    dimension = space.get("learning_rate", [None])
    if isinstance(dimension, list) and not _space.are_numbers(dimension):
        return None
    shares = np.linspace(TAIL, 1 - TAIL, 1000)
    return shares, np.log10(np.clip(_space.at(dimension, shares), 1e-30, None))


def _scales(space: Space) -> Array:
    """How much a step along each key matters. The learning rate matters most, if it spans decades."""
    decades = 1 if (rates := _rates(space)) is None else np.clip(np.ptp(rates[1]), 1, 3)
    return np.array([decades if key == "learning_rate" else 1 for key in sorted(space)])


def _encoded(dimension: Dimension, shares: Array) -> Array:
    if isinstance(dimension, Range):
        return shares[:, None]
    index = _space.index(dimension, shares)
    if _space.are_numbers(dimension):
        return 0.8 * np.argsort(np.argsort(dimension))[index, None] / max(len(dimension) - 1, 1)
    return 0.45 * (index[:, None] == np.arange(len(dimension)))


def _features(space: Space, positions: Array, scales: Array) -> Array:
    keys = zip(sorted(space), positions.T, scales, strict=True)
    return np.hstack([scale * _encoded(space[key], shares) for key, shares, scale in keys])


def _untried(space: Space, tried: Array, positions: Array) -> Array:
    """Those that give new points, each once."""
    columns = zip(map(space.__getitem__, sorted(space)), np.vstack([tried, positions]).T, strict=True)
    values = [each.ppf(shares) if isinstance(each, Range) else _space.index(each, shares) for each, shares in columns]
    first = np.sort(np.unique(np.column_stack(values), axis=0, return_index=True)[1]) - len(tried)
    return positions[first[first >= 0]]


def _are_novel(space: Space, tried: Array, positions: Array) -> Array:
    """Which have a listed value that only short trials have tried, and that may yet overtake the others."""
    novel = np.zeros(len(positions), bool)
    for key, earlier, shares in zip(sorted(space), tried.T, positions.T, strict=True):
        if isinstance(values := space[key], list) and key != "learning_rate":
            novel |= ~np.isin(_space.index(values, shares), _space.index(values, earlier))
    return novel


def _first_round(space: Space, coarse: Ranked, count: int) -> Array:
    positions = coarse.positions.copy()
    if (rates := _rates(space)) is not None:
        shares, logarithms = rates
        column = positions[:, sorted(space).index("learning_rate")]
        for row, shift in enumerate(RATE_SHIFTS[: len(column)]):
            if shift:
                wanted = np.interp(column[row], shares, logarithms) + shift
                column[row] = shares[np.abs(logarithms - wanted).argmin()]
    return _untried(space, positions[:0], positions)[:count]


def _later_round(space: Space, coarse: Ranked, fine: Ranked, count: int, rng: np.random.Generator) -> Array:
    scales, parents = _scales(space), rng.choice(fine.positions[:PARENTS], CANDIDATES)
    steps = rng.normal(size=parents.shape) * rng.uniform(0.2, 1, (CANDIDATES, 1)) * STEP / scales
    jumps = (rng.random(parents.shape) < JUMP) & [isinstance(space[key], list) for key in sorted(space)]
    candidates = np.where(jumps, rng.random(parents.shape), (parents + steps).clip(TAIL, 1 - TAIL))
    if not len(candidates := _untried(space, fine.positions, candidates)):
        return _untried(space, fine.positions, rng.random(parents.shape))[:count]

    def modelled(stage: Ranked) -> tuple[Array, Array]:
        rows = slice(None, None, math.ceil(len(stage.merits) / MODELLED))
        return _features(space, stage.positions[rows], scales), stage.merits[rows]

    features, novel = _features(space, candidates, scales), _are_novel(space, fine.positions, candidates)
    return candidates[_surrogate.choose(modelled(coarse), modelled(fine), features, novel, count)]


def next_round(space: Space, coarse: Ranked, fine: Ranked | None, left: int, seed: int) -> Array:
    """The positions of `left` trials at most. They depend on finished rounds alone, and so not on the workers."""
    if not space:
        return np.zeros((left, 0))
    if fine is None:
        return _first_round(space, coarse, min(len(RATE_SHIFTS), math.ceil(left / 2)))
    done = len(fine.merits)
    count = min(left, max(SMALLEST_ROUND, done // 4), LARGEST_ROUND)
    positions = _later_round(space, coarse, fine, count, np.random.default_rng([seed, 4, done]))
    return positions if len(positions) else fine.positions[:count]  # a small space has run out of points


def widened(space: Space, reach: list[list[float]], positions: Array) -> list[list[float]]:
    """For each key, positions that mark out what the fine stage has covered."""
    marks = []
    for key, earlier, shares in zip(sorted(space), reach, positions.T, strict=True):
        ends = np.clip([shares.min() - MARGIN, shares.max() + MARGIN], 0, 1)
        marks.append([*earlier, *(ends if isinstance(space[key], Range) else shares).tolist()])
    return marks


def narrowed(space: Space, reach: list[list[float]]) -> Space:
    marks = dict(zip(sorted(space), map(np.array, reach), strict=True))
    return {key: _part(dimension, marks[key]) for key, dimension in space.items()}


def _part(dimension: Dimension, marks: Array) -> Dimension:
    if isinstance(dimension, Range):
        low, width = dimension.low, dimension.high - dimension.low
        return Range(dimension.distribution, float(low + marks.min() * width), float(low + marks.max() * width))
    return [dimension[index] for index in np.unique(_space.index(dimension, marks))]
