"""The Fashion-MNIST example's time beside the peers': python -m benchmarks.fashion_mnist FOLDER"""

import sys
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from examples import fashion_mnist
from mlp_fast import Network

from .cases import Case
from .report import NAMES, print_table
from .worker import CORES, Worker, installed


@dataclass(frozen=True)
class Fashion(Case):
    folder: Path = Path()

    def data(self) -> tuple[Any, Any]:
        x, y = fashion_mnist.read(self.folder, "train")
        return x[: self.rows], y[: self.rows]  # JAX needs whole batches


def by_precision(folder: Path, seeds: int = 5) -> None:
    (x, y), (x_test, y_test) = fashion_mnist.read(folder, "train"), fashion_mnist.read(folder, "t10k")
    results: dict[str | None, list[tuple[float, float]]] = {None: [], "bfloat16": []}
    for seed, precision in product(range(seeds), results):
        net = Network.from_sizes(fashion_mnist.SIZES, loss="cross_entropy", seed=seed, precision=precision)
        start = time.perf_counter()
        net.fit(x, y, epochs=fashion_mnist.EPOCHS, batch_size=fashion_mnist.BATCH, progress=False)
        results[precision].append((time.perf_counter() - start, np.mean(net.predict(x_test) == y_test)))
    lines = []
    for precision, runs in results.items():
        seconds, accuracies = np.transpose(runs)
        error = accuracies.std(ddof=1) / seeds**0.5
        lines.append([precision or "float32", f"{np.median(seconds):.1f}", f"{accuracies.mean():.4f} ± {error:.4f}"])
    print_table(f"{seeds} seeds", ["Products", "Seconds", "Test accuracy"], lines)


def main(folder: Path) -> None:
    by_precision(folder)
    case = Fashion("fashion", fashion_mnist.SIZES, fashion_mnist.BATCH, 60_000 // fashion_mnist.BATCH, folder=folder)
    workers = {}
    for name in filter(installed, ["ours", "numpy", "sklearn", "pytorch", "jax"]):
        with Worker(name, len(CORES)) as workers[name]:
            workers[name].load(case, True)
    seconds, losses = dict.fromkeys(workers, 0.0), {}
    for _ in range(fashion_mnist.EPOCHS):
        for name, worker in workers.items():
            with worker:
                start = time.perf_counter()
                losses[name] = worker.run()
                seconds[name] += time.perf_counter() - start
    print_table(
        f"{fashion_mnist.EPOCHS} epochs, taking turns, after one that is not timed",
        ["Library", "Seconds", "Last training loss"],
        ([NAMES[name], f"{seconds[name]:.1f}", f"{losses[name]:.3f}"] for name in workers),
    )
    for worker in workers.values():
        worker.process.kill()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
