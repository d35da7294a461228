"""Our own `fit` of the case's sizes as a plain chain, which shows what its feature costs us."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..cases import Case
from . import ours


def trainer(case: Case, x: Any, y: Any) -> Callable[[], float]:
    return ours.trainer(replace(case, feature=""), x, y)
