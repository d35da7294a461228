"""The loss and the metric on held-out rows, which come all at once or as batches."""

import math
from collections.abc import Callable

import numpy as np

from .._data.arrays import Array, Rows
from .._data.dataset import Batch, Dataset
from .._data.settings import check_choice
from .._engines.protocol import Engine
from .._losses.base import Loss
from .metrics import metrics_for
from .streams import Stream, join_batches

type OwnMetric = Callable[[Rows, Array], float]


class Validation:
    def __init__(
        self, rows: Dataset | Stream, metric: str | OwnMetric | None, loss: Loss, predict: Callable[[Rows], Array]
    ) -> None:
        self.rows, self.loss, self.predict = rows, loss, predict
        self.own = metric if callable(metric) else None
        self.named = None
        if metric is not None and not callable(metric):
            self.named = check_choice(f"metric for {loss!r}", metric, metrics_for(loss))
        if metric is not None and isinstance(rows, Dataset):
            used = slice(None) if rows.order is None else rows.order
            given = rows.given and (rows.given[0][used], rows.given[1][used])
            self.rows = rows.gather(0, rows.size)._replace(given=given)

    def measure(self, engine: Engine) -> tuple[float, float | None]:
        """In one pass. Of each batch, a named metric keeps the predictions, and the user's own the inputs."""
        total, weight, kept = 0.0, 0.0, []
        for batch in [self.rows] if isinstance(self.rows, Dataset) else self.rows.read(self.rows.open()):
            total += batch.size * engine.mean_loss(batch)
            weight += batch.size if batch is self.rows else batch.total_weight()
            if not math.isfinite(total):
                return total, None
            if self.named or self.own:
                x, y = batch.given or (batch.x, batch.y)  # a metric works in the user's units
                rows = Batch(self.predict(x) if self.named else x, y, batch.weights)
                # A loader may fill the same arrays again.
                kept.append(rows if batch is self.rows else rows.take(np.arange(batch.size)))
        if weight == 0:
            raise ValueError("the weights of the validation rows must have a positive, finite sum")
        return total / weight, self._metric(join_batches(kept)) if kept else None

    def _metric(self, rows: Batch) -> float:
        if self.named:
            return self.named(*rows)
        assert self.own is not None
        y = rows.y[:, 0] if rows.y.shape[1] == 1 else rows.y
        if rows.weights is not None and rows.weights.ndim == 2 and not rows.weights.all():
            y = np.where(rows.weights == 0, np.nan, y)
        elif self.loss.classifies and (y == np.round(y)).all():
            y = y.astype(np.int64)
        return float(self.own(rows.x, y))
