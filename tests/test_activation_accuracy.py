"""The error bound of docs/api.md, against mpmath, over the whole range."""

from functools import cache

import mpmath
import numpy as np
import pytest

import mlp_fast
from mlp_fast import reference
from mlp_fast.utils import ACTIVATIONS

mpmath.mp.dps = 40


def exp(x):
    return mpmath.exp(max(min(x, 2000), -2000))


def sigmoid(x):
    return 1 / (1 + exp(-x))


def softplus(x):
    return max(x, 0) + mpmath.log1p(exp(-abs(x)))


def elu(x, alpha=1, scale=1):
    return (scale * x, scale) if x > 0 else (scale * alpha * mpmath.expm1(max(x, -2000)), scale * alpha * exp(x))


def gelu(x):
    near = max(min(x, 50), -50)
    return x * mpmath.ncdf(near), mpmath.ncdf(near) + near * mpmath.npdf(near)


def mish(x):
    soft = min(softplus(x), 1000)
    return x * mpmath.tanh(soft), mpmath.tanh(soft) + x * sigmoid(x) * mpmath.sech(soft) ** 2


EXACT = {
    "relu": lambda x: (max(x, 0), int(x > 0)),
    "leaky_relu": lambda x: (x, 1) if x > 0 else (x / 100, 0.01),
    "elu": elu,
    "selu": lambda x: elu(x, mpmath.mpf("1.6732632423543772848"), mpmath.mpf("1.0507009873554804934")),
    "tanh": lambda x: (mpmath.tanh(x), 4 * sigmoid(2 * x) * sigmoid(-2 * x)),
    "sigmoid": lambda x: (sigmoid(x), sigmoid(x) * sigmoid(-x)),
    "silu": lambda x: (x * sigmoid(x), sigmoid(x) * (1 + x * sigmoid(-x))),
    "softplus": lambda x: (softplus(x), sigmoid(x)),
    "gelu": gelu,
    "mish": mish,
    "sine": lambda x: (mpmath.sin(x), mpmath.cos(x)),
}


@cache
def table(name, dtype):
    top = np.log10(np.finfo(dtype).max / 2)
    sizes = np.concatenate([np.linspace(0, 24, 1201), np.logspace(-30, 7, 600), np.logspace(7, top, 100)])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    return x, np.array([[float(part) for part in EXACT[name](mpmath.mpf(float(value)))] for value in x]).T


def value_and_slope(nn, name, x):
    layer = getattr(nn, ACTIVATIONS[name].__name__)()
    return layer.forward(x, training=True), layer.backward(np.ones_like(x))


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_kernels_keep_the_documented_bound(name, dtype):
    x, (values, slopes) = table(name, dtype)
    found_values, found_slopes = value_and_slope(mlp_fast, name, x)
    epsilon = np.finfo(dtype).eps
    assert (
        np.abs(found_values - values) / np.maximum(np.abs(values), np.minimum(np.abs(x), 1)).clip(1e-35)
    ).max() < 4 * epsilon
    assert np.abs(found_slopes - slopes).max() < 4 * epsilon


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_reference_is_accurate_and_keeps_the_dtype(name, dtype):
    x, exact = table(name, dtype)
    for found, expected in zip(value_and_slope(reference, name, x), exact, strict=True):
        assert found.dtype == dtype
        np.testing.assert_allclose(found, expected, rtol=30 * np.finfo(dtype).eps, atol=30 * np.finfo(dtype).eps)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_nan_comes_out(nn, name, dtype):
    y = getattr(nn, ACTIVATIONS[name].__name__)().forward(np.array([1, np.nan, -1, -np.nan], dtype))
    assert np.isnan(y).tolist() == [False, True, False, True]
    net = nn.Network.from_sizes([40, 20, 2], name, dtype=dtype, seed=0)
    net.layers[0].weight[3, 0] = np.nan
    for rows in (1, 30):
        assert np.isnan(net.forward(np.ones((rows, 40)))).all()
