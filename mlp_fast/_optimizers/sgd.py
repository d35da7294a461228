"""Stochastic gradient descent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._data.arrays import Array
from .base import LearningRate, Optimizer


@dataclass(eq=False, repr=False)
class SGD(Optimizer):
    """Gradient descent.

    Parameters
    ----------
    learning_rate : float, Schedule or callable, default 0.01
        As for `Optimizer`.
    momentum : float, default 0
        With it, ``v = momentum * v + gradient`` takes the gradient's place.
    nesterov : bool, default False
        Step along ``gradient + momentum * v``.
    l1, l2, weight_decay, clip_norm, convention, lazy, average : optional
        As for `Optimizer`.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> net = nn.Network([nn.Dense(1, 1, init="zeros")])
    >>> history = net.fit([[1]], [2], optimizer=nn.SGD(0.1), epochs=1)
    >>> net.get_parameters().round(3)
    array([0.2, 0.2], dtype=float32)
    """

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
