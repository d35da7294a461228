"""The names of a network's inputs, by which the columns of a frame are matched."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Inputs, column_positions

type Name = str | int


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
    """The names of a model's inputs, by which the columns of frames are matched.

    Parameters
    ----------
    names : list of str or int, optional
        None until `learn` has seen a frame.

    Examples
    --------
    >>> import pandas as pd
    >>> from mlp_fast import utils
    >>> list(utils.InputNames(["b", "a"]).arrange("x", pd.DataFrame({"a": [1], "b": [2]})))
    ['b', 'a']
    """

    names: list[Name] | None = None

    def places(self, name: str, x: Inputs) -> list[int] | None:
        """Find where a frame has each input.

        Parameters
        ----------
        name : str
            What errors call it.
        x : array-like, frame or sparse matrix
            Only a frame has names.

        Returns
        -------
        list of int or None
            None means by position.
        """
        if self.names is None or (given := column_names(x)) is None or given == self.names:
            return None
        # pandas numbers the columns that nobody named, and such numbers say nothing about other names.
        numbered = any(all(isinstance(each, int) for each in names) for names in (given, self.names))
        return None if numbered and not set(self.names) <= set(given) else column_positions(name, given, self.names)

    def arrange(self, name: str, x: Inputs) -> Inputs:
        """Put a frame's columns in the order of training.

        Parameters
        ----------
        name : str
            What errors call it.
        x : array-like, frame or sparse matrix
            Only a frame has names.

        Returns
        -------
        array-like, frame or sparse matrix
            Of the same kind.
        """
        if self.names is None or type(x) is np.ndarray:
            return x
        frame: Any = x
        if hasattr(x, "iloc") and frame.ndim == 1 and len(self.names) > 1:  # a pandas row
            frame = self.arrange(name, frame.to_frame().T)
            return frame.iloc[0]
        if (places := self.places(name, x)) is None:
            return x
        return frame.iloc[:, places] if hasattr(x, "iloc") else frame.select(list(map(str, self.names)))

    def learn(self, name: str, x: Inputs) -> Inputs:
        """Do as `arrange`, but take the names from the first frame.

        Parameters
        ----------
        name : str
            What errors call it.
        x : array-like, frame or sparse matrix
            Only a frame has names.

        Returns
        -------
        array-like, frame or sparse matrix
            Of the same kind.
        """
        if self.names is None and type(x) is not np.ndarray:
            self.names = column_names(x)
        return self.arrange(name, x)
