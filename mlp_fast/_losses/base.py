"""What every loss has."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from .._data.arrays import Array, as_finite, as_numeric, as_rows
from .._storage.pickles import Versioned


class Loss(Versioned):
    """The base of all losses. For your own, subclass it and write `evaluate`."""

    name: ClassVar[str]
    classifies: ClassVar[bool] = False
    _heads: ClassVar[dict[str, str]] = {"predict": "values"}  # of a built-in loss, as a Program lists them

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """Each row's loss, (rows,), and its gradient at the row's scores, (rows, outputs)."""
        raise NotImplementedError(f"{type(self).__name__} must define evaluate(scores, targets)")

    def predict(self, scores: Array) -> Array:
        """What `Network.predict` makes of (rows, outputs) scores."""
        return scores

    def probabilities(self, scores: Array) -> Array:
        """What `Network.predict_proba` makes of them."""
        raise TypeError(f"predict_proba needs a classification loss, not {self!r}")

    def target_width(self, outputs: int) -> int:
        """How many columns of y go with so many outputs."""
        return outputs

    def outputs_for(self, y: Array) -> int:
        """How many outputs these targets call for."""
        return y.shape[1] if y.ndim > 1 else 1

    def targets(self, name: str, y: Any, outputs: int, dtype: DTypeLike) -> Array:
        """`y`, checked, as (rows, columns) of the network's dtype."""
        return self._checked(name, y, self.target_width(outputs), dtype)

    def _checked(self, name: str, y: Any, width: int, dtype: DTypeLike) -> Array:
        given = as_numeric(name, y)
        table = as_rows(name, given, width)[0]
        values = as_finite(name, given, dtype)
        self._check_range(name, values)
        return values.reshape(table.shape)

    def _check_range(self, name: str, y: Array) -> None:
        """Refuse targets that the loss is not defined for."""

    def best_constant(self, targets: Array, weights: Array | None, outputs: int) -> Array | None:
        """The scores of a good prediction that ignores the input, if the loss knows any."""
        return None

    def row_classes(self, targets: Array, outputs: int) -> tuple[Array, int] | None:
        """Each row's class and the number of classes, if rows have one class each."""
        return None

    def _kernel_settings(self) -> Sequence[float]:
        return list(vars(self).values()) or [0]


def weighted_mean(targets: Array, weights: Array | None) -> Array:
    return np.average(targets.astype(np.float64), axis=0, weights=weights)


def safe_log(values: Array) -> Array:
    return np.log(np.maximum(values, 1e-30))
