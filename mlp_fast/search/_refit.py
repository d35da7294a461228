"""Training the best point again, on all rows."""

import os
import warnings
from statistics import fmean

import numpy as np

from .. import DivergenceError, Network
from ..utils import Batch, is_sparse
from ._trial import Outcome, Task, Trial


def join(parts: list[Batch]) -> Batch:
    """If only one part has weights, the other's rows get their mean."""
    if len(parts) == 1:
        return parts[0]
    if any(is_sparse(part.x) for part in parts):
        from scipy import sparse

        x = sparse.vstack([sparse.csr_array(part.x) for part in parts], format="csr")
    else:
        x = np.concatenate([part.x for part in parts])
    targets = [part.y.reshape(len(part.y), -1) for part in parts]
    if targets[0].shape[1] != targets[1].shape[1]:
        raise ValueError("a refit needs y and validation y in one form: both labels, or both probabilities")
    given = [None if part.weights is None else part.weights.reshape(len(part.y), -1) for part in parts]
    if not (present := [each for each in given if each is not None]):
        return Batch(x, np.concatenate(targets), None)
    columns = max(each.shape[1] for each in present)
    weights = [
        np.broadcast_to(present[0].mean() if each is None else each, (len(y), columns))
        for each, y in zip(given, targets, strict=True)
    ]
    return Batch(x, np.concatenate(targets), np.concatenate(weights))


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
