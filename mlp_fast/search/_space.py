"""The values that a search may try: for each key, a list or a distribution."""

import itertools
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ..utils import Array, Versioned

MAX_TRIALS = 1_000_000
EDGE = 0.05  # the share of a range that counts as its edge

type Point = dict[str, Any]


class _Frozen(Protocol):
    def ppf(self, q: Any, /) -> Any: ...


class _RandomVariable(Protocol):
    def icdf(self, p: Any, /) -> Any: ...


type Distribution = _Frozen | _RandomVariable  # of scipy.stats, in its two styles


@dataclass(frozen=True)
class Range(Versioned):
    """The part of a SciPy distribution between two of its quantiles, as in a narrowed space.

    Parameters
    ----------
    distribution : scipy.stats distribution
        Continuous or discrete.
    low, high : float, default 0 and 1
        The quantiles.

    Examples
    --------
    >>> from scipy.stats import uniform
    >>> from mlp_fast.search import Range
    >>> Range(uniform(0, 10), 0.2, 0.5)
    2 to 5
    """

    distribution: Distribution
    low: float = 0.0
    high: float = 1.0

    def ppf(self, shares: ArrayLike) -> Array:
        """Find the values at some fractions of the range.

        Parameters
        ----------
        shares : array-like
            From 0 to 1.

        Returns
        -------
        ndarray
            Of the same shape. Integers, for a distribution of those.
        """
        values = self._quantiles(self.low + np.asarray(shares) * (self.high - self.low))
        return values.astype(np.int64) if self._is_whole and not (values % 1).any() else values

    def _quantiles(self, shares: Any) -> Array:
        inverse = getattr(self.distribution, "ppf", None) or self.distribution.icdf  # type: ignore[union-attr]
        # At exactly 0, a discrete distribution gives a value below its support.
        return np.asarray(inverse(np.clip(shares, 1e-15, 1 - 1e-15)))

    @property
    def _is_whole(self) -> bool:
        if not hasattr(self.distribution, "pmf") or hasattr(getattr(self.distribution, "dist", None), "pdf"):
            return False
        values = self._quantiles(np.linspace(0, 1, 33))
        return bool(np.isfinite(values).all() and not (values % 1).any() and self.distribution.pmf(values[16]) > 0)

    def support(self) -> tuple[float, float]:
        """Find the ends.

        Returns
        -------
        low, high : float
            The least value and the greatest.
        """
        low, high = self.ppf([0, 1]).tolist()
        return low, high

    def __repr__(self) -> str:
        return "{:.3g} to {:.3g}".format(*self.support())


type Dimension = Range | list[Any]
type Space = dict[str, Dimension]


def _dimension(key: str, values: Any) -> Dimension:
    if isinstance(values, Range):
        return values
    if hasattr(values, "ppf") or hasattr(values, "icdf"):
        if not np.isfinite(Range(values).support()).all():
            raise ValueError(f"space[{key!r}] is a distribution with invalid parameters")
        return Range(values)
    if isinstance(values, str) or not isinstance(values, Sequence | np.ndarray):
        raise TypeError(f"space[{key!r}] must be a list or a scipy.stats distribution; for one value, use [{values!r}]")
    if key == "hidden" and isinstance(values, tuple) and all(isinstance(each, numbers.Integral) for each in values):
        raise TypeError(
            f"space['hidden'] is ambiguous: write [{values}] for one network, or {list(values)} for several"
        )
    if len(values) == 0:
        raise ValueError(f"space[{key!r}] has no values")
    return values.tolist() if isinstance(values, np.ndarray) else list(values)


def parse(space: Mapping[str, Any]) -> Space:
    if not isinstance(space, Mapping) or not all(isinstance(key, str) for key in space):
        raise TypeError(f"space must be a dict from names to lists or distributions, not {space!r}")
    return {key: _dimension(key, values) for key, values in space.items()}


def are_numbers(values: list[Any]) -> bool:
    return all(isinstance(each, numbers.Real) and not isinstance(each, bool) for each in values)


def index(values: list[Any], shares: Array) -> Array:
    return (shares * len(values)).astype(int).clip(max=len(values) - 1)


def at(dimension: Dimension, shares: Array) -> list[Any]:
    if isinstance(dimension, Range):
        return dimension.ppf(shares).tolist()
    return [dimension[each] for each in index(dimension, shares)]


def points(space: Space, positions: Array) -> list[Point]:
    """A position is a row with a share from 0 to 1 of each key's range, the keys being sorted."""
    columns = {key: at(space[key], shares) for key, shares in zip(sorted(space), positions.T, strict=True)}
    return [{key: columns[key][row] for key in space} for row in range(len(positions))]


def draw(space: Space, count: int, rng: np.random.Generator) -> Array:
    """Random positions that cover each key evenly (a Latin hypercube)."""
    limit(count)
    return np.reshape([(rng.permutation(count) + rng.random(count)) / count for _ in space], (len(space), count)).T


def grid(space: Space) -> list[Point]:
    lists = [values for values in space.values() if isinstance(values, list)]
    if ranges := [key for key, values in space.items() if isinstance(values, Range)]:
        raise TypeError(f"a grid needs lists, but space[{ranges[0]!r}] is a distribution")
    limit(math.prod(map(len, lists)))
    return [dict(zip(space, values, strict=True)) for values in itertools.product(*lists)]


def limit(count: int) -> None:
    if count > MAX_TRIALS:
        raise ValueError(f"a search may have {MAX_TRIALS:,} trials at most, not {count:,}")


def probes(space: Space) -> Iterator[Point]:
    """Few points that hold every listed value, and values near both ends of every range."""
    columns = {
        key: values if isinstance(values, list) else values.ppf([0.5, 1e-4, 1 - 1e-4]).tolist()
        for key, values in space.items()
    }
    for row in range(max(map(len, columns.values()), default=1)):
        yield {key: column[row % len(column)] for key, column in columns.items()}


def edge(dimension: Dimension, value: Any) -> str | None:
    """Whether a number lies at the "low" or the "high" end of its dimension."""
    if isinstance(dimension, Range):
        low, high = dimension.ppf([EDGE, 1 - EDGE])
    elif are_numbers(dimension):
        low, high = min(dimension), max(dimension)
    else:
        return None
    return None if low == high else "low" if value <= low else "high" if value >= high else None
