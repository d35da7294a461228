"""A frame, an array or a list of rows as columns of cells."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from ...utils import Array, is_sparse

_ONE_ROW = np.zeros(1, np.intp)


def factorize(items: list[Any]) -> tuple[list[Any], Array]:
    """The distinct items in order of appearance, and each item's place among them."""
    places = {value: place for place, value in enumerate(dict.fromkeys(items))}
    return list(places), np.fromiter(map(places.__getitem__, items), np.intp, len(items))


class Cells(NamedTuple):
    """One column: a typed array, or else its distinct values, so that each is parsed once."""

    values: Any  # an array of numbers, moments or durations; with `index`, a list of anything
    index: Array | None = None  # type: ignore[assignment]  # each row's place in `values`
    categorical: bool = False  # the frame says so

    @classmethod
    def of(cls, values: Array) -> Cells:
        if values.dtype.kind in "biufmM":
            return cls(values)
        if values.dtype.kind == "c":
            raise ValueError("Complex data not supported")
        try:
            return cls(*factorize(values.tolist()))
        except TypeError as error:
            raise TypeError(f"each argument must be a string, a number or a date: {error}") from None

    @classmethod
    def single(cls, value: Any) -> Cells:
        return cls([value], _ONE_ROW) if isinstance(value, Hashable) else cls.of(np.fromiter([value], object))

    def distinct(self) -> tuple[list[Any], Array]:
        """The distinct values, and each row's place among them."""
        if self.index is not None:
            return self.values, self.index
        values, index = np.unique(self.values, return_inverse=True)
        return _as_list(values), index

    def take(self, rows: Array) -> Cells:
        if self.index is None:
            return self._replace(values=self.values[rows])
        kept, index = np.unique(self.index[rows], return_inverse=True)
        return self._replace(values=[self.values[place] for place in kept], index=index)


def _as_list(values: Array) -> list[Any]:
    # Python's own types would not tell that a float had only 32 bits, or that nanoseconds are a time.
    return list(values) if values.dtype.kind in "fmM" else values.tolist()


def _fit_python_floats(row: list[Any]) -> bool:
    """Whether none could be a long code that float32 has rounded, which only its column's dtype would tell."""
    return not any(type(value) is float and value.is_integer() and abs(value) >= 2**24 for value in row)


def _whole(numbers: Array, series: Any) -> Array:
    """Integers beside a gap come as floats, which blur long codes."""
    blurred = numbers.dtype.kind == "f" and (np.abs(numbers) >= 2**53).any()
    return np.array(series.to_list(), object) if blurred else numbers


def _from_pandas(series: Any) -> Cells:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return Cells.of(series.to_numpy())
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Cells.of(series.array.tz_convert(None).to_numpy())
    if dtype.kind in "iuf":
        numbers = series.to_numpy(f"f{max(dtype.itemsize, 4)}" if dtype.kind == "f" else "f8", na_value=np.nan)
        return Cells.of(numbers if dtype.kind == "f" else _whole(numbers, series))
    try:
        index, values = series.array.factorize()
    except NotImplementedError:  # Arrow's lists and structs
        return Cells.of(series.to_numpy(object))
    categorical = isinstance(dtype, pd.CategoricalDtype) or str(dtype).startswith("dictionary")
    return Cells([*_as_list(np.asarray(values)), None], index % (len(values) + 1), categorical)


def _from_narwhals(series: Any) -> Cells:
    dtype = series.dtype
    if dtype == nw.Categorical or dtype == nw.Enum:
        return Cells(*factorize(series.to_list()), categorical=True)
    if dtype.is_nested():
        raise TypeError(f"each argument must be a string, a number or a date, not a {dtype}")
    if dtype == nw.Datetime and dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    values = np.asarray(series.to_numpy())
    return Cells.of(_whole(values, series) if dtype.is_integer() else values)


def as_array(values: Any) -> Array:
    """An array in which gaps stay gaps, and the numbers of a mixed list do not turn into text."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    return np.array(values, object) if isinstance(values, list | tuple) else np.asarray(values)


class Table:
    """`names` is None for a table without any, and `array` for one whose columns are held apart."""

    def __init__(self, x: Any, name: str = "X") -> None:
        if is_sparse(x):
            raise TypeError(
                f"{name} is sparse, which the tabular estimators do not take: use mlp_fast.sklearn, or toarray()"
            )
        self.name = name
        self.names: list[str] | None = None
        self.array: Array | None = None
        self._read: Callable[[Any], Cells]
        self._columns: Any
        if isinstance(x, pd.DataFrame):
            self.names, self._read = list(map(str, x.columns.tolist())), _from_pandas
            if len(x) == 1 and _fit_python_floats(row := x.to_numpy(object)[0].tolist()):
                # pandas takes longer to hand out the columns than the networks take to predict.
                self._columns, self._read = row, Cells.single
            else:
                self._columns = [series for _, series in x.items()]
        elif isinstance(x, np.ndarray) and x.dtype.names and x.ndim == 1:
            self.names, self._read = list(x.dtype.names), Cells.of
            self._columns = [as_array(x[field]) for field in self.names]
        elif not isinstance(x, np.ndarray) and nw.dependencies.is_into_dataframe(x):
            x = nw.from_native(x, eager_only=True)
            self.names, self._read, self._columns = x.columns, _from_narwhals, list(x.iter_columns())
        else:
            given, x = x, as_array(x)
            if x.ndim == 0 and x.dtype == object:
                raise TypeError(
                    f"{name} must be a frame in memory, an array or a list of rows, not {type(given).__name__}"
                )
            self.array = x
            if x.ndim != 2:
                raise ValueError(
                    f"{name} must be a table with rows of one length, but has shape {x.shape}. Reshape your data."
                )
            self._read, self._columns = Cells.of, x.T
        self.rows, self.width = len(x), len(self._columns)
        if self.names is not None and len(set(self.names)) < len(self.names):
            raise ValueError(f"{name} has two columns named {max(self.names, key=self.names.count)!r}")

    def cells(self, place: int) -> Cells:
        return self._read(self._columns[place])
