"""What the two estimators share: reading the data, starting or continuing a model, and choosing the solver."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import train_test_split
from sklearn.utils.validation import column_or_1d, validate_data

from .. import DivergenceError
from ..utils import Array, Batch, Inputs, as_weights, is_sparse
from . import _lbfgs, _parameters
from ._stochastic import Randomness, Run
from ._weights import WithNetwork

_FLOATS = (np.float64, np.float32)
_RECORDS = ("loss_curve_", "best_loss_", "validation_scores_", "validation_loss_curve_", "best_validation_score_")


def is_stochastic(model: Any) -> bool:
    if model.solver == "lbfgs":
        raise AttributeError("partial_fit needs a stochastic solver, 'adam' or 'sgd', not 'lbfgs'")
    return True


class MLP(WithNetwork):
    hidden_layer_sizes: Any
    solver: str
    random_state: Any
    warm_start: bool
    early_stopping: bool
    validation_fraction: float

    _built_from: Any = None  # the parameters that shaped the network
    _first_rate: float | None = None  # the learning_rate_init that the optimizer was given
    _stalled = 0  # epochs without a gain

    def _store(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update({name: value for name, value in arguments.items() if name not in ("self", "__class__")})

    # What a classifier and a regressor do differently.

    def _learn_targets(self, y: Any, classes: Any) -> int:
        """Take note of the first targets, and return how many outputs they need."""
        raise NotImplementedError

    def _encode(self, y: Any) -> Array:
        raise NotImplementedError

    def _check_continuation(self, y: Any, classes: Any, incremental: bool) -> None:
        """Refuse targets that the fitted model cannot go on with."""

    def _weigh(self, rows: Batch, training: Batch, incremental: bool) -> Batch:
        return rows

    def _strata(self, y: Array) -> Array | None:
        return None

    # Input.

    def _is_plain(self, x: Any) -> bool:
        """Whether scikit-learn's checks, which take longer than a small prediction, have nothing to add to ours."""
        return (
            type(x) is np.ndarray
            and x.ndim == 2
            and x.dtype.char in "fd"
            and len(x) > 0
            and x.shape[1] == getattr(self, "n_features_in_", None)
            and not hasattr(self, "feature_names_in_")
        )

    def _inputs(self, x: Any) -> Any:
        if self._is_plain(x):
            return x
        return validate_data(self, x, accept_sparse="csr", dtype=_FLOATS, ensure_all_finite=False, reset=False)

    def _in_dtype_of(self, x: Any, result: Array) -> Array:
        return result if x.dtype == result.dtype or x.dtype == np.float32 else result.astype(np.float64)

    def _read(self, x: Any, y: Any, reset: bool) -> tuple[Any, Any]:
        simple = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biufU"
        if not reset and simple and self._is_plain(x) and len(x) == len(y):
            return x, y
        options = {"accept_sparse": "csr", "dtype": _FLOATS, "ensure_all_finite": False, "multi_output": True}
        x, y = validate_data(self, x, y, reset=reset, **options)
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y.toarray() if is_sparse(y) else y, warn=True)
        return x, y

    def _rows(self, x: Any, y: Any, weights: Any, name: str) -> Batch:
        if weights is not None:
            weights = as_weights(name, np.full(x.shape[0], weights) if np.isscalar(weights) else weights, x.shape[0])
            if not weights.any():
                raise ValueError(f"{name} is all zero: some weight must be positive")
        return Batch(x, self._encode(y), weights)

    def _hold_out(self, rows: Batch, random: Randomness) -> tuple[Batch, Batch]:
        numbers, strata = np.arange(len(rows.y)), self._strata(rows.y)
        kept, held = train_test_split(
            numbers, test_size=self.validation_fraction, stratify=strata, random_state=random.state
        )
        if len(held) < 2:
            raise ValueError("The validation set is too small: raise validation_fraction, or pass more rows")
        return rows.take(kept), rows.take(held)

    # The model.

    def _draw_weights(self, sizes: list[int], random: Randomness) -> tuple[list[Array], list[Array]]:
        coefs, intercepts = [], []
        for inputs, outputs in pairwise(sizes):
            bound = math.sqrt((2 if self.activation == "logistic" else 6) / (inputs + outputs))
            coefs.append(random.state.uniform(-bound, bound, (inputs, outputs)))
            intercepts.append(random.state.uniform(-bound, bound, outputs))
        return coefs, intercepts

    def _build(self, coefs: list[Array], intercepts: list[Array], dtype: Any) -> None:
        # Dropout's seed comes from the weights, so that it takes nothing from scikit-learn's random numbers.
        seed = int(np.float64(np.ravel(coefs[0])[0]).view(np.uint64))
        self._link(self._assembled(coefs, intercepts, dtype, seed))
        self.__dict__.update(self._implied, n_outputs_=len(intercepts[-1]))

    def _structure(self) -> tuple[Any, ...]:
        return (
            repr(self.activation),
            self.dropout,
            self._network_loss(len(self.intercepts_[-1])),
            self.solver == "lbfgs",
        )

    def _begin(self, x: Any, outputs: int, random: Randomness) -> None:
        sizes = [x.shape[1], *_parameters.hidden_sizes(self.hidden_layer_sizes), outputs]
        self._build(*self._draw_weights(sizes, random), np.float64 if self.solver == "lbfgs" else x.dtype)
        self._built_from = self._structure()
        for name in (*_RECORDS, "t_"):
            self.__dict__.pop(name, None)

    def _resume(self) -> None:
        dtype, fitted = self.network_.dtype, [len(each) for each in self.intercepts_[:-1]]
        if fitted != _parameters.hidden_sizes(self.hidden_layer_sizes):
            raise ValueError(f"hidden_layer_sizes is {self.hidden_layer_sizes}, but the model to continue has {fitted}")
        if self._built_from != self._structure():
            self._build(self.coefs_, self.intercepts_, np.float64 if self.solver == "lbfgs" else dtype)
            self._built_from = self._structure()

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Bad input leaves the earlier model as it was."""
        before = dict(vars(self))
        try:
            yield
        except DivergenceError:
            raise
        except TypeError, ValueError:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _fit(self, data: tuple[Any, ...], validation: tuple[Any, ...], incremental: bool, classes: Any = None) -> Self:
        _parameters.check(self)
        if incremental and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        with self._all_or_nothing():
            random = Randomness(self.random_state)
            fresh = not self.__sklearn_is_fitted__() or not (self.warm_start or incremental)
            x, y = self._read(data[0], data[1], reset=fresh)
            if fresh:
                self._begin(x, self._learn_targets(y, classes), random)
            else:
                self._check_continuation(y, classes, incremental)
                self._resume()
            rows, held = self._rows(x, y, data[2], "sample_weight"), self._given_validation(*validation)
            self.t_ = getattr(self, "t_", 0)
            if self.solver == "lbfgs":
                _lbfgs.fit(self, self._weigh(rows, rows, incremental))
                return self
            if self.early_stopping and held is None:
                rows, held = self._hold_out(rows, random)
            for name in _RECORDS:
                self.__dict__.setdefault(name, [] if name == "loss_curve_" else None)
            held = held and self._weigh(held, rows, incremental)
            Run(self, self._weigh(rows, rows, incremental), held, random, incremental).start()
        return self

    def _given_validation(self, x: Any = None, y: Any = None, weights: Any = None) -> Batch | None:
        if x is None and y is None and weights is None:
            return None
        if x is None or y is None or self.solver == "lbfgs":
            raise ValueError("X_val and y_val go together, and need the solver 'adam' or 'sgd'")
        return self._rows(*self._read(x, y, reset=False), weights, "sample_weight_val")

    def fit(
        self,
        X: Inputs,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Inputs | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (rows, features)
            float32 input trains in float32, and any other in float64.
        y : array-like of shape (rows,) or (rows, columns)
            Labels, a 0 or 1 for each of several labels, or values.
        sample_weight : array-like of shape (rows,), optional
            Not negative.
        X_val, y_val, sample_weight_val : optional
            Rows that are scored after each epoch, in place of `validation_fraction`.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit((X, y, sample_weight), (X_val, y_val, sample_weight_val), incremental=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
