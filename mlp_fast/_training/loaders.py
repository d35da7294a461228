"""Where an epoch's batches come from: arrays, or an iterable of batches."""

import random
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, NamedTuple

import numpy as np

from .._data.arrays import Array, as_contiguous, as_csr
from .._data.dataset import Batch, ClassWeight, Dataset, holdout_split
from .._data.jacobians import KnownDerivatives
from .._data.reader import DatasetReader
from .._data.sampling import sample_rows
from .._data.settings import check_integer
from .._optimizers.state import TrainingState
from .streams import Stream, holds_batches, join_batches, read_batch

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

    validation: Dataset | Stream | None = None
    latest: Dataset  # some training rows, on which to try the final weights

    def __init__(
        self, reader: DatasetReader, batch_size: int | str | None, order: Shuffler, default: int | None
    ) -> None:
        self.reader, self.order = reader, order
        batch_size = default if batch_size == "auto" else batch_size
        self.batch_size = None if batch_size is None else check_integer("batch_size", batch_size)

    def epoch(self, state: TrainingState) -> Iterator[Steps]:
        raise NotImplementedError

    def all_rows(self) -> Iterable[Dataset]:
        """One pass over the training rows, in their own order."""
        return (self.latest,)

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

    def _read_validation(self, given: Any, class_weight: ClassWeight | None, epochs: int) -> None:
        if holds_batches(given, self.reader.inputs):
            self.validation = Stream(self.reader, given, class_weight, epochs, "validation")
        elif given is not None:
            dataset = read_batch(self.reader, given, "validation")
            self.validation = self.reader.weigh(dataset, self.reader.class_factors(class_weight, dataset), "validation")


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
        epochs: int,
        derivatives: KnownDerivatives | None,
    ) -> None:
        super().__init__(reader, batch_size, order, DEFAULT_BATCH)
        dataset = reader.read(*data)
        kept = held = None
        if isinstance(validation, float | np.floating):
            kept, held = holdout_split(dataset.size, float(validation), reader.classes(dataset), seed)
            dataset = dataset.part(kept)
        factors = reader.class_factors(class_weight, dataset)
        if reader.learning is not None:
            self.reader = reader = reader.learn_scales([reader.weigh(dataset, factors, "training")])
            dataset = reader.read(*data)._replace(order=kept)
        self.latest = reader.weigh(dataset, factors, "training")
        if derivatives is not None:
            self.latest = derivatives.join(self.latest, reader)
        if held is not None:
            self.validation = reader.weigh(dataset._replace(order=held), factors, "validation")
        else:
            self._read_validation(validation, factors, epochs)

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
        if isinstance(validation, float | np.floating) or isinstance(class_weight, str):
            raise ValueError('a validation fraction and "balanced" class weights need all rows at once, not batches')
        self.stream = Stream(reader, source, class_weight, epochs, "x")
        if reader.learning is not None and epochs:
            self.reader = self.stream.learn_scales()
        self._reservoir: list[Batch] = []
        self._batches, self._random = 0, random.Random(0)
        self._read_validation(validation, class_weight, epochs)

    def _remember(self, dataset: Dataset) -> None:
        """Keep some rows of some batches, each batch as likely as any other."""
        self._batches += 1
        place = self._batches - 1 if self._batches <= KEPT_BATCHES else int(self._random.random() * self._batches)
        if place < KEPT_BATCHES:
            rows = Batch(*dataset[:3]).take(sample_rows(dataset.size, KEPT_ROWS))
            self._reservoir[place : place + 1] = [rows._replace(x=dataset.convert(rows.x)) if dataset.convert else rows]

    def seen(self) -> Dataset:
        if (
            len({each.y.shape[1] for each in self._reservoir}) > 1
        ):  # classes as indices in some, and as shares in others
            return self.latest
        x, y, weights = join_batches(self._reservoir)
        if isinstance(x, np.ndarray):
            return Dataset(x, y, weights, has_ids=self.latest.has_ids).gather(0, len(y))
        return Dataset(as_csr("x", x, self.reader.dtype), y, weights)

    def _read(self, batches: Iterable[Any]) -> Iterator[Dataset]:
        for dataset in self.stream.read(batches):
            self.latest = dataset
            self._remember(dataset)
            yield dataset

    def all_rows(self) -> Iterable[Dataset]:
        return self._read(self.stream.open())

    def epoch(self, state: TrainingState) -> Iterator[Steps]:
        batches = self.stream.open()
        try:
            length = 1 / max(len(batches), 1) if isinstance(batches, Sized) else 0.0
        except TypeError:  # PyTorch's DataLoader has a __len__ that may refuse
            length = 0.0
        start = 0.0 if length else state.steady_fraction()
        for index, dataset in enumerate(self._read(batches)):
            yield from self._steps(dataset, state, start + index * length, length)
