"""How far a call raises the process's peak memory: python -m benchmarks.memory (Linux)"""

import multiprocessing
from collections.abc import Callable
from pathlib import Path

import numpy as np

import mlp_fast

from .report import print_table


def peak_megabytes() -> float:
    fields = Path("/proc/self/status").read_text().split()
    return int(fields[fields.index("VmHWM:") + 1]) / 1000


def added_megabytes(call: Callable[[], object]) -> float:
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak_megabytes()
    call()
    return peak_megabytes() - before


def measure(rows: int, call: str) -> float:
    x = np.random.default_rng(0).standard_normal((rows, 54), np.float32)
    y = x[:, :7].argmax(axis=1)
    net = mlp_fast.Network.from_sizes([54, 128, 128, 7], loss="cross_entropy", seed=0)
    return added_megabytes(lambda: net.fit(x, y, epochs=2) if call == "fit" else getattr(net, call)(x))


if __name__ == "__main__":
    calls = ["fit", "predict", "predict_proba"]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        print_table(
            "MB added to the peak, 54-128-128-7",
            ["Rows", "Size of x", *calls],
            (
                [
                    f"{rows:,}",
                    f"{rows * 54 * 4e-6:.0f}",
                    *(f"{pool.apply(measure, (rows, call)):.1f}" for call in calls),
                ]
                for rows in (100_000, 1_000_000)
            ),
        )
