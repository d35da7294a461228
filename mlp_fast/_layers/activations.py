"""Activations: functions applied to each value alone."""

import math

import numpy as np

from .._data.arrays import Array
from .._data.settings import check_number
from .._program.ops import Graph, Op, OpType
from .built_in import BuiltIn
from .initializers import INITIALIZERS, Initializer

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))  # cannot overflow
    return np.where(x < 0, small, 1) / (1 + small)


def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def normal_density(x: Array) -> Array:
    near = np.clip(x, -40, 40)  # it is 0 beyond, and the square could overflow
    return np.exp(-0.5 * near * near) / math.sqrt(2 * math.pi)


# ONNX Runtime has no float64 kernels for Elu, Selu, Softplus, LeakyRelu or Erf, so those are spelled out.


def _onnx_elu(g: Graph, x: str, alpha: float) -> str:
    return g("Add", g("Relu", x), g("Mul", g("Sub", g("Exp", g("Min", x, 0.0)), 1.0), alpha))


def _onnx_softplus(g: Graph, op: Op, x: str) -> str:
    return g("Add", g("Relu", x), g("Log", g("Add", g("Exp", g("Neg", g("Abs", x))), 1.0)))


def _onnx_gelu(g: Graph, op: Op, x: str) -> str:
    erf = g.cast(g("Erf", g.cast(g("Div", x, math.sqrt(2)), np.float32)), g.dtype)
    return g("Mul", g("Mul", x, 0.5), g("Add", erf, 1.0))


class Activation(BuiltIn):
    """A subclass gives the function's `value` and its `slope`. Its op has the name by which users choose it."""

    _init = "he"

    def value(self, x: Array) -> Array:
        """The function, in NumPy.

        Parameters
        ----------
        x : ndarray
            Of any shape.

        Returns
        -------
        ndarray
            Of the same shape.
        """
        raise NotImplementedError

    def slope(self, x: Array, y: Array) -> Array:
        """Its derivative, in NumPy.

        Parameters
        ----------
        x, y : ndarray
            Some points, and the function's `value` at them.

        Returns
        -------
        ndarray
            Of the same shape.
        """
        raise NotImplementedError

    def _curvature(self, x: Array, y: Array) -> Array:
        """The second derivative, of an activation whose slope has no jump."""
        raise NotImplementedError

    @property
    def _is_smooth(self) -> bool:
        return type(self)._curvature is not Activation._curvature

    def _forward(self, x: Array, training: bool) -> Array:
        y = self.value(x)
        if training:
            self._kept = self.slope(x, y)
        return y

    def _backward(self, dy: Array) -> Array:
        return dy * self._kept

    def _initializer(self, first: bool) -> Initializer:
        """What suits the dense layer before this one, which may be the network's `first`."""
        return INITIALIZERS[self._init]


