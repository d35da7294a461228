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
from ._result import SearchError, SearchResult
from ._space import Point, Space
from ._task import Options, prepare
from ._trial import Outcome, Task, Trial, run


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
        self.task = prepare(x, y, self.space, options)
        self.planned: list[Trial] = []
        self.outcomes: dict[tuple[str, int], Outcome] = {}
        self.checkpoint: Checkpoint | None = None
        self.best_network: Network | None = None  # unless it is in the checkpoint alone

    def open(self, total: int) -> Self:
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

    def run(self, stage: str, points: list[Point], epochs: int, budget_share: float = 1.0) -> list[int]:
        """Run what is left of a stage, and return the numbers of its good trials, best first."""
        trials = [Trial(stage, number, point, epochs) for number, point in enumerate(points)]
        self.planned += trials
        self._check_score(trials)
        begun = {trial.stage for trial in self.planned}
        # Once a later stage has drawn on this one's results, they must stay as they are.
        if all(name in begun for name, _ in self.outcomes):
            self._run([each for each in trials if each[:2] not in self.outcomes], budget_share)
        good = [(key, each) for key, each in self.outcomes.items() if key[0] == stage and not each.error]
        if not good and not self.best_key:
            self._give_up()
        return [key[1] for key, _ in sorted(good, key=lambda item: self._rank(*item), reverse=True)]

    def _check_score(self, trials: list[Trial]) -> None:
        """An object's state may be settings or a tally, so a copy of it is asked to score the stored best again."""
        best = [trial for trial in trials if (trial.stage, -trial.number) == self.best_key[2:]]
        if self.checkpoint is None or not best or not is_callable_object(self.task.score):
            return
        network = self.checkpoint.best_network(self.task.recipe.network(best[0].point))
        network.n_threads = 1
        with suppress(TypeError):  # not everything can be copied
            task = dataclasses.replace(self.task, score=copy.deepcopy(self.task.score))
            once, again = (task.judge(network).score for _ in range(2))
            if once == again and not math.isclose(once, self.best_key[0], rel_tol=1e-3, abs_tol=1e-9):
                raise mismatch(self.options.checkpoint, "it differs in its score")

    def _run(self, trials: list[Trial], budget_share: float) -> None:
        deadline = self.started + budget_share * self.budget
        tasks = _Local(self.task), self.shared_task
        timely = itertools.takewhile(lambda _: time.time() < deadline, trials)
        results = self.parallel(joblib.delayed(_run_anywhere)(*tasks, trial, deadline) for trial in timely)
        with warnings.catch_warnings(), closing(results):
            warnings.filterwarnings("ignore", module="joblib")  # of the tasks that Ctrl-C leaves undone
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

    def result(self, narrowed: Space | None = None) -> SearchResult:
        done = [(trial, self.outcomes[trial[:2]]) for trial in self.planned if trial[:2] in self.outcomes]
        best = next(trial for trial, _ in done if (trial.stage, -trial.number) == self.best_key[2:])
        network = self.best_network
        if network is None:
            assert self.checkpoint is not None
            network = self.checkpoint.best_network(self.task.recipe.network(best.point))
        network.n_threads, network.input_names = None, self.task.input_names
        edges = {key: _space.edge(self.space[key], value) for key, value in best.point.items()}
        for key, part in narrowed.items() if narrowed and best.stage == "fine" else ():
            if isinstance(part, _space.Range):
                edges[key] = edges[key] or _space.edge(part, best.point[key])
        return SearchResult(
            best_params=dict(best.point),
            best_score=self.best_key[0],
            best_network=network,
            trials=[
                {"stage": trial.stage, **trial.point, "epochs": trial.epochs}
                | {"status": "failed" if outcome.error else "ok", **outcome._asdict()}
                for trial, outcome in done
            ],
            narrowed_space=narrowed,
            at_edge={key: side for key, side in edges.items() if side},
            timed_out=len(done) < len(self.planned),
        )
