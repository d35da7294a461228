"""The loss of each case, from the scores and targets of a batch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...cases import Case


def _cross_entropy(scores: Any, y: Any, smoothing: float = 0.0) -> Any:
    targets = jax.nn.one_hot(y, scores.shape[1], dtype=scores.dtype)
    if smoothing:
        targets = (1 - smoothing) * targets + smoothing / scores.shape[1]
    return -jax.nn.log_softmax(scores) * targets


def _huber(scores: Any, y: Any) -> Any:
    size = jnp.abs(scores - y)
    return jnp.where(size < 1, size**2 / 2, size - 0.5)


def _pinball(scores: Any, y: Any) -> Any:
    levels, error = np.array([0.1, 0.9], scores.dtype), y[:, :, None] - scores.reshape(len(y), -1, 2)
    return jnp.maximum(levels * error, (levels - 1) * error)


def _gaussian(scores: Any, y: Any) -> Any:
    mean, log_variance = jnp.split(scores, 2, axis=1)
    return (log_variance + (mean - y) ** 2 * jnp.exp(-log_variance)) / 2


# By feature, or else by the case's loss. Each gives terms that add up to a row's loss.
TERMS = {
    "cross_entropy": _cross_entropy,
    "mse": lambda scores, y: (scores - y) ** 2 / 2,
    "absolute": lambda scores, y: jnp.abs(scores - y),
    "huber": _huber,
    "quantile": _pinball,
    "poisson": lambda scores, y: jnp.exp(scores) - y * scores,
    "gaussian": _gaussian,
    "binary_cross_entropy": lambda scores, y: jax.nn.softplus(scores) - y * scores,
    "label smoothing": lambda scores, y: _cross_entropy(scores, y, 0.1),
    "custom loss": lambda scores, y: jnp.sqrt(1 + (scores - y) ** 2),
    "output gradient": lambda scores, dy: scores * dy,
}


def mean_loss(case: Case) -> Callable[[Any, Any, Any], Any]:
    terms_of = TERMS.get(case.feature) or TERMS[case.loss]

    def loss(scores: Any, y: Any, sample_weight: Any) -> Any:
        terms = terms_of(scores, y)
        if case.feature == "class weights":
            terms *= case.class_weight()  # only the true class has a term
        if sample_weight is not None:
            terms *= sample_weight.reshape(len(y), -1)
        return terms.sum() / len(y)

    return loss
