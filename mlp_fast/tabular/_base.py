"""What the two tabular estimators share."""

import numbers
import os
import time
from collections.abc import Sized
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from .. import Loss, Network
from ..utils import (
    Array,
    Batch,
    Inputs,
    as_weights,
    check_integer,
    check_same_order,
    check_time_budget,
    pickle_state,
    unpickle_state,
)
from . import _folds, _saving, _units
from ._encoding import Encoder, read_for_training
from ._ensemble import Bagging
from ._reading.columns import Column, Reading
from ._reading.dates import Dates
from ._reading.frames import Table
from ._row_numbers import warn_of_row_numbers


class Targets:
    """A fit's targets as the networks learn them."""

    values: Array  # (rows, columns)
    loss: Loss
    outputs: int
    descriptive: Array  # columns whose means describe a category
    weights: Array | None = None

    def validation(self, y: ArrayLike, weights: Array | None) -> tuple[Array, Array | None]:
        """The values and weights of other rows, on the same terms."""
        raise NotImplementedError

    def fitted(self, scores: Array, values: Array, weights: Array) -> dict[str, Any]:
        """The estimator's own attributes, given the scores of rows that their members did not train on."""
        raise NotImplementedError


def weights_for(rows: int, x: Any, y: ArrayLike, sample_weight: ArrayLike | None, suffix: str = "") -> Array | None:
    """Also checks that the rows of x, y and the weights belong together."""
    if (given := len(y) if isinstance(y, Sized) else len(np.asarray(y))) != rows:
        raise ValueError(f"X{suffix} has {rows} rows, but y{suffix} has {given}")
    check_same_order({f"X{suffix}": x, f"y{suffix}": y, f"sample_weight{suffix}": sample_weight})
    return None if sample_weight is None else as_weights(f"sample_weight{suffix}", sample_weight, rows)


