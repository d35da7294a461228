"""Sparse rows as two dense arrays, from which a peer takes a batch far more cheaply than from SciPy."""

from typing import Any, NamedTuple

import numpy as np


class Bags(NamedTuple):
    ids: Any  # (rows, the most non-zeros in a row)
    values: Any  # likewise; a shorter row is padded with zeros. None for an embedding's ids


def as_bags(x: Any) -> Bags:
    counts = np.diff(x.indptr)
    filled = np.arange(counts.max()) < counts[:, None]
    ids, values = np.zeros(filled.shape, x.indices.dtype), np.zeros(filled.shape, x.dtype)
    ids[filled], values[filled] = x.indices, x.data
    return Bags(ids, values)
