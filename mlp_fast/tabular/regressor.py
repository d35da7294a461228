"""TabularRegressor."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from .. import checks, settings
from ..checks import Array
from ..losses import MSE
from . import calibration
from .base import TabularEstimator, Targets


class _Values(Targets):
    def __init__(self, y: Any, weights: Array | None) -> None:
        given = checks.finite("y", checks.numeric("y", y), np.float64)
        if given.ndim > 2:
            raise ValueError(f"y must have a value or a row of values for each row, not the shape {given.shape}")
        self.shape, table = given.shape[1:], given.reshape(len(given), -1)
        counted = table if weights is None or not weights.any() else table[weights > 0]
        self.low, self.high = counted.min(axis=0), counted.max(axis=0)
        # Mapped into [-1, 1] first, so that no square overflows or vanishes.
        middle, reach = self.low / 2 + self.high / 2, self.high / 2 - self.low / 2
        unit = (counted - middle) / np.where(reach > 0, reach, 1)
        self.centre, self.scale = middle + reach * unit.mean(axis=0), reach * unit.std(axis=0)
        standard = (table.clip(self.low, self.high) - self.centre) / np.where(reach > 0, self.scale, 1)
        self.values = self.descriptive = standard
        self.loss, self.outputs, self.strata, self.weights = MSE(), table.shape[1], standard[:, 0], weights

    def fitted(self, held_out: Array, rows: Array, weights: Array) -> dict[str, Any]:
        arrays = {name: getattr(self, name).reshape(self.shape or 1) for name in ("centre", "scale", "low", "high")}
        fits = [
            calibration.fit_interval(scores.astype(np.float64), targets - scores, weights)
            for scores, targets in zip(held_out.T, self.values[rows].T, strict=True)
        ]
        arrays["spreads"], arrays["sizes"] = map(np.array, zip(*fits, strict=True))
        return {"_arrays": arrays | {"shape": np.array(self.shape, np.int64)}}


class TabularRegressor(RegressorMixin, TabularEstimator):  # type: ignore[misc]
    """An ensemble of networks that predicts one or more values, and intervals, for the rows of a raw table.

    n_members: how many networks, and so folds.
    time_budget: seconds after which to stop training, as closely as whole epochs allow.
    n_jobs: the cores to use, as in joblib. It never changes the result.
    progress: show a bar on a terminal, once the fit has taken a second.
    """

    def __init__(
        self,
        *,
        n_members: int = 6,
        time_budget: float | None = None,
        n_jobs: int | None = -1,
        random_state: Any = None,
        progress: bool = True,
    ) -> None:
        self.n_members, self.time_budget = n_members, time_budget
        self.n_jobs, self.random_state, self.progress = n_jobs, random_state, progress

    def _targets(self, y: Any, weights: Array | None) -> Targets:
        return _Values(y, weights)

    def _predicted(self, scores: Array) -> Array:
        values = scores * self._arrays["scale"] + self._arrays["centre"]
        values = values.reshape(len(scores), *self._arrays["shape"])
        return np.minimum(np.maximum(values, self._arrays["low"]), self._arrays["high"])

    def predict(self, X: Any) -> Array:
        """Values shaped as y was, and within its range."""
        return self._predicted(self._scores(X))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Bounds that hold the target for about that share of new rows. The last axis is (low, high)."""
        coverage, scores = settings.number("coverage", coverage, 0, 1, above=True), self._scores(X)
        arrays = self._arrays
        fits = zip(scores.T, arrays["spreads"], arrays["sizes"], strict=True)
        reach = np.column_stack([calibration.half_width(*fit, coverage) for fit in fits])
        predicted = self._predicted(scores)
        reach = (reach * arrays["scale"]).reshape(predicted.shape)
        return np.stack([predicted - reach, predicted + reach], axis=-1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
