"""Optimizers, their schedules and their state."""

from typing import Any

from .adaptive import Adam, AdamW, RMSprop
from .base import Optimizer
from .sgd import SGD

OPTIMIZERS: dict[str, type[Optimizer]] = {"sgd": SGD, "rmsprop": RMSprop, "adam": Adam, "adamw": AdamW}
_BUILT_IN = frozenset(OPTIMIZERS.values())


def kernel_settings(optimizer: Optimizer | None) -> dict[str, Any] | None:
    """What the kernels need of a built-in optimizer. A user's subclass may compute anything, and gets None."""
    return optimizer._kernel_settings() if optimizer is not None and type(optimizer) in _BUILT_IN else None
