"""The built-in layers with kernels in place of their NumPy arithmetic, for use one at a time."""

from functools import cached_property
from typing import Any

import numpy as np

from .._data.arrays import Array, Rows
from .._layers import activations, dense, dropout, normalization, piecewise
from .._layers.base import PADDING, BuiltIn, Weighted
from . import native, stages


class _Weighted(Weighted):
    """Runs as a network of one stage."""

    @cached_property
    def _model(self) -> Any:
        described = stages.describe([self], [self.inputs, self.outputs], [0])[0]
        return native.kernels(self.dtype).Model(described, self._flat[0], self.weight.size + self.bias.size)

    def _forward(self, x: Rows, training: bool) -> Array:
        if not isinstance(x, np.ndarray):
            return super()._forward(x, training)
        if training:
            self._kept = x
        self._model.threads, self._model.bfloat16 = self._threads, self._bfloat16
        return self._model.predict(x, 0, False)

    def _backward(self, dy: Array) -> Array:
        if not isinstance(self._kept, np.ndarray):
            return super()._backward(dy)
        dx = np.empty_like(self._kept)
        self._run_backward(dy, dx)
        return dx

    def _run_backward(self, dy: Array, dx: Array | None) -> None:
        if len(dy):
            given = stages.given_gradient(self.outputs, self.dtype)
            self._model.gradient((self._kept, dy, None, None), given, (True,), self._flat[1], dx, None)
        else:
            self._flat[1][: self.weight.size + self.bias.size] = 0


class Dense(_Weighted, dense.Dense):
    __doc__ = dense.Dense.__doc__

    def _set_gradients(self, dy: Array) -> None:
        if isinstance(self._kept, np.ndarray):
            self._run_backward(dy, None)
        else:
            super()._set_gradients(dy)


class LayerNorm(_Weighted, normalization.LayerNorm):
    __doc__ = normalization.LayerNorm.__doc__


class PiecewiseLinear(_Weighted, piecewise.PiecewiseLinear):
    __doc__ = piecewise.PiecewiseLinear.__doc__


class BatchNorm(normalization.BatchNorm):
    __doc__ = normalization.BatchNorm.__doc__

    def _forward_by_batch(self, x: Array) -> tuple[Array, Array]:
        statistics = np.empty((3, self.width), x.dtype)
        return self._run(x, None, statistics), statistics

    def _backward(self, dy: Array) -> Array:
        x, statistics, by_batch = self._kept
        return self._run(x, dy, statistics) if by_batch else super()._backward(dy)

    def _run(self, x: Array, dy: Array | None, statistics: Array) -> Array:
        parameters, gradient, _ = self._flat
        return native.kernels(x.dtype).batch_norm(x, dy, parameters, self.epsilon, statistics, gradient, self._threads)


class _Elementwise(BuiltIn):
    def _multiply(self, left: Array, right: Array) -> Array:
        if type(self) not in WITH_KERNELS:  # a subclass's slope need only broadcast
            return super()._multiply(left, right)
        return native.kernels(left.dtype).multiply_arrays(left, right, self._threads)


class Dropout(_Elementwise, dropout.Dropout):
    __doc__ = dropout.Dropout.__doc__

    def _mask(self, x: Array) -> Array:
        if not x.size:
            return super()._mask(x)
        described = stages.describe([self], [x.shape[1]] * 2, [0])[0]
        model = native.kernels(x.dtype).Model(described, np.zeros(PADDING, x.dtype), 0)
        model.threads = self._threads
        return model.predict(np.ones_like(x), 0, False, self.step)


class _Activation(_Elementwise, activations.Activation):
    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__bases__[-1].__doc__

    def _forward(self, x: Array, training: bool) -> Array:
        if type(self) not in WITH_KERNELS:  # a subclass may have changed the function
            return super()._forward(x, training)
        y, slope = np.empty_like(x), np.empty_like(x) if training else None
        native.kernels(x.dtype).activate_array(self.name, stages.activation_setting(self), x, y, slope, self._threads)
        if training:
            self._kept = slope
        return y


class ReLU(_Activation, activations.ReLU): ...


class LeakyReLU(_Activation, activations.LeakyReLU): ...


class ELU(_Activation, activations.ELU): ...


class SELU(_Activation, activations.SELU): ...


class Tanh(_Activation, activations.Tanh): ...


class Sigmoid(_Activation, activations.Sigmoid): ...


class SiLU(_Activation, activations.SiLU): ...


class Softplus(_Activation, activations.Softplus): ...


class GELU(_Activation, activations.GELU): ...


class Mish(_Activation, activations.Mish): ...


class Sine(_Activation, activations.Sine): ...


WITH_KERNELS: frozenset[type[BuiltIn]] = frozenset(
    {Dense, LayerNorm, BatchNorm, PiecewiseLinear, Dropout, *_Activation.__subclasses__()}
)
# Exact types, so that a subclass's override is never skipped.
FUSABLE = {each for kind in WITH_KERNELS for each in (kind, kind.__bases__[-1])}
