"""Probabilities and intervals, from the scores of rows that their member did not train on."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, stdtrit

from ..utils import Array, sample_rows

MAX_SCORES = 1 << 20
ROWS_IN_A_BAND, BANDS = 300, 8
FEW_RESIDUALS, KEPT_RESIDUALS = 30, 2000


def _terms(scores: Array, floor: float) -> tuple[Array, Array]:
    """The first two terms of log(share - floor), which would undo label smoothing's floor under each share."""
    logs = scores - scores.max(axis=1, keepdims=True)
    logs -= np.log(np.exp(logs).sum(axis=1, keepdims=True))
    return logs, -floor / np.maximum(np.exp(logs), floor / 2 + 1e-30)


def calibrated(scores: Array, fit: Array) -> Array:
    """Scores whose softmax is calibrated. `fit` is the floor, a factor for each term, and a shift for each class."""
    first, second = _terms(scores, fit[0])
    return fit[1] * first + fit[2] * second + fit[3:]


def fit_softmax(scores: Array, classes: Array, weights: Array, smoothing: float) -> Array:
    sample = sample_rows(len(scores), max(1, MAX_SCORES // scores.shape[1]))
    scores, classes, weights = scores[sample].astype(np.float64), classes[sample], weights[sample]
    rows, count = scores.shape
    terms = np.array(_terms(scores, smoothing / count))
    # As if one more row had had any class, so that a perfect score on few rows does not mean certainty.
    wanted = ((classes[:, None] == np.arange(count)) * rows + 1 / count) / (rows + 1)
    weights, expected = weights / weights.mean(), np.append([1.0, 1.0], np.zeros(count))

    def loss(point: Array) -> tuple[float, Array]:
        logs = log_softmax(point[0] * terms[0] + point[1] * terms[1] + point[2:], axis=1)
        slope, offset = (np.exp(logs) - wanted) * weights[:, None], point - expected
        value = 0.5 * np.sum(offset**2) - np.einsum("i,ij,ij", weights, wanted, logs)
        return value / rows, (np.append(np.einsum("ij,kij", slope, terms), slope.sum(axis=0)) + offset) / rows

    # Rows that lack a class say nothing about how common any is.
    bounds = [(0.1, 10), (0, 10)] + [(None, None) if len(np.unique(classes)) == count else (0, 0)] * count
    return np.append(smoothing / count, minimize(loss, expected, jac=True, method="L-BFGS-B", bounds=bounds).x)


def fit_interval(predicted: Array, residuals: Array, weights: Array) -> tuple[Array, Array]:
    """How large residuals are at each prediction, as two rows, and their sorted sizes on that scale."""
    bands = np.array_split(np.argsort(predicted), np.clip(len(predicted) // ROWS_IN_A_BAND, 1, BANDS))
    spread = np.array([[predicted[band].mean(), np.abs(residuals[band]).mean()] for band in bands]).T.copy()
    spread[1] += 0.05 * spread[1].mean() + 1e-30
    sizes, count = np.abs(residuals) / np.interp(predicted, *spread), min(len(residuals), KEPT_RESIDUALS)
    return spread, np.quantile(sizes, (np.arange(count) + 0.5) / count, method="inverted_cdf", weights=weights)


def half_width(predicted: Array, spread: Array, sizes: Array, coverage: float) -> Array:
    """By the conformal rank, or by Student's t where a handful of residuals do not reach that far."""
    count = len(sizes)
    rank = int(np.ceil(coverage * (count + 1)))
    size = sizes[min(rank, count) - 1]
    if count < min(rank, FEW_RESIDUALS):
        size = max(size, stdtrit(count, 0.5 + coverage / 2) * np.sqrt(np.mean(sizes**2)))
    return size * np.interp(predicted, *spread)
