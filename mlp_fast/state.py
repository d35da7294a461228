"""What a network remembers between fits, so that the next one continues exactly."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import settings
from .checks import Array
from .layers.base import aligned_zeros
from .optimizers import Optimizer
from .schedules import Schedule


@dataclass
class TrainingState:
    rng: "np.random.Generator"  # shuffles
    optimizer: Optimizer | None = None
    moments: tuple[Array, ...] = ()
    # The optimizer's steps, in an array so that the kernels can keep it right through Ctrl-C.
    count: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    earlier_steps: int = 0  # before `count` last started again
    epoch: int = 0  # with this optimizer
    schedule_memory: dict[str, Any] = field(default_factory=dict)
    missing: str | None = None  # the part of the optimizer that a file could not hold

    @property
    def step(self) -> int:
        """All steps so far. Dropout's masks follow it."""
        return self.earlier_steps + int(self.count[0])

    def start(self, optimizer: Optimizer, parameters: Array) -> None:
        self.optimizer, self.epoch, self.schedule_memory, self.missing = optimizer, 0, {}, None
        self.forget_moments(parameters)

    def forget_moments(self, parameters: Array) -> None:
        assert self.optimizer is not None
        self.moments = tuple(aligned_zeros(parameters.size, parameters.dtype) for _ in range(self.optimizer.n_moments))
        self.earlier_steps, self.count[0] = self.step, 0

    def rates(self, steps: int, start: float = 0.0, length: float = 1.0) -> Array:
        """The learning rates of `steps` steps that cover the share `length` of this epoch from `start`."""
        assert self.optimizer is not None
        rate = self.optimizer.learning_rate
        if isinstance(rate, Schedule):
            times = self.epoch + start + np.arange(steps) * (length / steps)
            return np.ascontiguousarray(rate.rates(times, self.schedule_memory), np.float64)
        if callable(rate):
            rate = settings.number(f"the learning rate for epoch {self.epoch}", rate(self.epoch))
        return np.full(steps, rate)
