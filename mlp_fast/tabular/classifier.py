"""TabularClassifier."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from .. import checks
from ..checks import Array
from ..losses import CrossEntropy
from . import calibration, recipe
from .base import TabularEstimator, Targets
from .values import is_gap

DESCRIPTIVE_CLASSES = 8


def _labels(y: Any) -> tuple[Array, Array]:
    """The classes, and each row's index among them."""
    labels = np.asarray(y)
    labels = labels if labels.ndim == 1 else column_or_1d(labels, warn=True)
    if any(map(is_gap, set(labels.tolist()))):
        checks.refuse("y", labels, np.array([*map(is_gap, labels.tolist())]), "is a gap (NaN): drop its row")
    if labels.dtype.kind == "f":
        check_classification_targets(checks.finite("y", labels, np.float64))
    try:
        return np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"Unknown label type: y mixes labels that cannot be sorted: {error}") from None


class _Classes(Targets):
    def __init__(self, y: Any, weights: Array | None, class_weight: Any) -> None:
        self.classes, self.strata = _labels(y)
        self.values, self.outputs = self.strata[:, None], max(2, len(self.classes))
        self.loss, self.weights = CrossEntropy(recipe.LABEL_SMOOTHING), weights
        common = np.argsort(-np.bincount(self.strata), kind="stable")[: min(self.outputs - 1, DESCRIPTIVE_CLASSES)]
        self.descriptive = self.values == common
        if class_weight is not None:
            labels = self.classes[self.strata]
            factors = compute_class_weight(class_weight, classes=self.classes, y=labels, sample_weight=weights)
            self.weights = factors[self.strata] * (1 if weights is None else weights)

    def fitted(self, held_out: Array, rows: Array, weights: Array) -> dict[str, Any]:
        fit = calibration.fit_softmax(held_out, self.strata[rows], weights, recipe.LABEL_SMOOTHING)
        return {"classes_": self.classes, "_arrays": {"calibration": fit}}


class TabularClassifier(ClassifierMixin, TabularEstimator):  # type: ignore[misc]
    """A calibrated ensemble of networks that classifies the rows of a raw table.

    n_members: how many networks, and so folds.
    time_budget: seconds after which to stop training, as closely as whole epochs allow.
    class_weight: "balanced", or a dict from label to weight. Probabilities follow the weights.
    n_jobs: the cores to use, as in joblib. It never changes the result.
    progress: show a bar on a terminal, once the fit has taken a second.
    """

    classes_: Array

    def __init__(
        self,
        *,
        n_members: int = 6,
        time_budget: float | None = None,
        class_weight: Any = None,
        n_jobs: int | None = -1,
        random_state: Any = None,
        progress: bool = True,
    ) -> None:
        self.n_members, self.time_budget, self.class_weight = n_members, time_budget, class_weight
        self.n_jobs, self.random_state, self.progress = n_jobs, random_state, progress

    def _targets(self, y: Any, weights: Array | None) -> Targets:
        return _Classes(y, weights, self.class_weight)

    def _calibrated(self, X: Any) -> Array:
        return calibration.calibrated(self._scores(X), self._arrays["calibration"])[:, : len(self.classes_)]

    def predict(self, X: Any) -> Array:
        """The likeliest label of each row."""
        likeliest = self._calibrated(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`."""
        return CrossEntropy().probabilities(self._calibrated(X))
