"""Checks on single settings, and reading an object's settings back."""

import inspect
import math
import numbers
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

type Precision = Literal["bfloat16"] | None


def check_integer(name: str, value: object, low: int = 1) -> int:
    """Check that a setting is an integer, and no boolean.

    Parameters
    ----------
    name : str
        What errors call it.
    value : object
        What the user gave.
    low : int, default 1
        The least allowed.

    Returns
    -------
    int
        The value.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.check_integer("epochs", 0)
    Traceback (most recent call last):
    ValueError: epochs must be at least 1, not 0
    """
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < low:
        raise ValueError(f"{name} must be at least {low}, not {value}")
    return int(value)


def check_number(name: str, value: object, low: float = 0, high: float = math.inf, *, above: bool = False) -> float:
    """Check that a setting is a finite number from `low` and below `high`.

    Parameters
    ----------
    name : str
        What errors call it.
    value : object
        What the user gave.
    low, high : float, default 0 and infinity
        The bounds.
    above : bool, default False
        Leave `low` itself out.

    Returns
    -------
    float
        The value.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.check_number("rate", 1)
    1.0
    """
    if isinstance(value, bool) or not isinstance(value, float | int | numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not (math.isfinite(value) and low <= float(value) < high) or (above and value == low):
        raise ValueError(f"{name} must be a finite number in {'(' if above else '['}{low}, {high}), not {value}")
    return float(value)


def check_fraction(name: str, value: object) -> float:
    """Check that a setting is a number from 0 to 1, both included.

    Parameters
    ----------
    name : str
        What errors call it.
    value : object
        What the user gave.

    Returns
    -------
    float
        The value.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.check_fraction("momentum", 1)
    1.0
    """
    return 1.0 if value == 1 else check_number(name, value, 0, 1)


def check_time_budget(value: object) -> float:
    """Check a limit on time.

    Parameters
    ----------
    value : float or None
        Seconds.

    Returns
    -------
    float
        The seconds, or infinity for None.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.check_time_budget(None)
    inf
    """
    return math.inf if value is None else check_number("time_budget", value, above=True)


def check_choice[T](name: str, value: object, options: Mapping[str, T]) -> T:
    """Look a name up, or raise an error that lists the choices.

    Parameters
    ----------
    name : str
        What errors call it.
    value : object
        What the user gave.
    options : mapping
        By name.

    Returns
    -------
    object
        The option.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.check_choice("optimizer", "sgd", utils.OPTIMIZERS)
    <class 'mlp_fast.SGD'>
    """
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"unknown {name} {value!r}: choose from {', '.join(options)}")
    return options[value]


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    if dtype is None or np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {dtype!r}")
    return np.dtype(dtype)


def check_precision(value: Precision, dtype: np.dtype[Any]) -> Precision:
    if value not in (None, "bfloat16"):
        raise ValueError(f"precision must be None or 'bfloat16', not {value!r}")
    if value and dtype != np.float32:
        raise ValueError(f"precision='bfloat16' needs dtype float32, not {dtype}")
    return value


def check_seed(seed: int | None) -> int:
    """Check a seed, or draw one.

    Parameters
    ----------
    seed : int or None
        At least 0.

    Returns
    -------
    int
        The same, or a fresh one for None.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.check_seed(7)
    7
    """
    return int(np.random.default_rng().integers(2**63)) if seed is None else check_integer("seed", seed, 0)


def arguments_of(instance: object) -> dict[str, Any]:
    """The constructor's arguments, from the attributes of the same names."""
    named = inspect.signature(type(instance)).parameters.values()
    return {
        each.name: getattr(instance, each.name)
        for each in named
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }
