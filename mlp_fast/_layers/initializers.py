"""Initial weights. Each function draws a float64 matrix of shape (outputs, inputs)."""

from collections.abc import Callable

import numpy as np

from .._data.arrays import Array

type Initializer = Callable[[np.random.Generator, tuple[int, int]], Array]

_VARIANCES: dict[str, Callable[[int, int], float]] = {
    "he": lambda outputs, inputs: 2 / inputs,
    "glorot": lambda outputs, inputs: 2 / (inputs + outputs),
    "lecun": lambda outputs, inputs: 1 / inputs,
}


def _uniform(variance: Callable[[int, int], float]) -> Initializer:
    return lambda rng, shape: rng.uniform(-1, 1, shape) * np.sqrt(3 * variance(*shape))


def _normal(variance: Callable[[int, int], float]) -> Initializer:
    return lambda rng, shape: rng.normal(0, np.sqrt(variance(*shape)), shape)


def _orthogonal(rng: np.random.Generator, shape: tuple[int, int]) -> Array:
    q, r = np.linalg.qr(rng.normal(size=(max(shape), min(shape))))
    q *= np.sign(np.diag(r))
    return q if shape[0] >= shape[1] else q.T


INITIALIZERS: dict[str, Initializer] = {
    **{name: _uniform(variance) for name, variance in _VARIANCES.items()},
    **{f"{name}_normal": _normal(variance) for name, variance in _VARIANCES.items()},
    "orthogonal": _orthogonal,
    "zeros": lambda rng, shape: np.zeros(shape),
}
