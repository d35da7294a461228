"""Optimizers, their schedules and their state."""

from typing import Any

from .adaptive import Adam, AdamW, RMSprop
from .base import Optimizer
from .sgd import SGD

OPTIMIZERS: dict[str, type[Optimizer]] = {"sgd": SGD, "rmsprop": RMSprop, "adam": Adam, "adamw": AdamW}


def kernel_settings(optimizer: Optimizer | None) -> dict[str, Any] | None:
    """What the kernels need of a built-in optimizer. A user's subclass may compute anything, and gets None."""
    return optimizer._kernel_settings() if optimizer and type(optimizer) in OPTIMIZERS.values() else None
