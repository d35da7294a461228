"""What a network remembers between fits, so that the next one continues exactly."""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._data.arrays import Array
from .._data.settings import check_integer, check_number
from .._program.tensors import Parameters
from .base import Optimizer
from .schedules import Schedule


@dataclass
class TrainingState:
    rng: np.random.Generator  # shuffles
    optimizer: Optimizer | None = None
    arrays: dict[str, Array] = field(default_factory=dict)  # the optimizer's own, as it has laid them out
    moments: tuple[Array, ...] = ()  # the flat vectors among them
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

    def record(self) -> dict[str, Any]:
        """All but the optimizer and its arrays, as plain data."""
        return {
            "missing": self.missing,
            "count": int(self.count[0]),
            "earlier_steps": self.earlier_steps,
            "epoch": self.epoch,
            "schedule_memory": self.schedule_memory,
            "rng": self.rng.bit_generator.state,
        }

    def resume(self, record: dict[str, Any], arrays: dict[str, Array]) -> None:
        """Take on what was stored, after `start`."""
        first, self.arrays = self.arrays, {name: copy.copy(stored) for name, stored in arrays.items()}
        for name in self.optimizer._moment_names() if self.optimizer and self.moments else ():
            if np.shape(arrays[name]) != first[name].shape:
                raise ValueError(f"the optimizer's {name} has shape {np.shape(arrays[name])}, not {first[name].shape}")
            first[name][:], self.arrays[name] = arrays[name], first[name]  # which keeps it aligned
        self.rng.bit_generator.state = record["rng"]
        self.count[0] = check_integer("count", record["count"], 0)
        self.earlier_steps = check_integer("earlier_steps", record["earlier_steps"], 0)
        self.epoch = check_integer("epoch", record["epoch"], 0)
        self.schedule_memory, self.missing = dict(record["schedule_memory"]), record["missing"]

    def start(self, optimizer: Optimizer, parameters: Parameters) -> None:
        self.optimizer, self.epoch, self.schedule_memory, self.missing = optimizer, 0, {}, None
        self.forget_arrays(parameters)

    def forget_arrays(self, parameters: Parameters) -> None:
        assert self.optimizer is not None
        self.arrays = dict(self.optimizer.initial_state(parameters))
        self.moments = tuple(self.arrays[name] for name in self.optimizer._moment_names() if name in self.arrays)
        self.earlier_steps, self.count[0] = self.step, 0

    def refuse_spent_rate(self, first_rate: float, epochs: int) -> None:
        """Raise if a schedule or a function leaves so many epochs, and the next, nothing to learn with."""
        assert self.optimizer is not None
        rate = self.optimizer.learning_rate
        if not callable(rate) or first_rate > (floor := rate._spent_rate() if isinstance(rate, Schedule) else 0):
            return
        later = range(self.epoch, self.epoch + min(epochs, 10_000) + 1)
        if all(rate(epoch + 0.5 if isinstance(rate, Schedule) else epoch) <= floor for epoch in later):
            raise ValueError(
                f"the learning rate, {getattr(rate, '__name__', rate)}, is {first_rate:.3g} from epoch {self.epoch} "
                "on, so this fit would learn nothing. Pass a new optimizer=, whose schedule starts again"
            )

    def steady_fraction(self) -> float:
        """The place in this epoch whose rate serves all of it, if its length is unknown: a warm-up starts at 0."""
        rate = self.optimizer and self.optimizer.learning_rate
        return 0.5 if isinstance(rate, Schedule) and rate(self.epoch + 0.5) > rate(self.epoch) else 0.0

    def rates(self, steps: int, start: float = 0.0, length: float = 1.0) -> Array:
        """The learning rates of `steps` steps that cover the share `length` of this epoch from `start`."""
        assert self.optimizer is not None
        rate = self.optimizer.learning_rate
        if isinstance(rate, Schedule):
            times = self.epoch + start + np.arange(steps) * (length / steps)
            return np.ascontiguousarray(rate.rates(times, self.schedule_memory), np.float64)
        if callable(rate):
            rate = check_number(f"the learning rate for epoch {self.epoch}", rate(self.epoch))
        return np.full(steps, rate)
