"""The training loss on all rows, as a function of the parameters that learn."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from .._data.arrays import Array
from .._data.dataset import Dataset
from .._engines.protocol import Engine
from .._optimizers.base import Optimizer
from .._optimizers.inverse_hessian import dot
from .._optimizers.line_search import Trial


class FullBatchLoss:
    """Points and gradients are in float64. Each call leaves its point in the engine's parameters."""

    def __init__(self, engine: Engine, rows: Callable[[], Iterable[Dataset]], optimizer: Optimizer) -> None:
        self.engine, self.rows, self.l1, self.l2 = engine, rows, optimizer.l1, optimizer.l2
        learning = engine.program.parameters._learning()
        self.values, runs = learning.values, learning.runs
        self.index: slice | Array = runs[0] if len(runs) == 1 else np.r_[*runs]
        self.penalised = np.concatenate([np.full(stop - start, flag) for start, stop, flag in learning._spans])

    def _mean_over_rows(self) -> tuple[float, Array]:
        loss, gradient, rows = 0.0, np.empty(0), 0
        for dataset in self.rows():
            if not isinstance(dataset.x, np.ndarray):  # dense rows may keep a narrower dtype
                dataset = dataset._replace(x=dataset.x.astype(self.values.dtype, copy=False))
            part, flat = self.engine.loss_and_gradient(dataset, False)
            rows, slope = rows + dataset.size, flat[self.index].astype(np.float64)
            share = dataset.size / rows
            loss, gradient = (
                loss + share * (part - loss),
                slope if share == 1 else gradient + share * (slope - gradient),
            )
        return loss, gradient

    def at(self, point: Array, length: float = 0.0, direction: Array | None = None) -> Trial:
        with np.errstate(all="ignore"):
            self.values[self.index] = point
            (loss, gradient), penalty = self._mean_over_rows(), 0.0
            if self.l1 or self.l2:
                weights = point * self.penalised
                pull = self.l1 * np.sign(weights)
                penalty, gradient = dot(weights, pull + 0.5 * self.l2 * weights), gradient + pull + self.l2 * weights
            slope = math.nan if direction is None else dot(gradient, direction)
        return Trial(length, loss + penalty, slope, point, gradient, penalty)
