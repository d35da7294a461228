"""What every optimizer has. It holds settings only: each network keeps a state of the optimizer's own making."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, ClassVar, Literal

from .._data.arrays import Array
from .._data.settings import check_choice, check_flag, check_fraction, check_number
from .._layers.packing import aligned_zeros
from .._program.tensors import Parameters, Tensor
from .._storage.pickles import Versioned

type LearningRate = float | Callable[[int], float]

SETTINGS: dict[str, Callable[[str, Any], Any]] = {
    "learning_rate": lambda name, value: value if callable(value) else check_number(name, value),
    "clip_norm": lambda name, value: None if value is None else check_number(name, value, above=True),
    "epsilon": lambda name, value: check_number(name, value, 1e-30),
    "nesterov": lambda name, value: bool(value),
    "lazy": check_flag,
    "average": lambda name, value: None if value is None else check_number(name, value, 0, 1, above=True),
    **dict.fromkeys(("l1", "l2", "weight_decay"), check_number),
    **dict.fromkeys(("beta1", "beta2", "rho"), lambda name, value: check_number(name, value, 0, 1)),
    "momentum": check_fraction,
    "convention": lambda name, value: check_choice(name, value, {"pytorch": value, "sklearn": value}),
}


@dataclass(eq=False, repr=False)
class Optimizer(Versioned):
    """The base of all optimizers.

    For your own, subclass it and write `update`, which sees flat vectors. To treat a matrix as a matrix, write
    `initial_state` and `update_tensors` instead. A setting that you change takes effect from the next epoch.

    Parameters
    ----------
    learning_rate : float, Schedule or callable, default 1e-3
        A plain function gets the epoch: 0, 1, 2 and so on.
    l1, l2 : float, default 0
        Add ``l1 * abs(w) + l2 * w**2 / 2`` to the training loss, for the weights of dense layers and embeddings.
    weight_decay : float, default 0
        Shrink those weights by this times the learning rate, at each step.
    clip_norm : float, optional
        Scale the whole gradient down to this norm at most, before the penalties.
    convention : {"pytorch", "sklearn"}, default "pytorch"
        With "sklearn", a batch's summed loss and the penalties are divided by the batch's total weight, SGD's
        velocity includes the learning rate, and Adam's epsilon is added before the bias correction.
    lazy : bool, default False
        On sparse input, leave the first layer's weights, their moments and their penalties alone for each input that is
        zero throughout the batch. A step's time then follows its non-zeros, and not the number of inputs.
    average : float, optional
        The decay, for each step, of a moving average of the parameters, such as 0.999. It is then what the network
        holds, and so what is validated, predicted with and exported. Embeddings and lazy layers are not averaged.

    Attributes
    ----------
    n_moments : int
        Set it in your class: how many arrays like the parameters `update` needs. They start as zeros.

    Examples
    --------
    >>> import numpy as np, mlp_fast as nn
    >>> class SignDescent(nn.Optimizer):
    ...     def update(self, parameters, gradient, moments, rate, step):
    ...         parameters -= rate * np.sign(gradient)
    >>> net = nn.Network([nn.Dense(1, 1, init="zeros")])
    >>> history = net.fit([[1]], [5], optimizer=SignDescent(0.5), epochs=1)
    >>> net.get_parameters()
    array([0.5, 0.5], dtype=float32)
    """

    learning_rate: LearningRate = 1e-3
    _: KW_ONLY
    l1: float = 0.0
    l2: float = 0.0
    weight_decay: float = 0.0
    clip_norm: float | None = None
    convention: Literal["pytorch", "sklearn"] = "pytorch"
    lazy: bool = field(default=False, repr=False)
    average: float | None = field(default=None, repr=False)

    n_moments: ClassVar[int] = 0
    _checks: ClassVar[dict[str, Callable[[str, Any], Any]]] = SETTINGS

    def update(self, parameters: Array, gradient: Array, moments: Sequence[Array], rate: float, step: int) -> None:
        """Take one step on a run of the flat parameters, in place.

        Parameters
        ----------
        parameters, gradient : ndarray of shape (size,)
            The gradient is clipped and has the penalties. It may be overwritten.
        moments : sequence of ndarray of shape (size,)
            The same run of each of the `n_moments` arrays.
        rate : float
            This step's learning rate.
        step : int
            Counts from 1.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define update(parameters, gradient, moments, rate, step)"
        )

    def initial_state(self, parameters: Parameters) -> dict[str, Array]:
        """Lay out what the optimizer remembers of one network, which keeps and saves it.

        Parameters
        ----------
        parameters : Parameters
            All of the network's tensors, frozen or not.

        Returns
        -------
        dict of str to ndarray
            Arrays of real numbers, of any shapes, which may change. They share no memory. By default, `n_moments`
            flat vectors of zeros.
        """
        return {name: aligned_zeros(parameters.values.size, parameters.values.dtype) for name in self._moment_names()}

    def update_tensors(self, parameters: Parameters, state: dict[str, Array], rate: float, step: int) -> None:
        """Take one step, by changing each tensor's `values` in place. By default it calls `update`.

        Parameters
        ----------
        parameters : Parameters
            The tensors that are not frozen. Each one's `gradient` is clipped and has the penalties. If you write this
            method, you get embeddings whole, and `lazy` has no effect.
        state : dict of str to ndarray
            What `initial_state` returned, to be changed.
        rate : float
            This step's learning rate.
        step : int
            Counts from 1.
        """
        moments = [state[name] for name in self._moment_names()]
        for run in parameters.runs:
            self.update(parameters.values[run], parameters.gradient[run], [each[run] for each in moments], rate, step)

    def _updates_rows_apart(self, table: Tensor) -> bool:
        """Whether it can update any rows of this tensor without the others."""
        kind = type(self)
        return kind.update_tensors is Optimizer.update_tensors and kind.initial_state is Optimizer.initial_state

    def _moment_names(self) -> list[str]:
        return [f"moments.{index}" for index in range(self.n_moments)]

    def _kernel_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("l1", "l2", "weight_decay", "clip_norm", "convention", "lazy")}

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, self._checks[name](name, value) if name in self._checks else value)
        if name in ("lazy", "average") and not value:  # a checkpoint knows an optimizer by its attributes or its repr
            del vars(self)[name]

    def __repr__(self) -> str:
        shown = (each.name for each in fields(self) if each.repr or getattr(self, each.name) != each.default)
        return f"{type(self).__qualname__}({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"
