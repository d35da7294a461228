"""The engine that runs a prediction, or a whole epoch, in one native call.

A layer of the user's own splits the program into compiled segments, which an eager engine chains together.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, final

import numpy as np
from numpy.typing import DTypeLike

from .._data.arrays import Array, Rows
from .._data.dataset import Dataset
from .._layers.built_in import BuiltIn
from .._layers.packing import FlatVectors
from .._optimizers import kernel_settings
from .._optimizers.inverse_hessian import Products
from .._optimizers.soap import SOAP
from .._optimizers.state import TrainingState
from .._optimizers.update import update_in_numpy
from .._program.ops import PYTHON, Op, Program
from .._program.plans import Call, Plan, Run
from .._program.tensors import Parameters
from . import native
from .compiled_segments import CompiledSegment, as_native
from .eager import EagerEngine
from .native_steps import averaged_step, between_refreshes, step_settings, working_arrays
from .protocol import NO_SHORTCUTS, NO_STEP, Method, Outside
from .segments import LayerSegment, Segment

if TYPE_CHECKING:
    from .extension import Stepper


def _update(threads: list[int], state: TrainingState, parameters: Parameters, rate: float, scale: float) -> float:
    if (settings := kernel_settings(state.optimizer)) is None or isinstance(state.optimizer, SOAP):
        return update_in_numpy(state, parameters, rate, scale)
    values, gradient, spans = parameters.values, parameters.gradient, parameters._spans
    return native.kernels(values.dtype).update_arrays(
        settings, values, state.moments, gradient, spans, rate, state.count[0], scale, threads[0]
    )


def _split(ops: Sequence[Op], flat: FlatVectors) -> list[Segment]:
    segments: list[Segment] = []
    for in_python, group in groupby(ops, lambda op: op.type is PYTHON):
        run = list(group)
        segments += [LayerSegment([op]) for op in run] if in_python else [CompiledSegment(run, flat)]
    return segments


@final
class CompiledEngine:
    def __init__(self, program: Program) -> None:
        self.program, self.kernels, self.bfloat16 = program, native.kernels(program.dtype), False
        flat, loss = FlatVectors(program.memory, program.parameters.gradient), program.loss
        segments = _split(program.ops, flat)
        self.compiled = [each for each in segments if isinstance(each, CompiledSegment)]
        self.whole = self.compiled[0] if self.compiled == segments else None
        heads = {"forward": "scores", "finite_forward": "finite_scores"} | program.heads
        self.heads = {method: native.head_code(head) for method, head in heads.items()}
        self.shortcuts = dict(NO_SHORTCUTS)
        if self.whole is not None:
            self.shortcuts |= {name: partial(self.whole.program.predict, head) for name, head in self.heads.items()}
        self.loss, fused_loss = None, None
        if program.heads:
            self.loss = self.kernels.BoundLoss(loss.name, np.array(loss._kernel_settings(), program.dtype))
            if isinstance(segments[-1], CompiledSegment):
                fused_loss = partial(segments[-1].fused_loss, self.loss)
        self._threads = [0]  # shared with the update, which must not refer back to this engine and so keep it alive
        self.eager = EagerEngine(program, segments, fused_loss, partial(_update, self._threads))
        self._stepper: Stepper | None = None
        self.step = NO_STEP

    def configure(self, threads: int, bfloat16: bool) -> None:
        self._threads[0], self.bfloat16 = threads, bfloat16 and native.has_bfloat16()
        for segment in self.compiled:
            segment.program.threads, segment.program.bfloat16 = threads, self.bfloat16
        for layer in self.program.layers.values():
            if isinstance(layer, BuiltIn):
                vars(layer).update(_threads=threads, _bfloat16=self.bfloat16)

    @property
    def products(self) -> Products:
        wide = native.kernels(np.float64)
        return Products(partial(wide.update_and_multiply, self._threads[0]), wide.two_loop)

    def predict(self, x: Rows, method: Method) -> Array | None:
        if self.whole is None:
            return None
        program, rows = self.whole.program_for(x)
        return program.predict(self.heads[method], rows)

    def outputs(self, x: object, checked: bool) -> list[Array] | None:
        if self.whole is None:
            return self.eager.outputs(x, checked)
        return self.whole.outputs(x) if checked else self.whole.of_layers(self.whole.program.every_output(x))

    def scores(self, x: Rows) -> Array:
        return (self.whole or self.eager).scores(x)

    def mean_loss(self, dataset: Dataset) -> float:
        if self.whole is None or self.loss is None:
            return self.eager.mean_loss(dataset)
        total = 0.0
        for block in dataset.blocks(64):
            program, rows = self.whole.program_for(block.x, block.size)
            total += float(program.loss_sums((rows, *block[1:4]), self.loss).sum())
        return total / dataset.size

    def loss_and_gradient(self, dataset: Dataset, shown: bool = True) -> tuple[float, Array]:
        self.step = NO_STEP  # the next step must withdraw the layers' gradients again
        if self.whole is None or self.loss is None:
            return self.eager.loss_and_gradient(dataset, shown)
        loss, total = 0.0, None
        for block in dataset.blocks(64):
            fraction, gradient = block.size / dataset.size, np.zeros(self.whole.gradient.size, self.program.dtype)
            loss += fraction * self.whole.backpropagate(block, self.loss, None, gradient, None)
            total = gradient if fraction == 1 else fraction * gradient + (0 if total is None else total)
        assert total is not None
        self.eager.show_gradient(total if shown else None)
        return loss, total

    def input_gradient(self, x: Array, dy: Array) -> Array:
        if self.whole is None:
            return self.eager.input_gradient(x, dy)
        self.eager.show_gradient(None)
        dx, nothing_learns = np.empty(x.shape, self.program.dtype), bytes(len(self.whole.ops))
        self.whole.program.gradient((x, dy, None, None), None, nothing_learns, self.whole.gradient, dx, None)
        return dx

    def _forget_stepper(self) -> None:
        """For SOAP: it holds copies of the bases, which any other step may outdate."""
        self.step, self._stepper = NO_STEP, None

    def train(self, dataset: Dataset, batch: int, rates: Array, state: TrainingState, norms: Array | None) -> Array:
        whole, loss, settings = self.whole, self.loss, step_settings(self.program, state, dataset.x)
        if rotates := isinstance(state.optimizer, SOAP):
            self._forget_stepper()
        if whole is None or loss is None or settings is None:
            return self.eager.train(dataset, batch, rates, state, norms)

        def steps(part: Dataset, rates: Array) -> Array:
            record, before, learns = np.zeros((2, len(rates))), int(state.count[0]), whole.learns()
            with working_arrays(self.program, whole, state, part.x) as (program, rows, moments):
                data, step = as_native(part, rows), state.step
                program.train(data, loss, batch, learns, settings, moments, rates, step, state.count, record, norms)
            return record[:, : state.count[0] - before]

        self.eager.show_gradient(None)
        if rotates:
            return between_refreshes(steps, self.program, state, dataset, batch, rates)
        return steps(dataset, rates)

    def checked_step(self, batch: Dataset, outside: Array | Outside | None, rate: float, state: TrainingState) -> float:
        whole, settings = self.whole, step_settings(self.program, state, batch.x)
        y = batch.y if outside is None else outside
        soap = state.optimizer if isinstance(state.optimizer, SOAP) else None
        if whole is None or settings is None or callable(y) or (self.loss is None and outside is None):
            if soap:
                self._forget_stepper()
            return self.eager.checked_step(batch, outside, rate, state)
        self.eager.show_gradient(None)
        x, stepper = batch.gather(0, batch.size).x if isinstance(batch.x, np.ndarray) else batch.x, self._stepper
        with working_arrays(self.program, whole, state, x) as (program, rows, moments):
            if stepper is None or stepper.program is not program or not stepper.is_current():
                bounds, done = self.program.loss._target_range, int(state.count[0])
                stepper = self.kernels.Stepper(program, self.loss, bounds, whole.trainable, state, settings, moments)
                if soap:
                    stepper.last_step = done + soap._steps_to_refresh(done)
                self._stepper = stepper
            averaging = "average" in settings
            self.step = partial(averaged_step, self.program, state, stepper.take) if averaging else stepper.take
            loss = stepper.take(rows, y, batch.weights, outside is not None, rate, True)
        if soap and state.count[0] == stepper.last_step:
            self._forget_stepper()
            soap._refresh(self.program.parameters._learning(), state.arrays)
        assert loss is not None
        return loss

    def permutation(self, rng: np.random.Generator, rows: int) -> Array:
        if rows >> 32:
            return self.eager.permutation(rng, rows)
        order = np.arange(rows)
        self.kernels.shuffle(rng.bit_generator, order)
        return order

    def is_finite(self, values: Array) -> bool:
        return self.kernels.is_finite(values, self._threads[0])

    def take_rows(self, matrix: Array, rows: Array) -> Array:
        if not matrix.flags.c_contiguous:
            return self.eager.take_rows(matrix, rows)
        return self.kernels.take_rows(matrix, np.asarray(rows, np.int64), self._threads[0])

    def column_map(self, terms: Array, dtype: DTypeLike) -> Callable[[Any], Array | None]:
        return native.kernels(dtype).ColumnMap(terms, self._threads).apply

    def route(self, op: Op) -> str:
        return "Python" if op.type is PYTHON else "compiled, fused"

    def plan(self, work: Callable[[], object]) -> Plan:
        for segment in self.compiled:
            segment.program.log = []
        work()
        return Plan(tuple(map(_run_of, self.eager.segments)))


def _run_of(segment: Segment) -> Run:
    """From the reports of its native calls. One that took several slices has reported as often."""
    positions = range(segment.ops[0].position, segment.ops[-1].position + 1)
    if not isinstance(segment, CompiledSegment) or not (reports := segment.program.log):
        return Run(positions)
    calls = [
        Call(phase, kernel, None if op is None else segment.ops[op].position, epilogue, waits)
        for made, _ in groupby(report["calls"] for report in reports)
        for phase, kernel, op, epilogue, waits in made
    ]
    return Run(positions, tuple(calls), max(report["threads"] for report in reports), reports[-1]["shards"])
