"""From the ranks of short trials to a smaller space."""

import numpy as np

from ..utils import Array
from ._space import Dimension, Range, Space

BEST_SHARE = 0.2
MARGIN = 0.05


def narrow(space: Space, shares: dict[str, Array], ranking: list[int]) -> Space:
    """Keep the part of each dimension where the best trials lie. `ranking` lists the good trials, best first."""
    best = ranking[: max(3, round(BEST_SHARE * len(ranking)))]
    return {key: _narrowed(dimension, shares[key][best]) for key, dimension in space.items()}


def _narrowed(dimension: Dimension, best: Array) -> Dimension:
    if isinstance(dimension, Range):
        low, high = np.clip([best.min() - MARGIN, best.max() + MARGIN], 0, 1).tolist()
        width = dimension.high - dimension.low
        return Range(dimension.distribution, dimension.low + low * width, dimension.low + high * width)
    counts = np.bincount((best * len(dimension)).astype(int), minlength=len(dimension))
    return [value for value, count in zip(dimension, counts, strict=False) if 2 * count > counts.max()]
