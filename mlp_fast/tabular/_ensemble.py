"""Bagging: each member trains on all folds but one, and stops by the fold that it left out."""

import copy
import threading
import time
from dataclasses import dataclass, field
from typing import Any

import joblib
import numpy as np

from .. import History, Loss, Network
from ..utils import Batch, ProgressBar, sample_rows, worker_count
from . import _recipe
from ._folds import Split

MAX_START_VALUES = 1 << 22


@dataclass
class Bagging:
    rows: Batch
    numbers: int  # the leading columns that are not flags
    loss: Loss
    outputs: int
    splits: list[Split]  # one for each member
    validation: Batch | None  # if given, every member trains on all rows and stops by these
    deadline: float
    _cancelled: bool = False
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def run(self, seed: int, n_jobs: int | None, progress: bool) -> tuple[list[Network], Batch]:
        """The members, and rows whose x is the scores of members that did not train on them."""
        count, cores, rows = len(self.splits), worker_count(n_jobs), len(self.rows.y)
        self._embedding = _recipe.embedding(self.rows.x, self.numbers)
        if self.validation is None:
            rows = sum(len(self.rows.y[training]) for training, _ in self.splits) // count
        self._plan = _recipe.Plan.for_rows(rows)
        self._threads, waves = max(1, cores // count), -(-count // cores)
        self._allowance = 0.9 * (self.deadline - time.monotonic()) / waves
        # The kernels release the GIL, so threads serve, and share the matrix.
        parallel = joblib.Parallel(min(cores, count), backend="threading", prefer="threads", require="sharedmem")
        try:
            with ProgressBar(count * int(self._plan.schedule.epochs), "epoch", progress) as self._bar:
                trained = parallel(joblib.delayed(self._member)(fold, seed + fold) for fold in range(count))
        finally:
            self._cancelled = True
        members, scored = zip(*filter(None, trained), strict=True)
        if self.validation is not None:
            return list(members), self.validation._replace(x=np.mean([part.x for part in scored], axis=0))
        joined = (None if each[0] is None else np.concatenate(each) for each in zip(*scored, strict=True))
        return list(members), Batch(*joined)  # type: ignore[arg-type]

    def _advance(self, epochs: int) -> None:
        with self._lock:
            self._bar.advance({}, epochs)

    def _member(self, fold: int, seed: int) -> tuple[Network, Batch] | None:
        started, schedule = time.monotonic(), self._plan.schedule
        if fold and started > self.deadline - 0.5 * self._allowance:
            return None

        def should_stop(_: Network, history: History) -> bool:
            self._advance(1)
            next_end = (time.monotonic() - started) * (1 + 1 / len(history))
            stalled = schedule.gained_nothing(history.validation_loss)
            return self._cancelled or stalled or next_end > self._allowance

        if self.validation is None:
            (x, y, weights), held = map(self.rows.take, self.splits[fold])
        else:
            (x, y, weights), held = self.rows, self.validation
        sample = sample_rows(len(y), max(1, MAX_START_VALUES // self.outputs))
        start = self.loss.best_constant(y[sample], None if weights is None else weights[sample], self.outputs)
        assert start is not None
        network = _recipe.network(copy.deepcopy(self._embedding), self.loss, start, seed)
        network.n_threads = self._threads
        options: dict[str, Any] = self._plan.fit_options() | {"progress": False, "warn": False}
        history = network.fit(x, y, sample_weight=weights, validation=held, callbacks=should_stop, **options)
        self._advance(int(schedule.epochs) - len(history))
        # A new network, without the optimizer's state.
        return Network(network.layers, self.loss, seed=seed), held._replace(x=network.forward(held.x))
