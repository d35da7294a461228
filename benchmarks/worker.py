"""Each contender lives in a process of its own, which is stopped while another is timed."""

import importlib.util
import multiprocessing
import os
import signal
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from .cases import Case

CORES = sorted(os.sched_getaffinity(0))
PACKAGES = {"ours": "mlp_fast", "plain": "mlp_fast", "pytorch": "torch", "autocast": "torch"}


def installed(name: str) -> bool:
    return importlib.util.find_spec(PACKAGES.get(name, name)) is not None


def _serving(module: Any, case: Case) -> Callable[[], float]:
    """A run of calls that returns the error of the last."""
    x = np.random.default_rng(0).standard_normal((case.batch, case.sizes[0]), case.dtype)
    expected, forward = case.oracle(x[-1])[0], module.server(case, case.weights())

    def run() -> float:
        for _ in range(case.epochs):
            scores = forward(x)
        return float(np.abs(scores[-1] - expected).max())

    return run


def _serve(name: str, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    module = importlib.import_module(f"benchmarks.contenders.{name}")
    while True:
        if message := pipe.recv():
            case, training = message
            with threadpool_limits(1, "blas"):  # or its threads would spin on into the timed run
                data = case.data() if training else ()
            run = module.trainer(case, *data) if training else _serving(module, case)
        pipe.send(run())


class Worker:
    def __init__(self, name: str, cores: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(name, theirs), daemon=True)
        self.case: Case | None = None
        os.sched_setaffinity(0, CORES[:cores])  # every library sizes its pool of threads by this
        self.process.start()
        os.sched_setaffinity(0, CORES)
        theirs.close()

    def load(self, case: Case, training: bool) -> None:
        """Set a case up, unless it is the current one, and make its first run."""
        if case != self.case:
            self.pipe.send((case, training))
            self.case, self.first_result = case, self.pipe.recv()

    def run(self) -> float:
        self.pipe.send(None)
        return self.pipe.recv()

    def __enter__(self) -> Worker:
        os.kill(self.process.pid, signal.SIGCONT)
        return self

    def __exit__(self, *exception: object) -> None:
        os.kill(self.process.pid, signal.SIGSTOP)  # idle pools of threads spin
