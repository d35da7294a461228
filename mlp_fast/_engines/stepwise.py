"""Backpropagation one layer at a time. This is the whole of the reference's engine."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._data.arrays import Array, Rows, as_contiguous, as_finite, as_rows, row_blocks
from .._data.dataset import Dataset, DatasetReader
from .._data.frames import InputNames
from .._layers.base import BuiltIn, FlatParameters, Layer
from .._layers.dense import Dense
from .._layers.dropout import Dropout
from .._losses.base import Loss
from .._optimizers.state import TrainingState

# What a forward pass ends in.
SCORES, FINITE_SCORES, PROBABILITIES, PREDICTIONS = range(4)

Span = tuple[int, int, bool]  # start, stop, and whether penalties apply


class Stepwise:
    bfloat16 = False  # whether products are in it

    def __init__(self, layers: Sequence[Layer], widths: Sequence[int], loss: Loss, packed: FlatParameters) -> None:
        self.layers, self.widths, self.loss, self.packed = layers, widths, loss, packed
        self.inputs, self.outputs, self.dtype = widths[0], widths[-1], packed.values.dtype
        self.lock = threading.RLock()  # layers keep values from forward to backward
        self.input_names, self._gradients_shown = InputNames(), True

    @property
    def reader(self) -> DatasetReader:
        # Not kept: it refers back to this engine, whose memory would then wait for the garbage collector.
        takes_sparse, arrange = isinstance(self.layers[0], Dense), self.input_names.arrange
        return DatasetReader(self.inputs, self.outputs, self.dtype, self.loss, takes_sparse, self.is_finite, arrange)

    def _show_gradient(self, gradient: Array | None) -> None:
        """Let the layers' `gradients` hold this one, or nothing."""
        if gradient is None and not self._gradients_shown:
            return
        with self.lock:
            self._gradients_shown = gradient is not None
            if gradient is not None and gradient is not self.packed.gradient:
                self.packed.gradient[:] = gradient
            for layer in self.layers:
                layer.gradients.show() if self._gradients_shown else layer.gradients.withdraw()

    @contextmanager
    def _stepping(self) -> Iterator[None]:
        """The layers work in `packed.gradient`, and what they leave there is for nobody else."""
        with self.lock, np.errstate(all="ignore"):
            self._show_gradient(self.packed.gradient)
            try:
                yield
            finally:
                self._show_gradient(None)

    # The algorithm.

    def backpropagate(self, batch: Dataset, step: int | None) -> float:
        """A batch's mean loss; its gradient is left in `packed.gradient`. Without a step, nothing is dropped."""
        x = batch.x
        for layer in self.layers:
            if isinstance(layer, Dropout) and step is not None:
                layer.step = step
            x = layer.trace(x) if step is None else layer.forward(x, training=True)
        value, dy = self._loss_and_slope(x, batch)
        learning = [index for index, learns in enumerate(self.learns()) if learns]
        for index in reversed(range(learning[0], len(self.layers)) if learning else ()):
            layer = self.layers[index]
            if index == learning[0] and isinstance(layer, Dense) and type(layer).backward is BuiltIn.backward:
                layer._set_gradients(as_contiguous(dy, self.dtype))  # nobody needs its input's gradient
            else:
                dy = layer.backward(dy)
        return value

    def _loss_and_slope(self, scores: Array, batch: Dataset) -> tuple[float, Array]:
        values, dy = self._evaluate(scores, batch)
        shares = 1 / len(values) if batch.weights is None else batch.weights[:, None] / len(values)
        return float(values.sum(dtype=np.float64)) / len(values), dy * shares

    def train(self, dataset: Dataset, batch: int, rates: Array, state: TrainingState, norms: Array | None) -> Array:
        """Take one step for each batch, and return a row of losses and one of penalties. Stops at one not finite."""
        assert state.optimizer is not None
        record, spans, clip_norm = np.zeros((2, len(rates))), self.spans(), state.optimizer.clip_norm
        with self._stepping():
            for index, rate in enumerate(rates.tolist()):
                rows, penalty_scale = dataset.gather(index * batch, (index + 1) * batch), 1.0
                if state.optimizer.convention == "sklearn":
                    rows, penalty_scale = rows.by_total_weight()
                record[0, index] = self.backpropagate(rows, state.step)
                if not math.isfinite(record[0, index]):
                    return record[:, : index + 1]
                if clip_norm or norms is not None:
                    self._measure_and_clip(clip_norm, norms)
                state.count[0] += 1
                record[1, index] = self.update(state, spans, rate, penalty_scale)
        return record

    def update(self, state: TrainingState, spans: Sequence[Span], rate: float, penalty_scale: float) -> float:
        """Apply the gradient, and return the penalty on the weights as they were."""
        optimizer, step, penalty = state.optimizer, int(state.count[0]), 0.0
        assert optimizer is not None
        l1, l2 = optimizer.l1 * penalty_scale, optimizer.l2 * penalty_scale
        for start, stop, penalised in spans:
            weights, gradient = self.packed.parameters[start:stop], self.packed.gradient[start:stop]
            if penalised and l1:
                penalty += l1 * float(np.abs(weights).sum())
                gradient += l1 * np.sign(weights)
            if penalised and l2:
                penalty += 0.5 * l2 * float(np.einsum("i,i", weights, weights))
                gradient += l2 * weights
            if penalised and optimizer.weight_decay:
                weights *= 1 - rate * optimizer.weight_decay
        for start, stop, _ in merge([(start, stop, False) for start, stop, _ in spans]):
            moments = [moment[start:stop] for moment in state.moments]
            optimizer.update(self.packed.parameters[start:stop], self.packed.gradient[start:stop], moments, rate, step)
        if step % 64 == 0:  # dead units' moments decay to subnormals, which are slow
            for moment in state.moments:
                moment[np.abs(moment) < 1e6 * np.finfo(self.dtype).tiny] = 0
        return penalty

    def _measure_and_clip(self, clip_norm: float | None, norms: Array | None) -> None:
        offsets, squares = self.packed.offsets, np.zeros(len(self.layers))
        for index in np.flatnonzero(self.learns()):
            part = self.packed.gradient[offsets[index] : offsets[index + 1]]
            squares[index] = np.einsum("i,i", part, part)
        if norms is not None:
            norms += np.sqrt(squares)
        if clip_norm and (norm := math.sqrt(squares.sum())) > clip_norm:
            self.packed.gradient[:] *= clip_norm / norm

    def _evaluate(self, scores: Array, batch: Dataset) -> tuple[Array, Array]:
        values, gradient = self.loss.evaluate(as_contiguous(scores, self.dtype), batch.y)
        if np.shape(values) != scores.shape[:1] or np.shape(gradient) != scores.shape:
            raise ValueError(
                f"{type(self.loss).__name__}.evaluate must return a loss for each row and a gradient like the scores: "
                f"shapes {scores.shape[:1]} and {scores.shape}, not {np.shape(values)} and {np.shape(gradient)}"
            )
        return (values if batch.weights is None else values * batch.weights), gradient

    def shuffled(self, rng: "np.random.Generator", rows: int) -> Array:
        return rng.permutation(rows)

    def is_finite(self, values: Array) -> bool:
        """For a contiguous array of the network's dtype."""
        flat = values.reshape(-1)
        return all(np.isfinite(flat[start:stop]).all() for start, stop in row_blocks(flat.size, 1))

    def learns(self) -> list[bool]:
        return [not layer.frozen and bool(layer.parameters) for layer in self.layers]

    def spans(self) -> list[Span]:
        """The runs of parameters that are trained."""
        spans = []
        for index, learns in enumerate(self.learns()):
            layer, start, stop = self.layers[index], *self.packed.offsets[index : index + 2]
            middle = start + layer.weight.size if isinstance(layer, Dense) else start
            spans += [(start, middle, True), (middle, stop, False)] * learns
        return merge(spans)

    # Whole data sets, a block at a time.

    def scores(self, x: Rows) -> Array:
        for layer in self.layers:
            x = layer.forward(x, training=False)
        return as_contiguous(x, self.dtype)

    def blocks(self, rows: int) -> Any:
        return row_blocks(rows, max(self.widths[1:]))

    def mean_loss(self, dataset: Dataset) -> float:
        total = 0.0
        with np.errstate(all="ignore"):
            for start, stop in self.blocks(dataset.size):
                batch = dataset.gather(start, stop)
                total += float(self._evaluate(self.scores(batch.x), batch)[0].sum(dtype=np.float64))
        return total / dataset.size

    def loss_and_gradient(self, dataset: Dataset) -> tuple[float, Array]:
        loss, gradient = self._loss_and_gradient(dataset)
        self._show_gradient(gradient)
        return loss, gradient

    def _loss_and_gradient(self, dataset: Dataset) -> tuple[float, Array]:
        value, gradient = 0.0, np.zeros_like(self.packed.gradient)
        with self._stepping():
            for start, stop in self.blocks(dataset.size):
                share = (stop - start) / dataset.size
                value += share * self.backpropagate(dataset.gather(start, stop), None)
                for first, last, _ in self.spans():
                    gradient[first:last] += share * self.packed.gradient[first:last]
        return value, gradient

    def input_gradient(self, x: Array, dy: Array) -> Array:
        with self._stepping():
            for layer in self.layers:
                x = layer.trace(x)
            for layer in reversed(self.layers):
                dy = layer.backward(dy)
        return dy

    def activations(self, x: Any) -> list[Array]:
        rows, lone = as_rows("x", self.input_names.arrange("x", x), self.inputs)
        dense = isinstance(rows, np.ndarray)
        outputs = [as_finite("x", rows, self.dtype) if dense else self.reader.sparse("x", rows)]
        for layer in self.layers:
            outputs.append(layer.forward(outputs[-1], training=False))
        return [output[0] if lone else output for output in outputs[1:]]

    def infer(self, x: Any, head: int) -> Array:
        """Check `x`, and give the head's result for it."""
        rows, lone = as_rows("x", self.input_names.arrange("x", x), self.inputs)
        if not isinstance(rows, np.ndarray):
            rows = self.reader.sparse("x", rows)
        result = self._infer_rows(rows, head)
        return result[0] if lone else result

    def _infer_rows(self, rows: Rows, head: int) -> Array:
        result = self.finish(np.zeros((0, self.outputs), self.dtype), head)
        result = np.empty((rows.shape[0], *result.shape[1:]), result.dtype)
        width = max(self.widths if isinstance(rows, np.ndarray) else self.widths[1:])
        for start, stop in row_blocks(rows.shape[0], width):
            block = rows[start:stop]
            if isinstance(block, np.ndarray):
                block = as_finite("x", block, self.dtype, start)
            result[start:stop] = self._infer_block(block, head, start)
        return result

    def _infer_block(self, block: Rows, head: int, first_row: int) -> Array:
        with np.errstate(all="ignore"):
            scores = self.scores(block)
        if head != SCORES and not np.isfinite(scores).all():
            row = first_row + np.argmin(np.isfinite(scores).all(axis=1))
            raise ValueError(
                f"the scores of row {row} of x are not finite: they overflow, or a weight is NaN. "
                "Is x scaled as in training?"
            )
        return self.finish(scores, head)

    def finish(self, scores: Array, head: int) -> Array:
        if head == PROBABILITIES:
            return self.loss.probabilities(scores)
        if head == PREDICTIONS:
            values = self.loss.predict(scores)
            return values[:, 0] if values.shape[1:] == (1,) else values
        return scores

    def route(self, layer: Layer) -> str:
        return "NumPy"

    def configure(self, threads: int, bfloat16: bool) -> None:
        """NumPy has no bfloat16, and its threads are threadpoolctl's to set."""


def merge(spans: Sequence[Span]) -> list[Span]:
    """Join neighbours that are treated alike, and drop empty spans."""
    merged: list[Span] = []
    for start, stop, penalised in spans:
        if merged and merged[-1][1:] == (start, penalised):
            merged[-1] = (merged[-1][0], stop, penalised)
        elif start < stop:
            merged.append((start, stop, penalised))
    return merged
