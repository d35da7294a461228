"""A Gaussian process that predicts how well a point will do in a full trial, from the trials so far."""

import math

import numpy as np

from ..utils import Array

# Merits are about standard normal, and a distance of 1 is about the width of a key's range.
COARSE_NOISE, FINE_NOISE = 0.3, 0.1  # variances
TREND = 0.5  # the variance of a slope
TRUST, DOUBT = 0.8, 0.3  # the mean and the variance of the factor by which coarse merits carry over
OPTIMISM = 2.0  # standard deviations


def _covariance(a: Array, b: Array) -> Array:
    """A Matérn 5/2 kernel, a plane and a constant."""
    from scipy.spatial.distance import cdist

    distance = math.sqrt(5) * cdist(a, b)
    return (1 + distance + distance**2 / 3) * np.exp(-distance) + TREND * a @ b.T + 1


def choose(
    coarse: tuple[Array, Array], fine: tuple[Array, Array], candidates: Array, novel: Array, count: int
) -> list[int]:
    """The candidates with the highest upper confidence bounds. Each stage is its features and its merits.

    A short trial is biased, so the coarse stage only gives a hint, whose weight the fine trials decide. The first
    choice is among the `novel` candidates, if there are any.
    """
    centre, known = coarse[0].mean(axis=0), len(fine[1])
    short, points = coarse[0] - centre, np.vstack([fine[0], candidates]) - centre
    weights = np.linalg.solve(_covariance(short, short) + COARSE_NOISE * np.eye(len(short)), coarse[1])
    hint = _covariance(points, short) @ weights
    hint -= hint[:known].mean()
    covariance = _covariance(points, points) + DOUBT * np.outer(hint, hint)
    gain = np.linalg.solve(covariance[:known, :known] + FINE_NOISE * np.eye(known), covariance[:known, known:])
    mean = TRUST * hint[known:] + (fine[1] - TRUST * hint[:known]) @ gain
    covariance = covariance[known:, known:] - covariance[known:, :known] @ gain
    chosen: list[int] = []
    for _ in range(min(count, len(candidates))):
        bound = mean + OPTIMISM * np.sqrt(covariance.diagonal().clip(0))
        if not chosen and novel.any():
            bound[~novel] = -math.inf
        chosen.append(best := int(bound.round(9).argmax()))  # so that rounding errors do not break ties
        # Its trial will settle the doubt around it, which sends the next choice elsewhere.
        covariance -= np.outer(covariance[best] / (covariance[best, best] + FINE_NOISE), covariance[best])
        mean[best] = -math.inf
    return chosen
