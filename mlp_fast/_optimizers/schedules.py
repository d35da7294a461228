"""Learning-rate schedules. Pass one as an optimizer's `learning_rate`.

Time is counted in epochs since the optimizer's first, with fractions: the rate is set for each step.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._data.arrays import Array
from .._data.settings import check_number
from .._storage.pickles import Versioned


@dataclass(frozen=True)
class Schedule(Versioned):
    """The base of the schedules. Calling one with an epoch gives its rate."""

    learning_rate: float
    _may_be_zero: ClassVar[tuple[str, ...]] = ("warmup", "final_rate", "patience", "min_delta", "power")

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            vars(self)[name] = check_number(name, value, above=name not in self._may_be_zero)

    def __call__(self, epoch: float) -> float:
        return float(self.rates(np.array([epoch], float), {})[0])

    def rates(self, epochs: Array, memory: dict[str, Any]) -> Array:
        """The rate at each of some times. `memory` is what `observe` has kept."""
        raise NotImplementedError

    def observe(self, loss: float, memory: dict[str, Any]) -> None:
        """Hear an epoch's validation loss, or its training loss if there is no validation."""

    def _spent_rate(self) -> float:
        """Rates up to this one mean that the schedule has ended."""
        return 0.0


def _cosine(start: float, end: float, progress: Array) -> Array:
    return end + (start - end) * 0.5 * (1 + np.cos(np.pi * np.clip(progress, 0, 1)))


@dataclass(frozen=True)
class StepDecay(Schedule):
    """Multiply the rate by `factor` after each `every` epochs."""

    every: float
    factor: float = 0.1

    def rates(self, epochs: Array, memory: dict[str, Any]) -> Array:
        return self.learning_rate * self.factor ** (epochs // self.every)


@dataclass(frozen=True)
class ExponentialDecay(Schedule):
    """learning_rate * factor ** epoch"""

    factor: float

    def rates(self, epochs: Array, memory: dict[str, Any]) -> Array:
        return self.learning_rate * self.factor**epochs


@dataclass(frozen=True)
class InverseTimeDecay(Schedule):
    """learning_rate / (1 + decay * epoch) ** power"""

    decay: float
    power: float = 1.0

    def rates(self, epochs: Array, memory: dict[str, Any]) -> Array:
        return self.learning_rate / (1 + self.decay * epochs) ** self.power


@dataclass(frozen=True)
class CosineDecay(Schedule):
    """Rise in a line from 0 for `warmup` epochs, then fall along a cosine to `final_rate` at `epochs`."""

    epochs: float
    warmup: float = 0.0
    final_rate: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("warmup", self.warmup, 0, self.epochs)

    def rates(self, epochs: Array, memory: dict[str, Any]) -> Array:
        falling = _cosine(self.learning_rate, self.final_rate, (epochs - self.warmup) / (self.epochs - self.warmup))
        return falling * np.minimum(epochs / self.warmup, 1) if self.warmup else falling


@dataclass(frozen=True)
class OneCycle(Schedule):
    """Rise from a 25th of `learning_rate` for the share `rise` of `epochs`, then fall to nearly 0, both by cosines."""

    epochs: float
    rise: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("rise", self.rise, 0, 1)

    def rates(self, epochs: Array, memory: dict[str, Any]) -> Array:
        peak, turn = self.learning_rate, self.rise * self.epochs
        rising = _cosine(peak / 25, peak, epochs / turn)
        return np.where(epochs < turn, rising, _cosine(peak, peak / 25e4, (epochs - turn) / (self.epochs - turn)))

    def _spent_rate(self) -> float:
        return self.learning_rate / 24e4


@dataclass(frozen=True)
class ReduceOnPlateau(Schedule):
    """Multiply the rate by `factor` when the loss has not fallen by `min_delta` for more than `patience` epochs."""

    factor: float = 0.1
    patience: float = 5
    min_delta: float = 0.0
    final_rate: float = 0.0

    def rates(self, epochs: Array, memory: dict[str, Any]) -> Array:
        return np.full(len(epochs), max(self.learning_rate * self.factor ** memory.get("cuts", 0), self.final_rate))

    def observe(self, loss: float, memory: dict[str, Any]) -> None:
        if "best" not in memory or loss < memory["best"] - self.min_delta:
            memory.update(best=loss, stalled=0)
        elif memory["stalled"] < self.patience:
            memory["stalled"] += 1
        else:
            memory.update(cuts=memory.get("cuts", 0) + 1, stalled=0)


SCHEDULES = (StepDecay, ExponentialDecay, InverseTimeDecay, CosineDecay, OneCycle, ReduceOnPlateau)
