"""The weights that a fit goes back to: the best after early stopping, or the last good ones after divergence."""

import math

import numpy as np

from .._data.arrays import Array
from .._data.dataset import Dataset
from .._engines.protocol import Engine
from .._engines.snapshots import Snapshot
from .._optimizers.base import Optimizer
from .history import History


class LastGoodWeights:
    """Keeps the weights from the start of the last epoch that began well."""

    good: Snapshot

    def __init__(self, engine: Engine, optimizer: Optimizer) -> None:
        self.engine, self.optimizer = engine, optimizer
        self.candidate: Snapshot | None = None
        self.ceiling: float | None = None

    def before_steps(self, dataset: Dataset, opens_epoch: bool) -> None:
        if opens_epoch:
            self.candidate = Snapshot(self.engine, self.optimizer, dataset.x)
        (self.candidate or self.good).keep_rows(dataset)

    def hear_first_loss(self, loss: float) -> None:
        # Weights on their way to overflow still give finite losses, but are no good.
        assert self.candidate is not None
        if self.ceiling is None or loss <= self.ceiling:
            self.good, self.ceiling = self.candidate, self.ceiling or 10 * abs(loss) + 1
        else:
            self.good.extend_over(self.candidate)
        self.candidate = None


class EarlyStopping:
    def __init__(self, values: Array, patience: int, min_delta: float) -> None:
        self.values, self.patience, self.min_delta = values, patience, min_delta
        self.best_values = np.empty_like(values)
        self.best = self.mark = math.inf  # the lowest so far, and the last that counted as progress
        self.stalled = 0

    def set_baseline(self, loss: float, metric: float | None) -> None:
        """The present weights are the best until an epoch does better."""
        if math.isfinite(value := loss if metric is None else -metric):
            self.best, self.best_values[:] = value, self.values

    def should_stop(self, history: History) -> bool:
        value = -history.metric[-1] if history.metric else (history.validation_loss or history.loss)[-1]
        if value < self.best:
            self.best, history.best_epoch = value, len(history) - 1
            self.best_values[:] = self.values
        self.stalled += 1
        if value < self.mark - self.min_delta:
            self.mark, self.stalled = value, 0
        return self.stalled >= self.patience

    def restore(self) -> None:
        if self.best < math.inf:
            self.values[:] = self.best_values
