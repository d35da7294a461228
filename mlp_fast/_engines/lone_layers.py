"""The layers of the compiled front door. Called on their own, they run kernels in place of their NumPy arithmetic."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from .._data.arrays import Array, Rows
from .._layers.activations import Activation
from .._layers.batch_norm import BatchNorm
from .._layers.built_in import LAYERS, BuiltIn, Pullback, is_built_in
from .._layers.dropout import Dropout
from .._layers.packing import pack
from .._program.ops import Buffer, Builder
from . import native
from .compiled_segments import bind, differentiate

Result: TypeAlias = tuple[Array, Pullback | None] | None


def _as_program(layer: BuiltIn, x: Rows, training: bool) -> Result:
    """Any op can be a program of its own."""
    if not isinstance(x, np.ndarray) or not x.shape[1]:
        return None
    programs, key = vars(layer).setdefault("_lone_programs", {}), (x.shape[1], x.dtype)
    if key not in programs:
        builder, width = Builder(), getattr(layer, "outputs", x.shape[1])
        builder.add(layer._op, layer, (Buffer(0, x.shape[1]),), width, layer._op_settings())
        flat = layer._flat_placement[0] if layer.parameters else pack([], x.dtype)
        programs[key] = bind(builder.ops, flat)
    program, gradient = programs[key]
    program.threads, program.bfloat16 = layer._threads, layer._bfloat16
    if not training:
        return program.predict(x, checked=False), None
    step = None
    if isinstance(layer, Dropout):
        step, layer.step = layer.step, layer.step + 1
    return differentiate(program, gradient, x, bytes([bool(layer.parameters)]), step, True)


def _dropout(layer: Dropout, x: Array, training: bool) -> Result:
    return _as_program(layer, x, training) if training else None


def _activation(layer: Activation, x: Array, training: bool) -> Result:
    """Straight on the flat array, with no change of layout."""
    if not is_built_in(layer):  # a subclass may have changed the function
        return None
    kernels, setting = native.kernels(x.dtype), next(iter(layer._op_settings().values()), 0)
    y, slope = np.empty_like(x), np.empty_like(x) if training else None
    kernels.activate_array(layer._op.name, setting, x, y, slope, layer._threads)
    return y, None if slope is None else partial(kernels.multiply_arrays, slope, threads=layer._threads)


def _batch_norm(layer: BatchNorm, x: Array, training: bool) -> Result:
    if not layer._uses_batch(x, training):
        return None
    (flat, offset), statistics = layer._flat_placement, np.empty((3, layer.width), x.dtype)
    arrays = flat.memory[offset:], layer.epsilon, statistics, flat.gradient[offset:], layer._threads
    batch_norm = native.kernels(x.dtype).batch_norm
    y = batch_norm(x, None, *arrays)
    layer._track(statistics[0], statistics[1], len(x))
    return y, lambda dy: batch_norm(x, dy, *arrays)


def _compiled(definition: type[BuiltIn]) -> type[BuiltIn]:
    own: dict[type, Callable[..., Result]] = {Activation: _activation, BatchNorm: _batch_norm, Dropout: _dropout}
    forward = next((own[kind] for kind in definition.__mro__ if kind in own), _as_program)
    members = {"__module__": __name__, "__doc__": definition.__doc__, "_op": definition._op}
    return type(definition.__name__, (definition,), members | {"_compiled_forward": forward})


COMPILED_LAYERS = {name: _compiled(definition) for name, definition in LAYERS.items()}