class ReLU(Activation):
    """max(x, 0).

    Its name is "relu". A Dense layer before it is initialised by "he".

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.ReLU().forward([-1.0, 2.0]).round(2)
    array([0., 2.])
    """

    _op = OpType("relu", onnx=lambda g, op, x: g("Relu", x), pytorch="ReLU")

    def value(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def slope(self, x: Array, y: Array) -> Array:
        return x > 0


class LeakyReLU(Activation):
    """x above 0, and `negative_slope` times x below.

    Its name is "leaky_relu". A Dense layer before it is initialised by "he".

    Parameters
    ----------
    negative_slope : float, default 0.01
        At least 0.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.LeakyReLU(0.1).forward([-1.0, 2.0]).round(2)
    array([-0.1,  2. ])
    """

    _op = OpType(
        "leaky_relu",
        onnx=lambda g, op, x: g("Where", g("Greater", x, 0.0), x, g("Mul", x, op.settings["negative_slope"])),
        settings=("negative_slope",),
        pytorch="LeakyReLU",
        pytorch_arguments=(("negative_slope", "negative_slope"),),
    )
    _fixed = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = check_number("negative_slope", negative_slope)

    def value(self, x: Array) -> Array:
        return np.where(x > 0, x, self.negative_slope * x)

    def slope(self, x: Array, y: Array) -> Array:
        return np.where(x > 0, 1, x.dtype.type(self.negative_slope))


class ELU(Activation):
    """x above 0, and `alpha` (exp(x) - 1) below.

    Its name is "elu". A Dense layer before it is initialised by "he".

    Parameters
    ----------
    alpha : float, default 1
        At least 0.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.ELU().forward([-1.0, 2.0]).round(2)
    array([-0.63,  2.  ])
    """

    _op = OpType(
        "elu",
        onnx=lambda g, op, x: _onnx_elu(g, x, op.settings["alpha"]),
        settings=("alpha",),
        pytorch="ELU",
        pytorch_arguments=(("alpha", "alpha"),),
    )
    _fixed = ("alpha",)

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = check_number("alpha", alpha)

    def value(self, x: Array) -> Array:
        return np.where(x > 0, x, self.alpha * np.expm1(np.minimum(x, 0)))

    def slope(self, x: Array, y: Array) -> Array:
        return np.where(x > 0, 1, y + self.alpha)

    def _curvature(self, x: Array, y: Array) -> Array:
        return np.where(x > 0, 0, y + self.alpha)

    @property
    def _is_smooth(self) -> bool:
        return self.alpha == 1


class SELU(Activation):
    """An ELU scaled so that deep stacks keep mean 0 and variance 1.

    Its name is "selu". A Dense layer before it is initialised by "lecun".

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.SELU().forward([-1.0, 2.0]).round(2)
    array([-1.11,  2.1 ])
    """

    _op = OpType("selu", onnx=lambda g, op, x: g("Mul", _onnx_elu(g, x, SELU_ALPHA), SELU_SCALE), pytorch="SELU")
    _init = "lecun"
    _unscaled = ELU(SELU_ALPHA)

    def value(self, x: Array) -> Array:
        return SELU_SCALE * self._unscaled.value(x)

    def slope(self, x: Array, y: Array) -> Array:
        return SELU_SCALE * self._unscaled.slope(x, y / SELU_SCALE)


class Tanh(Activation):
    """tanh(x).

    Its name is "tanh". A Dense layer before it is initialised by "glorot".

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.Tanh().forward([-1.0, 2.0]).round(2)
    array([-0.76,  0.96])
    """

    _op = OpType("tanh", onnx=lambda g, op, x: g("Tanh", x), pytorch="Tanh")
    _init = "glorot"

    def value(self, x: Array) -> Array:
        return np.tanh(x)

    def slope(self, x: Array, y: Array) -> Array:
        return 1 - y * y

    def _curvature(self, x: Array, y: Array) -> Array:
        return -2 * y * (1 - y * y)


class Sigmoid(Activation):
    """1 / (1 + exp(-x)).

    Its name is "sigmoid". A Dense layer before it is initialised by "glorot".

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.Sigmoid().forward([-1.0, 2.0]).round(2)
    array([0.27, 0.88])
    """

    _op = OpType("sigmoid", onnx=lambda g, op, x: g.sigmoid(x), pytorch="Sigmoid")
    _init = "glorot"

    def value(self, x: Array) -> Array:
        return sigmoid(x)

    def slope(self, x: Array, y: Array) -> Array:
        return y * (1 - y)

    def _curvature(self, x: Array, y: Array) -> Array:
        return y * (1 - y) * (1 - 2 * y)


class SiLU(Activation):
    """x sigmoid(x).

    Its name is "silu". A Dense layer before it is initialised by "he".

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.SiLU().forward([-1.0, 2.0]).round(2)
    array([-0.27,  1.76])
    """

    _op = OpType("silu", onnx=lambda g, op, x: g("Mul", x, g.sigmoid(x)), pytorch="SiLU")

    def value(self, x: Array) -> Array:
        return x * sigmoid(x)

    def slope(self, x: Array, y: Array) -> Array:
        return sigmoid(x) + y * sigmoid(-x)

    def _curvature(self, x: Array, y: Array) -> Array:
        return sigmoid(x) * sigmoid(-x) * (2 + x - 2 * y)


class Softplus(Activation):
    """log(1 + exp(x)).

    Its name is "softplus". A Dense layer before it is initialised by "he".

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.Softplus().forward([-1.0, 2.0]).round(2)
    array([0.31, 2.13])
    """

    _op = OpType("softplus", onnx=_onnx_softplus, pytorch="Softplus")

    def value(self, x: Array) -> Array:
        return softplus(x)

    def slope(self, x: Array, y: Array) -> Array:
        return sigmoid(x)

    def _curvature(self, x: Array, y: Array) -> Array:
        return sigmoid(x) * sigmoid(-x)


class GELU(Activation):
    """x Phi(x), with the exact normal distribution function.

    Its name is "gelu". A Dense layer before it is initialised by "he".

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.GELU().forward([-1.0, 2.0]).round(2)
    array([-0.16,  1.95])
    """

    _op = OpType("gelu", onnx=_onnx_gelu, pytorch="GELU")

    def value(self, x: Array) -> Array:
        from scipy.special import ndtr

        return x * ndtr(x)

    def slope(self, x: Array, y: Array) -> Array:
        from scipy.special import ndtr

        return ndtr(x) + x * normal_density(x)

    def _curvature(self, x: Array, y: Array) -> Array:
        density = normal_density(x)
        return 2 * density - x * density * x


class Mish(Activation):
    """x tanh(softplus(x)).

    Its name is "mish". A Dense layer before it is initialised by "he".

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.Mish().forward([-1.0, 2.0]).round(2)
    array([-0.3 ,  1.94])
    """

    _op = OpType("mish", onnx=lambda g, op, x: g("Mul", x, g("Tanh", _onnx_softplus(g, op, x))), pytorch="Mish")

    def value(self, x: Array) -> Array:
        return x * np.tanh(softplus(x))

    def slope(self, x: Array, y: Array) -> Array:
        gate = np.tanh(softplus(x))
        return gate + x * sigmoid(x) * (1 - gate * gate)

    def _curvature(self, x: Array, y: Array) -> Array:
        gate, rise = np.tanh(softplus(x)), sigmoid(x)
        return (1 - gate * gate) * rise * (2 + x * (1 - rise * (1 + 2 * gate)))


class Sine(Activation):
    """sin(`frequency` x).

    Its name is "sine". A Dense layer before it is initialised as in SIREN.

    Parameters
    ----------
    frequency : float, default 1
        Above 0.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.Sine(2).forward([-1.0, 2.0]).round(2)
    array([-0.91, -0.76])
    """

    _op = OpType("sine", onnx=lambda g, op, x: g("Sin", g("Mul", x, op.settings["frequency"])), settings=("frequency",))
    _fixed = ("frequency",)

    def __init__(self, frequency: float = 1.0) -> None:
        self.frequency = check_number("frequency", frequency, above=True)

    def value(self, x: Array) -> Array:
        return np.sin(self.frequency * x)

    def slope(self, x: Array, y: Array) -> Array:
        return self.frequency * np.cos(self.frequency * x)

    def _curvature(self, x: Array, y: Array) -> Array:
        return -(self.frequency**2) * y

    def _initializer(self, first: bool) -> Initializer:
        if first:
            return lambda rng, shape: rng.uniform(-1, 1, shape) / shape[1]
        return lambda rng, shape: INITIALIZERS["he"](rng, shape) / self.frequency


ACTIVATIONS: dict[str, type[Activation]] = {kind._op.name: kind for kind in Activation.__subclasses__()}
