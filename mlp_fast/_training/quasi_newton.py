"""The iterations of BFGS, each of which is an epoch."""

import math
from collections.abc import Callable, Iterator
from typing import NoReturn, final

import numpy as np

from .._engines.protocol import Engine
from .._errors import DivergenceError
from .._layers.dropout import Dropout
from .._optimizers.bfgs import BFGS
from .._optimizers.inverse_hessian import dot, inverse_hessian
from .._optimizers.line_search import Trial, line_search
from .._program.ops import Program
from .full_batch import FullBatchLoss
from .loaders import ArrayLoader
from .loop import Fit, Trainer

STALLED_ITERATIONS = 20
ATTEMPTS, FLOAT32_ATTEMPTS = 30, 6  # of a line search; in float32, any more would be fighting rounding errors
SAME_PROBLEM = 1e-3  # the change of the loss, between two fits, up to which the curvature is kept


def refuse_unsteady_loss(program: Program, batches: object, batch_size: object) -> None:
    if isinstance(batches, Iterator):
        raise ValueError(
            "x is an iterator, which can be read once, but BFGS reads all rows several times in an epoch: pass arrays, "
            "a list of batches, or a function that returns a new iterator"
        )
    if batch_size not in ("auto", None):
        raise ValueError(f"BFGS takes all rows at once: leave out batch_size={batch_size!r}")
    for path, layer in program.layers.items():
        if isinstance(layer, Dropout) and layer.rate:
            raise ValueError(
                f"BFGS needs the same loss each time that it asks, but {path}, {layer!r}, is random: leave it out and "
                "regularise with l2=, or use a mini-batch optimizer"
            )


def _refuse_another_loss(first: float, second: float) -> None:
    if not math.isclose(first, second, rel_tol=1e-5):
        raise ValueError(
            f"BFGS needs the same loss each time that it asks, but the same weights gave {first:.6g} and then "
            f"{second:.6g}: the batches must always hold the same rows, and no layer may be random"
        )


