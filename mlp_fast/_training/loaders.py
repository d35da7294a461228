"""Where an epoch's batches come from: arrays, or an iterable of batches."""

import random
from collections.abc import Callable, Iterator, Sized
from typing import Any, NamedTuple

import numpy as np

from .._data.arrays import Array, as_contiguous
from .._data.dataset import Batch, ClassWeight, Dataset, DatasetReader, holdout_split
from .._data.sampling import sample_rows
from .._data.settings import check_integer
from .._optimizers.state import TrainingState

DEFAULT_BATCH = 128
KEPT_BATCHES, KEPT_ROWS = 24, 64


class Shuffler(NamedTuple):
    shuffle: Any  # whether to, or the user's function
    at_random: Callable[[int], Array]

    def apply(self, dataset: Dataset, batch: int) -> Dataset:
        rows = dataset.size
        if not callable(self.shuffle):
            return dataset.part(self.at_random(rows)) if self.shuffle and batch < rows else dataset
        order = np.asarray(self.shuffle(rows))
        if order.shape != (rows,) or order.dtype.kind not in "iu" or not 0 <= order.min() <= order.max() < rows:
            raise ValueError(f"shuffle must return {rows} row numbers from 0 to {rows - 1}")
        return dataset.part(as_contiguous(order, np.int64))


class Steps(NamedTuple):
    """Steps for one call of an engine."""

    dataset: Dataset
    batch_size: int
    rates: Array


class Loader:
    """Checks all that it can when built, so that bad input changes nothing."""

    validation: Dataset | None = None
    latest: Dataset  # some training rows, on which to try the final weights

    def __init__(
        self, reader: DatasetReader, batch_size: int | str | None, order: Shuffler, default: int | None
    ) -> None:
        self.reader, self.order = reader, order
        batch_size = default if batch_size == "auto" else batch_size
        self.batch_size = None if batch_size is None else check_integer("batch_size", batch_size)

    def epoch(self, state: TrainingState) -> Iterator[Steps]:
        raise NotImplementedError

    def seen(self) -> Dataset:
        """Training rows that stand for all."""
        return self.latest

    def _steps(self, dataset: Dataset, state: TrainingState, start: float, length: float) -> Iterator[Steps]:
        batch = min(self.batch_size or dataset.size, dataset.size)
        rates = state.rates(-(-dataset.size // batch), start, length)
        for block in self.order.apply(dataset, batch).blocks(batch):
            steps = -(-block.size // batch)
            yield Steps(block, batch, rates[:steps])
            rates = rates[steps:]

    def _read_item(self, item: Any, name: str) -> Dataset:
        if not isinstance(item, tuple | list) or len(item) not in (2, 3):
            raise TypeError(f"{name} must be (x, y) or (x, y, sample_weight), not {type(item).__name__}")
        return self.reader.read(item[0], item[1], item[2] if len(item) == 3 else None, name + " ")


class ArrayLoader(Loader):
    def __init__(
        self,
        reader: DatasetReader,
        data: tuple[Any, Any, Any],
        validation: Any,
        class_weight: ClassWeight | None,
        batch_size: int | str | None,
        order: Shuffler,
        seed: int,
    ) -> None:
        super().__init__(reader, batch_size, order, DEFAULT_BATCH)
        dataset = reader.read(*data)
        if isinstance(validation, float | np.floating):
            kept, held = holdout_split(dataset.size, float(validation), reader.classes(dataset), seed)
            dataset, self.validation = dataset.part(kept), dataset.part(held)
        elif validation is not None:
            self.validation = self._read_item(validation, "validation")
        factors = reader.class_factors(class_weight, dataset)
        self.latest = reader.weigh(dataset, factors, "training")
        if self.validation is not None:
            self.validation = reader.weigh(self.validation, factors, "validation")

    def epoch(self, state: TrainingState) -> Iterator[Steps]:
        return self._steps(self.latest, state, 0.0, 1.0)


class StreamLoader(Loader):
    def __init__(
        self,
        reader: DatasetReader,
        source: Any,
        validation: Any,
        class_weight: ClassWeight | None,
        batch_size: int | str | None,
        order: Shuffler,
        epochs: int,
    ) -> None:
        super().__init__(reader, batch_size, order, None)
        if hasattr(source, "shape") or not (callable(source) or hasattr(source, "__iter__")):
            raise TypeError("fit needs y, unless x is an iterable of (x, y) batches")
        if isinstance(source, Iterator) and epochs > 1:
            raise ValueError("an iterator lasts for one epoch: pass epochs=1, or a function that returns a new one")
        if isinstance(validation, float | np.floating) or isinstance(class_weight, str):
            raise ValueError('a validation fraction and "balanced" class weights need all rows at once, not batches')
        self.source, self.class_weight = source, class_weight
        self._reservoir: list[Batch] = []
        self._batches, self._random = 0, random.Random(0)
        if validation is not None:
            self.validation = self._weigh(self._read_item(validation, "validation"), "validation")

    def _weigh(self, dataset: Dataset, name: str) -> Dataset:
        return self.reader.weigh(dataset, self.reader.class_factors(self.class_weight, dataset), name)

    def _remember(self, dataset: Dataset) -> None:
        """Keep some rows of some batches, each batch as likely as any other."""
        self._batches += 1
        place = self._batches - 1 if self._batches <= KEPT_BATCHES else int(self._random.random() * self._batches)
        if place < KEPT_BATCHES:
            (x, y, weights, _), rows = dataset, sample_rows(dataset.size, KEPT_ROWS)
            self._reservoir[place : place + 1] = [Batch(x, y, weights).take(rows)]

    def seen(self) -> Dataset:
        x, y, given = zip(*self._reservoir, strict=True)
        if len({each.shape[1] for each in y}) > 1:  # classes as indices in some batches, and as shares in others
            return self.latest
        weights = [
            np.ones(len(rows), rows.dtype) if each is None else each for rows, each in zip(y, given, strict=True)
        ]
        if all(isinstance(each, np.ndarray) for each in x):
            return Dataset(np.concatenate(x, dtype=self.reader.dtype), np.concatenate(y), np.concatenate(weights))
        from scipy import sparse

        rows = self.reader.sparse("x", sparse.vstack(list(map(sparse.csr_array, x))))
        return Dataset(rows, np.concatenate(y), np.concatenate(weights))

    def epoch(self, state: TrainingState) -> Iterator[Steps]:
        batches = self.source() if callable(self.source) else self.source
        try:
            length = 1 / max(len(batches), 1) if isinstance(batches, Sized) else 0.0
        except TypeError:  # PyTorch's DataLoader has a __len__ that may refuse
            length = 0.0
        index, start = -1, 0.0 if length else state.steady_fraction()
        for index, item in enumerate(batches):
            dataset = self._read_item(item, f"batch {index}")
            factors = self.reader.class_factors(self.class_weight, dataset)
            if factors is not None or dataset.weights is not None:
                # The mean weight of a stream is not known, so its weights are taken as they come.
                weights = np.ones(dataset.size) if dataset.weights is None else dataset.weights
                if factors is not None:
                    weights = weights * factors[self.reader.classes(dataset)]
                dataset = dataset._replace(weights=as_contiguous(weights, self.reader.dtype))
            self.latest = dataset
            self._remember(dataset)
            yield from self._steps(dataset, state, start + index * length, length)
        if index < 0:
            raise ValueError("x gave no batches")
