"""From what a user passes to the data set of one network."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from .._errors import FitWarning
from .._losses.base import Loss
from .arrays import Array, Rows, as_contiguous, as_csr, as_finite, as_rows, check_same_order, refuse, row_blocks
from .dataset import ClassWeight, Dataset, exact_dtype, is_plain
from .sampling import sample_rows
from .scales import ColumnMap, Scaler, Scales, convert
from .settings import check_choice
from .standardization import Standardization
from .weights import as_sample_weights, as_weights, without_masked

COPY_BYTES = 1 << 28  # larger data in another dtype or order is converted a block at a time


class IdColumns(Protocol):
    """An embedding."""

    @property
    def _id_columns(self) -> list[int]: ...
    def _check_ids(self, name: str, x: Array, first_row: int = 0) -> None: ...


class DatasetReader(NamedTuple):
    inputs: int
    outputs: int
    dtype: np.dtype[Any]
    loss: Loss
    takes_sparse: bool
    ids: IdColumns | None
    is_finite: Callable[[Array], bool]
    arrange: Callable[[str, Any], Any]  # puts a frame's columns in order
    column_map: Callable[[Array, DTypeLike], ColumnMap]
    scaler: Scaler | None = None
    learning: Standardization | None = None  # then rows are checked but left as they are, for `learn_scales`

    def with_scales(self, scales: Scales) -> DatasetReader:
        scaler = Scaler(scales, self.loss, self.dtype, self.ids is not None, self.column_map)
        return self._replace(scaler=scaler, learning=None)

    def learn_scales(self, datasets: Iterable[Dataset]) -> DatasetReader:
        assert self.learning is not None
        return self.with_scales(self.learning.learn(datasets, self.loss, self.outputs))

    @property
    def scales(self) -> Scales | None:
        return None if self.scaler is None else self.scaler.scales

    def sparse(self, name: str, x: Rows) -> Rows:
        if not self.takes_sparse:
            raise TypeError(f"{name} is sparse, which needs a network whose first layer is Dense")
        if self.scaler is None:
            return as_csr(name, x, self.dtype if self.learning is None else np.float64)
        if self.scaler.scales.x_centres.any():
            raise TypeError(
                f"{name} is sparse, but this network learned to centre its inputs from dense rows, and centring would "
                f"fill in the zeros: call .toarray() on {name}, or train on sparse rows from the start"
            )
        rows = as_csr(name, x, np.float64)
        with np.errstate(over="ignore"):
            values = rows.data * self.scaler.inverse_x_scales[rows.indices]
        return as_csr(f"standardized {name}", type(rows)((values, rows.indices, rows.indptr), rows.shape), self.dtype)

    def standardized(self, name: str, column_map: ColumnMap, values: Array, first_row: int = 0) -> Array:
        """Errors show the user's own value."""
        result = convert(column_map, values)
        if not self.is_finite(rounded := as_contiguous(result, self.dtype)):
            as_finite(name, values, np.float64, first_row)
            refuse(name, values, ~np.isfinite(rounded), f"overflows {self.dtype} in standardized units", first_row)
        return result

    def block(self, name: str, x: Array, first_row: int = 0) -> Array:
        """Some dense rows, checked, as a plain array."""
        if self.ids is not None:
            self.ids._check_ids(name, x, first_row)
        if self.scaler is not None:
            return self.standardized(name, self.scaler.inputs, x, first_row)
        if not self.is_finite(rows := as_contiguous(x, self.dtype)):
            as_finite(name, x, self.dtype, first_row)
        return rows if self.ids is None else as_contiguous(x, exact_dtype(x))

    def _dense(self, name: str, x: Array, mapped: bool) -> Array:
        dtype = self.dtype if self.ids is None else exact_dtype(x)
        as_it_is = mapped or x.size * dtype.itemsize > COPY_BYTES or is_plain(x, dtype)
        rows = x if as_it_is else as_contiguous(x, dtype)
        if self.ids is not None or not (is_plain(rows, dtype) and rows.flags.c_contiguous and self.is_finite(rows)):
            for start, stop in row_blocks(*x.shape):
                self.block(name, x[start:stop], start)
        return rows

    def _inputs(self, name: str, x: Any) -> tuple[Rows, Rows, Callable[[Array], Array] | None]:
        """The rows as they were given, as a data set holds them, and what is still to convert those."""
        rows = as_rows(name, self.arrange(name, x), self.inputs)[0]
        if rows.shape[0] == 0:
            raise ValueError(f"{name} has no rows")
        if not isinstance(rows, np.ndarray):
            checked = self.sparse(name, rows)
            return rows if self.scaler is None else as_csr(name, rows, np.float64), checked, None
        if self.learning is not None:
            if self.ids is not None:
                self.ids._check_ids(name, rows)
            for start, stop in row_blocks(*rows.shape):
                as_finite(name, rows[start:stop], np.float64, start)
            return rows, rows, None
        if self.scaler is None:
            return rows, self._dense(name, rows, isinstance(x, np.memmap)), None
        if not isinstance(x, np.memmap) and rows.size * self.scaler.x_dtype.itemsize <= COPY_BYTES:
            return rows, self.block(name, rows), None
        for start, stop in row_blocks(*rows.shape):
            self.block(name, rows[start:stop], start)
        return rows, rows, partial(convert, self.scaler.inputs)

    def read_inputs(self, name: str, x: Any) -> Dataset:
        """Without targets."""
        _, rows, later = self._inputs(name, x)
        return Dataset(rows, np.empty((rows.shape[0], 0), self.dtype), None, None, self.ids is not None, later)

    def read(self, x: Any, y: Any, sample_weight: Any, prefix: str = "") -> Dataset:
        """The weights are not yet scaled."""
        if hasattr(y, "iloc") or sample_weight is not None:
            check_same_order({"x": x, "y": y, "sample_weight": sample_weight})
        (given, rows, later), weights, scaler = self._inputs(prefix + "x", x), None, self.scaler
        count = rows.shape[0]
        if sample_weight is not None:
            weights = as_sample_weights(prefix + "sample_weight", sample_weight, y, count, self.loss, self.outputs)
            y = without_masked(y, weights)
        exact = scaler.targets if scaler is not None else self.learning is not None and self.learning.targets
        targets = self.loss.targets(prefix + "y", y, self.outputs, np.float64 if exact else self.dtype)
        if len(targets) != count:
            raise ValueError(f"{prefix}x has {count} rows, but {prefix}y has {len(targets)}")
        if scaler is None:
            return Dataset(rows, targets, weights, None, self.ids is not None)
        y = targets
        if scaler.targets is not None and (centres := scaler.scales.y_centres) is not None:
            if weights is not None and not weights.all():  # a target of no weight may lie any way off
                y = np.where(weights.reshape(count, -1) > 0, y, centres)
            y = self.standardized(prefix + "y", scaler.targets, y)
        return Dataset(rows, y, weights, None, self.ids is not None, later, (given, targets))

    def read_weighted(self, x: Any, y: Any, sample_weight: Any, class_weight: ClassWeight | None) -> Dataset:
        dataset = self.read(x, y, sample_weight)
        return self.weigh(dataset, self.class_factors(class_weight, dataset), "given")

    def warn_of_offsets(self, x: Any) -> None:
        """A cast to float32 wipes out small differences between large numbers, such as timestamps."""
        if not isinstance(x, np.ndarray) or x.ndim != 2 or np.can_cast(x.dtype, self.dtype):
            return
        sample = x[sample_rows(len(x), 64)]
        if self.ids is not None:
            sample[:, self.ids._id_columns] = 0
        if np.abs(sample).max() > 1e6:
            spread, size = np.ptp(sample.astype(np.float64), axis=0), np.abs(sample[0])
            for column in np.flatnonzero((size > 1e6) & (spread > 0) & (spread < 1e-3 * size))[:1]:
                warnings.warn(
                    f"column {column} of x varies by {spread[column]:.3g} around {size[column]:.3g}, which float32 "
                    "blurs and a network cannot learn from: centre and scale it first",
                    FitWarning,
                    stacklevel=4,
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

    def weigh_as_given(self, batch: Dataset, class_weight: ClassWeight | None, name: str) -> Dataset:
        """For one batch of many, whose mean weight is not known."""
        factors, weights = self.class_factors(class_weight, batch), batch.weights
        if factors is not None:
            weights = factors[self.classes(batch)] * (1 if weights is None else weights)
        return batch if weights is None else batch._replace(weights=as_finite(name, weights, self.dtype))

    def weigh(self, dataset: Dataset, class_factors: Array | None, name: str) -> Dataset:
        return dataset.weighted(None if class_factors is None else class_factors[self.classes(dataset)], name)
