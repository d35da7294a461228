"""The network of each case."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from mlp_fast.utils import ACTIVATIONS

from ...cases import IN_JAX, Case
from . import layers
from .layers import Layer, chain, stateless

# jax.nn has the others under our names.
OWN_ACTIVATIONS = {"gelu": partial(jax.nn.gelu, approximate=False), "sine": jnp.sin}
AFTER_DENSE = {
    "custom layer": layers.scale,
    **{feature: getattr(layers, feature.replace(" ", "_")) for feature in IN_JAX},
}


def _activation(feature: str) -> Layer:
    name = feature if feature in ACTIVATIONS else "relu"
    return stateless(OWN_ACTIVATIONS.get(name) or getattr(jax.nn, name))


def _dense(case: Case, rng: np.random.Generator, inputs: int, outputs: int) -> Layer:
    weight = rng.standard_normal((inputs, outputs), case.dtype) * (2 / inputs) ** 0.5
    return layers.dense(weight, None if case.feature == "no bias" else np.zeros(outputs, case.dtype))


def _chain(case: Case, rng: np.random.Generator) -> list[Layer]:
    feature, stack, width = case.feature, [], case.sizes[0]
    for outputs in case.sizes[1:-1]:
        stack.append(_dense(case, rng, width, outputs))
        if feature in AFTER_DENSE:
            stack.append(AFTER_DENSE[feature](outputs, case.dtype))
        width = jax.tree.leaves(stack[-1].parameters)[-1].shape[-1]  # a piecewise-linear layer widens
        stack.append(_activation(feature))
        if feature == "dropout":
            stack.append(layers.dropout(0.1, seed=len(stack)))
    stack.append(_dense(case, rng, width, case.sizes[-1]))
    return [layers.frozen(stack[0]), *stack[1:]] if feature == "frozen" else stack


def _residual(case: Case, rng: np.random.Generator) -> list[Layer]:
    inputs, width, *_, outputs = case.sizes
    dense, relu = partial(_dense, case, rng), _activation("relu")

    def block() -> Layer:
        first, second = ([dense(width, width), layers.batch_norm(width, case.dtype)] for _ in range(2))
        return layers.residual(*first, relu, *second)

    return [dense(inputs, width), block(), relu, block(), relu, dense(width, outputs)]


def _after_embedding(case: Case, rng: np.random.Generator) -> list[Layer]:
    return _chain(replace(case, sizes=case.sizes[1:]), rng)


def _after_lazy_product(case: Case, rng: np.random.Generator) -> list[Layer]:
    return [layers.shift(case.sizes[1], case.dtype), _activation("relu"), *_after_embedding(case, rng)]


def model(case: Case, rng: np.random.Generator) -> Layer:
    """Without the table of ids, which lazy.py keeps out of automatic differentiation."""
    builders = {"residual": _residual, "embedding": _after_embedding, "lazy sparse": _after_lazy_product}
    return chain(*builders.get(case.feature, _chain)(case, rng))
