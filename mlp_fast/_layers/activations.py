"""Activations: functions applied to each value alone."""

import math
from typing import ClassVar

import numpy as np

from .._data.arrays import Array
from .._data.settings import check_number
from .base import BuiltIn
from .initializers import INITIALIZERS, Initializer


def sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))  # cannot overflow
    return np.where(x < 0, small, 1) / (1 + small)


def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


class Activation(BuiltIn):
    """A subclass gives the function's `value` at x, and its `slope` from x and that value."""

    name: ClassVar[str]
    _init = "he"

    def value(self, x: Array) -> Array:
        raise NotImplementedError

    def slope(self, x: Array, y: Array) -> Array:
        raise NotImplementedError

    def _forward(self, x: Array, training: bool) -> Array:
        y = self.value(x)
        if training:
            self._kept = self.slope(x, y)
        return y

    def _backward(self, dy: Array) -> Array:
        return self._multiply(dy, self._kept)

    def _initializer(self, first: bool) -> Initializer:
        """What suits the dense layer before this one, which may be the network's `first`."""
        return INITIALIZERS[self._init]


class ReLU(Activation):
    """max(x, 0)"""

    name = "relu"

    def value(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def slope(self, x: Array, y: Array) -> Array:
        return x > 0


class LeakyReLU(Activation):
    """x above 0, and `negative_slope` times x below"""

    name = "leaky_relu"
    _fixed = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = check_number("negative_slope", negative_slope)

    def value(self, x: Array) -> Array:
        return np.where(x > 0, x, self.negative_slope * x)

    def slope(self, x: Array, y: Array) -> Array:
        return np.where(x > 0, 1, x.dtype.type(self.negative_slope))


class ELU(Activation):
    """x above 0, and `alpha` (exp(x) - 1) below"""

    name = "elu"
    _fixed = ("alpha",)

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = check_number("alpha", alpha)

    def value(self, x: Array) -> Array:
        return np.where(x > 0, x, self.alpha * np.expm1(np.minimum(x, 0)))

    def slope(self, x: Array, y: Array) -> Array:
        return np.where(x > 0, 1, y + self.alpha)


class SELU(Activation):
    """An ELU scaled so that deep stacks keep mean 0 and variance 1"""

    name = "selu"
    _init = "lecun"
    _scale, _unscaled = 1.0507009873554805, ELU(1.6732632423543772)

    def value(self, x: Array) -> Array:
        return self._scale * self._unscaled.value(x)

    def slope(self, x: Array, y: Array) -> Array:
        return self._scale * self._unscaled.slope(x, y / self._scale)


class Tanh(Activation):
    """tanh(x)"""

    name = "tanh"
    _init = "glorot"

    def value(self, x: Array) -> Array:
        return np.tanh(x)

    def slope(self, x: Array, y: Array) -> Array:
        return 1 - y * y


class Sigmoid(Activation):
    """1 / (1 + exp(-x))"""

    name = "sigmoid"
    _init = "glorot"

    def value(self, x: Array) -> Array:
        return sigmoid(x)

    def slope(self, x: Array, y: Array) -> Array:
        return y * (1 - y)


class SiLU(Activation):
    """x sigmoid(x)"""

    name = "silu"

    def value(self, x: Array) -> Array:
        return x * sigmoid(x)

    def slope(self, x: Array, y: Array) -> Array:
        return sigmoid(x) + y * sigmoid(-x)


class Softplus(Activation):
    """log(1 + exp(x))"""

    name = "softplus"

    def value(self, x: Array) -> Array:
        return softplus(x)

    def slope(self, x: Array, y: Array) -> Array:
        return sigmoid(x)


class GELU(Activation):
    """x Phi(x), with the exact normal distribution function"""

    name = "gelu"

    def value(self, x: Array) -> Array:
        from scipy.special import ndtr

        return x * ndtr(x)

    def slope(self, x: Array, y: Array) -> Array:
        from scipy.special import ndtr

        near = np.clip(x, -40, 40)  # the density is 0 beyond, and the square could overflow
        return ndtr(x) + near * np.exp(-0.5 * near * near) / math.sqrt(2 * math.pi)


class Mish(Activation):
    """x tanh(softplus(x))"""

    name = "mish"

    def value(self, x: Array) -> Array:
        return x * np.tanh(softplus(x))

    def slope(self, x: Array, y: Array) -> Array:
        gate = np.tanh(softplus(x))
        return gate + x * sigmoid(x) * (1 - gate * gate)


class Sine(Activation):
    """sin(`frequency` x). The layer before it is initialised as in SIREN."""

    name = "sine"
    _fixed = ("frequency",)

    def __init__(self, frequency: float = 1.0) -> None:
        self.frequency = check_number("frequency", frequency, above=True)

    def value(self, x: Array) -> Array:
        return np.sin(self.frequency * x)

    def slope(self, x: Array, y: Array) -> Array:
        return self.frequency * np.cos(self.frequency * x)

    def _initializer(self, first: bool) -> Initializer:
        if first:
            return lambda rng, shape: rng.uniform(-1, 1, shape) / shape[1]
        return lambda rng, shape: INITIALIZERS["he"](rng, shape) / self.frequency


ACTIVATIONS: dict[str, type[Activation]] = {kind.name: kind for kind in Activation.__subclasses__()}
