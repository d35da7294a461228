"""Classes and functions go by their public names, so that no pickle records where one is defined."""

import types
from collections.abc import Iterable


def publish(module: str, values: Iterable[object]) -> None:
    """Let classes and functions go by a public module's name, so that pickles record that.

    Parameters
    ----------
    module : str
        The name.
    values : iterable
        Those that are defined in a private module get it. Anything else is left.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.Adam.__module__  # as published
    'mlp_fast'
    """
    for value in values:
        if isinstance(value, type | types.FunctionType) and "._" in value.__module__:
            value.__module__ = module
