"""A frame, an array or a list of rows as named columns of NumPy values."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .. import checks
from ..checks import Array

FEW_ROWS = 32


class Table:
    """Each column is numbers, times, or Python objects. `names` is None for a table without any."""

    _kept: slice | Array = slice(None)

    def __init__(self, x: Any, training: bool = False) -> None:
        if checks.is_sparse(x):
            raise TypeError("X is sparse, which the tabular estimators do not take: use mlp_fast.sklearn, or toarray()")
        self.names: list[str] | None = None
        self.array: Array | None = None
        self.series: list[Any] = []
        if type(x) is np.ndarray or not nw.dependencies.is_into_dataframe(x):
            self.array = _as_array(x)
        else:
            self.names = list(map(str, x.columns.tolist() if nw.dependencies.is_pandas_dataframe(x) else x.columns))
            self._read_frame(x, training)
        self.rows, self.width = x.shape if self.array is None else self.array.shape

    def _read_frame(self, x: Any, training: bool) -> None:
        if self.names is not None and len(set(self.names)) < len(self.names):
            raise ValueError(f"X has two columns named {max(self.names, key=self.names.count)!r}")
        if not training and len(x) <= FEW_ROWS and nw.dependencies.is_pandas_dataframe(x):
            self.array = x.to_numpy(object)  # pandas takes longer to hand out columns one by one
        else:
            self.series = list(nw.from_native(x, eager_only=True).iter_columns())

    def is_categorical(self, index: int) -> bool:
        """Whether the frame says so, whatever the values look like."""
        return bool(self.series) and self.series[index].dtype in (nw.Categorical, nw.Enum)

    def keep(self, rows: slice | Array) -> None:
        """Leave all other rows out of the columns."""
        self._kept, self.rows = rows, self.rows if isinstance(rows, slice) else len(rows)

    def column(self, index: int) -> Array:
        if self.array is not None:
            return self.array[self._kept, index]
        series = self.series[index]
        if series.dtype == nw.Datetime and series.dtype.time_zone:
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return np.asarray(series.to_numpy())[self._kept]

    def places(self, names: Sequence[str] | None, width: int, owner: str) -> list[int]:
        """Where this table has each column of the training table."""
        if names is None or self.names is None:
            if self.width != width:
                raise ValueError(f"X has {self.width} features, but {owner} is expecting {width} features as input.")
            return list(range(width))
        place = {name: index for index, name in enumerate(self.names)}
        if missing := [name for name in names if name not in place]:
            raise ValueError(f"X lacks columns that training had: {', '.join(map(repr, missing))}")
        return [place[name] for name in names]


def _as_array(x: Any) -> Array:
    if isinstance(x, np.ma.MaskedArray):
        x = np.where(np.ma.getmaskarray(x), np.array(None), x.data)
    # Left to itself, NumPy would turn the numbers in a mixed list into text.
    array = np.array(x, object) if isinstance(x, list | tuple) else np.asarray(x)
    if array.ndim != 2:
        raise ValueError(f"X must be a table with rows of one length, but has shape {array.shape}. Reshape your data.")
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    return array
