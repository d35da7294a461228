"""Losses. Each is a sum over a row's outputs; a network takes the mean over rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from . import checks, settings
from .checks import Array
from .layers.activations import sigmoid, softplus


class Loss:
    """The base of all losses. For your own, subclass it and write `evaluate`."""

    name: ClassVar[str]
    classifies: ClassVar[bool] = False
    # What the kernels call a built-in loss's `probabilities` and `predict`.
    _heads: ClassVar[tuple[str | None, str]] = (None, "values")

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """Each row's loss, (rows,), and its gradient at the row's scores, (rows, outputs)."""
        raise NotImplementedError(f"{type(self).__name__} must define evaluate(scores, targets)")

    def predict(self, scores: Array) -> Array:
        """What `Network.predict` makes of (rows, outputs) scores."""
        return scores

    def probabilities(self, scores: Array) -> Array:
        """What `Network.predict_proba` makes of them."""
        raise TypeError(f"predict_proba needs a classification loss, not {self!r}")

    def target_width(self, outputs: int) -> int:
        """How many columns of y go with so many outputs."""
        return outputs

    def outputs_for(self, y: Array) -> int:
        """How many outputs these targets call for."""
        return y.shape[1] if y.ndim > 1 else 1

    def targets(self, name: str, y: Any, outputs: int, dtype: DTypeLike) -> Array:
        """`y`, checked, as (rows, columns) of the network's dtype."""
        return self._checked(name, y, self.target_width(outputs), dtype)

    def _checked(self, name: str, y: Any, width: int, dtype: DTypeLike) -> Array:
        given = checks.numeric(name, y)
        table = checks.table(name, given, width)[0]
        values = checks.finite(name, given, dtype)
        self._check_range(name, values)
        return values.reshape(table.shape)

    def _check_range(self, name: str, y: Array) -> None:
        """Refuse targets that the loss is not defined for."""

    def _constant(self, targets: Array, weights: Array | None, outputs: int) -> Array | None:
        """The scores of a good prediction that ignores the input, if the loss knows any."""
        return None

    def _classes(self, targets: Array, outputs: int) -> tuple[Array, int] | None:
        """Each row's class and the number of classes, if rows have one class each."""
        return None

    def _kernel_settings(self) -> Sequence[float]:
        return list(vars(self).values()) or [0]


def _mean(targets: Array, weights: Array | None) -> Array:
    return np.average(targets.astype(np.float64), axis=0, weights=weights)


def _quantiles(targets: Array, weights: Array | None, levels: Any) -> Array:
    return np.quantile(targets, levels, axis=0, method="inverted_cdf", weights=weights)


def _log(values: Array) -> Array:
    return np.log(np.maximum(values, 1e-30))


@dataclass(frozen=True)
class MSE(Loss):
    """Half the squared error."""

    name = "mse"

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        error = scores - targets
        return 0.5 * np.einsum("ij,ij->i", error, error), error

    def _constant(self, targets: Array, weights: Array | None, outputs: int) -> Array:
        return _mean(targets, weights)


@dataclass(frozen=True)
class Absolute(Loss):
    """The absolute error, which aims at the median."""

    name = "absolute"

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        error = scores - targets
        return np.abs(error).sum(axis=1), np.sign(error)

    def _constant(self, targets: Array, weights: Array | None, outputs: int) -> Array:
        return _quantiles(targets, weights, 0.5)


