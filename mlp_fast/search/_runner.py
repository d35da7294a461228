"""Running trials through joblib, and keeping their records and the best network."""

import copy
import dataclasses
import itertools
import math
import time
import warnings
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from typing import Any, Self

import joblib

from .. import Network
from ..utils import ProgressBar, check_time_budget, worker_count
from . import _space
from ._checkpoint import Checkpoint, mismatch
from ._functions import is_callable_object
from ._refit import refit
from ._result import SearchError, SearchResult
from ._space import Point, Space
from ._task import Options, prepare
from ._trial import NoScore, Outcome, Task, Trial, run


def _itself(task: Task) -> Task:
    return task


def _shared(task: Task) -> Any:
    """The task as trials should be given it: under Dask, a future that each worker fetches once."""
    client = getattr(joblib.parallel.get_active_backend()[0], "client", None)
    if client is None:
        return task
    # Scattered data would die with its workers. What is submitted, the scheduler can send again.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_itself, task, pure=False)


class _Local:
    """Reaches a trial only within this process. joblib runs trials here when a cluster is down to one thread."""

    def __init__(self, task: Task | None = None) -> None:
        self.task = task

    def __reduce__(self) -> tuple[Any, ...]:
        return _Local, ()


def _run_anywhere(local: _Local, shared: Task, trial: Trial, deadline: float) -> Any:
    return run(local.task or shared, trial, deadline)


