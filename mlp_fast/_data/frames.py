"""The names of a network's inputs, by which the columns of a frame are matched."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import column_positions

Name = str | int


def plain_names(columns: Any) -> list[Name] | None:
    """As a file can hold them, if they tell the columns apart."""
    given = columns.tolist() if hasattr(columns, "tolist") else columns
    names = [name if isinstance(name, int) else str(name) for name in given]
    return names if len(set(names)) == len(names) else None


def column_names(x: Any) -> list[Name] | None:
    """Those of a pandas, Polars or Arrow table."""
    columns = getattr(x, "column_names" if hasattr(type(x), "column_names") else "columns", None)
    return None if columns is None else plain_names(columns)


@dataclass
class InputNames:
    names: list[Name] | None = None

    def places(self, name: str, x: Any) -> list[int] | None:
        """Where a frame has each input. None means by position."""
        if self.names is None or (given := column_names(x)) is None or given == self.names:
            return None
        # pandas numbers the columns that nobody named, and such numbers say nothing about other names.
        numbered = any(all(isinstance(each, int) for each in names) for names in (given, self.names))
        return None if numbered and not set(self.names) <= set(given) else column_positions(name, given, self.names)

    def arrange(self, name: str, x: Any) -> Any:
        """`x` with its columns in the order of training."""
        if self.names is None or type(x) is np.ndarray:
            return x
        if hasattr(x, "iloc") and x.ndim == 1 and len(self.names) > 1:  # a pandas row
            return self.arrange(name, x.to_frame().T).iloc[0]
        if (places := self.places(name, x)) is None:
            return x
        return x.iloc[:, places] if hasattr(x, "iloc") else x.select(list(map(str, self.names)))

    def learn(self, name: str, x: Any) -> Any:
        """The same, but the first frame gives the names."""
        if self.names is None and type(x) is not np.ndarray:
            self.names = column_names(x)
        return self.arrange(name, x)
