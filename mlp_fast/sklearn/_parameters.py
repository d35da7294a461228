"""Checks on the estimators' parameters."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..utils import check_choice, check_fraction, check_integer, check_number


def _one_of(*options: str) -> Callable[[str, Any], Any]:
    return lambda name, value: check_choice(name, value, dict.fromkeys(options))


def _flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")


def hidden_sizes(value: Any) -> list[int]:
    sizes = list(value) if hasattr(value, "__iter__") and not isinstance(value, str) else [value]
    return [check_integer("hidden_layer_sizes", size) for size in sizes]


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "hidden_layer_sizes": lambda name, value: hidden_sizes(value),
    "solver": _one_of("adam", "sgd", "lbfgs"),
    "learning_rate": _one_of("constant", "invscaling", "adaptive"),
    "batch_size": lambda name, value: value == "auto" or check_integer(name, value),
    "n_iter_no_change": lambda name, value: value == math.inf or check_integer(name, value),
    "momentum": check_fraction,
    "verbose": lambda name, value: isinstance(value, bool | np.bool_) or check_integer(name, value, 0),
    **dict.fromkeys(("alpha", "power_t", "tol"), check_number),
    **dict.fromkeys(("learning_rate_init", "epsilon"), partial(check_number, above=True)),
    **dict.fromkeys(("max_iter", "max_fun"), check_integer),
    **dict.fromkeys(("shuffle", "warm_start", "nesterovs_momentum", "early_stopping"), _flag),
    **dict.fromkeys(("validation_fraction", "beta_1", "beta_2", "dropout"), partial(check_number, high=1)),
}


class InvalidParameterError(ValueError, TypeError):
    """Both, like scikit-learn's own."""


def check(estimator: Any) -> None:
    try:
        for name, rule in _CHECKS.items():
            rule(name, getattr(estimator, name))
        if estimator.solver == "lbfgs" and estimator.dropout:
            raise ValueError("dropout needs the solver 'adam' or 'sgd'")
    except (TypeError, ValueError) as error:
        raise InvalidParameterError(f"{type(estimator).__name__}: {error}") from None
