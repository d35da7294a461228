"""Holding BLAS and LAPACK to one thread. Their own would spin on the kernels' cores, and change the bits."""

import importlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()  # OpenBLAS has one limit for the process, which callers would lift under each other
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    from threadpoolctl import get_cached_controller

    importlib.import_module("scipy.linalg")  # which loads a BLAS of its own
    with _lock, get_cached_controller().limit(limits=1, user_api="blas"):
        yield
