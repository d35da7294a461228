"""A whole epoch under `jit` and `lax.scan`. The worker's first, untimed call compiles it."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..cases import Case


def _loss(parameters: Any, x: Any, y: Any) -> Any:
    for weight, bias in parameters[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    scores = x @ parameters[-1][0] + parameters[-1][1]
    return -jnp.sum(jax.nn.log_softmax(scores) * jax.nn.one_hot(y, scores.shape[1], dtype=x.dtype)) / len(x)


@partial(jax.jit, donate_argnums=0)
def _epoch(state: Any, x: Any, y: Any, order: Any) -> Any:
    def step(state: Any, rows: Any) -> Any:
        parameters, mean, square, count = state
        loss, gradient = jax.value_and_grad(_loss)(parameters, x[rows], y[rows])
        count += 1
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
        square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, gradient)
        rate = 1e-3 * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        parameters = jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-8), parameters, mean, square)
        return (parameters, mean, square, count), loss

    state, losses = jax.lax.scan(step, state, order)
    return state, losses.mean()


def trainer(case: Case, x: Any, y: Any) -> Callable[[], float]:
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    rng = np.random.default_rng(0)
    parameters = [
        (jnp.asarray(rng.normal(0, (2 / shape[0]) ** 0.5, shape), case.dtype), jnp.zeros(shape[1], case.dtype))
        for shape in pairwise(case.sizes)
    ]
    state = (parameters, *(jax.tree.map(jnp.zeros_like, parameters) for _ in range(2)), jnp.zeros((), case.dtype))
    x, y = jnp.asarray(x), jnp.asarray(y, jnp.int32)

    def train() -> float:
        nonlocal state
        for _ in range(case.epochs):
            state, loss = _epoch(state, x, y, rng.permutation(case.rows).astype(np.int32).reshape(-1, case.batch))
        return float(loss)

    return train
