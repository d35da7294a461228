"""Checked inputs, targets and weights, and the ways to go through them."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._errors import FitWarning
from .._losses.base import Loss
from .arrays import (
    Array,
    Inputs,
    Rows,
    as_contiguous,
    as_csr,
    as_finite,
    as_numeric,
    as_rows,
    check_same_order,
    require,
    row_blocks,
)
from .sampling import ranks_within, sample_rows
from .settings import check_choice, check_number

type ClassWeight = Literal["balanced"] | Mapping[int, float] | Sequence[float] | Array
type BatchLike = tuple[Inputs, ArrayLike] | tuple[Inputs, ArrayLike, ArrayLike | None]
type Batches = Iterable[BatchLike] | Callable[[], Iterable[BatchLike]]

COPY_BYTES = 1 << 28  # larger data in another dtype or order is converted a block at a time
BLOCK_BYTES = 1 << 23


class Batch(NamedTuple):
    """Rows as `Network.fit` takes them, for training or for validation.

    Attributes
    ----------
    x : ndarray or CSR matrix of shape (rows, inputs)
        The inputs.
    y : ndarray of shape (rows,) or (rows, columns)
        The targets.
    weights : ndarray of shape (rows,) or None
        Of the rows.

    Examples
    --------
    >>> import numpy as np
    >>> from mlp_fast import utils
    >>> utils.Batch(np.eye(3), np.arange(3), None).take(np.array([2, 0])).y
    array([2, 0])
    """

    x: Rows
    y: Array
    weights: Array | None

    def take(self, rows: Array) -> Batch:
        """Copy some of the rows.

        Parameters
        ----------
        rows : ndarray of int
            Their numbers.

        Returns
        -------
        Batch
            In that order.
        """
        return Batch(self.x[rows], self.y[rows], None if self.weights is None else self.weights[rows])


class Dataset(NamedTuple):
    x: Rows
    y: Array  # (rows, columns), of the network's dtype
    weights: Array | None = None  # with a mean of 1 over the rows in use
    order: Array | None = None  # the rows in use, if not all as they stand

    @property
    def size(self) -> int:
        return len(self.y if self.order is None else self.order)

    def part(self, selection: slice | Array) -> Dataset:
        """Some of the rows in use. Nothing but their numbers is copied."""
        if self.order is not None:
            return self._replace(order=np.ascontiguousarray(self.order[selection]))
        return self._replace(
            order=np.arange(*selection.indices(self.size)) if isinstance(selection, slice) else selection
        )

    def gather(self, start: int, stop: int) -> Dataset:
        """A run of the rows in use, as plain arrays of the network's dtype."""
        rows = slice(start, stop) if self.order is None else self.order[start:stop]
        x = as_contiguous(self.x[rows], self.y.dtype) if isinstance(self.x, np.ndarray) else self.x[rows]
        return Dataset(x, self.y[rows], None if self.weights is None else self.weights[rows])

    def blocks(self, multiple: int) -> Iterator[Dataset]:
        """Itself if x has the network's dtype and row order; otherwise converted runs of whole batches."""
        x = self.x
        if not isinstance(x, np.ndarray) or _is_plain(x, self.y.dtype):
            yield self
            return
        length = multiple * max(1, BLOCK_BYTES // (multiple * x.shape[1] * self.y.itemsize))
        for start in range(0, self.size, length):
            yield self.gather(start, start + length)

    def by_total_weight(self) -> tuple[Dataset, float]:
        """A gathered batch with its weights scaled to a mean of 1, and one over their earlier sum (or 0)."""
        total = self.size if self.weights is None else float(self.weights.sum(dtype=np.float64))
        inverse = 1 / total if total else 0.0
        return self if self.weights is None else self._replace(weights=self.weights * (self.size * inverse)), inverse

    def weighted(self, factors: Array | None, name: str) -> Dataset:
        """With the weights multiplied by `factors`, and scaled to a mean of 1."""
        weights = self.weights if factors is None else factors if self.weights is None else self.weights * factors
        if weights is None:
            return self
        mean = (weights if self.order is None else weights[self.order]).mean(dtype=np.float64)
        if not 0 < mean < np.inf:
            raise ValueError(f"the weights of the {name} rows must have a positive, finite sum")
        return self._replace(weights=as_contiguous(weights / mean, self.y.dtype))


def _is_plain(x: Array, dtype: np.dtype[Any]) -> bool:
    return x.dtype == dtype and x.flags.aligned and (x.shape[1] == 1 or x.strides[1] == x.itemsize)


class DatasetReader(NamedTuple):
    """Turns what a user passes into the dataset of one network."""

    inputs: int
    outputs: int
    dtype: np.dtype[Any]
    loss: Loss
    takes_sparse: bool
    is_finite: Callable[[Array], bool]
    arrange: Callable[[str, Any], Any]  # puts a frame's columns in order

    def sparse(self, name: str, x: Rows) -> Rows:
        if not self.takes_sparse:
            raise TypeError(f"{name} is sparse, which needs a network whose first layer is Dense")
        return as_csr(name, x, self.dtype)

    def _dense(self, name: str, x: Array, mapped: bool) -> Array:
        as_it_is = mapped or x.size * self.dtype.itemsize > COPY_BYTES or _is_plain(x, self.dtype)
        rows = x if as_it_is else as_contiguous(x, self.dtype)
        if not (_is_plain(rows, self.dtype) and rows.flags.c_contiguous and self.is_finite(rows)):
            for start, stop in row_blocks(*x.shape):
                as_finite(name, x[start:stop], self.dtype, start)
        return rows

    def read(self, x: Any, y: Any, sample_weight: Any, prefix: str = "") -> Dataset:
        """The weights are not yet scaled."""
        if hasattr(y, "iloc") or sample_weight is not None:
            check_same_order({"x": x, "y": y, "sample_weight": sample_weight})
        rows = as_rows(prefix + "x", self.arrange(prefix + "x", x), self.inputs)[0]
        count = rows.shape[0]
        if count == 0:
            raise ValueError(f"{prefix}x has no rows")
        if not isinstance(rows, np.ndarray):
            rows = self.sparse(prefix + "x", rows)
        else:
            rows = self._dense(prefix + "x", rows, isinstance(x, np.memmap))
        targets = self.loss.targets(prefix + "y", y, self.outputs, self.dtype)
        if len(targets) != count:
            raise ValueError(f"{prefix}x has {count} rows, but {prefix}y has {len(targets)}")
        weights = None if sample_weight is None else as_weights(prefix + "sample_weight", sample_weight, count)
        return Dataset(rows, targets, weights)

    def warn_of_offsets(self, x: Any) -> None:
        """A cast to float32 wipes out small differences between large numbers, such as timestamps."""
        if not isinstance(x, np.ndarray) or x.ndim != 2 or np.can_cast(x.dtype, self.dtype):
            return
        sample = x[sample_rows(len(x), 64)]
        if np.abs(sample).max() > 1e6:
            spread, size = np.ptp(sample.astype(np.float64), axis=0), np.abs(sample[0])
            for column in np.flatnonzero((size > 1e6) & (spread > 0) & (spread < 1e-3 * size))[:1]:
                warnings.warn(
                    f"column {column} of x varies by {spread[column]:.3g} around {size[column]:.3g}, which float32 "
                    "blurs and a network cannot learn from: centre and scale it first",
                    FitWarning,
                    stacklevel=3,
                )

    def classes(self, dataset: Dataset) -> Array | None:
        """The class of every row, in use or not, if rows have one class each."""
        found = self.loss.row_classes(dataset.y, self.outputs)
        return None if found is None else found[0]

    def class_factors(self, class_weight: ClassWeight | None, dataset: Dataset) -> Array | None:
        """The weight of each class. "balanced" counts the rows in use."""
        if class_weight is None:
            return None
        found = self.loss.row_classes(dataset.y, self.outputs)
        if found is None:
            raise ValueError("class_weight needs a loss with one class to a row; use sample_weight")
        classes, count = found
        if isinstance(class_weight, str):
            check_choice("class_weight", class_weight, {"balanced": None})
            used = slice(None) if dataset.order is None else dataset.order
            totals = np.bincount(classes[used], None if dataset.weights is None else dataset.weights[used], count)
            return np.divide(totals.sum() / count, totals, out=np.ones(count), where=totals > 0)
        if hasattr(class_weight, "items"):
            given = dict(class_weight.items())
            class_weight = [given.pop(index, 1.0) for index in range(count)]
            if given:
                raise ValueError(f"class_weight names {list(given)}, but the classes are 0 to {count - 1}")
        return as_weights("class_weight", class_weight, count, "class")

    def weigh(self, dataset: Dataset, class_factors: Array | None, name: str) -> Dataset:
        return dataset.weighted(None if class_factors is None else class_factors[self.classes(dataset)], name)


def as_weights(name: str, values: ArrayLike, count: int, each: str = "row") -> Array:
    """Check weights: finite, not negative, and one for each of `count`.

    Parameters
    ----------
    name : str
        What errors call it.
    values : array-like of shape (count,)
        What the user gave.
    count : int
        How many there must be.
    each : str, default "row"
        What errors say that they are for.

    Returns
    -------
    ndarray of shape (count,)
        In float64.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.as_weights("sample_weight", [1, 2], 2)
    array([1., 2.])
    """
    weights = as_numeric(name, values)
    if weights.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} must have one value for each {each}, {count}, but its shape is {weights.shape}")
    weights = as_finite(name, weights.reshape(count), np.float64)
    require(name, weights, weights >= 0, "is negative")
    return weights


def holdout_split(rows: int, fraction: float, classes: Array | None, seed: int) -> tuple[Array, Array]:
    """Split rows as `Network.fit` does for a validation fraction.

    Parameters
    ----------
    rows : int
        How many there are.
    fraction : float
        Of them, to hold out.
    classes : ndarray of shape (rows,) or None
        If given, each class is split in proportion.
    seed : int
        For the draw.

    Returns
    -------
    training, held : ndarray of int
        Rising row numbers.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> [len(side) for side in utils.holdout_split(10, 0.2, None, seed=0)]
    [8, 2]
    """
    fraction = check_number("the validation fraction", fraction, 0, 1, above=True)
    if rows < 2:
        raise ValueError("a validation fraction needs at least 2 rows")
    order = np.random.default_rng([seed, 1]).permutation(rows)
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
        rank, size = ranks_within(classes[order])
        # Each class is spread evenly over (0, 1), and keeps its first row for training.
        order = order[np.argsort(np.where(rank == 0, 0, (rank + 0.5) / size), kind="stable")]
    kept = rows - min(max(round(fraction * rows), 1), rows - 1)
    return np.sort(order[:kept]), np.sort(order[kept:])
