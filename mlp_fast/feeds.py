"""Where an epoch's batches come from: arrays, or an iterable of batches."""

import random
from collections.abc import Callable, Iterator, Sized
from typing import Any, NamedTuple

import numpy as np

from . import checks, settings
from .checks import Array
from .examples import ClassWeight, Examples, Part, Reader, holdout
from .sampling import sample_rows
from .state import TrainingState

DEFAULT_BATCH = 128
KEPT_BATCHES, KEPT_ROWS = 24, 64


class Order(NamedTuple):
    shuffle: Any  # whether to, or the user's function
    at_random: Callable[[int], Array]

    def apply(self, examples: Examples, batch: int) -> Examples:
        rows = examples.size
        if not callable(self.shuffle):
            return examples.part(self.at_random(rows)) if self.shuffle and batch < rows else examples
        order = np.asarray(self.shuffle(rows))
        if order.shape != (rows,) or order.dtype.kind not in "iu" or not 0 <= order.min() <= order.max() < rows:
            raise ValueError(f"shuffle must return {rows} row numbers from 0 to {rows - 1}")
        return examples.part(checks.cast(order, np.int64))


class Stint(NamedTuple):
    """Steps for one call of an engine."""

    examples: Examples
    batch_size: int
    rates: Array


class Feed:
    """Checks all that it can when built, so that bad input changes nothing."""

    validation: Examples | None = None
    latest: Examples  # some training rows, on which to try the final weights

    def __init__(self, reader: Reader, batch_size: int | str | None, order: Order, default: int | None) -> None:
        self.reader, self.order = reader, order
        batch_size = default if batch_size == "auto" else batch_size
        self.batch_size = None if batch_size is None else settings.whole("batch_size", batch_size)

    def epoch(self, state: TrainingState) -> Iterator[Stint]:
        raise NotImplementedError

    def seen(self) -> Examples:
        """Training rows that stand for all."""
        return self.latest

    def _stints(self, examples: Examples, state: TrainingState, start: float, length: float) -> Iterator[Stint]:
        batch = min(self.batch_size or examples.size, examples.size)
        rates = state.rates(-(-examples.size // batch), start, length)
        for block in self.order.apply(examples, batch).blocks(batch):
            steps = -(-block.size // batch)
            yield Stint(block, batch, rates[:steps])
            rates = rates[steps:]

    def _read_item(self, item: Any, name: str) -> Examples:
        if not isinstance(item, tuple | list) or len(item) not in (2, 3):
            raise TypeError(f"{name} must be (x, y) or (x, y, sample_weight), not {type(item).__name__}")
        return self.reader.read(item[0], item[1], item[2] if len(item) == 3 else None, name + " ")


class ArrayFeed(Feed):
    def __init__(
        self,
        reader: Reader,
        data: tuple[Any, Any, Any],
        validation: Any,
        class_weight: ClassWeight | None,
        batch_size: int | str | None,
        order: Order,
        seed: int,
    ) -> None:
        super().__init__(reader, batch_size, order, DEFAULT_BATCH)
        examples = reader.read(*data)
        if isinstance(validation, float | np.floating):
            kept, held = holdout(examples.size, float(validation), reader.classes(examples), seed)
            examples, self.validation = examples.part(kept), examples.part(held)
        elif validation is not None:
            self.validation = self._read_item(validation, "validation")
        factors = reader.class_factors(class_weight, examples)
        self.latest = reader.weigh(examples, factors, "training")
        if self.validation is not None:
            self.validation = reader.weigh(self.validation, factors, "validation")

    def epoch(self, state: TrainingState) -> Iterator[Stint]:
        return self._stints(self.latest, state, 0.0, 1.0)


class StreamFeed(Feed):
    def __init__(
        self,
        reader: Reader,
        source: Any,
        validation: Any,
        class_weight: ClassWeight | None,
        batch_size: int | str | None,
        order: Order,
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
        self._reservoir: list[Part] = []
        self._batches, self._random = 0, random.Random(0)
        if validation is not None:
            self.validation = self._weigh(self._read_item(validation, "validation"), "validation")

    def _weigh(self, examples: Examples, name: str) -> Examples:
        return self.reader.weigh(examples, self.reader.class_factors(self.class_weight, examples), name)

    def _remember(self, examples: Examples) -> None:
        """Keep some rows of some batches, each batch as likely as any other."""
        self._batches += 1
        place = self._batches - 1 if self._batches <= KEPT_BATCHES else int(self._random.random() * self._batches)
        if place < KEPT_BATCHES:
            (x, y, weights, _), rows = examples, sample_rows(examples.size, KEPT_ROWS)
            self._reservoir[place : place + 1] = [Part(x, y, weights).take(rows)]

    def seen(self) -> Examples:
        x, y, given = zip(*self._reservoir, strict=True)
        if len({each.shape[1] for each in y}) > 1:  # classes as indices in some batches, and as shares in others
            return self.latest
        weights = [
            np.ones(len(rows), rows.dtype) if each is None else each for rows, each in zip(y, given, strict=True)
        ]
        if all(isinstance(each, np.ndarray) for each in x):
            return Examples(np.concatenate(x, dtype=self.reader.dtype), np.concatenate(y), np.concatenate(weights))
        from scipy import sparse

        rows = self.reader.sparse("x", sparse.vstack(list(map(sparse.csr_array, x))))
        return Examples(rows, np.concatenate(y), np.concatenate(weights))

    def epoch(self, state: TrainingState) -> Iterator[Stint]:
        batches = self.source() if callable(self.source) else self.source
        try:
            length = 1 / max(len(batches), 1) if isinstance(batches, Sized) else 0.0
        except TypeError:  # PyTorch's DataLoader has a __len__ that may refuse
            length = 0.0
        index, start = -1, 0.0 if length else state.steady_share()
        for index, item in enumerate(batches):
            examples = self._read_item(item, f"batch {index}")
            factors = self.reader.class_factors(self.class_weight, examples)
            if factors is not None or examples.weights is not None:
                # The mean weight of a stream is not known, so its weights are taken as they come.
                weights = np.ones(examples.size) if examples.weights is None else examples.weights
                if factors is not None:
                    weights = weights * factors[self.reader.classes(examples)]
                examples = examples._replace(weights=checks.cast(weights, self.reader.dtype))
            self.latest = examples
            self._remember(examples)
            yield from self._stints(examples, state, start + index * length, length)
        if index < 0:
            raise ValueError("x gave no batches")
