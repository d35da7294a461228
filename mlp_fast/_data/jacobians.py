"""Known derivatives, as `Network.fit` takes them."""

from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, as_contiguous, as_numeric, refuse
from .dataset import Dataset
from .frames import InputNames, column_names
from .reader import DatasetReader
from .settings import check_number


class KnownDerivatives(NamedTuple):
    given: Any
    weight: float
    columns: int  # of x as the user gave it, which the last axis follows
    places: list[int] | None  # of the network's inputs among those

    def _shaped(self, rows: int, outputs: int) -> Array:
        values, shape = as_numeric("jacobians", self.given), (rows, outputs, self.columns)
        short = {(rows, *(size for size in shape[1:] if size > 1)), (rows, outputs * self.columns)}
        if values.shape != shape and not (1 in shape[1:] and values.shape in short):
            raise ValueError(f"jacobians must have shape (rows, outputs, inputs), here {shape}, not {values.shape}")
        return values.reshape(shape)

    def join(self, dataset: Dataset, reader: DatasetReader) -> Dataset:
        """In the units of the data set. NaN stays, for a derivative that is not known."""
        if not isinstance(dataset.x, np.ndarray):
            raise TypeError("jacobians need a dense x: call .toarray() on it")
        if dataset.weights is not None and dataset.weights.ndim == 2 and dataset.weights.shape[1] != reader.outputs:
            raise ValueError(f"with jacobians and {reader.loss!r}, sample_weight must have one weight for each row")
        given = self._shaped(len(dataset.y), reader.outputs)
        if self.places is not None:
            given = given[..., self.places]
        with np.errstate(over="ignore"):
            values = as_contiguous(
                given if reader.scales is None else reader.scales.standardize_jacobians(given), reader.dtype
            )
        if (infinite := np.isinf(values)).any():
            refuse(
                "jacobians", given, infinite, f"is not finite in {reader.dtype}; NaN marks a derivative that is unknown"
            )
        return dataset._replace(jacobians=values.reshape(len(values), -1), jacobian_weight=self.weight / reader.inputs)


def known_derivatives(given: Any, weight: float, x: Any, names: InputNames, inputs: int) -> KnownDerivatives:
    """Their last axis follows the columns of x, unless they are a frame that has the names of the inputs."""
    own = column_names(given)
    shared = {each for each in own or () if isinstance(each, str)}.intersection(names.names or ())
    if 0 < len(shared) < inputs:
        raise ValueError(f"jacobians has the columns {own}: give them all the names of the inputs, or none")
    labelled = given if shared else x
    places = names.places("x", labelled)
    columns = inputs if places is None else len(column_names(labelled) or ())
    return KnownDerivatives(given, check_number("jacobian_weight", weight), columns, places)
