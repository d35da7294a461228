"""Losses for classes and labels. They take raw scores."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._data.arrays import Array, as_contiguous, as_numeric, require
from .._data.settings import check_number
from .._layers.activations import sigmoid, softplus
from .base import Loss, safe_log, weighted_mean


@dataclass(frozen=True)
class _Classification(Loss):
    classifies = True
    _target_range, _out_of_range = (0, 1), "is not a probability from 0 to 1"
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        vars(self)["label_smoothing"] = check_number("label_smoothing", self.label_smoothing, 0, 1)


@dataclass(frozen=True)
class BinaryCrossEntropy(_Classification):
    """A sigmoid and the negative log-likelihood for each output. Its name is "binary_cross_entropy".

    One output serves two classes, and several serve as many labels. Targets are from 0 to 1, and `predict` gives 0 or
    1.

    Parameters
    ----------
    label_smoothing : float, default 0
        The fraction of each target's probability to spread evenly over the classes.

    Examples
    --------
    >>> import numpy as np, mlp_fast as nn
    >>> nn.BinaryCrossEntropy().evaluate(np.array([[0.0]]), np.array([[1.0]]))[0].round(3)
    array([0.693])
    """

    name, separable = "binary_cross_entropy", True
    _heads: ClassVar[dict[str, str]] = {"predict": "labels", "predict_proba": "sigmoids"}

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        targets = targets + self.label_smoothing * (0.5 - targets)
        return (softplus(scores) - targets * scores).sum(axis=1), sigmoid(scores) - targets

    def predict(self, scores: Array) -> Array:
        return (scores > 0).astype(np.int64)

    def probabilities(self, scores: Array) -> Array:
        return sigmoid(scores * np.array([-1, 1], scores.dtype) if scores.shape[1] == 1 else scores)

    def best_constant(self, targets: Array, weights: Array | None, outputs: int) -> Array:
        share = weighted_mean(targets + self.label_smoothing * (0.5 - targets), weights)
        return safe_log(share) - safe_log(1 - share)

    def row_classes(self, targets: Array, outputs: int) -> tuple[Array, int] | None:
        return ((targets[:, 0] > 0.5).astype(np.intp), 2) if outputs == 1 else None


@dataclass(frozen=True)
class CrossEntropy(_Classification):
    """Softmax and the negative log-likelihood. Its name is "cross_entropy".

    There is an output for each class. Targets are class indices or rows of probabilities, and `predict` gives an index.

    Parameters
    ----------
    label_smoothing : float, default 0
        The fraction of each target's probability to spread evenly over the classes.

    Examples
    --------
    >>> import numpy as np, mlp_fast as nn
    >>> nn.CrossEntropy().evaluate(np.array([[0.0, 0.0, 0.0]]), np.array([[2.0]]))[0].round(3)
    array([1.099])
    """

    name = "cross_entropy"
    _heads: ClassVar[dict[str, str]] = {"predict": "top_class", "predict_proba": "softmax"}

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
        require("y", y, y < max(len(y), 1 << 16), "is not a class index: number the classes 0, 1, 2, ...")
        return int(y.max(initial=1)) + 1

    def targets(self, name: str, y: ArrayLike, outputs: int, dtype: DTypeLike) -> Array:
        y = as_numeric(name, y)
        if y.ndim > 1 and y.shape[1:] != (1,):
            rows = self._checked(name, y, outputs, dtype)
            sums = rows.sum(axis=1)
            require(f"the sum of {name}", sums, np.abs(sums - 1) < 1e-3, "should be 1 for probabilities")
            return rows
        y = np.atleast_1d(y)
        right = (y >= 0) & (y < outputs)
        if y.dtype.kind == "f":
            right &= y == np.floor(y)
        require(name, y, right, f"is not a class index from 0 to {outputs - 1}")
        return as_contiguous(y, dtype).reshape(-1, 1)

    def best_constant(self, targets: Array, weights: Array | None, outputs: int) -> Array:
        return safe_log(weighted_mean(self._shares(targets, outputs), weights))

    def row_classes(self, targets: Array, outputs: int) -> tuple[Array, int]:
        return (targets[:, 0].astype(np.intp) if targets.shape[1] == 1 else targets.argmax(axis=1)), outputs
