"""SOAP: Adam in the eigenbases of each weight's gradients."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._data.arrays import Array
from .._data.settings import check_integer
from .._program.tensors import Parameters, Tensor
from .adaptive import Adam
from .base import SETTINGS, LearningRate
from .blas import one_blas_thread
from .rotations import Rotation, Side, rotated

STATISTICS_EVERY, STATISTICS_DECAY = 8, 0.7
SIDES = ("left", "right")


@dataclass(eq=False, repr=False)
class SOAP(Adam):
    """AdamW in a basis that decorrelates the rows and the columns of each dense layer's gradient.

    A step costs more than one of Adam, and gets further. Biases, embeddings and all other parameters get plain AdamW.
    The method is that of Vyas and others (arXiv 2409.11321).

    Parameters
    ----------
    learning_rate : float, Schedule or callable, default 3e-3
        As for `Optimizer`. Under a schedule that warms up and decays, 0.02 is a good start.
    beta1, beta2 : float, default 0.9 and 0.95
        The decays of the mean and of the mean square.
    epsilon : float, default 1e-8
        Is added to the root.
    weight_decay : float, default 0.01
        As for `Optimizer`.
    max_width : int, default 256
        A layer's inputs, or its outputs, are not rotated if they are more than this. Nor is a first layer of over 3,072
        inputs.
    refresh : int, default 128
        The steps between new bases. The first come sooner.
    l1, l2, clip_norm, convention, lazy, average : optional
        As for `Optimizer`, but `lazy` has no effect on a layer that is rotated.

    Examples
    --------
    >>> import numpy as np, mlp_fast as nn
    >>> x = np.random.default_rng(0).normal(size=(4000, 2))
    >>> net = nn.Network.from_sizes([2, 32, 32, 1], "silu", seed=0)
    >>> history = net.fit(x, x[:, 0] * x[:, 1], optimizer=nn.SOAP(nn.CosineDecay(0.02, 20, warmup=2)), epochs=20)
    >>> history.loss[-1] < 1e-4
    True
    """

    learning_rate: LearningRate = 3e-3
    beta1: float = 0.9
    beta2: float = 0.95
    _: KW_ONLY
    weight_decay: float = 0.01
    max_width: int = 256
    refresh: int = 128

    _checks = SETTINGS | dict.fromkeys(("max_width", "refresh"), check_integer)

    def update_tensors(self, parameters: Parameters, state: dict[str, Array], rate: float, step: int) -> None:
        rotations, moments = self._rotations(parameters, state), [state[name] for name in self._moment_names()]
        others = (each for each in parameters if not any(each is rotation.weight for rotation in rotations))
        super().update_tensors(Parameters(others, parameters.values, parameters.gradient), state, rate, step)
        with one_blas_thread():
            for weight, left, right in rotations:
                gradient = weight._within(parameters.gradient)
                for side, factor in ((left, gradient), (right, gradient.T)):
                    if side and step % STATISTICS_EVERY == 0:
                        side.statistics[:] = STATISTICS_DECAY * side.statistics + factor @ factor.T
                bases, change = [side and side.basis for side in (left, right)], np.zeros_like(gradient)
                self.update(change, rotated(gradient, *bases), list(map(weight._within, moments)), rate, step)
                weight.values[:] += rotated(change, *(None if each is None else each.T for each in bases))
        if self._steps_to_refresh(step - 1) == 1:
            self._refresh(parameters, state)

    def _rotated_sides(self, tensor: Tensor) -> dict[str, int]:
        if tensor.role != "weight" or tensor.values.ndim != 2 or not tensor.values.flags.c_contiguous:
            return {}
        return {side: width for side, width in zip(SIDES, tensor.shape, strict=True) if 1 < width <= self.max_width}

    def _side(self, weight: Tensor, side: str, state: dict[str, Array]) -> Side | None:
        """Its arrays come and go as `max_width` has it."""
        names, width = [f"{weight.name}.{side}.{each}" for each in Side._fields], self._rotated_sides(weight).get(side)
        if width and names[0] not in state:
            identity = np.eye(width, dtype=weight.values.dtype)
            state.update(zip(names, (0 * identity, identity), strict=True))
        elif not width and names[0] in state:
            del state[names[0]], state[names[1]]
            weight._within(state[self._moment_names()[0]])[:] = 0  # it pointed along the old basis
        return Side(*(state[name] for name in names)) if width else None

    def _rotations(self, parameters: Parameters, state: dict[str, Array]) -> list[Rotation]:
        weights = (each for each in parameters if each.role == "weight")
        found = (Rotation(each, *(self._side(each, side, state) for side in SIDES)) for each in weights)
        return [each for each in found if each.left or each.right]

    def _steps_to_refresh(self, done: int) -> int:
        """Gradients change fastest at first, so the intervals start short and triple."""
        due = STATISTICS_EVERY
        while due <= done and 2 * due < self.refresh:
            due *= 3
        return due - done if due > done else self.refresh - (done - due) % self.refresh

    def _refresh(self, parameters: Parameters, state: dict[str, Array]) -> None:
        with one_blas_thread(), np.errstate(all="ignore"):  # the fit itself reports an overflow
            for rotation in self._rotations(parameters, state):
                rotation.refresh(*(state[name] for name in self._moment_names()))

    def _updates_rows_apart(self, table: Tensor) -> bool:
        return type(self) is SOAP and not self._rotated_sides(table)

    def _kernel_settings(self) -> dict[str, Any]:
        return super()._kernel_settings() | {"statistics_every": STATISTICS_EVERY, "statistics_decay": STATISTICS_DECAY}
