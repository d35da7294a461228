"""The calls that the other tables leave out: python -m benchmarks.interfaces"""

import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import mlp_fast
from mlp_fast import reference
from mlp_fast.program import op_types
from mlp_fast.utils import ACTIVATIONS

from .report import figure, print_table

LAYERS = [name for name, op in op_types().items() if op.name not in ACTIVATIONS or name in ("ReLU", "GELU")]
SHAPES = [(2, 20), (128, 256), (4096, 512)]
ROWS = [1, 64, 8192]
IMPORT = "import time, numpy; start = time.perf_counter(); import mlp_fast; print(time.perf_counter() - start)"


def microseconds(*calls: Callable[[], object], pause: float = 0.0) -> list[float]:
    """The best time of each, taking turns."""
    best = [np.inf] * len(calls)
    for _ in range(4):
        for index, call in enumerate(calls):
            time.sleep(pause)
            number = 1 + int(0.005 / timeit.timeit(call, number=1))
            best[index] = min(best[index], 1e6 * min(timeit.repeat(call, number=number, repeat=3)) / number)
    return best


def noise(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def both_ways(layer: Any, x: Any) -> None:
    layer.backward(layer.forward(x, training=True))


def lone_layer(name: str, rows: int, width: int) -> str:
    layers = [getattr(nn, name)._example(width) for nn in (mlp_fast, reference)]
    # OpenBLAS's threads spin for a while after their work.
    x = noise(rows, width) > 0 if name == "Embedding" else noise(rows, width)  # ids of 0 and 1
    ours, plain = microseconds(*(partial(both_ways, layer, x) for layer in layers), pause=0.1)
    return f"{figure(ours)} ({plain / ours:.1f}x)"


def predictions(loss: str, outputs: int, rows: int) -> str:
    net = mlp_fast.Network.from_sizes([54, 100, outputs], loss=loss)
    calls = [net.forward, net.predict] + [net.predict_proba] * net.loss.classifies
    return " / ".join(map(figure, microseconds(*(partial(call, noise(rows, 54)) for call in calls))))


if __name__ == "__main__":
    print_table(
        "µs for forward / predict / predict_proba on 54-100-n",
        ["Loss", *(f"{rows:,} row" + "s" * (rows > 1) for rows in ROWS)],
        (
            [loss, *(predictions(loss, outputs, rows) for rows in ROWS)]
            for loss, outputs in [("cross_entropy", 7), ("binary_cross_entropy", 1), ("mse", 1), ("poisson", 1)]
        ),
    )
    print_table(
        "µs for a lone layer's forward and backward, and the speed-up over the reference",
        ["Layer", *(f"{rows:,} by {width}" for rows, width in SHAPES)],
        ([name, *(lone_layer(name, *shape) for shape in SHAPES)] for name in LAYERS),
    )
    # Isolated, so that it finds the installed package and its bytecode.
    seconds = min(float(subprocess.check_output([sys.executable, "-I", "-c", IMPORT])) for _ in range(10))
    print(f"\nimport mlp_fast adds {1e3 * seconds:.0f} ms to NumPy's import.")
