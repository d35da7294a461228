"""The loss on known derivatives, in NumPy. docs/mathematics.md derives it."""

from collections import defaultdict
from typing import Any

import numpy as np

from .._data.arrays import Array
from .._data.dataset import Dataset
from .._layers.activations import Activation
from .._layers.built_in import is_built_in
from .._layers.dense import Dense
from .._layers.residual import Residual
from .._program.ops import Program


def refuse_rough_layers(program: Program) -> None:
    for path, layer in program.layers.items():
        smooth = isinstance(layer, Dense | Residual) or (isinstance(layer, Activation) and layer._is_smooth)
        if not (smooth and is_built_in(layer)):
            raise ValueError(
                f"jacobians cannot be fitted through {path}, {layer!r}: only through built-in Dense and Residual "
                "layers and smooth activations, such as Tanh, SiLU or GELU"
            )


def _forward(program: Program, x: Array) -> list[Array]:
    """Each buffer as (rows, 1 + inputs, width): its values, and then their derivative by each input."""
    rows, inputs = x.shape
    buffers = [np.concatenate([x[:, None], np.broadcast_to(np.eye(inputs, dtype=x.dtype), (rows, inputs, inputs))], 1)]
    for op in program.ops:
        layer, source = op.layer, buffers[op.sources[0].number]
        if isinstance(layer, Dense):
            target = source @ layer.weight.T
            target[:, 0] += layer.bias if layer.has_bias else 0
        elif isinstance(layer, Activation):
            value = layer.value(source[:, :1])
            target = np.concatenate([value, layer.slope(source[:, :1], value) * source[:, 1:]], 1)
        else:
            target = source + buffers[op.sources[1].number] if len(op.sources) == 2 else source
        buffers.append(target)
    return buffers


def add_derivative_loss(program: Program, batch: Dataset) -> float:
    """Its mean over a gathered batch. Its gradient is added to the flat one."""
    assert batch.jacobians is not None
    buffers = _forward(program, np.asarray(batch.x, program.dtype))
    found = buffers[-1][:, 1:]
    known = batch.jacobians.reshape(batch.size, program.widths[-1], -1).swapaxes(1, 2)
    error = np.where(np.isnan(known), 0, found - known)
    slope = error * (batch.jacobian_weight / batch.size)
    if batch.weights is not None:
        slope *= batch.weights.reshape(batch.size, 1, -1)
    deltas: dict[int, Any] = defaultdict(int, {len(program.ops): np.pad(slope, ((0, 0), (1, 0), (0, 0)))})
    for op in reversed(program.ops):
        layer, source, delta = op.layer, buffers[op.sources[0].number], deltas.pop(op.target.number)
        if isinstance(layer, Dense):
            gradients = {name: each._within(program.parameters.gradient) for name, each in op.tensors.items()}
            gradients["weight"] += np.tensordot(delta, source, ((0, 1), (0, 1)))
            if layer.has_bias:
                gradients["bias"] += delta[:, 0].sum(axis=0)
            delta = delta @ layer.weight
        elif isinstance(layer, Activation):
            at = source[:, 0], buffers[op.target.number][:, 0]
            extra = layer._curvature(*at) * (delta[:, 1:] * source[:, 1:]).sum(axis=1)
            delta = delta * layer.slope(*at)[:, None]
            delta[:, 0] += extra
        for each in op.sources:
            deltas[each.number] = deltas[each.number] + delta
    return 0.5 * float((error * slope).sum(dtype=np.float64))
