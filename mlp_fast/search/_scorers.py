"""scikit-learn's scorers, applied to a network. Only a search that uses one imports this."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names, log_loss, make_scorer

from .. import Network
from ..utils import Array, Batch, check_choice, metrics_for
from ._labels import probabilities


class _Answers(BaseEstimator):  # type: ignore[misc]
    """Stands in for the estimator that a scorer asks."""

    def __init__(self, predicted: Array, shares: Array | None = None, classes: Array | None = None) -> None:
        self.predicted, self.shares, self.classes_ = predicted, shares, classes

    def predict(self, x: Any) -> Array:
        return self.predicted


class _Values(RegressorMixin, _Answers): ...  # type: ignore[misc]


class _Classes(ClassifierMixin, _Answers):  # type: ignore[misc]
    def predict_proba(self, x: Any) -> Array | None:
        return self.shares


class Scorer:
    def __init__(self, score: Any, network: Network, classes: Array | None) -> None:
        self.given, self.classes, self.scorer = score, classes, score
        if isinstance(score, str):
            theirs = [name for name in get_scorer_names() if name not in ("accuracy", "r2")]
            check_choice("score", score, dict.fromkeys(["loss", *metrics_for(network.loss), *theirs]))
            self.scorer = get_scorer(score)
        if not metrics_for(network.loss):
            raise ValueError(f"score={score!r} needs one prediction for each target, which {network.loss!r} lacks")
        if classes is None and (found := network.loss.row_classes(np.zeros((1, 1)), network.widths[-1])):
            self.classes = np.arange(found[1])  # y holds probabilities
        self.shown = self.classes  # as the scorer sees them
        if self.classes is not None and isinstance(score, str):
            # A named scorer takes 1 for the positive class. If no label is 1, the second class gets that name.
            whole = self.classes.dtype.kind in "biuf" and not (self.classes % 1).any()
            if not whole and any(word in score for word in ("error", "deviance", "variance")):
                raise ValueError(f"score={score!r} is for values, but y has the labels {self.classes[:3].tolist()}")
            if not whole or (len(self.classes) == 2 and 1 not in self.classes):
                self.shown = np.arange(len(self.classes))
            if score == "neg_log_loss":  # so that a fold may lack a rare class
                options = {"response_method": "predict_proba", "labels": self.shown}
                self.scorer = make_scorer(log_loss, greater_is_better=False, **options)

    def check(self, network: Network, rows: Batch, where: str) -> None:
        """If the right classes, or a positive fraction for every value, get no score, no trial would."""
        try:
            with warnings.catch_warnings(action="ignore"):
                score = self(network, rows, probe=True)
            if np.isnan(score):
                raise ValueError(f"it gives {score}, as it does where a class is missing")
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(f"score={self.given!r} cannot score {where}: {error}") from None

    def __call__(self, network: Network, rows: Batch, probe: bool = False) -> float:
        y = rows.y.reshape(len(rows.y), -1)
        weights = None if rows.weights is None else rows.weights.reshape(len(y), -1)
        if self.classes is not None:
            assert self.shown is not None
            index, count = network.loss.row_classes(np.nan_to_num(y), network.widths[-1]) or (y, 0)
            index = np.searchsorted(self.classes, index) if count > len(self.classes) else index
            shares = np.eye(len(self.classes))[index] if probe else probabilities(network, self.classes, rows.x)
            return self._ask(self.shown[index], self.shown[shares.argmax(axis=1)], weights, shares, self.shown)
        masked = weights is not None and weights.shape[1] > 1
        if network.loss.classifies:
            if masked:
                raise ValueError("it takes a weight for each row, not for each label")
            shares = y if probe else network.predict_proba(rows.x)
            return self._ask(y > 0.5, shares > 0.5, weights, shares, np.tile([0, 1], (y.shape[1], 1)))
        predicted = np.full(y.shape, 0.5) if probe else network.predict(rows.x).reshape(y.shape).astype(np.float64)
        if weights is None or not masked:
            return self._ask(y, predicted, weights)
        columns = [[each] for each in np.flatnonzero(weights.any(axis=0))]
        return float(np.mean([self._ask(y[:, each], predicted[:, each], weights[:, each]) for each in columns]))

    def _ask(
        self, y: Array, predicted: Array, weights: Array | None, shares: Array | None = None, classes: Any = None
    ) -> float:
        rows = slice(None) if weights is None else weights[:, 0] > 0  # a target of no weight may be missing
        options = {} if weights is None else {"sample_weight": weights[rows, 0]}
        answers = _Values(predicted[rows]) if shares is None else _Classes(predicted[rows], shares[rows], classes)
        return float(self.scorer(answers, None, y[rows], **options))
