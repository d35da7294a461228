"""The centres and scales between the user's units and the standardized ones in which the layers work."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from .._losses.base import Loss
from .._losses.regression import MSE, Absolute, Gaussian, Huber, Quantile
from .arrays import Array

type ColumnMap = Callable[[Any], Array | None]  # as an engine's `column_map` gives

# The losses whose targets are standardized, each with the power of a target's scale by which it grows.
LOSS_POWERS: dict[type[Loss], int] = {MSE: 2, Huber: 2, Absolute: 1, Quantile: 1, Gaussian: 0}


@dataclass(frozen=True, eq=False)
class Scales:
    """What a network with ``standardize=True`` has learned of its units. A value is centre + scale * standardized.

    Attributes
    ----------
    x_centres, x_scales : ndarray of shape (inputs,)
        Read-only and in float64, as are the others. A column that is left alone has 0 and 1.
    y_centres, y_scales : ndarray of shape (columns of y,) or None
        None if y is left alone.
    output_centres, output_scales : ndarray of shape (outputs,) or None
        The same for the scores. They follow from those of y.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> net = nn.Network.from_sizes([1, 1], standardize=True)
    >>> history = net.fit([10, 14], [0, 1], epochs=1)
    >>> net.scales.x_centres, net.scales.x_scales
    (array([12.]), array([2.]))
    """

    x_centres: Array
    x_scales: Array
    y_centres: Array | None = None
    y_scales: Array | None = None
    output_centres: Array | None = None
    output_scales: Array | None = None

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            if given is not None:
                vars(self)[name] = np.frombuffer(np.asarray(given, np.float64).tobytes())  # which nothing can unlock

    @classmethod
    def _for_loss(cls, loss: Loss, outputs: int, x: Array, y: Array | None) -> Self:
        """`x` and `y` each have a row of centres and a row of scales."""
        if y is None:
            return cls(*x)
        scores, places = np.empty((2, outputs)), loss._outputs_of_targets(outputs)
        scores[:, places] = y[:, :, None]
        if isinstance(loss, Gaussian):  # log variances only shift
            scores[:, places[:, 1]] = 2 * np.log(y[1]), np.ones(len(places))
        return cls(*x, *y, *scores)

    def _derivative_factors(self, outputs: Array | slice = np.s_[:]) -> Array:
        """From standardized derivatives of these outputs to the user's."""
        return (1 if self.output_scales is None else self.output_scales[outputs, None]) / self.x_scales

    def standardize_jacobians(self, jacobians: Array) -> Array:
        """Take derivatives of the scores from the user's units to standardized ones.

        Parameters
        ----------
        jacobians : ndarray of shape (rows, outputs, inputs)
            As `Network.jacobian` gives them.

        Returns
        -------
        ndarray of shape (rows, outputs, inputs)
            In float64.
        """
        return jacobians / self._derivative_factors()

    def restore_jacobians(self, jacobians: Array) -> Array:
        """Undo `standardize_jacobians`.

        Parameters
        ----------
        jacobians : ndarray of shape (rows, outputs, inputs)
            In standardized units.

        Returns
        -------
        ndarray of shape (rows, outputs, inputs)
            In float64.
        """
        return jacobians * self._derivative_factors()


class Scaler:
    """Scales as an engine's passes. Those for y and for the scores are None if y is left alone."""

    def __init__(
        self,
        scales: Scales,
        loss: Loss,
        dtype: DTypeLike,
        has_ids: bool,
        column_map: Callable[[Array, DTypeLike], ColumnMap],
    ) -> None:
        def affine(before: Any, factors: Array, after: Any, result: DTypeLike) -> ColumnMap:
            return column_map(np.array(np.broadcast_arrays(before, factors, after)), result)

        self.scales, self.inverse_x_scales = scales, 1 / scales.x_scales
        self.x_dtype = np.dtype(np.float64 if has_ids else dtype)  # which changes no id
        self.inputs = affine(scales.x_centres, self.inverse_x_scales, 0, self.x_dtype)
        self.targets: ColumnMap | None = None
        self.output_gradient: ColumnMap | None = None
        self.results: dict[str, ColumnMap] = {}  # by the network's method
        if scales.y_scales is not None and scales.output_scales is not None:
            self.targets = affine(scales.y_centres, 1 / scales.y_scales, 0, dtype)
            self.output_gradient = affine(0, scales.output_scales, 0, dtype)
            scores = np.array([scales.output_scales, scales.output_centres])
            for method, (factors, centres) in {"forward": scores, "predict": loss.predict(scores)}.items():
                self.results[method] = affine(0, factors, centres, np.float64)

    def restore(self, result: Array, method: str = "forward") -> Array:
        """A method's result in the user's units."""
        return convert(self.results[method], result) if method in self.results else result


def convert(column_map: ColumnMap, values: Array) -> Array:
    """For numbers of the right width, in any dtype and layout."""
    if (result := column_map(values)) is None:
        with np.errstate(over="ignore"):
            result = column_map(np.array(values, np.float64))
    assert result is not None
    return result
