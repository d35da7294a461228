"""The loop over epochs: records, stopping, and what happens when training goes wrong."""

import math
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from .checks import Array
from .diagnosis import compare_with_constant
from .engines.stepwise import Stepwise
from .errors import DivergenceError
from .feeds import Feed
from .frames import InputNames
from .history import History
from .progress import Progress
from .schedules import Schedule
from .state import TrainingState

PROBE_ROWS = 32


class Safeguard:
    """Keeps the weights from the start of the last epoch that began well."""

    def __init__(self, values: Array) -> None:
        self.values, self.good, self.candidate = values, values.copy(), np.empty_like(values)
        self.ceiling: float | None = None

    def before_epoch(self) -> None:
        if self.ceiling is not None:
            self.candidate[:] = self.values

    def hear_first_loss(self, loss: float) -> None:
        # Weights on their way to overflow still give finite losses, but are no good.
        if self.ceiling is None:
            self.ceiling = 10 * abs(loss) + 1
        elif loss <= self.ceiling:
            self.good, self.candidate = self.candidate, self.good

    def restore(self) -> None:
        self.values[:] = self.good


class EarlyStopping:
    def __init__(self, values: Array, patience: int, min_delta: float) -> None:
        self.values, self.patience, self.min_delta = values, patience, min_delta
        self.best_values = np.empty_like(values)
        self.best = self.mark = math.inf  # the lowest so far, and the last that counted as progress
        self.stalled = 0

    def should_stop(self, history: History) -> bool:
        value = -history.metric[-1] if history.metric else (history.validation_loss or history.loss)[-1]
        if value < self.best:
            self.best, history.best_epoch = value, len(history) - 1
            self.best_values[:] = self.values
        self.stalled += 1
        if value < self.mark - self.min_delta:
            self.mark, self.stalled = value, 0
        return self.stalled >= self.patience

    def restore(self) -> None:
        if self.best < math.inf:
            self.values[:] = self.best_values


class Fit:
    """One call of `Network.fit`."""

    def __init__(
        self,
        engine: Stepwise,
        state: TrainingState,
        feed: Feed,
        stopping: EarlyStopping | None,
        metric: Callable[[], float] | None,
        gradient_norms: bool,
        names: InputNames,
    ) -> None:
        self.engine, self.state, self.feed, self.stopping, self.metric = engine, state, feed, stopping, metric
        self.measuring, self.names = gradient_norms, names
        self.history, self.guard, self.steps = History(), Safeguard(engine.packed.values), 0

    def run(self, epochs: int, callbacks: Sequence[Callable[[History], object]], progress: bool, warn: bool) -> History:
        history = self.history
        with Progress(epochs, "epoch", progress) as bar:
            while len(history) < epochs and not history.stopped_early:
                self.train_epoch(epochs)
                self.validate()
                bar.advance(history._latest())
                votes: list[object] = [self.stopping is not None and self.stopping.should_stop(history)]
                votes += [callback(history) for callback in callbacks]
                history.stopped_early = any(vote is True or vote is np.True_ for vote in votes)
        if self.stopping is not None:
            self.stopping.restore()
        self.examine_result()
        if warn:
            compare_with_constant(self.engine, self.feed.seen(), self.history.loss[-1], self.steps, stacklevel=4)
        return history

    def train_epoch(self, epochs: int) -> None:
        total, penalty, rows, steps, rate = 0.0, 0.0, 0, 0, 0.0
        norms = np.zeros(len(self.engine.layers)) if self.measuring else None
        self.guard.before_epoch()
        for examples, batch, rates in self.feed.epoch(self.state):
            if self.steps + steps == 0:
                self.state.refuse_spent_rate(float(rates[0]), epochs)
                self.engine.input_names = self.names
            record = self.engine.train(examples, batch, rates, self.state, norms)
            (losses, penalties), last_rows = record.tolist(), examples.size - batch * (len(rates) - 1)
            if steps == 0:
                self.guard.hear_first_loss(losses[0])
                rate = float(rates[0])
            total += batch * sum(losses[:-1]) + last_rows * losses[-1]
            penalty += batch * sum(penalties[:-1]) + last_rows * penalties[-1]
            if not math.isfinite(total + penalty):
                self.diverge("the loss", len(self.history) + 1, self.steps + steps + len(losses) == 1)
            rows, steps = rows + examples.size, steps + len(rates)
        self.steps += steps
        self.state.epoch += 1
        self.history.loss.append((total + penalty) / rows)
        self.history.penalty.append(penalty / rows)
        self.history.learning_rate.append(rate)
        for index, layer in enumerate(self.engine.layers if norms is not None else ()):
            if layer.parameters and norms is not None:
                name = f"{index}: {type(layer).__name__}"
                self.history.gradient_norms.setdefault(name, []).append(float(norms[index]) / steps)

    def validate(self) -> None:
        history = self.history
        if self.feed.validation is not None:
            history.validation_loss.append(self.engine.mean_loss(self.feed.validation))
            if not math.isfinite(history.validation_loss[-1]):
                self.diverge("the validation loss", len(history))
        if self.metric is not None:
            history.metric.append(self.metric())
        assert self.state.optimizer is not None
        if isinstance(schedule := self.state.optimizer.learning_rate, Schedule):
            schedule.observe((history.validation_loss or history.loss)[-1], self.state.schedule_memory)

    def diverge(self, what: str, epoch: int, at_first_step: bool = False) -> NoReturn:
        self.guard.restore()
        self.state.forget_moments(self.engine.packed.parameters)
        cause = (
            "It was so before any update: scale x and y, and check the initial weights."
            if at_first_step
            else "The learning rate is probably too high, or x or y need scaling; clip_norm may help."
        )
        raise DivergenceError(
            f"training diverged in epoch {epoch}: {what} is not finite. {cause} The network has its last good weights."
        )

    def examine_result(self) -> None:
        """No step has tried the last update, and a fit can also fail without overflowing."""
        engine, examples = self.engine, self.feed.latest
        # Squared gradients overflow before the loss does, and then freeze their weights.
        arrays = (engine.packed.values, *self.state.moments[-1:])
        if not all(map(engine.is_finite, arrays)):
            self.diverge("a weight or its gradient", len(self.history))
        if not math.isfinite(engine.mean_loss(examples.part(slice(PROBE_ROWS)))):
            self.diverge("the loss", len(self.history))
