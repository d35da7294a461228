"""The layers of the compiled front door. Called on their own, they run kernels in place of their NumPy arithmetic."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._data.arrays import Array, Rows
from .._layers.activations import Activation
from .._layers.batch_norm import BatchNorm
from .._layers.built_in import LAYERS, BuiltIn, Pullback, is_built_in
from .._layers.dropout import Dropout
from .._layers.embedding import Embedding
from .._layers.packing import pack
from .._layers.residual import Residual
from .._program.ops import Buffer, Builder
from . import native
from .compiled_segments import bind

type Result = tuple[Array, Pullback | None] | None


def _as_program(layer: BuiltIn, x: Rows, training: bool, step: int | None = None) -> Result:
    """Any op can be a program of its own."""
    if not isinstance(x, np.ndarray):
        return None
    dtype = layer.dtype if isinstance(layer, Embedding) else x.dtype
    key = x.shape[1], dtype
    if layer._lone_program is None or layer._lone_program[0] != key:
        builder, width = Builder(), layer._output_width(x.shape[1])
        builder.add(layer._op, layer, (Buffer(0, x.shape[1]),), width, layer._op_settings())
        flat = layer._flat_placement[0] if layer.parameters else pack([], dtype)
        learns, record = bytes([bool(layer.parameters)]), native.kernels(dtype).record_forward
        layer._lone_program = key, *bind(builder.ops, flat), learns, record
    _, program, gradient, learns, record = layer._lone_program
    program.threads, program.bfloat16 = layer._threads, layer._bfloat16
    if training:
        return record(program, x, learns, gradient, True, step)
    return program.predict(native.head_code("scores"), x, False), None


def _dropout(layer: Dropout, x: Array, training: bool) -> Result:
    if not training or not x.shape[1]:
        return None
    layer.step += 1
    return _as_program(layer, x, True, layer.step - 1)


def _activation(layer: Activation, x: Array, training: bool) -> Result:
    """Straight on the flat array, with no change of layout."""
    if not is_built_in(layer):  # a subclass may have changed the function
        return None
    kernels, setting = native.kernels(x.dtype), getattr(layer, layer._op.settings[0]) if layer._op.settings else 0
    y, slope = np.empty_like(x), np.empty_like(x) if training else None
    kernels.activate_array(layer._op.name, setting, x, y, slope, layer._threads)
    return y, None if slope is None else partial(kernels.multiply_arrays, layer._threads, slope)


def _batch_norm(layer: BatchNorm, x: Array, training: bool) -> Result:
    return _as_program(layer, x, training, 0 if layer._uses_batch(x, training) else None)


def _embedding(layer: Embedding, x: Array, training: bool) -> Result:
    if (result := _as_program(layer, x, training)) is None or (tape := result[1]) is None:
        return result

    def pullback(dy: Array) -> Array:
        layer.gradients["weight"].fill(0)  # the kernels write only the rows that were read
        return tape(dy)

    return result[0], pullback


def _compiled(definition: type[BuiltIn]) -> type[BuiltIn]:
    own: dict[type, Callable[..., Result]] = {
        Activation: _activation,
        BatchNorm: _batch_norm,
        Dropout: _dropout,
        Embedding: _embedding,
        Residual: lambda layer, x, training: None,  # its layers run their own
    }
    forward = next((own[kind] for kind in definition.__mro__ if kind in own), _as_program)
    members = {"__module__": __name__, "__doc__": definition.__doc__, "_op": definition._op}
    return type(definition.__name__, (definition,), members | {"_compiled_forward": forward})


COMPILED_LAYERS = {name: _compiled(definition) for name, definition in LAYERS.items()}
