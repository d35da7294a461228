"""The Fashion-MNIST example's time beside the peers': python -m benchmarks.fashion_mnist FOLDER"""

import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from examples import fashion_mnist

from .cases import Case
from .report import NAMES, print_table
from .worker import CORES, Worker, installed


@dataclass(frozen=True)
class Fashion(Case):
    folder: Path = Path()

    def data(self) -> tuple[Any, Any]:
        x, y = fashion_mnist.read(self.folder, "train")
        return x[: self.rows], y[: self.rows]  # JAX needs whole batches


def main(folder: Path) -> None:
    fashion_mnist.main(folder)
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
