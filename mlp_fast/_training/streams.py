"""Data that comes as an iterable of batches."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .._data.arrays import Array, Rows
from .._data.dataset import Batch, ClassWeight, Dataset
from .._data.reader import DatasetReader


def _looks_like_batch(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) in (2, 3)


def _axes(x: Any) -> int:
    return len(x.shape) if hasattr(x, "shape") else 1 + _axes(x[0]) if isinstance(x, tuple | list) and x else 0


def _is_table(x: Any, inputs: int) -> bool:
    return _axes(x) == 2 or (inputs == 1 and _axes(x) == 1 and hasattr(x, "shape"))


def holds_batches(given: Any, inputs: int) -> bool:
    """Or else it is one batch. Two batches look like (x, y), but the first thing in them is no row."""
    if _looks_like_batch(given):
        return all(_looks_like_batch(item) and _is_table(item[0], inputs) for item in given)
    return callable(given) or (
        isinstance(given, Iterable) and not hasattr(given, "shape") and not isinstance(given, str | dict)
    )


def read_batch(reader: DatasetReader, item: Any, name: str) -> Dataset:
    if not _looks_like_batch(item):
        raise TypeError(f"{name} must be (x, y) or (x, y, sample_weight), not {type(item).__name__}")
    return reader.read(item[0], item[1], item[2] if len(item) == 3 else None, name + " ")


def _join_rows(parts: Sequence[Rows]) -> Rows:
    if all(isinstance(each, np.ndarray) for each in parts):
        return np.concatenate(parts)
    from scipy import sparse

    return sparse.vstack(list(map(sparse.csr_array, parts)), format="csr")


def join_batches(batches: Sequence[Batch]) -> Batch:
    """Put batches end to end.

    Parameters
    ----------
    batches : sequence of Batch
        Dense or sparse, with targets of one width. Where only some have weights, the others' rows get 1.

    Returns
    -------
    Batch
        Sparse if any of them is.

    Examples
    --------
    >>> import numpy as np
    >>> from mlp_fast import utils
    >>> utils.join_batches([utils.Batch(np.eye(2), np.arange(2), None)] * 2).y
    array([0, 1, 0, 1])
    """
    if len(batches) == 1:
        return batches[0]
    x, y, given = zip(*batches, strict=True)
    weights: Array | None = None
    if any(each is not None for each in given):
        columns = max(each.size // len(each) for each in given if each is not None)
        weights = np.concatenate(
            [
                np.ones((len(rows), columns), rows.dtype) * (1 if each is None else each.reshape(len(rows), -1))
                for rows, each in zip(y, given, strict=True)
            ]
        )
        weights = weights[:, 0] if columns == 1 else weights
    return Batch(_join_rows(x), np.concatenate(y), weights)


class Stream:
    """Each batch is checked when it arrives, and its weights count as given."""

    def __init__(
        self, reader: DatasetReader, source: Any, class_weight: ClassWeight | None, epochs: int, name: str
    ) -> None:
        if isinstance(source, Iterator) and epochs > 1:
            raise ValueError(
                f"{name} is an iterator, which lasts for one epoch: pass epochs=1, or a function that returns a new one"
            )
        self.reader, self.source, self.class_weight, self.name = reader, source, class_weight, name
        self._was_read = False

    def learn_scales(self) -> DatasetReader:
        """In a pass of its own. From then on, batches come standardized."""
        if isinstance(self.source, Iterator):
            raise ValueError(
                f"{self.name} is an iterator, which can be read once, but standardize=True must first read all of it "
                "to learn the scales: pass a list, or a function that returns a new one"
            )
        self.reader = self.reader.learn_scales(self.read(self.open()))
        return self.reader

    def open(self) -> Iterable[Any]:
        return self.source() if callable(self.source) else self.source

    def read(self, batches: Iterable[Any]) -> Iterator[Dataset]:
        index, prefix = -1, "batch" if self.name == "x" else f"{self.name} batch"
        for index, item in enumerate(batches):
            name = f"{prefix} {index}"
            yield self.reader.weigh_as_given(
                read_batch(self.reader, item, name), self.class_weight, f"{name} sample_weight"
            )
        if index < 0:
            again = " when it was read again: pass a list, or a function that returns a new iterator"
            raise ValueError(f"{self.name} gave no batches{again * self._was_read}")
        self._was_read = True
