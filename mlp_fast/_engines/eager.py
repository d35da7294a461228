"""Backpropagation driven from Python. On single layers, this is the whole of the reference's engine."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, final

import numpy as np
from numpy.typing import DTypeLike

from .._data.arrays import Array, Rows, as_contiguous, row_blocks
from .._data.dataset import Dataset
from .._optimizers.inverse_hessian import Products
from .._optimizers.state import TrainingState
from .._optimizers.update import update_in_numpy
from .._program.ops import Op, Program
from .._program.plans import Plan, Run
from .averaging import iterate_in_place
from .derivatives import add_derivative_loss
from .lazy import Update, UsedRows, first_table, update_lazily, used_rows
from .protocol import NO_SHORTCUTS, NO_STEP, Method, Outside
from .segments import LayerSegment, Segment
from .snapshots import Snapshot

# The last segment and the loss as one call: from (x, batch, step, wants_dx) to the mean loss and dx.
type FusedLoss = Callable[[Rows, Dataset, int | None, bool], tuple[float, Array | None]]


@final
class EagerEngine:
    """The compiled engine gives it other parts, for the work that no single native call can do."""

    shortcuts, bfloat16, products = NO_SHORTCUTS, False, Products()

    def __init__(
        self,
        program: Program,
        segments: Sequence[Segment] | None = None,
        fused_loss: FusedLoss | None = None,
        update: Update = update_in_numpy,
    ) -> None:
        self.program, self.fused_loss, self.update, self.step = program, fused_loss, update, NO_STEP
        self.segments = segments or list(map(LayerSegment, program._ops_by_layer))
        self.lock = threading.RLock()  # layers keep values from forward to backward
        self._gradients_shown = True

    # The algorithm.

    def backpropagate(self, batch: Dataset, step: int | None, lowest: int, outside: Outside | None = None) -> float:
        """A batch's mean loss. It leaves the gradient of the segments from `lowest` on in the flat vector."""
        x, pullbacks, dy, fused_loss = batch.x, [], None, None if outside else self.fused_loss
        for index, segment in enumerate(self.segments[:-1] if fused_loss else self.segments):
            x, pullback = segment.forward(x, step, index > lowest)
            pullbacks.append(pullback)
        if fused_loss:
            loss, dy = fused_loss(x, batch, step, len(pullbacks) > lowest)
        elif outside:
            loss, dy = 0.0, outside(as_contiguous(x, self.program.dtype))
        else:
            losses, dy = self._evaluate(x, batch)
            loss, dy = float(losses.sum(dtype=np.float64)) / batch.size, dy * (1 / batch.size)
        for pullback in reversed(pullbacks[lowest:]):
            dy = pullback(dy)  # type: ignore[arg-type]
        return loss if batch.jacobians is None else loss + add_derivative_loss(self.program, batch)

    def train(
        self,
        dataset: Dataset,
        batch: int,
        rates: Array,
        state: TrainingState,
        norms: Array | None,
        outside: Outside | None = None,
    ) -> Array:
        optimizer = state.optimizer
        assert optimizer is not None
        record, parameters, lowest = np.zeros((2, len(rates))), self.program.parameters._learning(), self._lowest()
        table = first_table(self.program, optimizer, dataset.x)
        lazy = any(
            each is table or (each.role == "embedding" and optimizer._updates_rows_apart(each)) for each in parameters
        )
        with self._stepping(), iterate_in_place(self.program, state, dataset.x) as average:
            for index, rate in enumerate(rates.tolist()):
                rows, scale = dataset.gather(index * batch, (index + 1) * batch), 1.0
                if optimizer.convention == "sklearn":
                    rows, scale = rows.by_total_weight()
                if table is None:
                    self._clear_unread_rows(rows)
                record[0, index] = self.backpropagate(rows, state.step, lowest, outside)
                if not math.isfinite(record[0, index]):
                    return record[:, : index + 1]
                used = used_rows(parameters, table, rows) if lazy else []
                if optimizer.clip_norm or norms is not None:
                    self._measure_and_clip(optimizer.clip_norm, norms, used)
                state.count[0] += 1
                if used:
                    record[1, index] = update_lazily(self.update, state, parameters, used, rate, scale)
                else:
                    record[1, index] = self.update(state, parameters, rate, scale)
                if average:
                    average.update(int(state.count[0]))
        return record

    def checked_step(self, batch: Dataset, outside: Array | Outside | None, rate: float, state: TrainingState) -> float:
        assert state.optimizer is not None
        before = Snapshot(self, state.optimizer, batch.x)
        before.keep_rows(batch)
        source = (lambda scores: outside) if isinstance(outside, np.ndarray) else outside
        try:
            loss, penalty = self.train(batch, batch.size, np.array([rate]), state, None, source)[:, 0].tolist()
        except BaseException:  # a forward pass may have moved running statistics
            before.restore()
            raise
        if math.isfinite(loss + penalty) and all(map(self.is_finite, before.untracked(state))):
            return loss + penalty
        before.restore()
        return math.nan if math.isfinite(loss) else math.inf

    def _clear_unread_rows(self, batch: Dataset) -> None:
        """Of a table's gradient, the kernels write only the rows that the batch reads."""
        if batch.has_ids or not isinstance(batch.x, np.ndarray):
            self.program.parameters[0]._within(self.program.parameters.gradient).fill(0)

    def _measure_and_clip(self, clip_norm: float | None, norms: Array | None, used: list[UsedRows]) -> None:
        gradient, squares, parts = self.program.parameters.gradient, np.zeros(len(self.program.ops)), []
        for number, op in enumerate(self.program.ops):
            for tensor in op.tensors.values():
                if tensor.gradient is not None and not tensor.layer.frozen:
                    view, rows = tensor._by_input(gradient), next((rows for each, rows in used if each is tensor), ...)
                    squares[number] += np.einsum("i,i", flat := view[rows].ravel("K"), flat)
                    parts.append((view, rows))
        if norms is not None:
            norms += np.sqrt(squares)
        if clip_norm and (norm := math.sqrt(squares.sum())) > clip_norm:
            for view, rows in parts:
                view[rows] *= clip_norm / norm

    def _evaluate(self, scores: Array, batch: Dataset) -> tuple[Array, Array]:
        return self.program.loss._evaluate_weighted(as_contiguous(scores, self.program.dtype), batch.y, batch.weights)

    def _lowest(self) -> int:
        """The first segment that learns: nothing below it needs a gradient."""
        learns = [any(op.learns for op in segment.ops) for segment in self.segments]
        return [*learns, True].index(True)

    # The layers' `gradients` are views of the flat gradient, which a step uses up.

    def show_gradient(self, gradient: Array | None) -> None:
        """Let them hold this one, or nothing."""
        if gradient is None and not self._gradients_shown:
            return
        with self.lock:
            self._gradients_shown = gradient is not None
            if gradient is not None and gradient is not self.program.parameters.gradient:
                self.program.parameters.gradient[:] = gradient
            for layer in self.program.layers.values():
                layer.gradients.show() if self._gradients_shown else layer.gradients.withdraw()

    @contextmanager
    def _stepping(self) -> Iterator[None]:
        with self.lock, np.errstate(all="ignore"):
            self.show_gradient(self.program.parameters.gradient)
            try:
                yield
            finally:
                self.show_gradient(None)

    # Whole data sets, a block at a time.

    def predict(self, x: Rows, method: Method) -> None:
        return None

    def scores(self, x: Rows) -> Array:
        for segment in self.segments:
            x = segment.scores(x)
        return as_contiguous(x, self.program.dtype)

    def outputs(self, x: object, checked: bool) -> list[Array] | None:
        outputs: list[Any] = [x]
        for segment in self.segments if checked else ():
            outputs += segment.outputs(outputs[-1])
        return outputs[1:] or None

    def mean_loss(self, dataset: Dataset) -> float:
        total = 0.0
        with np.errstate(all="ignore"):
            for start, stop in row_blocks(dataset.size, max(self.program.widths[1:])):
                batch = dataset.gather(start, stop)
                total += float(self._evaluate(self.scores(batch.x), batch)[0].sum(dtype=np.float64))
        return total / dataset.size

    def loss_and_gradient(self, dataset: Dataset, shown: bool = True) -> tuple[float, Array]:
        parameters, lowest = self.program.parameters._learning(), self._lowest()
        loss, gradient = 0.0, np.zeros_like(parameters.gradient)
        with self._stepping():
            for start, stop in row_blocks(dataset.size, max(self.program.widths[1:])):
                fraction = (stop - start) / dataset.size
                self._clear_unread_rows(dataset)
                loss += fraction * self.backpropagate(dataset.gather(start, stop), None, lowest)
                for run in parameters.runs:
                    gradient[run] += fraction * parameters.gradient[run]
        self.show_gradient(gradient if shown else None)
        return loss, gradient

    def input_gradient(self, x: Array, dy: Array) -> Array:
        pullbacks = []
        with self._stepping():
            for segment in self.segments:
                x, pullback = segment.forward(x, None, True)
                pullbacks.append(pullback)
            for pullback in reversed(pullbacks):
                dy = pullback(dy)
        return dy

    def permutation(self, rng: np.random.Generator, rows: int) -> Array:
        return rng.permutation(rows)

    def is_finite(self, values: Array) -> bool:
        flat = values.reshape(-1)
        return all(np.isfinite(flat[start:stop]).all() for start, stop in row_blocks(flat.size, 1))

    def take_rows(self, matrix: Array, rows: Array) -> Array:
        return matrix[rows]

    def column_map(self, terms: Array, dtype: DTypeLike) -> Callable[[Any], Array | None]:
        before, factors, after = terms
        return np.errstate(over="ignore")(lambda x: as_contiguous((x - before) * factors + after, dtype))

    def configure(self, threads: int, bfloat16: bool) -> None:
        """NumPy has no bfloat16, and its threads are threadpoolctl's to set."""

    def route(self, op: Op) -> str:
        return "NumPy"

    def plan(self, work: Callable[[], object]) -> Plan:
        work()
        return Plan(tuple(Run(range(position, position + 1)) for position in range(len(self.segments))))
