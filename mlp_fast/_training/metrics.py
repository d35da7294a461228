"""The metrics that `fit` knows by name. Higher is better."""

from collections.abc import Callable

import numpy as np

from .._data.arrays import Array
from .._losses.base import Loss
from .._losses.regression import Quantile


def accuracy(predicted: Array, y: Array, weights: Array | None) -> float:
    """The share of rows with the right class, or with all labels right that have a weight."""
    if weights is not None and weights.ndim == 2:
        right, weights = ((predicted == (y > 0.5)) | (weights == 0)).all(axis=1), weights.mean(axis=1)
    elif predicted.ndim == 2:
        right = (predicted == (y > 0.5)).all(axis=1)
    else:
        right = predicted == (y.argmax(axis=1) if y.shape[1] > 1 else np.ceil(y[:, 0] - 0.5))
    return float(np.average(right, weights=weights))


def r2(predicted: Array, y: Array, weights: Array | None) -> float:
    """The share of variance explained, averaged over the targets. A constant target gives 1 if met, else 0."""
    y, predicted = y.astype(np.float64), predicted.reshape(y.shape)
    if weights is not None:
        y[weights.reshape(len(y), -1) * np.ones_like(y) == 0] = 0  # they may be missing
    if weights is not None and weights.ndim == 2:
        y, predicted, weights = (each[:, weights.any(axis=0)] for each in (y, predicted, weights))
    error = np.average((predicted - y) ** 2, axis=0, weights=weights)
    variance = np.average((y - np.average(y, axis=0, weights=weights)) ** 2, axis=0, weights=weights)
    return float(np.mean(1 - np.divide(error, variance, out=np.sign(error), where=variance > 0)))


def metrics_for(loss: Loss) -> dict[str, Callable[[Array, Array, Array | None], float]]:
    """List the metrics that `Network.fit` knows by name for a loss.

    Parameters
    ----------
    loss : Loss
        The network's.

    Returns
    -------
    dict of str to callable
        Each is ``metric(predicted, y, weights)``, with y of shape (rows, columns). Higher is better.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> from mlp_fast import utils
    >>> list(utils.metrics_for(nn.MSE()))
    ['r2']
    """
    if isinstance(loss, Quantile) and len(loss.quantiles) > 1:
        return {}
    return {"accuracy": accuracy} if loss.classifies else {"r2": r2}
