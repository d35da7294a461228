"""Training the best point again, on all rows."""

import os
import warnings
from statistics import fmean

import numpy as np

from .. import DivergenceError, Network
from ..utils import Batch, join_batches
from ._trial import Outcome, Task, Trial


def join(parts: list[Batch]) -> Batch:
    """If only one part has weights, the other's rows get their mean."""
    if len(parts) == 1:
        return parts[0]
    parts = [part._replace(y=part.y.reshape(len(part.y), -1)) for part in parts]
    if parts[0].y.shape[1] != parts[1].y.shape[1]:
        raise ValueError("a refit needs y and validation y in one form: both labels, or both probabilities")
    if len(given := [part.weights for part in parts if part.weights is not None]) == 1:
        mean = given[0].mean()
        parts = [part._replace(weights=np.full(len(part.y), mean)) if part.weights is None else part for part in parts]
    return join_batches(parts)


def refit(task: Task, rows: Batch, trial: Trial, outcome: Outcome, jobs: int | None) -> tuple[Network, int] | None:
    """The network and its epochs. No rows are left for patience to watch, so it trains as long as patience chose."""
    epochs = trial.epochs
    if trial.point.get("patience") is not None and outcome.folds:
        epochs = round(fmean(fold.best_epochs for fold in outcome.folds))
    network = task.recipe.network(trial.point)
    network.n_threads = jobs if jobs and jobs > 0 else None
    try:
        task.fit(network, trial.point, rows, epochs=epochs, patience=None, warn=False)
    except DivergenceError:
        message = "the refit diverged, so best_network is the best trial's, which was not trained on all rows"
        warnings.warn(message, skip_file_prefixes=(os.path.dirname(__file__),))
        return None
    return network, epochs
