"""A network's loss in the units that scikit-learn reports."""

import numpy as np
from scipy.special import xlogy

from .. import MSE, Loss, Poisson
from ..utils import Array


def weighted_batch_means(values: Array, weights: Array | None, order: Array | slice, batch: int) -> float:
    """A per-row value averaged as an epoch's loss is: by weight within a batch, by rows across batches."""
    if weights is None:
        return float(values.mean())
    starts = np.arange(0, len(values), batch)
    sums, totals = (np.add.reduceat(each[order], starts) for each in (values * weights, weights))
    means = np.divide(sums, totals, out=np.zeros(len(starts)), where=totals > 0)
    return float(np.average(means, weights=np.diff(starts, append=len(values))))


def loss_units(loss: Loss, y: Array) -> tuple[float, Array | None]:
    """scikit-learn reports our loss times a factor, plus for each row a term that depends on y alone."""
    if type(loss) is Poisson:
        return 1.0, (xlogy(y, y) - y).sum(axis=1)
    return (1 / y.shape[1] if type(loss) is MSE else 1.0), None
