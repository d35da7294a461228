"""Optimizers. They hold settings only; the network keeps their moments and their count of steps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from . import settings
from .checks import Array

LearningRate: TypeAlias = float | Callable[[int], float]

_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "learning_rate": lambda name, value: value if callable(value) else settings.number(name, value),
    "clip_norm": lambda name, value: None if value is None else settings.number(name, value, above=True),
    "epsilon": lambda name, value: settings.number(name, value, 1e-30),
    "nesterov": lambda name, value: bool(value),
    **dict.fromkeys(("l1", "l2", "weight_decay"), settings.number),
    **dict.fromkeys(("beta1", "beta2", "rho"), lambda name, value: settings.number(name, value, 0, 1)),
    "momentum": settings.share,
    "convention": lambda name, value: settings.choice(name, value, {"pytorch": value, "sklearn": value}),
}


@dataclass(eq=False)
class Optimizer:
    """The base of all optimizers. For your own, subclass it, write `update`, and set `n_moments`.

    `learning_rate` is a number, a schedule, or a function of the epoch (0, 1, 2, ...).
    `clip_norm` scales the whole gradient down to that norm at most. After it, the weights of dense
    layers (not biases or normalisations) get the penalties `l1` |w| and `l2` w^2 / 2, which count
    towards the training loss, and shrink by `weight_decay` times the learning rate.
    A setting changed later takes effect from the next epoch.

    `convention="sklearn"` follows scikit-learn where it differs from PyTorch: a batch's summed loss
    and the penalties are divided by the batch's total weight, SGD's velocity includes the learning
    rate, and Adam's epsilon is added before the bias correction.
    """

    learning_rate: LearningRate = 1e-3
    _: KW_ONLY
    l1: float = 0.0
    l2: float = 0.0
    weight_decay: float = 0.0
    clip_norm: float | None = None
    convention: str = "pytorch"

    n_moments: ClassVar[int] = 0
    """How many arrays like the parameters `update` needs. They start as zeros."""

    def update(self, parameters: Array, gradient: Array, moments: Sequence[Array], rate: float, step: int) -> None:
        """Change flat `parameters` and `moments` in place. `gradient` may be overwritten; `step` counts from 1."""
        raise NotImplementedError(
            f"{type(self).__name__} must define update(parameters, gradient, moments, rate, step)"
        )

    def _kernel_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("l1", "l2", "weight_decay", "clip_norm", "convention")}

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, _CHECKS[name](name, value) if name in _CHECKS else value)


@dataclass(eq=False)
class SGD(Optimizer):
    """Gradient descent. With `momentum`, v = momentum * v + gradient takes the gradient's place."""

    learning_rate: LearningRate = 0.01
    momentum: float = 0.0
    nesterov: bool = False

    n_moments = 1

    def __post_init__(self) -> None:
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov=True needs a momentum above 0")

    def update(self, parameters: Array, gradient: Array, moments: Sequence[Array], rate: float, step: int) -> None:
        if self.momentum:
            (velocity,) = moments
            if self.convention == "sklearn":
                gradient, rate = rate * gradient, 1
            velocity *= self.momentum
            velocity += gradient
            gradient = gradient + self.momentum * velocity if self.nesterov else velocity
        parameters -= rate * gradient

    def _kernel_settings(self) -> dict[str, Any]:
        rule = "plain" if not self.momentum else "nesterov" if self.nesterov else "momentum"
        return super()._kernel_settings() | {"rule": rule, "beta1": self.momentum}


def _average_into(moment: Array, value: Array, decay: float) -> None:
    """moment = decay * moment + (1 - decay) * value, with no temporary."""
    if decay:
        moment *= decay / (1 - decay)
        moment += value
        moment *= 1 - decay
    else:
        moment[:] = value


@dataclass(eq=False)
class RMSprop(Optimizer):
    """Divide the gradient by the root of its running mean square, which decays by `rho`."""

    rho: float = 0.99
    epsilon: float = 1e-8

    n_moments = 1

    def update(self, parameters: Array, gradient: Array, moments: Sequence[Array], rate: float, step: int) -> None:
        (square,) = moments
        _average_into(square, gradient * gradient, self.rho)
        gradient /= np.sqrt(square) + self.epsilon
        gradient *= rate
        parameters -= gradient

    def _kernel_settings(self) -> dict[str, Any]:
        return super()._kernel_settings() | {"rule": "rmsprop", "beta2": self.rho, "epsilon": self.epsilon}


@dataclass(eq=False)
class Adam(Optimizer):
    """Step along the gradient's running mean, divided by the root of its running mean square."""

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    n_moments = 2

    def update(self, parameters: Array, gradient: Array, moments: Sequence[Array], rate: float, step: int) -> None:
        mean, square = moments
        _average_into(mean, gradient, self.beta1)
        _average_into(square, np.square(gradient, out=gradient), self.beta2)
        # Both moments start at 0. Dividing each by 1 - beta**step takes that bias out.
        correction = math.sqrt(1 - self.beta2**step)
        change = np.sqrt(square, out=gradient)
        change += self.epsilon * (1 if self.convention == "sklearn" else correction)
        np.divide(mean, change, out=change)
        change *= rate * correction / (1 - self.beta1**step)
        parameters -= change

    def _kernel_settings(self) -> dict[str, Any]:
        own = {"rule": "adam", "beta1": self.beta1, "beta2": self.beta2, "epsilon": self.epsilon}
        return super()._kernel_settings() | own


@dataclass(eq=False)
class AdamW(Adam):
    """Adam with a `weight_decay` of 0.01 by default."""

    _: KW_ONLY
    weight_decay: float = 0.01


OPTIMIZERS: dict[str, type[Optimizer]] = {"sgd": SGD, "rmsprop": RMSprop, "adam": Adam, "adamw": AdamW}
