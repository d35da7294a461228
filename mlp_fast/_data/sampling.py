"""Choosing rows so that no pattern in their order can bias the choice, as it would every n-th row."""

from functools import lru_cache

import numpy as np

from .arrays import Array

SMALL_SAMPLE = 4096  # up to this size a sample is kept, since drawing one takes longer than a small fit


def _draw(rows: int, most: int) -> Array:
    chosen = np.arange(rows) if rows <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    chosen.flags.writeable = False
    return chosen


_draw_once = lru_cache(16)(_draw)


def sample_rows(rows: int, most: int) -> Array:
    """The rising numbers of all rows, or of `most` at random. The same arguments give the same rows."""
    return (_draw_once if min(rows, most) <= SMALL_SAMPLE else _draw)(rows, most)


def ranks_within(strata: Array) -> tuple[Array, Array]:
    """Each entry's rank among those of its stratum, from 0, and that stratum's size."""
    order, sizes = np.argsort(strata, kind="stable"), np.bincount(strata)
    ranks = np.empty(len(strata), np.intp)
    ranks[order] = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks, sizes[strata]
