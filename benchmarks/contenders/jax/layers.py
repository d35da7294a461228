"""Layers as pure functions, each with its initial arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import mlp_fast

from ..bags import Bags

EPSILON = 1e-5


class Layer(NamedTuple):
    forward: Callable[[Any, Any, Any], tuple[Any, Any]]  # (parameters, buffers, x) -> (y, buffers)
    parameters: Any = ()
    buffers: Any = ()


def stateless(function: Callable[..., Any], **parameters: Any) -> Layer:
    """The layer `function(x, **parameters)`."""
    return Layer(lambda parameters, buffers, x: (function(x, **parameters), buffers), parameters)


def chain(*layers: Layer) -> Layer:
    def forward(parameters: Any, buffers: Any, x: Any) -> tuple[Any, Any]:
        updated = list(buffers)
        for index, layer in enumerate(layers):
            x, updated[index] = layer.forward(parameters[index], buffers[index], x)
        return x, updated

    return Layer(forward, [layer.parameters for layer in layers], [layer.buffers for layer in layers])


def residual(*layers: Layer) -> Layer:
    inner = chain(*layers)

    def forward(parameters: Any, buffers: Any, x: Any) -> tuple[Any, Any]:
        y, buffers = inner.forward(parameters, buffers, x)
        return x + y, buffers

    return inner._replace(forward=forward)


def frozen(layer: Layer) -> Layer:
    """Its parameters become buffers, so that they get neither gradients nor moments."""
    return Layer(lambda _, held, x: (layer.forward(held, layer.buffers, x)[0], held), buffers=layer.parameters)


def weighted_sums(vectors: Any, values: Any) -> Any:
    """(rows, ids, width) and (rows, ids) to (rows, width). Segments are a little faster than `sum` or `einsum`."""
    rows, ids = values.shape
    terms = (vectors * values[:, :, None]).reshape(rows * ids, -1)
    return jax.ops.segment_sum(terms, np.arange(rows).repeat(ids), rows, indices_are_sorted=True)


def _product(x: Any, weight: Any) -> Any:
    return weighted_sums(weight[x.ids], x.values) if isinstance(x, Bags) else x @ weight


def dense(weight: Any, bias: Any = None) -> Layer:
    """The weight has shape (inputs, outputs)."""
    if bias is None:
        return stateless(_product, weight=weight)
    return stateless(lambda x, weight, bias: _product(x, weight) + bias, weight=weight, bias=bias)


def shift(width: int, dtype: str) -> Layer:
    return stateless(lambda x, bias: x + bias, bias=np.zeros(width, dtype))


def scale(width: int, dtype: str) -> Layer:
    return stateless(lambda x, gain: x * gain, gain=np.ones(width, dtype))


def _then_affine(layer: Layer, width: int, dtype: str) -> Layer:
    return chain(layer, scale(width, dtype), shift(width, dtype))


def layer_norm(width: int, dtype: str) -> Layer:
    return _then_affine(stateless(lambda x: jax.nn.standardize(x, epsilon=EPSILON)), width, dtype)


def batch_norm(width: int, dtype: str) -> Layer:
    def forward(_: Any, running: Any, x: Any) -> tuple[Any, Any]:
        mean, variance = x.mean(axis=0), x.var(axis=0)
        seen = mean, variance * (len(x) / (len(x) - 1))
        running = jax.tree.map(lambda old, new: old + 0.1 * (new - old), running, seen)
        return (x - mean) * jax.lax.rsqrt(variance + EPSILON), running

    return _then_affine(Layer(forward, buffers=(np.zeros(width, dtype), np.ones(width, dtype))), width, dtype)


def piecewise_linear(width: int, dtype: str) -> Layer:
    edges = mlp_fast.PiecewiseLinear._example(width).edges
    sources = np.repeat(np.arange(width), [len(each) - 1 for each in edges])
    starts = np.concatenate([each[:-1] for each in edges], dtype=dtype)
    slopes = np.concatenate([1 / np.diff(each) for each in edges], dtype=dtype)
    spread = np.eye(width, dtype=dtype)[:, sources] * slopes  # XLA multiplies faster than it gathers columns
    return _then_affine(stateless(lambda x: jnp.clip(x @ spread - starts * slopes, 0, 1)), len(sources), dtype)


def dropout(rate: float, seed: int) -> Layer:
    """With the default generator: the others are no faster on a CPU."""

    def forward(_: Any, key: Any, x: Any) -> tuple[Any, Any]:
        key, drawn = jax.random.split(key)
        return jnp.where(jax.random.bernoulli(drawn, 1 - rate, x.shape), x / (1 - rate), 0), key

    return Layer(forward, buffers=jax.random.key(seed))
