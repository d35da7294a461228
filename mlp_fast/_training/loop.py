"""The loop over epochs: records, stopping, and what happens when training goes wrong."""

import math
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from .._engines.protocol import Engine
from .._errors import DivergenceError
from .._optimizers.schedules import Schedule
from .._optimizers.state import TrainingState
from .diagnosis import compare_with_constant
from .history import History
from .loaders import Loader
from .progress import ProgressBar
from .stopping import EarlyStopping, LastGoodWeights
from .validation import Validation

PROBE_ROWS = 32


class Trainer:
    """One call of `Network.fit`."""

    def __init__(
        self,
        engine: Engine,
        state: TrainingState,
        loader: Loader,
        stopping: EarlyStopping | None,
        validation: Validation | None,
        gradient_norms: bool,
        on_first_step: Callable[[], None] | None,
    ) -> None:
        assert state.optimizer is not None
        self.engine, self.state, self.loader = engine, state, loader
        self.stopping, self.validation = stopping, validation
        self.measuring, self.on_first_step = gradient_norms, on_first_step
        self.history, self.guard, self.steps = History(), LastGoodWeights(engine, state.optimizer), 0

    def run(self, epochs: int, callbacks: Sequence[Callable[[History], object]], progress: bool, warn: bool) -> History:
        history = self.history
        with ProgressBar(epochs, "epoch", progress) as bar:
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
            compare_with_constant(self.engine, self.loader.seen(), self.history.loss[-1], self.steps, stacklevel=4)
        return history

    def train_epoch(self, epochs: int) -> None:
        total, penalty, rows, steps, rate = 0.0, 0.0, 0, 0, 0.0
        norms = np.zeros(len(self.engine.program.ops)) if self.measuring else None
        for dataset, batch, rates in self.loader.epoch(self.state):
            if self.steps + steps == 0:
                self.state.refuse_spent_rate(float(rates[0]), epochs)
                if self.on_first_step:
                    self.on_first_step()
            self.guard.before_steps(dataset, steps == 0)
            record = self.engine.train(dataset, batch, rates, self.state, norms)
            (losses, penalties), last_rows = record.tolist(), dataset.size - batch * (len(rates) - 1)
            if steps == 0:
                self.guard.hear_first_loss(losses[0])
                rate = float(rates[0])
            total += batch * sum(losses[:-1]) + last_rows * losses[-1]
            penalty += batch * sum(penalties[:-1]) + last_rows * penalties[-1]
            if math.isfinite(total) and math.isnan(penalty):
                self.diverge("a weight or its gradient", len(self.history) + 1)
            if not math.isfinite(total + penalty):
                self.diverge("the loss", len(self.history) + 1, self.steps + steps + len(losses) == 1)
            rows, steps = rows + dataset.size, steps + len(rates)
        self.steps += steps
        self.state.epoch += 1
        self.history.loss.append((total + penalty) / rows)
        self.history.penalty.append(penalty / rows)
        self.history.learning_rate.append(rate)
        for number, op in enumerate(self.engine.program.ops if norms is not None else ()):
            if norms is not None and any(each.offset is not None for each in op.tensors.values()):
                name = f"{op.path.removeprefix('layers.')}: {type(op.layer).__name__}"
                self.history.gradient_norms.setdefault(name, []).append(float(norms[number]) / steps)

    def validate(self) -> None:
        history = self.history
        if self.validation is not None:
            loss, metric = self.validation.measure(self.engine)
            history.validation_loss.append(loss)
            if not math.isfinite(loss):
                self.diverge("the validation loss", len(history))
            history.metric += [] if metric is None else [metric]
        assert self.state.optimizer is not None
        if isinstance(schedule := self.state.optimizer.learning_rate, Schedule):
            schedule.observe((history.validation_loss or history.loss)[-1], self.state.schedule_memory)

    def diverge(self, what: str, epoch: int, at_first_step: bool = False) -> NoReturn:
        self.guard.good.restore()
        self.state.forget_arrays(self.engine.program.parameters)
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
        engine, dataset = self.engine, self.loader.latest
        # Squared gradients overflow before the loss does, and then freeze their weights.
        if not all(map(engine.is_finite, self.guard.good.untracked(self.state))):
            self.diverge("a weight or its gradient", len(self.history))
        if not math.isfinite(engine.mean_loss(dataset.part(slice(PROBE_ROWS)))):
            self.diverge("the loss", len(self.history))
