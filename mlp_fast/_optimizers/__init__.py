"""Optimizers, their schedules and their state."""

from .adaptive import Adam, AdamW, RMSprop
from .base import Optimizer
from .sgd import SGD

OPTIMIZERS: dict[str, type[Optimizer]] = {"sgd": SGD, "rmsprop": RMSprop, "adam": Adam, "adamw": AdamW}
