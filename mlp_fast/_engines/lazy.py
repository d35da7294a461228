"""Updating only the rows of a table that a batch has used.

A table is an embedding's weight, or under `lazy` that of a first layer on sparse input, with a row for each input.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._data.arrays import Array, Rows
from .._data.dataset import Dataset
from .._layers.embedding import Embedding
from .._optimizers.base import Optimizer
from .._optimizers.state import TrainingState
from .._program.ops import PYTHON, Program
from .._program.tensors import Parameters, Tensor

type Update = Callable[[TrainingState, Parameters, float, float], float]


class UsedRows(NamedTuple):
    table: Tensor
    rows: Array


def first_table(program: Program, optimizer: Optimizer, x: Rows) -> Tensor | None:
    """The first layer's weight, if x tells which of its rows a step updates."""
    first = program.ops[0]
    embeds = isinstance(first.layer, Embedding) and first.type is not PYTHON
    if first.layer.frozen or not (embeds or (optimizer.lazy and not isinstance(x, np.ndarray))):
        return None
    return first.tensors["weight"] if optimizer._updates_rows_apart(first.tensors["weight"]) else None


def rows_read(table: Tensor, dataset: Dataset) -> Array:
    """Those of a first table, with repeats. They may include some of rows that are not in use."""
    x = dataset.x
    if dataset.order is not None and 2 * dataset.size < x.shape[0]:
        x = x[dataset.order]
    return table.layer._table_rows(x).ravel() if isinstance(table.layer, Embedding) else x.indices[: x.nnz]


def used_rows(parameters: Parameters, first: Tensor | None, batch: Dataset) -> list[UsedRows]:
    """After a backward pass. An embedding that a layer of the user's own calls tells them by its gradient."""
    used = []
    for tensor in parameters:
        if tensor is first:
            rows = rows_read(tensor, batch)
            used.append(
                UsedRows(
                    tensor, np.unique(rows if tensor.role == "embedding" else rows[batch.x.data[: len(rows)] != 0])
                )
            )
        elif tensor.role == "embedding":
            used.append(UsedRows(tensor, np.flatnonzero(tensor._within(parameters.gradient).any(axis=1))))
    return used


def update_lazily(
    update: Update, state: TrainingState, parameters: Parameters, used: list[UsedRows], rate: float, scale: float
) -> float:
    """The used rows go through `update` as a small tensor of their own. The penalty is NaN if they overflow."""
    assert state.optimizer is not None
    names = state.optimizer._moment_names()
    others = (each for each in parameters if not any(each is table for table, _ in used))
    penalty = update(state, Parameters(others, parameters.values, parameters.gradient), rate, scale)
    for table, rows in used:
        views = [table._by_input(vector) for vector in (parameters.gradient, parameters.values, *state.moments)]
        gradient, values, *moments = parts = [view[rows].ravel() for view in views]
        part = Parameters([table._replace(values=values, gradient=gradient, offset=0)], values, gradient)
        own = replace(state, arrays=dict(zip(names, moments, strict=True)), moments=tuple(moments))
        penalty += update(own, part, rate, scale)
        for view, changed in zip(views[1:], parts[1:], strict=True):
            view[rows] = changed.reshape(len(rows), view.shape[1])
            penalty += 0 if np.isfinite(changed).all() else math.nan
    return penalty
