"""What every loss has."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._data.arrays import Array, as_finite, as_numeric, as_rows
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
    _heads: ClassVar[dict[str, str]] = {"predict": "values"}  # of a built-in loss, as a Program lists them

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
        self._check_range(name, values)
        return values.reshape(table.shape)

    def _check_range(self, name: str, y: Array) -> None:
        """Refuse targets that the loss is not defined for."""

    def best_constant(self, targets: Array, weights: Array | None, outputs: int) -> Array | None:
        """Find the scores of a good prediction that ignores the input. A fit that is no better gets a warning.

        Parameters
        ----------
        targets : ndarray of shape (rows, columns)
            As `targets` returns them.
        weights : ndarray of shape (rows,) or None
            Of the rows.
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
    return np.average(targets.astype(np.float64), axis=0, weights=weights)


def safe_log(values: Array) -> Array:
    return np.log(np.maximum(values, 1e-30))
