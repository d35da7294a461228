"""The loop over epochs: records, validation, callbacks and stopping."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from .._engines.protocol import Engine
from .._optimizers.schedules import Schedule
from .._optimizers.state import TrainingState
from .diagnosis import compare_with_constant
from .history import History
from .loaders import Loader
from .progress import ProgressBar
from .stopping import EarlyStopping
from .validation import Validation


class Fit(NamedTuple):
    engine: Engine
    state: TrainingState
    loader: Loader
    stopping: EarlyStopping | None
    validation: Validation | None
    gradient_norms: bool
    accept_input: Callable[[], None]  # for when the first of it has proved good


class Trainer(ABC):
    """One call of `Network.fit`."""

    def __init__(self, fit: Fit) -> None:
        self.engine, self.state, self.loader, self.stopping, self.validation, self.measuring, self.accept_input = fit
        self.history, self.steps = History(), 0

    @abstractmethod
    def train_epoch(self, epochs: int) -> None:
        """One of up to so many. It counts its steps, and ends with `record_epoch`."""

    @abstractmethod
    def diverge(self, what: str, epoch: int) -> NoReturn:
        """Say that this is not finite."""

    @abstractmethod
    def examine_result(self) -> None:
        """After the last epoch, and after early stopping has restored the best weights."""

    def run(self, epochs: int, callbacks: Sequence[Callable[[History], object]], progress: bool, warn: bool) -> History:
        history = self.history
        with ProgressBar(epochs, "epoch", progress) as bar:
            while len(history) < epochs and not (history.stopped_early or history.converged):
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

    def record_epoch(self, loss: float, penalty: float, rate: float, norms: Sequence[float] | None) -> None:
        history = self.history
        self.state.epoch += 1
        history.loss.append(loss)
        history.penalty.append(penalty)
        history.learning_rate.append(rate)
        for op, norm in zip(self.engine.program.ops, norms, strict=True) if norms else ():
            if any(each.offset is not None for each in op.tensors.values()):
                name = f"{op.path.removeprefix('layers.')}: {type(op.layer).__name__}"
                history.gradient_norms.setdefault(name, []).append(norm)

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
