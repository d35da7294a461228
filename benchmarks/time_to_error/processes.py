"""A process for each library and number of cores, which is stopped while another is timed."""

import atexit
import importlib
import multiprocessing
import os
import warnings
from functools import cache
from multiprocessing.connection import Connection
from typing import Any

from ..worker import CORES, Worker

ALL_CORES = len(CORES)
CORE_COUNTS = sorted({1, ALL_CORES})  # on small networks, a library may be faster without its threads


def _serve(library: str, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    module = importlib.import_module(f"{__package__}.contenders.{library}")
    while True:
        function, arguments, options = pipe.recv()
        pipe.send(getattr(module, function)(*arguments, **options))


@cache
class _Process(Worker):
    def __init__(self, library: str, cores: int) -> None:
        for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would keep a peer's BLAS from its best
            os.environ.pop(variable, None)
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(library, theirs), daemon=True)
        os.sched_setaffinity(0, CORES[:cores])
        self.process.start()
        os.sched_setaffinity(0, CORES)
        theirs.close()
        atexit.register(self.process.kill)  # a stopped process would not heed a gentler signal


def call(library: str, cores: int, function: str, /, *arguments: Any, **options: Any) -> Any:
    """What that function of the library's module in `contenders` returns."""
    with _Process(library, cores) as worker:
        worker.pipe.send((function, arguments, options))
        return worker.pipe.recv()
