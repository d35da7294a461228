"""Optimizers that scale each parameter's step by the size of its past gradients."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._data.arrays import Array
from .base import Optimizer


def _average_into(moment: Array, value: Array, decay: float) -> None:
    """moment = decay * moment + (1 - decay) * value, with no temporary."""
    if decay:
        moment *= decay / (1 - decay)
        moment += value
        moment *= 1 - decay
    else:
        moment[:] = value


@dataclass(eq=False, repr=False)
class RMSprop(Optimizer):
    """Divide the gradient by the root of its running mean square.

    Parameters
    ----------
    learning_rate : float, Schedule or callable, default 1e-3
        As for `Optimizer`.
    rho : float, default 0.99
        The decay of the mean square.
    epsilon : float, default 1e-8
        Is added to the root.
    l1, l2, weight_decay, clip_norm, convention, lazy, average : optional
        As for `Optimizer`.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> net = nn.Network([nn.Dense(1, 1, init="zeros")])
    >>> history = net.fit([[1]], [2], optimizer=nn.RMSprop(0.01), epochs=1)
    >>> net.get_parameters().round(3)
    array([0.1, 0.1], dtype=float32)
    """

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


@dataclass(eq=False, repr=False)
class Adam(Optimizer):
    """Step along the gradient's running mean, divided by the root of its running mean square.

    Parameters
    ----------
    learning_rate : float, Schedule or callable, default 1e-3
        As for `Optimizer`.
    beta1, beta2 : float, default 0.9 and 0.999
        The decays of the mean and of the mean square.
    epsilon : float, default 1e-8
        Is added to the root.
    l1, l2, weight_decay, clip_norm, convention, lazy, average : optional
        As for `Optimizer`.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> net = nn.Network([nn.Dense(1, 1, init="zeros")])
    >>> history = net.fit([[1]], [2], optimizer=nn.Adam(0.1), epochs=1)
    >>> net.get_parameters().round(3)
    array([0.1, 0.1], dtype=float32)
    """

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


@dataclass(eq=False, repr=False)
class AdamW(Adam):
    """Adam with decoupled weight decay.

    Parameters
    ----------
    learning_rate : float, Schedule or callable, default 1e-3
        As for `Optimizer`.
    beta1, beta2 : float, default 0.9 and 0.999
        The decays of the mean and of the mean square.
    epsilon : float, default 1e-8
        Is added to the root.
    weight_decay : float, default 0.01
        As for `Optimizer`.
    l1, l2, clip_norm, convention, lazy, average : optional
        As for `Optimizer`.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> net = nn.Network([nn.Dense(1, 1, init="zeros")])
    >>> history = net.fit([[1]], [2], optimizer=nn.AdamW(0.1, weight_decay=0.1), epochs=1)
    >>> net.get_parameters().round(3)
    array([0.1, 0.1], dtype=float32)
    """

    _: KW_ONLY
    weight_decay: float = 0.01
