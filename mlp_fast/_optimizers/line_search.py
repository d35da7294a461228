"""Finding a step length that meets the Wolfe conditions: the weak ones, which a kink can meet too."""

import math
from collections.abc import Callable
from typing import NamedTuple

from .._data.arrays import Array

DECREASE, CURVATURE = 1e-4, 0.9


class Trial(NamedTuple):
    length: float
    loss: float
    slope: float  # along the line
    point: Array
    gradient: Array
    penalty: float


def _cubic_minimum(first: Trial, second: Trial) -> float:
    """In units of the way from the first to the second; or NaN if the cubic through them has none."""
    mean = first.slope + second.slope - 3 * (second.loss - first.loss) / (second.length - first.length)
    square = mean * mean - first.slope * second.slope
    if not square >= 0 or not (divisor := second.slope - first.slope + 2 * math.sqrt(square)):
        return math.nan
    return 1 - (second.slope + math.sqrt(square) - mean) / divisor


def line_search(try_length: Callable[[float], Trial], start: Trial, length: float, attempts: int) -> Trial:
    """A trial that meets the conditions, or else the lowest that met the first of them. That may be `start`."""
    before, beyond = start, None  # the line still falls steeply at the one, and has risen again at the other
    for _ in range(attempts):
        trial, earlier = try_length(length), before
        finite = math.isfinite(trial.loss + trial.slope)
        lower = finite and trial.loss < before.loss and trial.loss <= start.loss + DECREASE * length * start.slope
        if lower and trial.slope >= CURVATURE * start.slope:
            return trial
        before, beyond = (trial, beyond) if lower else (before, trial)
        if beyond is None:
            factor = _cubic_minimum(earlier, before)
            length = earlier.length + (length - earlier.length) * (min(max(factor, 2), 10) if factor > 1 else 10)
            continue
        fraction = _cubic_minimum(before, beyond)
        length = before.length + (beyond.length - before.length) * (min(fraction, 0.9) if fraction > 0.1 else 0.1)
        if not before.length < length < beyond.length:
            break
    return before
