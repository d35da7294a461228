"""One trial: train a point's network on each fold, and score it on the rows held out."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from .. import DivergenceError, History, Network
from ..utils import Batch, metrics_for
from ._labels import Labels
from ._recipe import Recipe
from ._space import Point
from ._splits import Split


class Trial(NamedTuple):
    stage: str
    number: int  # within its stage
    point: Point
    epochs: int


class Fold(NamedTuple):
    score: float
    validation_loss: float
    trained_epochs: int
    best_epochs: int  # those behind the weights that were scored


class Outcome(NamedTuple):
    score: float = math.nan
    validation_loss: float = math.nan
    error: str | None = None
    folds: tuple[Fold, ...] = ()


class NoScore(Exception):
    """A trial has failed, and the search goes on."""


@dataclass
class Task:
    """All that trials share. A worker gets it once."""

    recipe: Recipe
    parts: list[Batch]  # the training and the validation rows; or with `splits`, all rows
    splits: list[Split] | None
    labels: Labels
    class_weight: Any
    score: Any  # as the user gave it
    scorer: Callable[[Network, Batch], float] | None  # if that is scikit-learn's
    input_names: list[str | int] | None
    cancelled: bool = False  # for threads, which cannot be killed

    def folds(self) -> Iterator[tuple[Batch, Batch]]:
        """A fold's rows are copied when its turn comes, so that memory does not grow with their number."""
        if self.splits is None:
            yield self.parts[0], self.parts[1]
        for training, held in self.splits or ():
            yield self.parts[0].take(training), self.parts[0].take(held)

    def fit(self, network: Network, point: Point, rows: Batch, **options: Any) -> History:
        options = self.recipe.fit_options(point) | {"class_weight": self.class_weight, "progress": False} | options
        return network.fit(rows.x, rows.y, sample_weight=rows.weights, **options)

    def judge(self, network: Network, rows: Batch) -> tuple[float, float]:
        """The score and the loss."""
        x, y, weights = rows
        loss = network.evaluate(x, y, sample_weight=weights, class_weight=self.class_weight)
        if not math.isfinite(loss):
            raise NoScore("the validation loss is not finite")
        if self.scorer is not None:
            try:
                score = self.scorer(network, rows)
            except ValueError as error:  # such as the logarithm of a negative prediction
                raise NoScore(f"the scorer refused its predictions: {error}") from None
        elif callable(self.score):
            score = float(self.score(network, x, y))
        elif self.score == "loss":
            score = -loss
        else:
            score = metrics_for(network.loss)[self.score](network.predict(x), np.reshape(y, (len(y), -1)), weights)
        if not math.isfinite(score):
            raise NoScore(f"the score is {score}")
        return score, loss


def run(task: Task, trial: Trial, deadline: float) -> tuple[Trial, Outcome | None, Network | None]:
    """A trial that is cut short has no outcome. The network is the first fold's."""
    cut_short = False

    def must_stop(_: object = None, history: History | tuple[()] = ()) -> bool:
        nonlocal cut_short
        cut_short = len(history) < trial.epochs and (task.cancelled or time.time() > deadline)
        return cut_short

    first, folds = None, []
    for training, held in task.folds():
        if must_stop():
            return trial, None, None
        network = task.recipe.network(trial.point)
        network.n_threads, first = 1, first or network
        watched = None if trial.point.get("patience") is None else held
        try:
            history = task.fit(
                network, trial.point, training, epochs=trial.epochs, validation=watched, callbacks=must_stop, warn=False
            )
            if cut_short:
                return trial, None, None
            best = len(history) if history.best_epoch is None else history.best_epoch + 1
            folds.append(Fold(*task.judge(network, held), len(history), best))
        except DivergenceError as error:
            return trial, Outcome(error=str(error).partition(". ")[0]), None
        except NoScore as error:
            return trial, Outcome(error=str(error)), None
    score, loss = fmean(each.score for each in folds), fmean(each.validation_loss for each in folds)
    return trial, Outcome(score, loss, None, tuple(folds)), first
