"""What every loss has."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._data.arrays import Array, as_finite, as_numeric, as_rows, require
from .._storage.pickles import Versioned


class Loss(Versioned):
    """The base of all losses. For your own, subclass it and write `evaluate`.

    A loss is a sum over a row's outputs, and a network takes the weighted mean over rows.

    Attributes
    ----------
    name : str
        By which a built-in loss can be given.
    classifies : bool
        Whether `predict` gives classes or labels.
    separable : bool
        Set it beside an `evaluate` that sums one function over the columns of y, however many they are. It allows a
        weight for each column.

    Examples
    --------
    >>> import numpy as np, mlp_fast as nn
    >>> class LogCosh(nn.Loss):
    ...     def evaluate(self, scores, targets):
    ...         error = scores - targets
    ...         return np.log(np.cosh(error)).sum(axis=1), np.tanh(error)
    >>> nn.Network([nn.Dense(1, 1, init="zeros")], LogCosh()).evaluate([[1]], [0])
    0.0
    """

    name: ClassVar[str]
    classifies: ClassVar[bool] = False
    separable: ClassVar[bool] = False
    _target_range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    _out_of_range: ClassVar[str] = ""  # what is said of a target beyond that
    _heads: ClassVar[dict[str, str]] = {"predict": "values"}  # of a built-in loss, as a Program lists them

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if "evaluate" in vars(cls) and "separable" not in vars(cls):  # its parent's says nothing of this one
            cls.separable = False

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """Compute each row's loss and its gradient.

        Parameters
        ----------
        scores : ndarray of shape (rows, outputs)
            The last layer's.
        targets : ndarray of shape (rows, columns)
            As `targets` returns them.

        Returns
        -------
        losses : ndarray of shape (rows,)
            Not yet weighted.
        gradient : ndarray of shape (rows, outputs)
            Of each row's loss, at its scores.
        """
        raise NotImplementedError(f"{type(self).__name__} must define evaluate(scores, targets)")

    def predict(self, scores: Array) -> Array:
        """Turn scores into what `Network.predict` gives.

        Parameters
        ----------
        scores : ndarray of shape (rows, outputs)
            The last layer's.

        Returns
        -------
        ndarray of shape (rows,) or (rows, columns)
            By default, the scores.
        """
        return scores

    def probabilities(self, scores: Array) -> Array:
        """Turn scores into what `Network.predict_proba` gives.

        Parameters
        ----------
        scores : ndarray of shape (rows, outputs)
            The last layer's.

        Returns
        -------
        ndarray of shape (rows, classes)
            By default there are none, and it raises TypeError.
        """
        raise TypeError(f"predict_proba needs a classification loss, not {self!r}")

    def target_width(self, outputs: int) -> int:
        """Tell how many columns of y go with so many outputs.

        Parameters
        ----------
        outputs : int
            The width of the last layer.

        Returns
        -------
        int
            By default, as many.
        """
        return outputs

    def outputs_for(self, y: Array) -> int:
        """Tell how many outputs some targets call for.

        Parameters
        ----------
        y : ndarray of shape (rows,) or (rows, columns)
            As the user gave them.

        Returns
        -------
        int
            By default, one for each column.
        """
        return y.shape[1] if y.ndim > 1 else 1

    def targets(self, name: str, y: ArrayLike, outputs: int, dtype: DTypeLike) -> Array:
        """Check y, and give it the shape that `evaluate` takes.

        Parameters
        ----------
        name : str
            What errors call it.
        y : array-like of shape (rows,) or (rows, columns)
            As the user gave it.
        outputs : int
            The width of the last layer.
        dtype : dtype
            The network's.

        Returns
        -------
        ndarray of shape (rows, columns)
            Finite, and in the loss's range.
        """
        return self._checked(name, y, self.target_width(outputs), dtype)

    def _checked(self, name: str, y: ArrayLike, width: int, dtype: DTypeLike) -> Array:
        given = as_numeric(name, y)
        table = as_rows(name, given, width)[0]
        values = as_finite(name, given, dtype)
        if self._out_of_range:
            low, high = self._target_range
            require(name, values, (values >= low) & (values <= high), self._out_of_range)
        return values.reshape(table.shape)

    def _outputs_of_targets(self, outputs: int) -> Array:
        """For each column of y, the outputs that it is compared with."""
        return np.arange(outputs).reshape(self.target_width(outputs), -1)

    def _evaluate_weighted(self, scores: Array, targets: Array, weights: Array | None) -> tuple[Array, Array]:
        if weights is not None and weights.ndim == 2:  # each target becomes a row of its own
            outputs, gradient = self._outputs_of_targets(scores.shape[1]), np.empty_like(scores)
            values, slopes = self._evaluate_weighted(
                scores[:, outputs].reshape(targets.size, -1), targets.reshape(-1, 1), weights.ravel()
            )
            gradient[:, outputs] = slopes.reshape(len(scores), *outputs.shape)
            return values.reshape(targets.shape).sum(axis=1), gradient
        values, gradient = self.evaluate(scores, targets)
        if np.shape(values) != scores.shape[:1] or np.shape(gradient) != scores.shape:
            raise ValueError(
                f"{type(self).__name__}.evaluate must return a loss for each row and a gradient like the scores: "
                f"shapes {scores.shape[:1]} and {scores.shape}, not {np.shape(values)} and {np.shape(gradient)}"
            )
        return (values, gradient) if weights is None else (values * weights, gradient * weights[:, None])

    def best_constant(self, targets: Array, weights: Array | None, outputs: int) -> Array | None:
        """Find the scores of a good prediction that ignores the input. A fit that is no better gets a warning.

        Parameters
        ----------
        targets : ndarray of shape (rows, columns)
            As `targets` returns them.
        weights : ndarray of shape (rows,) or (rows, columns), or None
            Of the rows, or for a `separable` loss of each target.
        outputs : int
            The width of the last layer.

        Returns
        -------
        ndarray of shape (outputs,) or None
            By default None, for not known.
        """
        return None

    def row_classes(self, targets: Array, outputs: int) -> tuple[Array, int] | None:
        """Find each row's class, for class weights and stratified splits.

        Parameters
        ----------
        targets : ndarray of shape (rows, columns)
            As `targets` returns them.
        outputs : int
            The width of the last layer.

        Returns
        -------
        (ndarray of shape (rows,), int) or None
            The classes and their number; by default None, for rows that have no single class.
        """
        return None

    def _kernel_settings(self) -> Sequence[float]:
        return list(vars(self).values()) or [0]


def weighted_mean(targets: Array, weights: Array | None) -> Array:
    if weights is None:  # a short fit would notice np.average
        return targets.sum(axis=0, dtype=np.float64) / len(targets)
    return np.average(targets.astype(np.float64), axis=0, weights=weights)


def safe_log(values: Array) -> Array:
    return np.log(np.maximum(values, 1e-30))