class TabularEstimator(BaseEstimator):  # type: ignore[misc]
    n_members: int
    time_budget: float | None
    cv: Any
    n_jobs: int | None
    random_state: Any
    progress: bool

    networks_: list[Network]
    _encoder: Encoder
    _arrays: dict[str, Array]  # what turns the members' mean score into a prediction

    def _targets(self, y: Any, weights: Array | None) -> Targets:
        raise NotImplementedError

    def fit(
        self,
        X: Inputs,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        X_val: Inputs | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Learn from a table.

        Parameters
        ----------
        X : pandas, Polars or Arrow table, array or list of rows, of shape (rows, columns)
            Numbers, text, dates and gaps, as they come.
        y : array-like of shape (rows,)
            Labels or values. A regressor also takes (rows, targets).
        sample_weight : array-like of shape (rows,), optional
            A row of weight 0 has no part in anything.
        groups : array-like of shape (rows,), optional
            Rows of one group, such as a customer, share a fold. It is also passed to a splitter in `cv`.
        X_val, y_val, sample_weight_val : optional
            Rows that stop the training and set the calibration or the intervals, in place of folds. Every member then
            trains on all of `X`.

        Returns
        -------
        self
            The fitted estimator.
        """
        deadline = time.monotonic() + check_time_budget(self.time_budget)
        seed, table = int(check_random_state(self.random_state).randint(2**31)), Table(X)
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if table.width == 0:
            raise ValueError(f"X has 0 feature(s) (shape=({table.rows}, 0)) while a minimum of 1 is required.")
        if table.rows < 2:
            raise ValueError(f"fit needs 2 rows at least, but X has {table.rows} sample(s)")
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("validation rows need both X_val and y_val")
        if X_val is not None and self.cv is not None:
            raise ValueError("cv and X_val both say which rows to leave out: give one of them")
        check_same_order({"X": X, "groups": groups})
        targets = self._targets(y, weights_for(table.rows, X, y, sample_weight))
        kept = None if targets.weights is None or targets.weights.all() else np.flatnonzero(targets.weights)
        rows = slice(None) if kept is None else kept
        values, descriptive = targets.values[rows], targets.descriptive[rows]
        if len(values) < 2:
            raise ValueError("fit needs 2 rows whose weight is not zero")

        read = read_for_training(table, kept, descriptive)
        warn_of_row_numbers(read, values[:, 0], targets.loss.classifies)
        groups = None if groups is None else _folds.read_groups(groups, table.rows)
        unit, fold, splits = self._split(X, read, targets, groups, kept, seed)
        encoder, matrix = Encoder.learn(read, descriptive, unit, fold)
        del read
        training = Batch(matrix, values, None if targets.weights is None else targets.weights[rows])
        validation = None if X_val is None else self._validation(encoder, targets, X_val, y_val, sample_weight_val)
        bagging = Bagging(training, len(encoder.used), targets.loss, targets.outputs, splits, validation, deadline)
        networks, scored = bagging.run(seed, self.n_jobs, self.progress)
        weights = np.ones(len(scored.y)) if scored.weights is None else scored.weights
        self._adopt(encoder, networks, targets.fitted(scored.x, scored.y, weights))
        return self

    def _split(
        self,
        x: Any,
        read: list[tuple[Column, Reading]],
        targets: Targets,
        groups: Array | None,
        kept: Array | None,
        seed: int,
    ) -> tuple[Array | None, Array, list[_folds.Split]]:
        """Each kept row's unit, its fold for the statistics of levels, and each member's split."""
        rows = slice(None) if kept is None else kept
        counted = isinstance(self.cv, numbers.Integral)
        count = check_integer("cv", self.cv, 2) if counted else check_integer("n_members", self.n_members, 2)
        features, undated = [], []
        for column, (values, codes) in read:
            found = [] if values is None else [_units.Feature(values, True)]
            found += [_units.Feature(codes["levels"], False)] if codes else []
            features += found
            undated += [] if isinstance(column.format, Dates) else found
        target = targets.values[rows]
        unit = _units.find(features, target) if groups is None else groups[rows]
        if unit is not None and np.ptp(unit) == 0:
            raise ValueError("groups must have 2 groups at least")
        fold = _folds.deal(unit, undated, target[:, 0], targets.loss.classifies, count, np.random.default_rng(seed))
        if self.cv is None or counted:
            return unit, fold, _folds.splits_of(fold)
        splits = _folds.given_splits(self.cv, x, targets.values[:, 0], groups, kept)
        given = _folds.folds_of(splits, len(fold))
        return unit, fold if given is None else given, splits

    def _validation(self, encoder: Encoder, targets: Targets, x: Any, y: Any, sample_weight: Any) -> Batch:
        table = Table(x, "X_val")
        values, weights = targets.validation(y, weights_for(table.rows, x, y, sample_weight, "_val"))
        if not (table.rows if weights is None else weights.any()):
            raise ValueError("X_val needs a row whose weight is not zero")
        rows = Batch(encoder.transform(table, type(self).__name__), values, weights)
        return rows if weights is None else rows.take(np.flatnonzero(weights))

    def _adopt(self, encoder: Encoder, networks: list[Network], fitted: dict[str, Any]) -> None:
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(fitted, _encoder=encoder, networks_=networks, n_features_in_=len(encoder.columns))
        if encoder.names is not None:
            self.feature_names_in_ = np.array(encoder.names, object)

    def _require_fit(self) -> None:
        if not hasattr(self, "networks_"):
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")

    @property
    def columns_(self) -> list[dict[str, Any]]:
        """How each column is read, or why it was left out.

        Each record has `name`, `kind`, `format`, `levels`, `spellings`, `readable` and `left_out`.
        ``pandas.DataFrame(model.columns_)`` shows them as a table.
        """
        self._require_fit()
        return [column.record() for column in self._encoder.columns]

    def _scores(self, X: Any) -> Array:
        """The members' mean, (rows, outputs)."""
        self._require_fit()
        matrix = self._encoder.transform(Table(X), type(self).__name__)
        total = self.networks_[0].forward(matrix).astype(np.float64)
        for network in self.networks_[1:]:
            total += network.forward(matrix)
        return total / len(self.networks_)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole estimator to one safetensors file, atomically.

        Parameters
        ----------
        path : str or path-like
            As for `Network.save`.
        """
        self._require_fit()
        _saving.save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a saved estimator. No code comes from the file.

        Parameters
        ----------
        path : str or path-like
            A file of this or of any earlier version.

        Returns
        -------
        estimator
            Of this class, and fitted.
        """
        return _saving.load(cls, path)

    def __getstate__(self) -> dict[str, Any]:
        attributes = dict(super().__getstate__())
        if "_encoder" not in attributes:
            return pickle_state(attributes)
        encoder, output = attributes.pop("_encoder"), attributes.pop("_arrays")
        return pickle_state(attributes, {"encoder": encoder.flatten(), "output": output})

    def __setstate__(self, stored: dict[str, Any]) -> None:
        attributes, state = unpickle_state(stored, "tabular")
        if state:
            attributes |= {"_encoder": Encoder.rebuild(*state["encoder"]), "_arrays": state["output"]}
        super().__setstate__(attributes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
