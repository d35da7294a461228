"""Timings under the conditions that slow or hang such libraries: python -m benchmarks.conditions"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

import mlp_fast

from .cases import HEADLINE, Case
from .report import print_table

DEFAULT, TABULAR, IMAGE, WIDE = HEADLINE[1:]


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def network(case: Case, threads: int | None = None) -> Any:
    return mlp_fast.Network.from_sizes(case.sizes, loss="cross_entropy", seed=0, n_threads=threads)


def fitting(case: Case, threads: int | None) -> Callable[[], object]:
    (x, y), net = case.data(), network(case, threads)
    return lambda: net.fit(x, y, epochs=8 * case.epochs, batch_size=case.batch, progress=False)


def at_once(calls: list[Callable[[], object]]) -> float:
    with ThreadPoolExecutor(len(calls)) as pool:
        return seconds(lambda: list(pool.map(seconds, calls)))


def under_load() -> Iterator[list[str]]:
    for case in (DEFAULT, TABULAR, IMAGE):
        busy = subprocess.Popen([sys.executable, "-c", "while True: pass"])
        free, single = (seconds(fitting(case, threads)) for threads in (None, 1))
        busy.kill()
        yield [f"A busy core, {case.name}: default threads against one", f"{free / single:.2f}x"]
        free, single = (at_once([fitting(case, threads) for _ in range(2)]) for threads in (None, 1))
        yield [f"Two fits at once, {case.name}: default threads against one each", f"{free / single:.2f}x"]


def shared_network() -> list[str]:
    net, x = network(TABULAR), TABULAR.data()[0][:1024]
    alone = network(TABULAR, 1)
    serial = seconds(lambda: [alone.predict(x) for _ in range(1600)])
    together = at_once([lambda: [net.predict(x) for _ in range(200)]] * 8)
    return ["8 Python threads predicting: time against one thread's", f"{together / serial:.2f}x"]


def interrupt(batch_size: int | None) -> list[str]:
    (x, y), net = replace(WIDE, steps=100).data(), network(WIDE)
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.perf_counter()
    with suppress(KeyboardInterrupt):
        net.fit(x, y, epochs=100, batch_size=batch_size, progress=False)
    return [f"Ctrl-C in a wide epoch, batch_size={batch_size}", f"{1e3 * (time.perf_counter() - start - 0.5):.0f} ms"]


def dead_units() -> list[str]:
    (x, y), net, stamps = TABULAR.data(), network(TABULAR, 1), []
    net.fit(x, y, epochs=1)
    net.layers[0].bias[::2] = -1e3
    net.fit(x, y, epochs=45, progress=False, callbacks=lambda *_: stamps.append(time.perf_counter()))
    times = np.diff(stamps)
    return ["Dead units: time after 5,000 steps against the first", f"{min(times[-5:]) / min(times[:4]):.2f}x"]


def small_fits() -> list[str]:
    (x, y), net = (part[:32] for part in DEFAULT.data()), network(DEFAULT)
    times = 1e6 * np.array([seconds(lambda: net.fit(x, y, epochs=1)) for _ in range(10_000)])
    first, last = np.median(times[:1000]), np.median(times[-1000:])
    return ["10,000 fits of 32 rows: the first and the last thousand", f"{first:.0f} and {last:.0f} µs"]


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored in a background job
    lines = [*under_load(), shared_network(), interrupt(512), interrupt(None), dead_units(), small_fits()]
    print_table("conditions", ["Condition", "Result"], lines)
