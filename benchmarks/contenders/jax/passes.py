"""The cases that pass batches through fixed weights, and update nothing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...cases import Case

type Weights = list[tuple[Any, Any]]


def _hidden_activations(weights: Weights, x: Any, _: Any = None) -> list[Any]:
    outputs = []
    for weight, bias in weights:
        outputs += [scores := x @ weight + bias, x := jax.nn.relu(scores)]
    return outputs[:-1]


def _input_gradient(weights: Weights, x: Any, _: Any) -> list[Any]:
    return [jax.grad(lambda x: _hidden_activations(weights, x)[-1][:, 0].sum())(x)]


def _both_ways(weights: Weights, x: Any, dy: Any) -> list[Any]:
    outputs, backward = jax.vjp(_hidden_activations, weights, x)
    return [outputs, *backward([dy])]


# Each returns all that ours computes, since XLA would drop the rest. The last array is the one that is checked.
PASSES = {"hidden activations": _hidden_activations, "input gradient": _input_gradient, "lone layer": _both_ways}


@partial(jax.jit, static_argnums=0)
def _last_results(look: Callable[..., list[Any]], weights: Weights, batches: tuple[Any, Any]) -> list[Any]:
    shapes = jax.eval_shape(look, weights, *(array[0] for array in batches))
    start = jax.tree.map(lambda each: jnp.zeros(each.shape, each.dtype), shapes)
    return jax.lax.scan(lambda _, batch: (look(weights, *batch), None), start, batches)[0]


def runner(case: Case, x: Any, y: Any) -> Callable[[], float]:
    weights = jax.device_put([(weight.T.copy(), bias) for weight, bias in case.weights()])
    batches = jax.device_put(tuple(array.reshape(case.steps, case.batch, -1) for array in (x, y)))

    def run() -> float:
        for _ in range(case.epochs):
            results = jax.block_until_ready(_last_results(PASSES[case.feature], weights, batches))
        return float(np.asarray(results[-1])[-1, -1])

    return run