@dataclass(frozen=True)
class Huber(Loss):
    """Half the squared error up to an error of `delta`, and linear beyond."""

    name = "huber"
    delta: float = 1.0

    def __post_init__(self) -> None:
        vars(self)["delta"] = settings.number("delta", self.delta, above=True)

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        error = scores - targets
        clipped = np.clip(error, -self.delta, self.delta)
        return (clipped * (error - 0.5 * clipped)).sum(axis=1), clipped

    def _constant(self, targets: Array, weights: Array | None, outputs: int) -> Array:
        return _quantiles(targets, weights, 0.5)


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss. Each column of y has one output for each of `quantiles`, side by side."""

    name = "quantile"
    quantiles: Any = (0.5,)

    def __post_init__(self) -> None:
        levels = np.ravel(self.quantiles).tolist()
        if not levels:
            raise ValueError("quantiles must not be empty")
        vars(self)["quantiles"] = tuple(settings.number("a quantile", level, 0, 1, above=True) for level in levels)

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

    def _constant(self, targets: Array, weights: Array | None, outputs: int) -> Array:
        return _quantiles(targets, weights, self.quantiles).T.ravel()

    def _kernel_settings(self) -> Sequence[float]:
        return self.quantiles


@dataclass(frozen=True)
class Poisson(Loss):
    """exp(score) - y score, for counts. Scores are log rates, and `predict` gives rates."""

    name = "poisson"
    _heads = (None, "rates")

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        rate = np.exp(scores)
        return (rate - targets * scores).sum(axis=1), rate - targets

    def predict(self, scores: Array) -> Array:
        with np.errstate(over="ignore"):
            rates = np.exp(scores)
        checks.require("the score at ", scores, np.isfinite(rates), "overflows as a rate: is x scaled as in training?")
        return rates

    def _check_range(self, name: str, y: Array) -> None:
        checks.require(name, y, y >= 0, "is negative, and so not a count")

    def _constant(self, targets: Array, weights: Array | None, outputs: int) -> Array:
        return _log(_mean(targets, weights))


@dataclass(frozen=True)
class Gaussian(Loss):
    """The negative log-likelihood of a normal distribution, less its constant.

    The first half of the outputs are means, which `predict` gives; the second half are log variances.
    """

    name = "gaussian"
    _heads = (None, "means")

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

    def _constant(self, targets: Array, weights: Array | None, outputs: int) -> Array:
        mean = _mean(targets, weights)
        return np.concatenate([mean, _log(_mean((targets - mean) ** 2, weights))])


@dataclass(frozen=True)
class _Classification(Loss):
    classifies = True
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        vars(self)["label_smoothing"] = settings.number("label_smoothing", self.label_smoothing, 0, 1)

    def _check_range(self, name: str, y: Array) -> None:
        checks.require(name, y, (y >= 0) & (y <= 1), "is not a probability from 0 to 1")


@dataclass(frozen=True)
class BinaryCrossEntropy(_Classification):
    """A sigmoid and the negative log-likelihood for each output: one for two classes, or one for each label."""

    name = "binary_cross_entropy"
    _heads = ("sigmoids", "labels")

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        targets = targets + self.label_smoothing * (0.5 - targets)
        return (softplus(scores) - targets * scores).sum(axis=1), sigmoid(scores) - targets

    def predict(self, scores: Array) -> Array:
        return (scores > 0).astype(np.int64)

    def probabilities(self, scores: Array) -> Array:
        return sigmoid(scores * np.array([-1, 1], scores.dtype) if scores.shape[1] == 1 else scores)

    def _constant(self, targets: Array, weights: Array | None, outputs: int) -> Array:
        share = _mean(targets + self.label_smoothing * (0.5 - targets), weights)
        return _log(share) - _log(1 - share)

    def _classes(self, targets: Array, outputs: int) -> tuple[Array, int] | None:
        return ((targets[:, 0] > 0.5).astype(np.intp), 2) if outputs == 1 else None


@dataclass(frozen=True)
class CrossEntropy(_Classification):
    """Softmax and the negative log-likelihood, on class indices or on rows of probabilities."""

    name = "cross_entropy"
    _heads = ("softmax", "top class")

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        targets = self._shares(targets, scores.shape[1])
        shifted = scores - scores.max(axis=1, keepdims=True)  # so that exp cannot overflow
        gradient = np.exp(shifted)
        total = gradient.sum(axis=1)
        gradient /= total[:, None]
        gradient -= targets
        return np.log(total) - np.einsum("ij,ij->i", targets, shifted), gradient

    def _shares(self, targets: Array, classes: int) -> Array:
        if targets.shape[1] == 1:
            targets = (targets == np.arange(classes, dtype=targets.dtype)).astype(targets.dtype)
        if self.label_smoothing:
            return targets * (1 - self.label_smoothing) + self.label_smoothing / classes
        return targets

    def predict(self, scores: Array) -> Array:
        return scores.argmax(axis=1)

    def probabilities(self, scores: Array) -> Array:
        with np.errstate(over="ignore"):
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def target_width(self, outputs: int) -> int:
        if outputs < 2:
            raise ValueError(
                '"cross_entropy" needs an output for each class; for one output use "binary_cross_entropy"'
            )
        return outputs

    def outputs_for(self, y: Array) -> int:
        if (columns := super().outputs_for(y)) > 1:
            return columns
        # Labels such as postcodes would ask for an enormous last layer.
        checks.require("y", y, y < max(len(y), 1 << 16), "is not a class index: number the classes 0, 1, 2, ...")
        return int(y.max(initial=1)) + 1

    def targets(self, name: str, y: Any, outputs: int, dtype: DTypeLike) -> Array:
        y = checks.numeric(name, y)
        if y.ndim > 1 and y.shape[1:] != (1,):
            rows = self._checked(name, y, outputs, dtype)
            sums = rows.sum(axis=1)
            checks.require(f"the sum of {name}", sums, np.abs(sums - 1) < 1e-3, "should be 1 for probabilities")
            return rows
        y = np.atleast_1d(y)
        right = (y >= 0) & (y < outputs)
        if y.dtype.kind == "f":
            right &= y == np.floor(y)
        checks.require(name, y, right, f"is not a class index from 0 to {outputs - 1}")
        return checks.cast(y, dtype).reshape(-1, 1)

    def _constant(self, targets: Array, weights: Array | None, outputs: int) -> Array:
        return _log(_mean(self._shares(targets, outputs), weights))

    def _classes(self, targets: Array, outputs: int) -> tuple[Array, int]:
        return (targets[:, 0].astype(np.intp) if targets.shape[1] == 1 else targets.argmax(axis=1)), outputs


LOSSES: dict[str, type[Loss]] = {
    kind.name: kind for kind in (MSE, Absolute, Huber, Quantile, Poisson, Gaussian, BinaryCrossEntropy, CrossEntropy)
}


def as_loss(loss: str | Loss, names: dict[str, type[Loss]] = LOSSES) -> Loss:
    return loss if isinstance(loss, Loss) else settings.choice("loss", loss, names)()
