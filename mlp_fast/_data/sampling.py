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
    """Choose rows at random, so that no pattern in their order biases the choice.

    Parameters
    ----------
    rows : int
        How many there are.
    most : int
        How many are wanted.

    Returns
    -------
    ndarray of shape (min(rows, most),)
        Rising row numbers, read-only. The same arguments give the same rows.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.sample_rows(3, 100)
    array([0, 1, 2])
    """
    return (_draw_once if min(rows, most) <= SMALL_SAMPLE else _draw)(rows, most)


def ranks_within(strata: Array) -> tuple[Array, Array]:
    """Number the entries of each stratum.

    Parameters
    ----------
    strata : ndarray of shape (rows,)
        Integers from 0.

    Returns
    -------
    ranks : ndarray of shape (rows,)
        Each entry's place among those of its stratum, from 0.
    sizes : ndarray of shape (rows,)
        That stratum's size.

    Examples
    --------
    >>> import numpy as np
    >>> from mlp_fast import utils
    >>> utils.ranks_within(np.array([1, 0, 1]))
    (array([0, 0, 1]), array([2, 1, 2]))
    """
    order, sizes = np.argsort(strata, kind="stable"), np.bincount(strata)
    ranks = np.empty(len(strata), np.intp)
    ranks[order] = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks, sizes[strata]
