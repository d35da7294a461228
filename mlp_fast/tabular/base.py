"""What the two tabular estimators share."""

import os
import time
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from .. import settings
from ..checks import Array
from ..compiled_network import Network
from ..examples import read_weights
from ..losses import Loss
from . import saving
from .encoding import Encoder
from .ensemble import Bagging, assign_folds
from .frames import Table


class Targets:
    """A fit's targets as the networks learn them."""

    values: Array  # (rows, columns)
    loss: Loss
    outputs: int
    strata: Array
    descriptive: Array  # columns whose means describe a category
    weights: Array | None = None

    def fitted(self, held_out: Array, rows: Array, weights: Array) -> dict[str, Any]:
        """The estimator's own attributes, given the held-out scores of some rows."""
        raise NotImplementedError


class TabularEstimator(BaseEstimator):  # type: ignore[misc]
    n_members: int
    time_budget: float | None
    n_jobs: int | None
    random_state: Any
    progress: bool

    networks_: list[Network]
    _encoder: Encoder
    _arrays: dict[str, Array]  # what turns the members' mean score into a prediction

    def _targets(self, y: Any, weights: Array | None) -> Targets:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a pandas or Polars frame, an array or a list of rows."""
        budget = settings.time_budget(self.time_budget)
        deadline, members = time.monotonic() + budget, settings.whole("n_members", self.n_members, 2)
        seed, table = int(check_random_state(self.random_state).randint(2**31)), Table(X, training=True)
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if table.width == 0:
            raise ValueError(f"X has 0 feature(s) (shape=({table.rows}, 0)) while a minimum of 1 is required.")
        weights = None if sample_weight is None else read_weights("sample_weight", sample_weight, table.rows)
        if table.rows < 2:
            raise ValueError(f"fit needs 2 rows at least, but X has {table.rows} sample(s)")
        if (given := len(y) if hasattr(y, "__len__") else len(np.asarray(y))) != table.rows:
            raise ValueError(f"X has {table.rows} rows, but y has {given}")
        targets = self._targets(y, weights)
        rows = slice(None) if targets.weights is None else np.flatnonzero(targets.weights)
        if len(targets.values[rows]) < 2:
            raise ValueError("fit needs 2 rows whose weight is not zero")
        table.keep(rows)
        encoder, matrix = Encoder.learn(table, targets.descriptive[rows], seed)
        weights = None if targets.weights is None else targets.weights[rows]
        folds = assign_folds(targets.strata[rows], members, np.random.default_rng(seed))
        bagging = Bagging(
            matrix, len(encoder.used), targets.values[rows], weights, targets.loss, targets.outputs, folds, deadline
        )
        networks, held_out = bagging.run(seed, self.n_jobs, self.progress)
        scored = ~np.isnan(held_out[:, 0])
        weights = np.ones(len(matrix)) if weights is None else weights
        fitted = targets.fitted(held_out[scored], np.arange(len(targets.values))[rows][scored], weights[scored])
        self._adopt(encoder, networks, fitted)
        return self

    def _adopt(self, encoder: Encoder, networks: list[Network], fitted: dict[str, Any]) -> None:
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(fitted, _encoder=encoder, networks_=networks, n_features_in_=len(encoder.kinds))
        if encoder.names is not None:
            self.feature_names_in_ = np.array(encoder.names, object)

    def _require_fit(self) -> None:
        if not hasattr(self, "networks_"):
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")

    def _scores(self, X: Any) -> Array:
        """The members' mean, (rows, outputs)."""
        self._require_fit()
        matrix = self._encoder.transform(Table(X), type(self).__name__)
        total = self.networks_[0].forward(matrix).astype(np.float64)
        for network in self.networks_[1:]:
            total += network.forward(matrix)
        return total / len(self.networks_)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole estimator to one safetensors file, atomically."""
        self._require_fit()
        saving.save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a saved estimator. No code comes from the file."""
        return saving.load(cls, path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
