"""Noticing a column that gives the target away only because the file was sorted by it."""

import warnings

import numpy as np

from .. import FitWarning
from ..utils import Array, sample_rows
from . import _folds
from ._reading.columns import Column, Reading
from ._reading.dates import Dates

TRIED_ROWS = 10_000


def _counts_rows(values: Array) -> bool:
    """Whole numbers that differ and lie close, though the table may hold only some of the file's rows."""
    if values.dtype.kind == "b" or not np.isfinite(values).all() or (np.rint(values) != values).any():
        return False
    return len(values) / 3 < float(values.max()) - float(values.min()) < 10 * len(values) and _folds.is_serial(values)


def _sorts(counter: Array, target: Array, classifies: bool) -> bool:
    counter, order = np.unique(counter.astype(np.float64), return_index=True)
    steps = np.diff(target[order])
    if classifies:
        count = len(np.unique(target))
        return bool(1 < count <= len(order) / 10 and np.count_nonzero(steps) < count + len(order) / 200)
    if len(order) < 50 or not _folds.is_sorted(target[order]):
        return False
    slopes = steps / np.diff(counter)  # those of sorted draws are ragged, unlike a formula's
    return bool(np.median(np.abs(np.diff(slopes))) > 0.5 * np.median(np.abs(slopes)))


def warn_of_row_numbers(read: list[tuple[Column, Reading]], target: Array, classifies: bool) -> None:
    """It is no error, since the column may be a true clock."""
    rows = sample_rows(len(target), TRIED_ROWS)
    for column, (values, _) in read:
        if values is None or isinstance(column.format, Dates):
            continue
        if _counts_rows(values) and _sorts(values[rows], target[rows], classifies):
            warnings.warn(
                f"column {column.name!r} counts the rows, and in its order they are sorted by y, so it gives y away. "
                "Drop it if it is a row number or an identifier.",
                FitWarning,
                stacklevel=3,
            )
