"""Samples of rows that no pattern in their order can bias, as it would every n-th row."""

from functools import lru_cache

import numpy as np

from .checks import Array


@lru_cache(16)
def sample_rows(rows: int, most: int) -> Array:
    """The rising numbers of all rows, or of `most` at random. The same arguments give the same rows."""
    chosen = np.arange(rows) if rows <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    chosen.flags.writeable = False
    return chosen
