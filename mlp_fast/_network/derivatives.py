"""Derivatives of the scores with respect to the inputs."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.arrays import Array, Inputs, as_numeric, as_rows, require, row_blocks
from .._data.frames import InputNames, column_names
from .._data.reader import DatasetReader
from .._engines.protocol import Engine


def _dense_rows(reader: DatasetReader, x: Inputs) -> tuple[Array, bool]:
    return as_rows("x", as_numeric("x", reader.arrange("x", x)), reader.inputs)


def _laid_out_like(x: Inputs, names: InputNames, derivatives: Array, lone: bool) -> Array:
    """The last axis follows the columns of a frame. Those that the network does not read get 0."""
    if type(x) is not np.ndarray and (places := names.places("x", x)) is not None:
        arranged, shape = derivatives, (*derivatives.shape[:-1], len(column_names(x) or ()))
        derivatives = np.zeros(shape, arranged.dtype)
        derivatives[..., places] = arranged
    return derivatives[0] if lone else derivatives


def _one_hot(index: Array, outputs: int, dtype: np.dtype[Any]) -> Array:
    return (index[:, None] == np.arange(outputs)).astype(dtype)


@lru_cache(4)  # an optimiser asks for the same again and again, and so do the blocks of many rows
def _pairs(start: int, stop: int, outputs: int, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """For a run of all pairs of a row and an output: the rows, and the gradients that pick the outputs."""
    rows, index = np.divmod(np.arange(start, stop), outputs)
    return rows, _one_hot(index, outputs, dtype)


def input_gradient(
    engine: Engine, reader: DatasetReader, names: InputNames, x: Inputs, output: ArrayLike | None
) -> Array:
    (rows, lone), outputs = _dense_rows(reader, x), reader.outputs
    if output is None and outputs > 1:
        raise ValueError(f"say which of the {outputs} outputs to differentiate: pass output=")
    index = as_numeric("output", 0 if output is None else output)
    if index.shape not in ((), (len(rows),)) or index.dtype.kind not in "iu":
        raise ValueError(f"output must be an integer, or one for each of the {len(rows)} rows")
    index = index + np.zeros(len(rows), index.dtype)
    require("output", index, (index >= 0) & (index < outputs), "is not an output's index")
    gradient = np.empty(rows.shape, reader.dtype)
    for start, stop in row_blocks(len(rows), max(engine.program.widths)):
        dy = _one_hot(index[start:stop], outputs, reader.dtype)
        gradient[start:stop] = engine.input_gradient(reader.block("x", rows[start:stop], start), dy)
    if reader.scales is not None:
        gradient = gradient * reader.scales._derivative_factors(index)
    return _laid_out_like(x, names, gradient, lone)


def jacobian(engine: Engine, reader: DatasetReader, names: InputNames, x: Inputs) -> Array:
    """Each row goes through the network once for each output."""
    (rows, lone), outputs, widest = _dense_rows(reader, x), reader.outputs, max(engine.program.widths)
    result = np.empty((len(rows), outputs, reader.inputs), reader.dtype)
    for start, stop in row_blocks(len(rows), widest * outputs):
        block, found = reader.block("x", rows[start:stop], start), result[start:stop].reshape(-1, reader.inputs)
        for first, last in row_blocks(len(found), widest):
            repeated, dy = _pairs(first, last, outputs, reader.dtype)
            # A layer of the user's own may write to the gradient that it is given.
            found[first:last] = engine.input_gradient(block.take(repeated, 0), dy.copy())
    if reader.scales is not None:
        result = reader.scales.restore_jacobians(result)
    return _laid_out_like(x, names, result, lone)
