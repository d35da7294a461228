"""Learning-rate schedules."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._data.arrays import Array
from .._data.settings import check_number
from .._storage.pickles import Versioned


@dataclass(frozen=True)
class Schedule(Versioned):
    """The base of the schedules. Pass one as an optimizer's `learning_rate`.

    It sets the rate at each step, from the epochs since the optimizer's first, with fractions. Calling one with an
    epoch gives its rate.

    Parameters
    ----------
    learning_rate : float
        The rate that the others are measured by.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> optimizer = nn.Adam(nn.CosineDecay(0.01, epochs=10))
    >>> optimizer.learning_rate(5)
    0.005
    """

    learning_rate: float
    _may_be_zero: ClassVar[tuple[str, ...]] = ("warmup", "final_rate", "patience", "min_delta", "power")

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            vars(self)[name] = check_number(name, value, above=name not in self._may_be_zero)

    def __call__(self, epoch: float) -> float:
        return float(self.rates(np.array([epoch], float), {})[0])

    def rates(self, epochs: Array, memory: dict[str, Any]) -> Array:
        """Compute the rates of some steps.

        Parameters
        ----------
        epochs : ndarray of shape (steps,)
            Their times.
        memory : dict
            What `observe` has kept for this network.

        Returns
        -------
        ndarray of shape (steps,)
            The rates.
        """
        raise NotImplementedError

    def observe(self, loss: float, memory: dict[str, Any]) -> None:
        """Take note of an epoch that has ended.

        Parameters
        ----------
        loss : float
            Its validation loss, or its training loss if there is no validation.
        memory : dict
            To be changed. It is saved with the network.
        """

    def _spent_rate(self) -> float:
        """Rates up to this one mean that the schedule has ended."""
        return 0.0


def _cosine(start: float, end: float, progress: Array) -> Array:
    return end + (start - end) * 0.5 * (1 + np.cos(np.pi * np.clip(progress, 0, 1)))


@dataclass(frozen=True)
class StepDecay(Schedule):
    """Multiply the rate by `factor` after each `every` epochs.

    Parameters
    ----------
    learning_rate : float
        The first rate.
    every : float
        Epochs.
    factor : float, default 0.1
        Above 0.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> [round(nn.StepDecay(1, every=2)(epoch), 3) for epoch in (0, 1, 2)]
    [1.0, 1.0, 0.1]
    """

    every: float
    factor: float = 0.1

    def rates(self, epochs: Array, memory: dict[str, Any]) -> Array:
        return self.learning_rate * self.factor ** (epochs // self.every)


@dataclass(frozen=True)
class ExponentialDecay(Schedule):
    """``learning_rate * factor ** epoch``.

    Parameters
    ----------
    learning_rate : float
        The first rate.
    factor : float
        For each epoch.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> [round(nn.ExponentialDecay(1, factor=0.5)(epoch), 3) for epoch in (0, 1, 2)]
    [1.0, 0.5, 0.25]
    """

    factor: float

    def rates(self, epochs: Array, memory: dict[str, Any]) -> Array:
        return self.learning_rate * self.factor**epochs


@dataclass(frozen=True)
class InverseTimeDecay(Schedule):
    """``learning_rate / (1 + decay * epoch) ** power``.

    Parameters
    ----------
    learning_rate : float
        The first rate.
    decay : float
        Above 0.
    power : float, default 1
        At least 0.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> [round(nn.InverseTimeDecay(1, decay=1)(epoch), 3) for epoch in (0, 1, 3)]
    [1.0, 0.5, 0.25]
    """

    decay: float
    power: float = 1.0

    def rates(self, epochs: Array, memory: dict[str, Any]) -> Array:
        return self.learning_rate / (1 + self.decay * epochs) ** self.power


@dataclass(frozen=True)
class CosineDecay(Schedule):
    """Rise in a line from 0, then fall along a cosine.

    Parameters
    ----------
    learning_rate : float
        The highest rate.
    epochs : float
        When it ends.
    warmup : float, default 0
        The epochs of the rise.
    final_rate : float, default 0
        From its end on.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> [round(nn.CosineDecay(1, epochs=6, warmup=2)(epoch), 3) for epoch in (1, 2, 4, 6)]
    [0.5, 1.0, 0.5, 0.0]
    """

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
    """Rise from a 25th of `learning_rate`, then fall to nearly 0, both along cosines.

    Parameters
    ----------
    learning_rate : float
        The highest rate.
    epochs : float
        When it ends.
    rise : float, default 0.3
        The fraction of them that the rise takes.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> [round(nn.OneCycle(1, epochs=10)(epoch), 3) for epoch in (0, 3, 10)]
    [0.04, 1.0, 0.0]
    """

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
    """Multiply the rate by `factor` when the loss stalls.

    Parameters
    ----------
    learning_rate : float
        The first rate.
    factor : float, default 0.1
        Above 0.
    patience : float, default 5
        The epochs without a gain that are allowed.
    min_delta : float, default 0
        The least fall that counts as a gain.
    final_rate : float, default 0
        The lowest rate.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> optimizer = nn.Adam(nn.ReduceOnPlateau(0.01, factor=0.5, patience=3))
    """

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