class Runner:
    """One search. `strategy` holds whatever else decides its trials, for the checkpoint to compare."""

    def __init__(self, x: Any, y: Any, space: Mapping[str, Any], strategy: dict[str, Any], options: Options) -> None:
        self.budget, self.started = check_time_budget(options.time_budget), time.time()
        self.space, self.strategy, self.options = _space.parse(space), strategy, options
        self.task, self.all_rows = prepare(x, y, self.space, options)
        self.planned: list[Trial] = []
        self.outcomes: dict[tuple[str, int], Outcome] = {}
        self.checkpoint: Checkpoint | None = None
        self.best_network: Network | None = None  # unless it is in the checkpoint alone

    def open(self, total: int) -> Self:
        self.total = total
        with ExitStack() as stack:
            if self.options.checkpoint is not None:
                self.checkpoint = Checkpoint(self.options.checkpoint, self.task, self.space, self.strategy)
                stack.enter_context(closing(self.checkpoint.file))
                self.outcomes = self.checkpoint.outcomes()
            self.best_key = max((self._rank(*item) for item in self.outcomes.items() if not item[1].error), default=())
            self.bar = stack.enter_context(ProgressBar(total - len(self.outcomes), "trial", self.options.progress))
            # The kernels release the GIL, so threads serve, and they need no start-up and no copy.
            jobs = self.options.n_jobs
            if jobs and type(joblib.parallel.get_active_backend()[0]).__module__ == "joblib._parallel_backends":
                jobs = worker_count(jobs)  # this machine's limits say nothing of a cluster
            self.parallel = joblib.Parallel(jobs, prefer="threads", batch_size=1, return_as="generator_unordered")
            stack.enter_context(self.parallel)
            self.shared_task, self.stack = _shared(self.task), stack.pop_all()
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.task.cancelled = True
        self.stack.close()

    @staticmethod
    def _rank(key: tuple[str, int], outcome: Outcome) -> tuple[Any, ...]:
        """Ties are broken without regard to which trial finished first."""
        return outcome.score, -outcome.validation_loss, key[0], -key[1]

    def finished(self, stage: str) -> dict[int, Outcome]:
        return {number: outcome for (name, number), outcome in self.outcomes.items() if name == stage}

    def run(self, stage: str, points: list[Point], epochs: int, budget_share: float = 1.0) -> None:
        """Add points to a stage, and run those that have no outcome yet."""
        first = sum(trial.stage == stage for trial in self.planned)
        trials = [Trial(stage, number, each, each.get("epochs", epochs)) for number, each in enumerate(points, first)]
        self.planned += trials
        self._check_score(trials)
        begun = {trial.stage for trial in self.planned}
        # Once a later stage has drawn on this one's results, they must stay as they are.
        if all(name in begun for name, _ in self.outcomes):
            self._run([each for each in trials if each[:2] not in self.outcomes], budget_share)
        if not self.best_key:
            self._give_up()

    def _check_score(self, trials: list[Trial]) -> None:
        """An object's state may be settings or a tally, so a copy of it is asked to score the stored best again."""
        best = [trial for trial in trials if (trial.stage, -trial.number) == self.best_key[2:]]
        if self.checkpoint is None or not best or not is_callable_object(self.task.score):
            return
        network = self.checkpoint.best_network(self.task.recipe.network(best[0].point))
        network.n_threads = 1
        outcome, rows = self.outcomes[best[0][:2]], next(self.task.folds())[1]
        stored = outcome.folds[0].score if outcome.folds else outcome.score
        with suppress(TypeError, NoScore):  # not everything can be copied
            task = dataclasses.replace(self.task, score=copy.deepcopy(self.task.score))
            once, again = (task.judge(network, rows)[0] for _ in range(2))
            if once == again and not math.isclose(once, stored, rel_tol=1e-3, abs_tol=1e-9):
                raise mismatch(self.options.checkpoint, "it differs in its score")

    def _run(self, trials: list[Trial], budget_share: float) -> None:
        deadline = self.started + budget_share * self.budget
        tasks = _Local(self.task), self.shared_task
        timely = itertools.takewhile(lambda _: time.time() < deadline, trials)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="joblib")  # of the tasks that Ctrl-C leaves undone
            if self.task.scorer is not None:
                warnings.filterwarnings("ignore", module="sklearn")  # of poor trials, which never predict some class
            jobs = (joblib.delayed(_run_anywhere)(*tasks, trial, deadline) for trial in timely)
            with closing(self.parallel(jobs)) as results:
                for trial, outcome, network in results:
                    if outcome is not None:
                        self._record(trial, outcome, network)

    def _record(self, trial: Trial, outcome: Outcome, network: Network | None) -> None:
        key = trial.stage, trial.number
        self.outcomes[key] = outcome
        leads = outcome.error is None and self._rank(key, outcome) > self.best_key
        if leads:
            self.best_key, self.best_network = self._rank(key, outcome), network
        if self.checkpoint is not None:
            self.checkpoint.add(trial, outcome, network if leads else None)
        self.bar.advance({"best": self.best_key[0]} if self.best_key else {})

    def _give_up(self) -> None:
        if not self.outcomes:
            raise SearchError(f"no trial finished within the time budget of {self.budget:g} s")
        raise SearchError(
            f"all {len(self.outcomes)} trials failed, the first because {self.outcomes[min(self.outcomes)].error}. "
            "Scale x and y, or try lower learning rates."
        )

    def _row(self, trial: Trial, outcome: Outcome) -> dict[str, Any]:
        row = {"stage": trial.stage, **trial.point, "epochs": trial.epochs}
        row |= {"status": "failed" if outcome.error else "ok", **outcome._asdict()}
        folds = row.pop("folds")
        if self.task.splits:
            row["fold_scores"] = [fold.score for fold in folds]
        if "patience" in self.space:
            row |= {name: [getattr(fold, name) for fold in folds] for name in ("trained_epochs", "best_epochs")}
        return row

    def result(self, narrowed: Space | None = None) -> SearchResult:
        done = [(trial, self.outcomes[trial[:2]]) for trial in self.planned if trial[:2] in self.outcomes]
        best = next(trial for trial, _ in done if (trial.stage, -trial.number) == self.best_key[2:])
        network, refit_epochs = self.best_network, None
        if self.all_rows is not None:
            refitted = refit(self.task, self.all_rows, best, self.outcomes[best[:2]], self.options.n_jobs)
            network, refit_epochs = refitted or (network, None)
        if network is None:
            assert self.checkpoint is not None
            network = self.checkpoint.best_network(self.task.recipe.network(best.point))
        network.n_threads, network.input_names = None, self.task.input_names
        edges = {key: _space.edge(self.space[key], value) for key, value in best.point.items()}
        return SearchResult(
            best_params=dict(best.point),
            best_score=self.best_key[0],
            best_network=network,
            trials=[self._row(*each) for each in done],
            narrowed_space=narrowed,
            at_edge={key: side for key, side in edges.items() if side},
            timed_out=len(done) < self.total,
            classes=self.task.labels.classes,
            refit_epochs=refit_epochs,
        )
