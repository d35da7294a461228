"""Update rules for one array: (parameter, gradient, count of steps, *moments) -> (parameter, *moments)."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...cases import Case

RATE = 1e-3


def adam(
    parameter: Any, gradient: Any, count: Any, *moments: Any, rate: Any = RATE, beta1: float = 0.9, beta2: float = 0.999
) -> tuple[Any, ...]:
    mean, square = beta1 * moments[0] + (1 - beta1) * gradient, beta2 * moments[1] + (1 - beta2) * gradient * gradient
    rate *= jnp.sqrt(1 - beta2**count) / (1 - beta1**count)
    return parameter - rate * mean / (jnp.sqrt(square) + 1e-8), mean, square


def _nesterov(parameter: Any, gradient: Any, count: Any, velocity: Any) -> tuple[Any, ...]:
    velocity = 0.9 * velocity + gradient
    return parameter - 0.01 * (gradient + 0.9 * velocity), velocity


def _rmsprop(parameter: Any, gradient: Any, count: Any, square: Any) -> tuple[Any, ...]:
    square = 0.99 * square + 0.01 * gradient * gradient
    return parameter - RATE * gradient / (jnp.sqrt(square) + 1e-8), square


def _adamw(parameter: Any, *rest: Any) -> tuple[Any, ...]:
    return adam(parameter * (1 - 0.01 * RATE), *rest)


def _penalised_adam(parameter: Any, gradient: Any, *rest: Any) -> tuple[Any, ...]:
    if parameter.ndim == 2:  # biases go free
        gradient += 1e-6 * jnp.sign(parameter) + 1e-5 * parameter
    return adam(parameter, gradient, *rest)


def _cosine_adam(last_step: int, parameter: Any, gradient: Any, count: Any, *moments: Any) -> tuple[Any, ...]:
    rate = RATE / 2 * (1 + jnp.cos(jnp.pi * jnp.minimum(count / last_step, 1)))
    return adam(parameter, gradient, count, *moments, rate=rate)


def norm(arrays: Any) -> Any:
    return jnp.sqrt(sum(jnp.sum(array * array) for array in jax.tree.leaves(arrays)))


def _clipped(gradients: Any) -> Any:
    factor = 1 / jnp.maximum(norm(gradients), 1)
    return jax.tree.map(lambda gradient: factor * gradient, gradients)


class Optimizer(NamedTuple):
    rule: Callable[..., tuple[Any, ...]] = adam
    moment_count: int = 2
    transform: Callable[[Any], Any] = lambda gradients: gradients

    def initial_moments(self, parameters: Any) -> list[Any]:
        return [jax.tree.map(np.zeros_like, parameters) for _ in range(self.moment_count)]

    def update(self, parameters: Any, gradients: Any, count: Any, moments: list[Any]) -> tuple[Any, list[Any]]:
        results = jax.tree.map(
            lambda parameter, gradient, *moments: self.rule(parameter, gradient, count, *moments),
            parameters,
            self.transform(gradients),
            *moments,
        )
        parameters, *moments = jax.tree.transpose(jax.tree.structure(parameters), None, results)
        return parameters, moments


def optimizer(case: Case) -> Optimizer:
    return {
        "sgd": Optimizer(lambda parameter, gradient, _: (parameter - 0.01 * gradient,), 0),
        "nesterov": Optimizer(_nesterov, 1),
        "rmsprop": Optimizer(_rmsprop, 1),
        "adamw": Optimizer(_adamw),
        "penalties": Optimizer(_penalised_adam),
        "clipping": Optimizer(transform=_clipped),
        "schedule": Optimizer(partial(_cosine_adam, 1000 * case.steps)),
        "custom optimizer": Optimizer(lambda parameter, gradient, _: (parameter - 1e-4 * jnp.sign(gradient),), 0),
    }.get(case.feature, Optimizer())
