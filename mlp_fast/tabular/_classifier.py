"""TabularClassifier."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight

from .. import CrossEntropy
from ..utils import Array, Inputs, require
from . import _calibration, _labels, _recipe
from ._base import TabularEstimator, Targets, weights_for
from ._folds import Splitter

DESCRIPTIVE_CLASSES = 8


class _Classes(Targets):
    def __init__(
        self, y: ArrayLike, weights: Array | None, class_weight: Literal["balanced"] | Mapping[Any, float] | None
    ) -> None:
        self.classes, index = _labels.read(y)
        self.values, self.outputs = index[:, None], max(2, len(self.classes))
        self.loss, self.factors = CrossEntropy(_recipe.LABEL_SMOOTHING), None
        common = np.argsort(-np.bincount(index), kind="stable")[: min(self.outputs - 1, DESCRIPTIVE_CLASSES)]
        self.descriptive = self.values == common
        if class_weight is not None:
            given = self.classes[index]
            self.factors = compute_class_weight(class_weight, classes=self.classes, y=given, sample_weight=weights)
        self.weights = self._weighted(index, weights)

    def _weighted(self, index: Array, weights: Array | None) -> Array | None:
        return weights if self.factors is None else self.factors[index] * (1 if weights is None else weights)

    def validation(self, y: ArrayLike, weights: Array | None) -> tuple[Array, Array | None]:
        index = _labels.find("y_val", y, self.classes)
        require("y_val", np.asarray(y).ravel(), index >= 0, "is not a class of y")
        return index[:, None], self._weighted(index, weights)

    def fitted(self, scores: Array, values: Array, weights: Array) -> dict[str, Any]:
        fit = _calibration.fit_softmax(scores, values[:, 0], weights, _recipe.LABEL_SMOOTHING)
        return {"classes_": self.classes, "_arrays": {"calibration": fit}}


class TabularClassifier(ClassifierMixin, TabularEstimator):  # type: ignore[misc]
    """A calibrated ensemble of networks that classifies the rows of a raw table.

    Parameters
    ----------
    n_members : int, default 6
        How many networks, and so folds.
    time_budget : float, optional
        Seconds after which to stop training, as closely as whole epochs allow.
    class_weight : "balanced" or dict, optional
        From label to weight. Probabilities follow the weights.
    cv : int, scikit-learn splitter or list of (training, left-out) row numbers, optional
        One member trains on each split, in place of `n_members`. An integer is a number of the default folds.
    n_jobs : int, default -1
        The cores to use, as in joblib. It never changes the result.
    random_state : int or numpy.random.RandomState, optional
        For the folds and the networks.
    progress : bool, default True
        Show a bar on a terminal or in a notebook, once the fit has taken a second.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The labels.
    networks_ : list of Network
        The members.
    n_features_in_, feature_names_in_ : int and ndarray
        The table's columns. Only a frame has names.

    Examples
    --------
    >>> import pandas as pd
    >>> from mlp_fast.tabular import TabularClassifier
    >>> table = pd.DataFrame({"town": ["Oslo", "Rome"] * 50, "rent": ["$1,200", "$800"] * 50})
    >>> model = TabularClassifier(random_state=0).fit(table, ["cold", "warm"] * 50)
    >>> model.predict(table[:2]).tolist()
    ['cold', 'warm']
    """

    classes_: Array

    def __init__(
        self,
        *,
        n_members: int = 6,
        time_budget: float | None = None,
        class_weight: Literal["balanced"] | Mapping[Any, float] | None = None,
        cv: int | Splitter | Iterable[tuple[ArrayLike, ArrayLike]] | None = None,
        n_jobs: int | None = -1,
        random_state: int | np.random.RandomState | None = None,
        progress: bool = True,
    ) -> None:
        self.n_members, self.time_budget, self.class_weight = n_members, time_budget, class_weight
        self.cv, self.n_jobs, self.random_state, self.progress = cv, n_jobs, random_state, progress

    def _targets(self, y: Any, weights: Array | None) -> Targets:
        return _Classes(y, weights, self.class_weight)

    def _calibrated(self, X: Any) -> Array:
        return _calibration.calibrated(self._scores(X), self._arrays["calibration"])[:, : len(self.classes_)]

    def predict(self, X: Inputs) -> Array:
        """Predict labels.

        Parameters
        ----------
        X : table of shape (rows, columns)
            As in training. A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (rows,)
            The likeliest of each row.
        """
        likeliest = self._calibrated(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Inputs) -> Array:
        """Predict the probability of each of `classes_`.

        Parameters
        ----------
        X : table of shape (rows, columns)
            As in training. A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (rows, classes)
            Calibrated.
        """
        return CrossEntropy().probabilities(self._calibrated(X))

    def score(self, X: Inputs, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the accuracy.

        Parameters
        ----------
        X : table of shape (rows, columns)
            As in training. A frame's columns are matched by name.
        y, sample_weight : array-like
            As for `fit`.

        Returns
        -------
        float
            The weighted fraction of rows whose label is predicted.
        """
        likeliest = self._calibrated(X).argmax(axis=1)
        weights = weights_for(len(likeliest), X, y, sample_weight)
        return float(np.average(likeliest == _labels.find("y", y, self.classes_), weights=weights))
