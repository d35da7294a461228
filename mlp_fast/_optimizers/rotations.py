"""The bases in which SOAP sees a weight."""

from typing import Any, NamedTuple

import numpy as np

from .._data.arrays import Array
from .._program.tensors import Tensor


def rotated(matrix: Array, left: Array | None, right: Array | None) -> Array:
    """``left.T @ matrix @ right``, where None stands for the identity."""
    matrix = matrix if left is None else left.T @ matrix
    return matrix if right is None else matrix @ right


class Side(NamedTuple):
    """The rows or the columns of a weight, whose gradient is G."""

    statistics: Array  # a decaying sum of G G' or of G'G
    basis: Array  # their eigenvectors as columns, when they were last found

    def eigenvectors(self) -> Array:
        from scipy.linalg import eigh

        if not np.isfinite(self.statistics).all():  # the fit is about to report that
            return self.basis
        return eigh(self.statistics, driver="evd", check_finite=False)[1]


class Rotation(NamedTuple):
    weight: Tensor
    left: Side | None
    right: Side | None

    def refresh(self, mean: Array, square: Array) -> None:
        """Find new bases, and carry Adam's two flat moments over to them."""
        sides, mean, square = (self.left, self.right), self.weight._within(mean), self.weight._within(square)
        bases: list[Any] = [side and side.eigenvectors() for side in sides]
        turns = [side and side.basis.T @ basis for side, basis in zip(sides, bases, strict=True)]
        # The old directions were uncorrelated, so a new one's mean square is a weighted mean of theirs.
        shares = [None if each is None else each * each for each in turns]
        mean[:], square[:] = rotated(mean, *turns), rotated(square, *shares)
        for side, basis in zip(sides, bases, strict=True):
            if side:
                side.basis[:] = basis
