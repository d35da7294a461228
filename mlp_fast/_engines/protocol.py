"""What a network asks of an engine."""

from collections.abc import Callable
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import DTypeLike

from .._data.arrays import Array, Rows
from .._data.dataset import Dataset
from .._optimizers.inverse_hessian import Products
from .._optimizers.state import TrainingState
from .._program.ops import Op, Program
from .._program.plans import Plan

type Method = Literal["forward", "finite_forward", "predict", "predict_proba"]
type Outside = Callable[[Array], Array]  # from a batch's scores to the gradient at them
NO_SHORTCUTS: dict[str, Callable[[object], Array | None]] = dict.fromkeys(
    ("forward", "predict", "predict_proba"), lambda x: None
)
NO_STEP: Callable[..., float | None] = lambda *arguments: None  # noqa: E731


class Engine(Protocol):
    """Only `shortcuts`, `outputs` and `step` take input that has not been checked."""

    program: Program
    # Each gives a method's result for a plain array in one native call, and None for whatever needs Python's checks.
    shortcuts: dict[str, Callable[[object], Array | None]]
    # The same for `checked_step`, from (x, y, weights, whether y is the outside gradient, rate).
    step: Callable[..., float | None]
    bfloat16: bool  # whether products are in it

    def __init__(self, program: Program) -> None: ...

    @property
    def products(self) -> Products:
        """For BFGS."""

    def configure(self, threads: int, bfloat16: bool) -> None:
        """`threads` is an upper limit, or 0."""

    def predict(self, x: Rows, method: Method) -> Array | None:
        """The same for sparse rows too. None also means a value that is not finite."""

    def outputs(self, x: object, checked: bool) -> list[Array] | None:
        """Each layer's output. Unless `x` has been `checked`, None where a shortcut gives that."""

    def scores(self, x: Rows) -> Array:
        """The last layer's output, finite or not."""

    def mean_loss(self, dataset: Dataset) -> float: ...

    def loss_and_gradient(self, dataset: Dataset, shown: bool = True) -> tuple[float, Array]:
        """As in a prediction: nothing is dropped. If it is `shown`, the layers' `gradients` then hold it too."""

    def input_gradient(self, x: Array, dy: Array) -> Array: ...

    def train(self, dataset: Dataset, batch: int, rates: Array, state: TrainingState, norms: Array | None) -> Array:
        """Take one step for each batch, stopping at a loss that is not finite. Returns losses and penalties as rows.

        Each op's gradient norms are added to `norms`. A penalty may be NaN to say that an update has overflowed.
        """

    def checked_step(self, batch: Dataset, outside: Array | Outside | None, rate: float, state: TrainingState) -> float:
        """One step. Returns the loss with the penalty: infinite if it made no update, and NaN if that overflowed."""

    def permutation(self, rng: np.random.Generator, rows: int) -> Array:
        """That of ``rng.permutation``."""

    def is_finite(self, values: Array) -> bool:
        """For a contiguous array of the network's dtype."""

    def take_rows(self, matrix: Array, rows: Array) -> Array:
        """``matrix[rows]``, for one of the network's dtype."""

    def column_map(self, terms: Array, dtype: DTypeLike) -> Callable[[Any], Array | None]:
        """x -> (x - terms[0]) * terms[1] + terms[2], computed in float64, and then given `dtype` and C order.

        It takes any float64 rows of that width. Where there are shortcuts it takes anything, and may return None.
        """

    def route(self, op: Op) -> str:
        """How it runs, in a few words."""

    def plan(self, work: Callable[[], object]) -> Plan:
        """What this engine does while `work` calls it. Nothing else may use it meanwhile."""
