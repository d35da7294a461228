"""What would limit a fit on many cores: its serial share, and how many threads its work asks for."""

import os
import subprocess
import sys
import time
from typing import Any

import mlp_fast

from .cases import HEADLINE, OTHERS, Case
from .contenders import ours
from .report import print_table

CASES = HEADLINE + OTHERS
MANY = 64


class TimedModel:
    """Adds up the time in the native epochs, which is all that threads divide."""

    def __init__(self, model: Any) -> None:
        self.model, self.seconds = model, 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name)

    def train(self, *arguments: Any) -> None:
        self.seconds -= time.perf_counter()
        self.model.train(*arguments)
        self.seconds += time.perf_counter()


def fit_seconds(case: Case, data: tuple[Any, Any], threads: int) -> tuple[float, float]:
    """For ten epochs, and of that outside the kernels' epochs."""
    net = ours.network(mlp_fast, case)
    net.n_threads = threads
    net._engine.whole.program = model = TimedModel(net._engine.whole.program)
    start = time.perf_counter()
    net.fit(*data, epochs=10, batch_size=case.batch, progress=False)
    seconds = time.perf_counter() - start
    return seconds, seconds - model.seconds


def threads_started(case: Case) -> int:
    net, (x, y) = ours.network(mlp_fast, case), case.data()
    mlp_fast._engines.native.kernels(case.dtype).retune(adaptive=False, oversubscribe=True)
    net.n_threads, before = MANY, len(os.listdir("/proc/self/task"))
    net._engine.is_finite = lambda values: True  # the checks have teams of their own
    net._engine.mean_loss = lambda dataset: 0.0
    net.fit(x[: case.batch], y[: case.batch], epochs=1, batch_size=case.batch, warn=False)
    return len(os.listdir("/proc/self/task")) - before + 1


def main() -> None:
    lines = []
    for number, case in enumerate(CASES):
        data = case.data()
        rounds = [(fit_seconds(case, data, 1), fit_seconds(case, data, 2)) for _ in range(3)]
        (one, outside), (two, _) = map(min, zip(*rounds, strict=True))
        team = subprocess.check_output([sys.executable, "-m", __spec__.name, str(number)], text=True).strip()
        lines.append([case.name, f"{outside / one:.1%}", f"{one / two:.2f}x", team])
    print_table("Threads", ["Shape", "Serial share", "Two threads", f"Threads taken, of {MANY}"], lines)


if __name__ == "__main__":
    print(threads_started(CASES[int(sys.argv[1])])) if sys.argv[1:] else main()
