"""A progress bar that costs nothing until the work has proved long, and leaves no trace on the process."""

import math
import sys
import threading
import time
from functools import cache
from typing import Any, Self

QUIET_SECONDS = 1.0


def _screen() -> Any:
    """The stream on which somebody would see a bar, if there is one."""
    if type(sys.stdout).__module__.startswith("ipykernel"):
        return sys.stdout  # a notebook shows the other one as an error
    return sys.stderr if getattr(sys.stderr, "isatty", bool)() else None


@cache
def _bar_type() -> Any:
    from tqdm import tqdm

    # tqdm's own lock fixes multiprocessing's start method, and its monitor is a thread that stays.
    kind: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    kind.set_lock(threading.RLock())
    return kind


class ProgressBar:
    """A bar on a terminal or in a notebook, which appears once the work has taken a second.

    Parameters
    ----------
    total : int
        Units of work.
    unit : str
        Their name.
    enabled : bool
        Whether it may appear at all.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> with utils.ProgressBar(2, "epoch", True) as bar:
    ...     bar.advance({"loss": 0.5})
    """

    def __init__(self, total: int, unit: str, enabled: bool) -> None:
        self._total, self._unit, self._done = total, unit, 0
        self._start = time.monotonic() if enabled else math.inf
        self._bar: Any = None

    def advance(self, figures: dict[str, float], steps: int = 1) -> None:
        """Count work as done.

        Parameters
        ----------
        figures : dict of str to float
            To show beside the bar.
        steps : int, default 1
            Units of work.
        """
        self._done += steps
        if self._bar is not None:
            self._bar.set_postfix(figures, refresh=False)
            self._bar.update(steps)
        elif time.monotonic() - self._start > QUIET_SECONDS and self._done < self._total:
            self._start = math.inf
            if (screen := _screen()) is not None:
                options = {"unit": self._unit, "postfix": figures, "file": screen, "miniters": 1}
                self._bar = _bar_type()(total=self._total, initial=self._done, **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