@final
class QuasiNewtonTrainer(Trainer):
    """It keeps its point in float64, and the network gets that, rounded, after each iteration."""

    here: Trial

    def __init__(self, fit: Fit, float64_twin: Callable[[], Engine]) -> None:
        super().__init__(fit)
        assert isinstance(fit.state.optimizer, BFGS)
        self.optimizer, self.float64_twin = fit.state.optimizer, float64_twin
        self.left: tuple[object, ...] = ()  # how the last iteration left all that a callback could change

    def _conditions(self) -> tuple[object, ...]:
        program = self.engine.program
        return (
            program.memory.tobytes(),
            [each.layer.frozen for each in program.parameters],
            *vars(self.optimizer).values(),
        )

    def _use_float64(self, wide: bool) -> None:
        self.is_wide = wide or self.engine.program.dtype == np.float64
        twin = wide and self.engine.program.dtype != np.float64
        self.loss = FullBatchLoss(self.float64_twin(), self.loader.all_rows, self.optimizer) if twin else self.own_loss

    def _begin(self) -> None:
        """From the network's weights, and with what earlier fits learned if that is still about the same problem."""
        self.own_loss = loss = FullBatchLoss(self.engine, self.loader.all_rows, self.optimizer)
        stored, weights = self.state.arrays, loss.values[loss.index].astype(np.float64)
        self.first = self.here = loss.at(weights)
        if not (math.isfinite(self.here.loss) and math.isfinite(dot(self.here.gradient, self.here.gradient))):
            raise DivergenceError(
                "the loss or its gradient is not finite before any update: scale x and y, and check the initial weights"
            )
        if self.engine.program.calls_python or not isinstance(self.loader, ArrayLoader):
            _refuse_another_loss(self.first.loss, loss.at(weights).loss)
        self.hessian = inverse_hessian(len(weights), self.optimizer.max_megabytes * 1e6, self.engine.products, stored)
        same_form = all(stored.get(name) is each for name, each in self.hessian.arrays.items())
        if same_form and np.array_equal(stored["point"].astype(loss.values.dtype), weights):
            last_loss, self.mark, self.stalled, wide, self.is_fresh = stored["progress"].tolist()
            self._use_float64(bool(wide))
            self.here = self.loss.at(stored["point"])
            if abs(self.here.loss - last_loss) <= SAME_PROBLEM * abs(last_loss):
                self.direction = stored["direction"]
                return None if np.array_equal(self.here.gradient, stored["gradient"]) else self._aim()
        self._use_float64(False)
        self.here, self.mark, self.stalled, self.is_fresh = self.first, self.first.loss, 0, True
        self._aim()

    def _aim(self) -> None:
        """Without any curvature, it is steepest descent by a unit step."""
        gradient = self.here.gradient
        if self.is_fresh:
            self.direction = -gradient / (math.sqrt(dot(gradient, gradient)) or 1)
        else:
            self.direction = self.hessian.direction(gradient)

    def _search(self) -> bool:
        """Take a step along the direction, if one lowers the loss."""
        direction, loss = self.direction, self.loss
        start = self.here._replace(length=0.0, slope=dot(self.here.gradient, direction))
        if not -math.inf < start.slope < 0:
            return False
        length = 1.0 if self.is_fresh else self.hessian.first_length
        attempts = ATTEMPTS if self.is_wide or self.is_fresh else FLOAT32_ATTEMPTS
        found = line_search(lambda far: loss.at(start.point + far * direction, far, direction), start, length, attempts)
        if found is start:
            return False
        self.here, curvature = found, found.length * (found.slope - start.slope)
        if curvature > 0 and not self.is_fresh:
            self.direction = self.hessian.learn(start, found, direction)
            return True
        if curvature > 0 and (square := dot(change := found.gradient - start.gradient, change)) > 0:
            self.hessian.start(curvature / square)
            self.is_fresh = False
        self._aim()
        return True

    def _widen(self) -> None:
        self._use_float64(True)
        self.here = self.loss.at(self.here.point)
        self.mark, self.stalled = self.here.loss, 0
        self._aim()

    def _iterate(self) -> bool:
        """Returns whether it has converged."""
        while not self._search():
            if not self.is_wide:
                self._widen()
            elif not self.is_fresh:
                self.is_fresh = True
                self._aim()
            else:
                self.here = self.here._replace(length=0.0)
                return True
        self.stalled += 1
        if self.here.loss < self.mark - self.optimizer.tolerance * abs(self.mark):
            self.mark, self.stalled = self.here.loss, 0
        if self.stalled >= STALLED_ITERATIONS and not self.is_wide:
            self._widen()
        return self.stalled >= STALLED_ITERATIONS

    def train_epoch(self, epochs: int) -> None:
        history, state = self.history, self.state
        if self._conditions() != self.left:
            self._begin()
        try:
            if not history:
                self._open()
            with np.errstate(all="ignore"):
                history.converged = self._iterate()
        finally:  # whatever was being tried, the network has the last point that was accepted
            self.own_loss.values[self.own_loss.index] = self.here.point
        here, self.left = self.here, self._conditions()
        progress = np.array([here.loss, self.mark, self.stalled, self.is_wide, self.is_fresh])
        state.arrays = self.hessian.arrays | {
            "point": here.point,
            "gradient": here.gradient,
            "direction": self.direction,
            "progress": progress,
        }
        self.steps += 1
        self.record_epoch(here.loss, here.penalty, here.length, self._gradient_norms() if self.measuring else None)

    def _open(self) -> None:
        """The input has proved good. Early stopping may come back to the weights as they are now."""
        self.accept_input()
        if self.stopping is not None and self.validation is not None:
            self.stopping.set_baseline(*self.validation.measure(self.engine))

    def _gradient_norms(self) -> list[float]:
        flat = np.zeros(self.own_loss.values.size)
        flat[self.own_loss.index] = self.here.gradient
        trained = ([each for each in op.tensors.values() if each.offset is not None] for op in self.engine.program.ops)
        return [math.sqrt(sum(np.square(each._within(flat)).sum() for each in tensors)) for tensors in trained]

    def diverge(self, what: str, epoch: int) -> NoReturn:
        raise DivergenceError(
            f"{what} is not finite in epoch {epoch}, though the training loss is: are those rows scaled as the "
            "training rows are? The network has the weights of that epoch."
        )

    def examine_result(self) -> None:
        """Rounding to float32 could undo a small gain."""
        loss = self.own_loss
        if self.loss is not loss and self._conditions() == self.left:
            lower = loss.at(self.here.point).loss <= self.first.loss
            loss.values[loss.index] = (self.here if lower else self.first).point
