"""Optimizers. They hold settings only; the network keeps their moments and their count of steps."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, TypeAlias

from .._data.arrays import Array
from .._data.settings import check_choice, check_fraction, check_number
from .._storage.pickles import Versioned

LearningRate: TypeAlias = float | Callable[[int], float]

_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "learning_rate": lambda name, value: value if callable(value) else check_number(name, value),
    "clip_norm": lambda name, value: None if value is None else check_number(name, value, above=True),
    "epsilon": lambda name, value: check_number(name, value, 1e-30),
    "nesterov": lambda name, value: bool(value),
    **dict.fromkeys(("l1", "l2", "weight_decay"), check_number),
    **dict.fromkeys(("beta1", "beta2", "rho"), lambda name, value: check_number(name, value, 0, 1)),
    "momentum": check_fraction,
    "convention": lambda name, value: check_choice(name, value, {"pytorch": value, "sklearn": value}),
}


@dataclass(eq=False)
class Optimizer(Versioned):
    """The base of all optimizers. For your own, subclass it, write `update`, and set `n_moments`.

    `learning_rate` is a number, a schedule, or a function of the epoch (0, 1, 2, ...).
    `clip_norm` scales the whole gradient down to that norm at most. After it, the weights of dense
    layers (not biases or normalisations) get the penalties `l1` |w| and `l2` w^2 / 2, which count
    towards the training loss, and shrink by `weight_decay` times the learning rate.
    A setting changed later takes effect from the next epoch.

    `convention="sklearn"` follows scikit-learn where it differs from PyTorch: a batch's summed loss
    and the penalties are divided by the batch's total weight, SGD's velocity includes the learning
    rate, and Adam's epsilon is added before the bias correction.
    """

    learning_rate: LearningRate = 1e-3
    _: KW_ONLY
    l1: float = 0.0
    l2: float = 0.0
    weight_decay: float = 0.0
    clip_norm: float | None = None
    convention: str = "pytorch"

    n_moments: ClassVar[int] = 0
    """How many arrays like the parameters `update` needs. They start as zeros."""

    def update(self, parameters: Array, gradient: Array, moments: Sequence[Array], rate: float, step: int) -> None:
        """Change flat `parameters` and `moments` in place. `gradient` may be overwritten; `step` counts from 1."""
        raise NotImplementedError(
            f"{type(self).__name__} must define update(parameters, gradient, moments, rate, step)"
        )

    def _kernel_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("l1", "l2", "weight_decay", "clip_norm", "convention")}

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, _CHECKS[name](name, value) if name in _CHECKS else value)
