"""Optimizers, their schedules and their state."""

from typing import Any

from .adaptive import Adam, AdamW, RMSprop
from .base import Optimizer
from .bfgs import BFGS
from .sgd import SGD
from .soap import SOAP

OPTIMIZERS: dict[str, type[Optimizer]] = {
    kind.__name__.lower(): kind for kind in (SGD, RMSprop, Adam, AdamW, SOAP, BFGS)
}
_BUILT_IN = frozenset(OPTIMIZERS.values())


def kernel_settings(optimizer: Optimizer | None) -> dict[str, Any] | None:
    """What the kernels need of a built-in optimizer. A user's subclass may compute anything, and gets None."""
    return optimizer._kernel_settings() if optimizer is not None and type(optimizer) in _BUILT_IN else None
