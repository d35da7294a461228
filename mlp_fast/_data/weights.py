"""Weights of rows, of classes and of single targets."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._losses.base import Loss
from .arrays import Array, as_finite, as_numeric, require
from .frames import column_names


def as_weights(name: str, values: ArrayLike, count: int, each: str = "row") -> Array:
    """Check weights: finite, not negative, and one for each of `count`.

    Parameters
    ----------
    name : str
        What errors call it.
    values : array-like of shape (count,)
        What the user gave.
    count : int
        How many there must be.
    each : str, default "row"
        What errors say that they are for.

    Returns
    -------
    ndarray of shape (count,)
        In float64.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.as_weights("sample_weight", [1, 2], 2)
    array([1., 2.])
    """
    weights = as_numeric(name, values)
    if weights.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} must have one value for each {each}, {count}, but its shape is {weights.shape}")
    weights = as_finite(name, weights.reshape(count), np.float64)
    require(name, weights, weights >= 0, "is negative")
    return weights


def as_sample_weights(name: str, values: Any, y: Any, rows: int, loss: Loss, outputs: int) -> Array:
    """One for each row, as (rows,); or one for each of several targets, as (rows, columns)."""
    weights, columns = as_numeric(name, values), loss.target_width(outputs)
    if weights.ndim != 2 or weights.shape[1] == 1:
        return as_weights(name, weights, rows)
    if not loss.separable:
        fix = "use class_weight" if loss.classifies else "a loss of your own can say so by separable = True"
        raise ValueError(f"{name} has a weight for each output, but {loss!r} is no sum over single outputs: {fix}")
    if weights.shape not in ((rows, columns), (1, columns)):
        raise ValueError(
            f"{name} must have shape ({rows},), ({rows}, {columns}) or (1, {columns}), not {weights.shape}"
        )
    own, theirs = column_names(values), column_names(y)
    if own and theirs and set(own) == set(theirs):
        weights = weights[:, [own.index(each) for each in theirs]]
    weights = as_finite(name, weights, np.float64)
    require(name, weights, weights >= 0, "is negative")
    return np.broadcast_to(weights, (rows, columns))


def without_masked(y: Any, weights: Array) -> Any:
    """A target of no weight may be missing, and becomes 0. Among several, it may hold anything."""
    if weights.all() or not hasattr(y, "__len__") or hasattr(y, "tocsr"):
        return y
    try:
        given = np.ma.filled(y.astype(float), np.nan) if isinstance(y, np.ma.MaskedArray) else np.asarray(y)
    except ValueError:  # ragged, as the loss will say
        return y
    of_rows = given.ndim == 2 and weights.shape == given.shape[:1]  # each with several targets
    if not (of_rows or given.size == weights.size) or given.dtype.kind not in "ifO":
        return y
    masked = (weights[..., None] if of_rows else weights.reshape(given.shape)) == 0
    if weights.ndim == 1 and given.dtype.kind != "O":
        masked = masked & ~np.isfinite(given)  # the others still have a class
    return np.where(masked, 0, given)
