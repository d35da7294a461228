"""Classes and functions go by their public names, so that no pickle records where one is defined."""

import types
from collections.abc import Iterable


def publish(module: str, values: Iterable[object]) -> None:
    for value in values:
        if isinstance(value, type | types.FunctionType) and "._" in value.__module__:
            value.__module__ = module
