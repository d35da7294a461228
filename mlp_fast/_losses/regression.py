"""Losses for values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._data.arrays import Array, require
from .._data.settings import check_number
from .base import Loss, safe_log, weighted_mean


def _quantiles(targets: Array, weights: Array | None, levels: float | Sequence[float]) -> Array:
    return np.quantile(targets, levels, axis=0, method="inverted_cdf", weights=weights)


@dataclass(frozen=True)
class MSE(Loss):
    """Half the squared error. Its name is "mse".

    Examples
    --------
    >>> import numpy as np, mlp_fast as nn
    >>> nn.MSE().evaluate(np.array([[3.0]]), np.array([[1.0]]))[0].round(3)
    array([2.])
    """

    name, separable = "mse", True

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        error = scores - targets
        return 0.5 * np.einsum("ij,ij->i", error, error), error

    def best_constant(self, targets: Array, weights: Array | None, outputs: int) -> Array:
        return weighted_mean(targets, weights)


@dataclass(frozen=True)
class Absolute(Loss):
    """The absolute error, which aims at the median. Its name is "absolute".

    Examples
    --------
    >>> import numpy as np, mlp_fast as nn
    >>> nn.Absolute().evaluate(np.array([[3.0]]), np.array([[1.0]]))[0].round(3)
    array([2.])
    """

    name, separable = "absolute", True

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        error = scores - targets
        return np.abs(error).sum(axis=1), np.sign(error)

    def best_constant(self, targets: Array, weights: Array | None, outputs: int) -> Array:
        return _quantiles(targets, weights, 0.5)


@dataclass(frozen=True)
class Huber(Loss):
    """Half the squared error up to an error of `delta`, and linear beyond. Its name is "huber".

    Parameters
    ----------
    delta : float, default 1
        Above 0.

    Examples
    --------
    >>> import numpy as np, mlp_fast as nn
    >>> nn.Huber(1).evaluate(np.array([[3.0]]), np.array([[1.0]]))[0].round(3)
    array([1.5])
    """

    name, separable = "huber", True
    delta: float = 1.0

    def __post_init__(self) -> None:
        vars(self)["delta"] = check_number("delta", self.delta, above=True)

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        error = scores - targets
        clipped = np.clip(error, -self.delta, self.delta)
        return (clipped * (error - 0.5 * clipped)).sum(axis=1), clipped

    def best_constant(self, targets: Array, weights: Array | None, outputs: int) -> Array:
        return _quantiles(targets, weights, 0.5)


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss. Its name is "quantile".

    Each column of y has one output for each quantile, side by side.

    Parameters
    ----------
    quantiles : float or sequence of float, default (0.5,)
        Each between 0 and 1.

    Examples
    --------
    >>> import numpy as np, mlp_fast as nn
    >>> nn.Quantile([0.1, 0.9]).evaluate(np.array([[0.0, 4.0]]), np.array([[1.0]]))[0].round(3)
    array([0.4])
    """

    name, separable = "quantile", True
    quantiles: Sequence[float] = (0.5,)

    def __post_init__(self) -> None:
        levels = np.ravel(self.quantiles).tolist()
        if not levels:
            raise ValueError("quantiles must not be empty")
        vars(self)["quantiles"] = tuple(check_number("a quantile", level, 0, 1, above=True) for level in levels)

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        error = scores.reshape(*targets.shape, len(self.quantiles)) - targets[:, :, None]
        slope = (error > 0) - np.array(self.quantiles, scores.dtype)
        return (error * slope).sum(axis=(1, 2)), slope.reshape(scores.shape)

    def target_width(self, outputs: int) -> int:
        if outputs % len(self.quantiles):
            raise ValueError(f"{len(self.quantiles)} quantiles need a multiple of as many outputs, not {outputs}")
        return outputs // len(self.quantiles)

    def outputs_for(self, y: Array) -> int:
        return super().outputs_for(y) * len(self.quantiles)

    def best_constant(self, targets: Array, weights: Array | None, outputs: int) -> Array:
        return _quantiles(targets, weights, self.quantiles).T.ravel()

    def _kernel_settings(self) -> Sequence[float]:
        return self.quantiles


@dataclass(frozen=True)
class Poisson(Loss):
    """exp(score) - y score, for counts. Its name is "poisson".

    Scores are log rates, and `predict` gives rates.

    Examples
    --------
    >>> import numpy as np, mlp_fast as nn
    >>> nn.Poisson().evaluate(np.array([[0.0]]), np.array([[3.0]]))[0].round(3)
    array([1.])
    """

    name, separable = "poisson", True
    _target_range, _out_of_range = (0, math.inf), "is negative, and so not a count"
    _heads: ClassVar[dict[str, str]] = {"predict": "rates"}

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        rate = np.exp(scores)
        return (rate - targets * scores).sum(axis=1), rate - targets

    def predict(self, scores: Array) -> Array:
        with np.errstate(over="ignore"):
            rates = np.exp(scores)
        require("the score at ", scores, np.isfinite(rates), "overflows as a rate: is x scaled as in training?")
        return rates

    def best_constant(self, targets: Array, weights: Array | None, outputs: int) -> Array:
        return safe_log(weighted_mean(targets, weights))


@dataclass(frozen=True)
class Gaussian(Loss):
    """The negative log-likelihood of a normal distribution, less its constant. Its name is "gaussian".

    The first half of the outputs are means, which `predict` gives; the second half are log variances.

    Examples
    --------
    >>> import numpy as np, mlp_fast as nn
    >>> nn.Gaussian().evaluate(np.array([[3.0, 0.0]]), np.array([[1.0]]))[0].round(3)
    array([2.])
    """

    name, separable = "gaussian", True
    _heads: ClassVar[dict[str, str]] = {"predict": "means"}

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        mean, log_variance = np.hsplit(scores, 2)
        error = mean - targets
        scaled = error * np.exp(-log_variance)
        return 0.5 * (log_variance + error * scaled).sum(axis=1), np.hstack([scaled, 0.5 * (1 - error * scaled)])

    def predict(self, scores: Array) -> Array:
        return scores[:, : scores.shape[1] // 2].copy()

    def target_width(self, outputs: int) -> int:
        if outputs % 2:
            raise ValueError(f"the Gaussian loss needs two outputs for each target, but there are {outputs}")
        return outputs // 2

    def outputs_for(self, y: Array) -> int:
        return 2 * super().outputs_for(y)

    def _outputs_of_targets(self, outputs: int) -> Array:
        return np.arange(outputs).reshape(2, -1).T

    def best_constant(self, targets: Array, weights: Array | None, outputs: int) -> Array:
        mean = weighted_mean(targets, weights)
        return np.concatenate([mean, safe_log(weighted_mean((targets - mean) ** 2, weights))])
