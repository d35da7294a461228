"""Checked inputs, targets and weights, and the ways to go through them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .arrays import (
    Array,
    Inputs,
    Rows,
    as_contiguous,
)
from .sampling import ranks_within
from .settings import check_number

type ClassWeight = Literal["balanced"] | Mapping[int, float] | Sequence[float] | Array
type BatchLike = tuple[Inputs, ArrayLike] | tuple[Inputs, ArrayLike, ArrayLike | None]
type Batches = Iterable[BatchLike] | Callable[[], Iterable[BatchLike]]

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
    weights: Array | None = None  # (rows,) or like y, with a mean of 1 over the rows in use
    order: Array | None = None  # the rows in use, if not all as they stand
    has_ids: bool = False  # then x keeps a dtype that holds them exactly
    convert: Callable[[Array], Array] | None = None  # standardizes rows of an x that is too large to copy
    given: tuple[Rows, Array] | None = None  # x and y in the user's units, if those are others
    jacobians: Array | None = None  # known derivatives, as (rows, outputs * inputs)
    jacobian_weight: float = 0.0  # of each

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
        """A run of the rows in use, as plain arrays."""
        rows = slice(start, stop) if self.order is None else self.order[start:stop]
        x = self.x[rows] if self.convert is None else self.convert(self.x[rows])
        if isinstance(x, np.ndarray):
            x = as_contiguous(x, exact_dtype(x) if self.has_ids else self.y.dtype)
        plain = Dataset(x, self.y[rows], None if self.weights is None else self.weights[rows], None, self.has_ids)
        if self.jacobians is None:
            return plain
        return plain._replace(jacobians=self.jacobians[rows], jacobian_weight=self.jacobian_weight)

    def blocks(self, multiple: int) -> Iterator[Dataset]:
        """Itself if x has the network's units, dtype and row order; otherwise converted runs of whole batches."""
        x = self.x
        if not isinstance(x, np.ndarray) or (
            self.convert is None and is_plain(x, exact_dtype(x) if self.has_ids else self.y.dtype)
        ):
            yield self
            return
        length = multiple * max(1, BLOCK_BYTES // (multiple * x.shape[1] * self.y.itemsize))
        for start in range(0, self.size, length):
            yield self.gather(start, start + length)

    def total_weight(self) -> float:
        """Of gathered rows. One with several weights counts by their mean."""
        return self.size if self.weights is None else self.size * float(self.weights.mean(dtype=np.float64))

    def by_total_weight(self) -> tuple[Dataset, float]:
        """A gathered batch with its weights scaled to a mean of 1, and one over their earlier sum (or 0)."""
        total = self.total_weight()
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


def is_plain(x: Array, dtype: np.dtype[Any]) -> bool:
    return x.dtype == dtype and x.flags.aligned and (x.shape[1] == 1 or x.strides[1] == x.itemsize)


def exact_dtype(x: Array) -> np.dtype[Any]:
    """One that the kernels read, and that changes no id."""
    return x.dtype if x.dtype in (np.float32, np.int32, np.int64) else np.dtype(np.float64)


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
