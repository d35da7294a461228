"""TabularRegressor."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from .. import MSE
from ..utils import Array, Inputs, as_finite, as_numeric, check_number, require
from . import _calibration
from ._base import TabularEstimator, Targets, weights_for
from ._folds import Splitter
from ._reading.frames import Cells, as_array
from ._reading.inference import read_amounts


def _amounts(name: str, y: Any) -> Array:
    """The targets as finite numbers. Text is read as a column of amounts is."""
    given = as_array(y)
    if given.ndim > 2:
        raise ValueError(f"{name} must have a value or a row of values for each row, not the shape {given.shape}")
    if given.dtype.kind in "cOSTU" and given.size:
        try:
            numbers = np.column_stack([read_amounts(Cells.of(each)) for each in given.reshape(len(given), -1).T])
        except ValueError as error:
            raise ValueError(f"{name} cannot be read: {error}") from None
        numbers = numbers.reshape(given.shape)
        require(name, given, ~np.isnan(numbers), "is a gap (NaN) or no number: drop its row")
        given = numbers
    return as_finite(name, as_numeric(name, given), np.float64)


class _Values(Targets):
    def __init__(self, y: ArrayLike, weights: Array | None) -> None:
        given = _amounts("y", y)
        self.shape, table = given.shape[1:], given.reshape(len(given), -1)
        counted = table if weights is None or not weights.any() else table[weights > 0]
        self.low, self.high = counted.min(axis=0), counted.max(axis=0)
        # Mapped into [-1, 1] first, so that no square overflows or vanishes.
        middle, reach = self.low / 2 + self.high / 2, self.high / 2 - self.low / 2
        unit = (counted - middle) / np.where(reach > 0, reach, 1)
        self.centre, self.scale = middle + reach * unit.mean(axis=0), reach * unit.std(axis=0)
        self.values = self.descriptive = self._standard(table.clip(self.low, self.high))
        self.loss, self.outputs, self.weights = MSE(), table.shape[1], weights

    def _standard(self, table: Array) -> Array:
        return (table - self.centre) / np.where(self.scale > 0, self.scale, 1)

    def validation(self, y: ArrayLike, weights: Array | None) -> tuple[Array, Array | None]:
        given = _amounts("y_val", y)
        if given.size != len(given) * self.outputs:
            raise ValueError(f"y_val must have {self.outputs} target(s), as y has, but its shape is {given.shape}")
        return self._standard(given.reshape(len(given), self.outputs)), weights

    def fitted(self, scores: Array, values: Array, weights: Array) -> dict[str, Any]:
        arrays = {name: getattr(self, name).reshape(self.shape or 1) for name in ("centre", "scale", "low", "high")}
        fits = [
            _calibration.fit_interval(predicted.astype(np.float64), target - predicted, weights)
            for predicted, target in zip(scores.T, values.T, strict=True)
        ]
        arrays["spreads"], arrays["sizes"] = map(np.array, zip(*fits, strict=True))
        return {"_arrays": arrays | {"shape": np.array(self.shape, np.int64)}}


class TabularRegressor(RegressorMixin, TabularEstimator):  # type: ignore[misc]
    """An ensemble of networks that predicts one or more values, and intervals, for the rows of a raw table.

    Parameters
    ----------
    n_members : int, default 6
        How many networks, and so folds.
    time_budget : float, optional
        Seconds after which to stop training, as closely as whole epochs allow.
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
    networks_ : list of Network
        The members.
    n_features_in_, feature_names_in_ : int and ndarray
        The table's columns. Only a frame has names.

    Examples
    --------
    >>> import pandas as pd
    >>> from mlp_fast.tabular import TabularRegressor
    >>> table = pd.DataFrame({"town": ["Oslo", "Rome"] * 50, "rent": ["$1,200", "$800"] * 50})
    >>> model = TabularRegressor(random_state=0).fit(table, [6, 16] * 50)
    >>> model.predict(table[:2]).round()
    array([ 6., 16.])
    """

    def __init__(
        self,
        *,
        n_members: int = 6,
        time_budget: float | None = None,
        cv: int | Splitter | Iterable[tuple[ArrayLike, ArrayLike]] | None = None,
        n_jobs: int | None = -1,
        random_state: int | np.random.RandomState | None = None,
        progress: bool = True,
    ) -> None:
        self.n_members, self.time_budget = n_members, time_budget
        self.cv, self.n_jobs, self.random_state, self.progress = cv, n_jobs, random_state, progress

    def _targets(self, y: Any, weights: Array | None) -> Targets:
        return _Values(y, weights)

    def _predicted(self, scores: Array) -> Array:
        values = scores * self._arrays["scale"] + self._arrays["centre"]
        values = values.reshape(len(scores), *self._arrays["shape"])
        return np.minimum(np.maximum(values, self._arrays["low"]), self._arrays["high"])

    def predict(self, X: Inputs) -> Array:
        """Predict values.

        Parameters
        ----------
        X : table of shape (rows, columns)
            As in training. A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (rows,) or (rows, targets)
            Shaped as y was, and within its range.
        """
        return self._predicted(self._scores(X))

    def predict_interval(self, X: Inputs, coverage: float = 0.9) -> Array:
        """Predict bounds for the target.

        Parameters
        ----------
        X : table of shape (rows, columns)
            As in training. A frame's columns are matched by name.
        coverage : float, default 0.9
            About this fraction of new rows lie between them.

        Returns
        -------
        ndarray of shape (rows, 2) or (rows, targets, 2)
            The last axis is (low, high).
        """
        coverage, scores = check_number("coverage", coverage, 0, 1, above=True), self._scores(X)
        arrays = self._arrays
        fits = zip(scores.T, arrays["spreads"], arrays["sizes"], strict=True)
        reach = np.column_stack([_calibration.half_width(*fit, coverage) for fit in fits])
        predicted = self._predicted(scores)
        reach = (reach * arrays["scale"]).reshape(predicted.shape)
        return np.stack([predicted - reach, predicted + reach], axis=-1)

    def score(self, X: Inputs, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute R².

        Parameters
        ----------
        X : table of shape (rows, columns)
            As in training. A frame's columns are matched by name.
        y, sample_weight : array-like
            As for `fit`.

        Returns
        -------
        float
            Weighted, and averaged over the targets.
        """
        predicted = self.predict(X)
        weights = weights_for(len(predicted), X, y, sample_weight)
        return float(r2_score(_amounts("y", y), predicted, sample_weight=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
