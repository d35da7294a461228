"""A progress bar that costs nothing until the work has proved long."""

import time
from typing import Any, Self

QUIET_SECONDS = 1.0


class Progress:
    def __init__(self, total: int, unit: str, enabled: bool) -> None:
        self._total, self._unit, self._done = total, unit, 0
        self._start = time.monotonic() if enabled else float("inf")
        self._bar: Any = None

    def advance(self, figures: dict[str, float], steps: int = 1) -> None:
        self._done += steps
        if self._bar is not None:
            self._bar.set_postfix(figures, refresh=False)
            self._bar.update(steps)
        elif time.monotonic() - self._start > QUIET_SECONDS and self._done < self._total:
            from tqdm.auto import tqdm

            # disable=None is tqdm's way to stay quiet off a terminal.
            self._bar = tqdm(total=self._total, initial=self._done, unit=self._unit, postfix=figures, disable=None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
