"""A network's loss on some rows, in the user's units; and as a function of its parameters, for outside optimizers."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from .._data.arrays import Array, as_contiguous
from .._data.dataset import Dataset
from .._data.scales import LOSS_POWERS, Scales
from .._engines.protocol import Engine
from .._training.diagnosis import compare_with_constant


class MeanLoss:
    """The engine sees standardized targets. Their scales become weights, and a factor that float32 might not hold."""

    def __init__(self, engine: Engine, dataset: Dataset, scales: Scales | None) -> None:
        self.engine, self.dataset, self.factor, self.offset = engine, dataset, 1.0, 0.0
        self.y_scales = y_scales = None if scales is None else scales.y_scales
        if y_scales is None:
            return
        weights = np.ones((1, 1)) if dataset.weights is None else dataset.weights.reshape(dataset.size, -1)
        if power := LOSS_POWERS[type(engine.program.loss)]:
            self.factor = float(y_scales.max() ** power)
            if len(y_scales) > 1:
                weights = np.broadcast_to(weights * (y_scales / y_scales.max()) ** power, dataset.y.shape)
                self.dataset = dataset._replace(weights=as_contiguous(weights, dataset.y.dtype))
        else:  # a density is divided by the scale
            self.offset = float((weights.mean(axis=0, dtype=np.float64) * np.log(y_scales)).sum())

    def value(self) -> float:
        return self.factor * self.engine.mean_loss(self.dataset) + self.offset

    def with_gradient(self) -> tuple[float, Array]:
        (loss, gradient), parameters = self.engine.loss_and_gradient(self.dataset), self.engine.program.parameters
        if self.y_scales is not None:
            gradient = self.factor * gradient.astype(np.float64)
            parameters.gradient[:] = as_contiguous(gradient, parameters.gradient.dtype)  # which the layers show
        return self.factor * loss + self.offset, parameters._row_major(gradient)


class Objective:
    """Call it with flat parameters, which the network takes on, for the loss and its gradient."""

    def __init__(self, loss: MeanLoss, set_parameters: Callable[[ArrayLike], None]) -> None:
        self._loss, self._set_parameters, self._calls = loss, set_parameters, 0

    def __call__(self, parameters: ArrayLike) -> tuple[float, Array]:
        self._set_parameters(parameters)
        self._calls += 1
        return self._loss.with_gradient()

    def compare_with_constant(self, final_loss: float) -> None:
        """Give the FitWarning that `fit` would, if the network is now no better than a constant."""
        loss = self._loss
        standardized = (final_loss - loss.offset) / loss.factor
        compare_with_constant(loss.engine, loss.dataset, standardized, 10 * self._calls, stacklevel=3)
