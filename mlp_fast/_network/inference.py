"""Predictions for input that needs Python's checks, or has earned an error."""

import numpy as np

from .._data.arrays import Array, Inputs, Rows, as_rows, row_blocks
from .._data.reader import DatasetReader
from .._engines.protocol import NO_SHORTCUTS, Engine, Method
from .._losses.base import Loss


def infer(engine: Engine, reader: DatasetReader, x: Inputs, method: Method) -> Array:
    rows, lone = as_rows("x", reader.arrange("x", x), reader.inputs)
    if not isinstance(rows, np.ndarray):
        rows = reader.sparse("x", rows)
    to_standardize = reader.scaler is not None and isinstance(rows, np.ndarray)
    result = None if to_standardize else _at_once(engine, rows, method)
    if result is None:
        result = _by_blocks(engine, reader, rows, method)
    if reader.scaler is not None:
        result = reader.scaler.restore(result, method)
    return result[0] if lone else result


def activations(engine: Engine, reader: DatasetReader, x: Inputs) -> list[Array]:
    rows, lone = as_rows("x", reader.arrange("x", x), reader.inputs)
    rows = reader.block("x", rows) if isinstance(rows, np.ndarray) else reader.sparse("x", rows)
    outputs = engine.outputs(rows, True) or []
    if reader.scaler is not None:
        outputs[-1] = reader.scaler.restore(outputs[-1])
    return [output[0] if lone else output for output in outputs]


def _at_once(engine: Engine, rows: Rows, method: Method) -> Array | None:
    if method == "forward" or method in engine.program.heads:
        return engine.predict(rows, method)
    scores = engine.predict(rows, "finite_forward")
    return None if scores is None else _finish(engine.program.loss, scores, method)


def _by_blocks(engine: Engine, reader: DatasetReader, rows: Rows, method: Method) -> Array:
    program, dense = engine.program, isinstance(rows, np.ndarray)
    empty = _finish(program.loss, np.zeros((0, program.widths[-1]), program.dtype), method)
    result = np.empty((rows.shape[0], *empty.shape[1:]), empty.dtype)
    widths = program.widths if dense else program.widths[1:]
    if dense and engine.shortcuts["forward"] is not NO_SHORTCUTS["forward"]:  # one native call keeps no hidden layer
        widths = (reader.inputs, reader.outputs)
    for start, stop in row_blocks(rows.shape[0], max(widths)):
        block = reader.block("x", rows[start:stop], start) if dense else rows[start:stop]
        found = _at_once(engine, block, method)
        result[start:stop] = _from_scores(engine, block, method, start) if found is None else found
    return result


def _from_scores(engine: Engine, block: Rows, method: Method, first_row: int) -> Array:
    with np.errstate(all="ignore"):
        scores = engine.scores(block)
    if method != "forward" and not np.isfinite(scores).all():
        row = first_row + np.argmin(np.isfinite(scores).all(axis=1))
        raise ValueError(
            f"the scores of row {row} of x are not finite: they overflow, or a weight is NaN. "
            "Is x scaled as in training?"
        )
    return _finish(engine.program.loss, scores, method)


def _finish(loss: Loss, scores: Array, method: Method) -> Array:
    if method == "predict_proba":
        return loss.probabilities(scores)
    if method == "predict":
        values = loss.predict(scores)
        return values[:, 0] if values.shape[1:] == (1,) else values
    return scores
