"""A network's loss as a function of its parameters, for outside optimizers."""

from collections.abc import Callable

from numpy.typing import ArrayLike

from .._data.arrays import Array
from .._data.dataset import Dataset
from .._engines.protocol import Engine
from .._training.diagnosis import compare_with_constant


class Objective:
    """Call it with flat parameters, which the network takes on, for the loss and its gradient."""

    def __init__(self, engine: Engine, dataset: Dataset, set_parameters: Callable[[ArrayLike], None]) -> None:
        self._engine, self._dataset, self._set_parameters, self._calls = engine, dataset, set_parameters, 0

    def __call__(self, parameters: ArrayLike) -> tuple[float, Array]:
        self._set_parameters(parameters)
        self._calls += 1
        loss, gradient = self._engine.loss_and_gradient(self._dataset)
        return loss, self._engine.program.parameters._row_major(gradient)

    def compare_with_constant(self, final_loss: float) -> None:
        """Give the FitWarning that `fit` would, if the network is now no better than a constant."""
        compare_with_constant(self._engine, self._dataset, final_loss, 10 * self._calls, stacklevel=3)
