"""The clocks that the contenders share."""

import math
from collections.abc import Callable
from time import perf_counter
from typing import TypedDict

from .functions import Array
from .problems import Surrogate, error_on_test_rows

SPACING = 1.05  # the least ratio between the times of two snapshots
# L-BFGS codes have fixed, absolute thresholds, which end their progress at a small loss. A large one avoids them.
LOSS_SCALE = 2.0**30


class Curve(TypedDict):
    seconds: list[float]
    errors: list[float]
    pace: float  # reports to the recorder in a second, which tells how many cores suit a setting


class TimeIsUp(Exception):
    """Ends an optimizer that has no callback."""


class Recorder:
    """Keeps the weights at log-spaced times, and the latest. Its clock starts at once, and stands while it copies."""

    def __init__(self, limit: float, read_weights: Callable[[], Array]) -> None:
        """`read_weights` returns a copy, laid out like `Network.get_parameters`."""
        self.limit, self.read_weights = limit, read_weights
        self.snapshots: list[tuple[float, Array]] = []
        self.lowest_loss, self.reports, self.seconds = math.inf, 0, 0.0
        self.start = perf_counter()

    def report(self, keep: bool = True) -> bool:
        """Whether the time is up."""
        self.seconds, snapshots = perf_counter() - self.start, self.snapshots
        self.reports += 1
        if keep:
            if len(snapshots) > 1 and snapshots[-1][0] < SPACING * snapshots[-2][0]:
                snapshots.pop()
            snapshots.append((self.seconds, self.read_weights()))
        self.start = perf_counter() - self.seconds
        return self.seconds >= self.limit

    def report_trial(self, loss: float) -> None:
        """For a point that a line search tries, which counts only if it is the best so far."""
        is_best, self.lowest_loss = loss < self.lowest_loss, min(self.lowest_loss, loss)
        if self.report(keep=is_best):
            raise TimeIsUp

    def cosine(self, highest_rate: float) -> float:
        """The rate of a schedule that follows this clock, and so fills the time exactly."""
        return highest_rate * (1 + math.cos(math.pi * min(self.seconds / self.limit, 1))) / 2

    def curve(self, problem: Surrogate) -> Curve:
        judge, data, errors = problem.network(dtype="float64", n_threads=1), problem.data(), []
        for _, weights in self.snapshots:
            judge.set_parameters(weights)
            errors.append(error_on_test_rows(judge, data))
        return Curve(seconds=[time for time, _ in self.snapshots], errors=errors, pace=self.reports / self.seconds)


def least_seconds(run: Callable[[], object], budget: float) -> float:
    """The best of the runs that fit the budget, and of two at least."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < budget:
        start = perf_counter()
        run()
        times.append(perf_counter() - start)
    return min(times)
