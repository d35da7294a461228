"""The one module that touches the compiled extension."""

import importlib
import os
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from .._version import __version__

if TYPE_CHECKING:
    from .extension import Kernels


class KernelsMissingError(ImportError):
    """Is raised when a kernel is first wanted, since the reference needs none."""


@cache
def _cpu() -> Any:
    try:
        cpu = importlib.import_module("_mlp_fast.cpu")
    except ModuleNotFoundError as error:
        raise KernelsMissingError("mlp_fast's kernels are not built: run `pip install .` in its checkout") from error
    if cpu.version != __version__:
        raise KernelsMissingError(
            f"mlp_fast {__version__} found the kernels of {cpu.version}: run `pip install .` again"
        )
    return cpu


def available_isas() -> tuple[str, ...]:
    """Best first."""
    return tuple(name for name, supported in _cpu().supported.items() if supported)


@cache
def isa() -> str:
    chosen = os.environ.get("MLP_FAST_ISA") or available_isas()[0]
    if chosen not in available_isas():
        raise ImportError(f"MLP_FAST_ISA is {chosen!r}, but this CPU runs only {', '.join(available_isas())}")
    return chosen


_modules: dict[tuple[str, Any], Any] = {}
_pid = os.getpid()


def _budget() -> tuple[int, int]:
    from . import cpus  # only once some work wants a second thread

    return cpus.budget(forked=os.getpid() != _pid), cpus.cores()


def kernels(dtype: DTypeLike) -> Kernels:
    """The module for this dtype and the chosen instruction set."""
    module: Any = _modules.get((isa(), dtype))
    if module is None:
        module = importlib.import_module(f"_mlp_fast.{isa()}_{np.dtype(dtype).name}")
        module.set_cpu_budget(_budget)
        _modules[isa(), dtype] = module
    return module


@cache
def head_code(name: str) -> int:
    return int(kernels(np.float32).Head[name.upper()])


def worker_count(n_jobs: int | None) -> int:
    """Read `n_jobs` as joblib does, but within every limit on threads.

    Parameters
    ----------
    n_jobs : int or None
        None is 1, and -1 is all cores.

    Returns
    -------
    int
        At least 1.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.worker_count(None)
    1
    """
    jobs = n_jobs or 1
    if _cpu().openmp:
        most = kernels(np.float32).thread_limit(max(jobs, 0))
    else:
        import joblib

        most = min(_budget()[0], joblib.cpu_count())
    return min(jobs, most) if jobs > 0 else max(1, most + 1 + jobs)


def has_bfloat16() -> bool:
    return _cpu().bfloat16.get(isa(), False)


def _after_fork() -> None:
    for module in _modules.values():
        module.set_cpu_budget(_budget)


os.register_at_fork(after_in_child=_after_fork)
with suppress(KernelsMissingError):
    kernels(np.float32)  # loads OpenMP now: threadpoolctl can only limit a library that is loaded


def info() -> dict[str, str | tuple[str, ...] | int | bool]:
    """Tell what the kernels run on.

    Returns
    -------
    dict
        "version"; "isa", the instruction set in use, and "available_isas"; "threads", the most that a call may use now;
        and whether there are "openmp" and "bfloat16" products.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> "portable" in nn.info()["available_isas"]
    True
    """
    return {
        "version": __version__,
        "isa": isa(),
        "available_isas": available_isas(),
        "threads": kernels(np.float32).thread_limit(0),
        "openmp": _cpu().openmp,
        "bfloat16": has_bfloat16(),
    }
