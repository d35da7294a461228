import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import mlp_fast
from mlp_fast import reference
from mlp_fast._engines import native
from mlp_fast.program import op_types

ROOT = Path(__file__).parent.parent
LAYERS = list(op_types())
BOTH = (mlp_fast, reference)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# Settings that send small arrays down every path of the kernels.
EAGER_THREADS = {"thread_work": 1, "adaptive": False, "oversubscribe": True}
SMALL_BLOCKS = {
    "depth_block": 24,
    "height_bytes": 512,
    "long_row": 20,
    "skip_vectors": 1,
    "skip_rows": 1,
    "skip_reuse": 0,
    "streams": 5,
    "cached_table": 0,
    "gather_weights": 0,
    "micro_batch_rows": 96,
    "band_bytes": 4096,
    "block_parameters": 40,
    "slice_work": 20_000,
}
PLANS = {
    "default": {},
    "shared": EAGER_THREADS | {"shard_parameters": 0, "shared_work": 0, "switch_parameters": 0},
    "switching": EAGER_THREADS | {"shard_parameters": 0},
    "small-blocks": EAGER_THREADS | SMALL_BLOCKS | {"shard_parameters": 0},
    "shards": EAGER_THREADS | SMALL_BLOCKS | {"shard_work": 1},
}

LOSSES = {
    "mse": mlp_fast.MSE(),
    "absolute": mlp_fast.Absolute(),
    "huber": mlp_fast.Huber(0.7),
    "quantile": mlp_fast.Quantile([0.1, 0.5, 0.8]),
    "poisson": mlp_fast.Poisson(),
    "gaussian": mlp_fast.Gaussian(),
    "binary": mlp_fast.BinaryCrossEntropy(),
    "smooth-binary": mlp_fast.BinaryCrossEntropy(0.2),
    "indices": mlp_fast.CrossEntropy(),
    "smooth-indices": mlp_fast.CrossEntropy(0.1),
    "probabilities": mlp_fast.CrossEntropy(0.05),
}

OPTIMIZERS = {
    "sgd": lambda **more: mlp_fast.SGD(0.02, **more),
    "momentum": lambda **more: mlp_fast.SGD(0.01, 0.8, **more),
    "nesterov": lambda **more: mlp_fast.SGD(0.01, 0.8, True, **more),
    "rmsprop": lambda **more: mlp_fast.RMSprop(0.003, 0.9, 1e-4, **more),
    "adam": lambda **more: mlp_fast.Adam(0.01, 0.8, 0.95, 1e-4, **more),
    "adamw": lambda **more: mlp_fast.AdamW(0.01, epsilon=1e-4, **more),
}


@contextmanager
def tuned(dtype, **changes):
    kernels = native.kernels(dtype)
    before = kernels.retune(**changes)
    try:
        yield
    finally:
        kernels.retune(**before)


def targets_for(name, rng, rows, outputs=6):
    if name.endswith("indices"):
        return rng.integers(outputs, size=rows)
    if name == "probabilities":
        return rng.dirichlet(np.ones(outputs), rows)
    shape = (rows, LOSSES[name].target_width(outputs))
    if name.endswith("binary"):
        return rng.integers(2, size=shape)
    return rng.poisson(2, shape) if name == "poisson" else rng.normal(size=shape)


def blobs(rows=200, features=5, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=rows)
    centres = np.random.default_rng(99).normal(size=(classes, features)) * 2
    return (centres[y] + rng.normal(size=(rows, features))).astype(np.float32), y


def around(nn, name, width=7, **options):
    """A network of five inputs with a built-in layer between two dense ones, or else first; its weights stirred."""
    if name == "Embedding":
        layers = [nn.Embedding([3, 3], width, columns=[3, 1]), nn.Dense(2 * width + 3, 3)]
    else:
        layer = getattr(nn, name)._example(width)
        layers = [nn.Dense(5, width), layer, nn.Dense(getattr(layer, "outputs", width), 3)]
    net = nn.Network(layers, "cross_entropy", seed=0, **options)
    net.set_parameters(net.get_parameters() + np.random.default_rng(5).normal(0, 0.1, net.n_parameters))
    return net


def inputs_for(name, x):
    """With ids where `around` has them."""
    x = x.copy()
    if name == "Embedding":
        x[:, [1, 3]] = np.floor(np.abs(7 * x[:, [1, 3]])) % 3
    return x


def classifier(nn, sizes=(5, 12, 3), **options):
    return nn.Network.from_sizes(sizes, loss="cross_entropy", **{"seed": 0} | options)


def assert_close(actual, expected, dtype, slack=1):
    tolerance = slack * (2e-5 if np.dtype(dtype) == np.float32 else 1e-12)
    assert np.shape(actual) == np.shape(expected)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max(initial=0)))


def finite_differences(function, point, step=1e-6):
    gradient = np.empty_like(point)
    for index in np.ndindex(point.shape):
        shift = np.zeros_like(point)
        shift[index] = step
        gradient[index] = (function(point + shift) - function(point - shift)) / (2 * step)
    return gradient


def run_python(code, **environment):
    """The output of a fresh interpreter, which must succeed and must not hang."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=inherited | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=90,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
