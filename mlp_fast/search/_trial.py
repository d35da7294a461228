"""One trial: train a point's network, and score it on the validation rows."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import DivergenceError, Network
from ..utils import Batch, metrics_for
from ._recipe import Recipe
from ._space import Point


class Trial(NamedTuple):
    stage: str
    number: int  # within its stage
    point: Point
    epochs: int


class Outcome(NamedTuple):
    score: float = math.nan
    validation_loss: float = math.nan
    error: str | None = None


@dataclass
class Task:
    """All that trials share. A worker gets it once."""

    recipe: Recipe
    training: Batch
    validation: Batch
    class_weight: Any
    score: str | Callable[[Any, Any, Any], float]
    input_names: list[str | int] | None
    cancelled: bool = False  # for threads, which cannot be killed

    def fit(self, network: Network, point: Point, **options: Any) -> Any:
        x, y, sample_weight = self.training
        options |= self.recipe.fit_options(point)
        return network.fit(x, y, sample_weight=sample_weight, class_weight=self.class_weight, progress=False, **options)

    def judge(self, network: Network) -> Outcome:
        x, y, weights = self.validation
        loss = network.evaluate(x, y, sample_weight=weights, class_weight=self.class_weight)
        if not math.isfinite(loss):
            return Outcome(error="the validation loss is not finite")
        if callable(self.score):
            score = float(self.score(network, x, y))
        elif self.score == "loss":
            score = -loss
        else:
            score = metrics_for(network.loss)[self.score](network.predict(x), np.reshape(y, (len(y), -1)), weights)
        return Outcome(score, loss) if math.isfinite(score) else Outcome(error=f"the score is {score}")


def run(task: Task, trial: Trial, deadline: float) -> tuple[Trial, Outcome | None, Network | None]:
    """A trial that is cut short has no outcome."""

    def must_stop(*_: object) -> bool:
        return task.cancelled or time.time() > deadline

    if must_stop():
        return trial, None, None
    network = task.recipe.network(trial.point)
    network.n_threads = 1
    try:
        history = task.fit(network, trial.point, epochs=trial.epochs, callbacks=must_stop, warn=False)
    except DivergenceError as error:
        return trial, Outcome(error=str(error).partition(". ")[0]), None
    if len(history) < trial.epochs:
        return trial, None, None
    return trial, task.judge(network), network
