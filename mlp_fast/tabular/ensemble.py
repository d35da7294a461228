"""Bagging: each member trains on all folds but one, and stops by the fold that it left out."""

import copy
import threading
import time
from dataclasses import dataclass, field
from typing import Any

import joblib
import numpy as np

from ..checks import Array
from ..compiled_network import Network
from ..examples import Part
from ..history import History
from ..losses import Loss
from ..native import info
from ..progress import Progress
from . import recipe


def assign_folds(strata: Array, folds: int, rng: "np.random.Generator") -> Array:
    """Deal the rows out in order of their strata, so that every fold has its share of each."""
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    assigned = np.empty(len(strata), np.intp)
    assigned[order] = np.arange(len(strata)) % folds
    return assigned


@dataclass
class Bagging:
    matrix: Array
    numbers: int  # the leading columns that are not flags
    targets: Array
    weights: Array | None
    loss: Loss
    outputs: int
    folds: Array
    deadline: float
    _cancelled: bool = False
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def run(self, seed: int, n_jobs: int | None, progress: bool) -> tuple[list[Network], Array]:
        """The members, and each row's scores from the member that did not see it, or NaN if there is none."""
        count, cores = int(self.folds.max()) + 1, n_jobs or 1
        if cores < 0:  # as in joblib, but within any limit on threads, such as a joblib worker's share
            cores = max(1, info()["threads"] + 1 + cores)
        self._embedding = recipe.embedding(self.matrix, self.numbers)
        self._plan = recipe.Plan.for_rows(len(self.matrix) - len(self.matrix) // count)
        self._threads, waves = max(1, cores // count), -(-count // cores)
        self._allowance = 0.9 * (self.deadline - time.monotonic()) / waves
        self._held_out = np.full((len(self.matrix), self.outputs), np.nan, np.float32)
        # The kernels release the GIL, so threads serve, and share the matrix.
        parallel = joblib.Parallel(min(cores, count), require="sharedmem")
        try:
            with Progress(count * int(self._plan.schedule.epochs), "epoch", progress) as self._bar:
                members = parallel(joblib.delayed(self._member)(fold, seed + fold) for fold in range(count))
        finally:
            self._cancelled = True
        return [member for member in members if member is not None], self._held_out

    def _advance(self, epochs: int) -> None:
        with self._lock:
            self._bar.advance({}, epochs)

    def _member(self, fold: int, seed: int) -> Network | None:
        started, schedule = time.monotonic(), self._plan.schedule
        if fold and started > self.deadline - 0.5 * self._allowance:
            return None

        def should_stop(_: Network, history: History) -> bool:
            self._advance(1)
            next_end = (time.monotonic() - started) * (1 + 1 / len(history))
            stalled = schedule.gained_nothing(history.validation_loss)
            return self._cancelled or stalled or next_end > self._allowance

        rows = Part(self.matrix, self.targets, self.weights)
        (x, y, weights), held = rows.take(self.folds != fold), rows.take(self.folds == fold)
        sample = slice(None, None, -(-len(y) * self.outputs // 2**22))
        start = self.loss._constant(y[sample], None if weights is None else weights[sample], self.outputs)
        assert start is not None
        network = recipe.network(copy.deepcopy(self._embedding), self.loss, start, seed)
        network.n_threads = self._threads
        options: dict[str, Any] = self._plan.fit_options() | {"progress": False, "warn": False}
        history = network.fit(x, y, sample_weight=weights, validation=held, callbacks=should_stop, **options)
        self._advance(int(schedule.epochs) - len(history))
        self._held_out[self.folds == fold] = network.forward(held.x)
        return Network(network.layers, self.loss, seed=seed)  # without the optimizer's state
