"""Learning a network's scales from its training rows, a block at a time."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from .._losses.base import Loss
from .arrays import Array, Rows, row_blocks
from .dataset import Dataset
from .scales import Scales

# A column is constant up to rounding if its deviation is at most this share of its mean: what a long computation
# leaves in float64, or two units in the last place of a narrower type.
ROUNDING = 64 * float(np.finfo(np.float64).eps)


class Moments:
    """The weighted mean and variance of each column."""

    def __init__(self, name: str, columns: int) -> None:
        self.name, self.rounding = name, ROUNDING
        self.weight, self.mean, self.squares = np.zeros((3, columns))  # the squares are those of deviations

    def add_rows(self, rows: Array, weights: Array | None) -> None:
        """`weights` has one column, or as many as the rows have."""
        if rows.dtype.kind == "f":
            self.rounding = max(self.rounding, 2 * float(np.finfo(rows.dtype).eps))
        # Counted from one of its own values, a column loses nothing to its offset, and a constant one is all zeros.
        origin = rows[0 if weights is None else weights.argmax(axis=0), np.arange(rows.shape[1])].astype(np.float64)
        values = np.subtract(rows, origin, dtype=np.float64)
        if weights is None:
            weights = np.ones((len(rows), 1))
        elif not weights.all():
            values = np.where(weights > 0, values, 0)
        weight = np.full(len(origin), weights.sum(axis=0, dtype=np.float64))
        mean = _share(np.einsum("ij,ij->j", values, weights), weight)  # no BLAS, whose sums follow its threads
        values -= mean
        self._merge(weight, origin + mean, np.einsum("ij,ij,ij->j", values, weights, values))

    def add_nonzeros(self, rows: Rows, weights: Array | None) -> None:
        """Of a CSR matrix. A rare column of ones then stays as it is, where its deviation would blow it up."""
        count, columns = len(self.mean), rows.indices[: rows.nnz]
        values = rows.data[: rows.nnz]
        each = (values != 0) * (1.0 if weights is None else np.repeat(weights[:, 0], np.diff(rows.indptr)))
        weight = np.bincount(columns, each, count)
        mean = _share(np.bincount(columns, each * values, count), weight)
        deviations = values - mean[columns]
        self._merge(weight, mean, np.bincount(columns, each * deviations * deviations, count))

    def _merge(self, weight: Array, mean: Array, squares: Array) -> None:
        shift, share = np.where(weight > 0, mean - self.mean, 0), _share(weight, self.weight + weight)
        self.squares += squares + self.weight * share * shift * shift
        self.mean += share * shift
        self.weight += weight

    def centres_and_scales(self, centred: bool) -> Array:
        """Without centring, a scale is the root mean square."""
        deviation = np.sqrt(_share(self.squares, self.weight))
        centres, scales = (self.mean, deviation) if centred else (0 * self.mean, np.hypot(self.mean, deviation))
        for column in np.flatnonzero(~np.isfinite(scales + centres))[:1]:
            raise ValueError(f"column {column} of {self.name} is too large to standardize: its variance overflows")
        constant = scales <= self.rounding * np.abs(centres)  # its noise must not be blown up
        return np.array([centres, np.where(constant, np.maximum(scales, 1), scales)])


def _share(part: Array, whole: Array) -> Array:
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)


class Standardization(NamedTuple):
    """What a network standardizes."""

    inputs: Array  # whether, for each column of x
    targets: Literal["centre and scale", "scale"] | None

    def learn(self, datasets: Iterable[Dataset], loss: Loss, outputs: int) -> Scales:
        """From the rows in use of data sets in the user's units."""
        x, y, dense = Moments("x", len(self.inputs)), Moments("y", loss.target_width(outputs)), True
        for dataset in datasets:
            is_array = isinstance(dataset.x, np.ndarray)
            dense &= is_array
            width = len(self.inputs) if is_array else dataset.x.nnz // len(dataset.y)
            for start, stop in row_blocks(dataset.size, 4 * max(width, dataset.y.shape[1])):  # several stay in cache
                rows = slice(start, stop) if dataset.order is None else dataset.order[start:stop]
                weights = None if dataset.weights is None else dataset.weights[rows].reshape(stop - start, -1)
                of_rows = None if weights is None else weights.mean(axis=1, dtype=np.float64, keepdims=True)
                with np.errstate(over="ignore", invalid="ignore"):
                    (x.add_rows if is_array else x.add_nonzeros)(dataset.x[rows], of_rows)
                    if self.targets:
                        y.add_rows(dataset.y[rows], weights)
        if dense and not x.weight.any():
            raise ValueError("the weights of the training rows must have a positive, finite sum")
        of_x = np.where(self.inputs, x.centres_and_scales(dense), [[0], [1]])
        of_y = y.centres_and_scales(self.targets != "scale") if self.targets else None
        return Scales._for_loss(loss, outputs, of_x, of_y)
