"""The embedding of id columns."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from .._data.arrays import Array, Inputs, Rows, as_rows, refuse, row_blocks
from .._data.settings import check_dtype, check_integer
from .._program.ops import Graph, Op, OpType
from .._program.tensors import Role
from .weighted import Weighted

DEVIATION = 0.05  # of the first weights: an id that training never met should add little


def _onnx(g: Graph, op: Op, x: str) -> str:
    levels, columns = np.array(op.settings["levels"]), np.array(op.settings["columns"])
    values = g.cast(g("Gather", x, columns, axis=1), np.float64)
    ids = g.cast(values, np.int64)
    in_range = g("And", g("Less", ids, levels), g("Greater", ids, np.array(-1)))
    # A row past the table's end makes the runtime raise an error.
    rows = g(
        "Where",
        g("And", in_range, g("Equal", g.cast(ids, np.float64), values)),
        g("Add", ids, np.cumsum(levels) - levels),
        levels.sum(),
    )
    vectors = g("Reshape", g("Gather", op.array("weight"), rows), np.array([-1, len(levels) * op.settings["width"]]))
    others = np.setdiff1d(np.arange(op.sources[0].width), columns)
    return g("Concat", vectors, g.cast(g("Gather", x, others, axis=1), g.dtype), axis=1) if len(others) else vectors


def _integers(name: str, values: Any, low: int) -> tuple[int, ...]:
    listed = [values] if np.ndim(values) == 0 else list(values)
    return tuple(check_integer(f"{name}[{index}]", each, low) for index, each in enumerate(listed))


class Embedding(Weighted):
    """A first layer that gives each id a vector of its own.

    Its output is the vectors of the id columns, side by side, and then the other columns as they are. An id is a whole
    number from 0, and is read exactly whatever the network's dtype. A step updates only the vectors that its batch
    used, and only those are penalised.

    Parameters
    ----------
    levels : int or sequence of int
        How many ids each id column has.
    width : int
        Of each vector.
    columns : sequence of int, optional
        Where x has the id columns. By default it has no others. A network tells how many others there are from the
        inputs of its next layers.
    seed : int, optional
        For the first weights, which are normal with a deviation of 0.05. By default a network's own seed decides them.
    dtype : {"float32", "float64"}, default "float32"
        For a layer on its own. A network supplies its own.

    Attributes
    ----------
    weight : ndarray of shape (sum(levels), width)
        The vectors of one id column after another.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> layer = nn.Embedding([5000, 300], 16, columns=[0, 2])
    >>> net = nn.Network([layer, nn.Dense(2 * 16 + 1, 1)])
    >>> net.predict([[4999, 0.5, 7]]).shape, layer.tables[1].shape
    ((1,), (300, 16))
    """

    _op = OpType("embedding", onnx=_onnx)
    _tensor_roles: ClassVar[dict[str, Role]] = {"weight": "embedding"}
    _fixed = ("levels", "width", "columns", "inputs", "dtype", "seed")

    def __init__(
        self,
        levels: int | Sequence[int],
        width: int,
        columns: Sequence[int] | None = None,
        *,
        seed: int | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        self.levels, self.width = _integers("levels", levels, 1), check_integer("width", width)
        self.columns = None if columns is None else _integers("columns", columns, 0)
        if not self.levels:
            raise ValueError("levels must give the number of ids of one column at least")
        if not len(set(self._id_columns)) == len(self._id_columns) == len(self.levels):
            raise ValueError(
                f"columns must be {len(self.levels)} different ones, as levels has entries, not {columns!r}"
            )
        self.inputs = len(self.levels) if columns is None else None  # type: ignore[assignment]
        self.seed = None if seed is None else check_integer("seed", seed, 0)
        self.dtype = check_dtype(dtype)

    @classmethod
    def _example(cls, width: int) -> Self:
        return cls([3] * width, 2)

    @property
    def tables(self) -> list[Array]:
        """Views of `weight`, one for each id column, each of shape (its levels, width)."""
        return np.split(self.weight, list(accumulate(self.levels[:-1])))

    @property
    def _id_columns(self) -> list[int]:
        return list(range(len(self.levels)) if self.columns is None else self.columns)

    def _output_width(self, inputs: int) -> int:
        if inputs <= max(self._id_columns):
            raise ValueError(f"{self!r} needs {max(self._id_columns) + 1} columns at least, but is given {inputs}")
        return inputs + len(self.levels) * (self.width - 1)

    def _inputs_for(self, outputs: int | None) -> int:
        """The width of x, from that which the next layer takes."""
        fewest = max(self._id_columns) + 1
        return self.inputs or (
            fewest if outputs is None else max(fewest, outputs - len(self.levels) * (self.width - 1))
        )

    def _check_ids(self, name: str, x: Array, first_row: int = 0) -> None:
        columns = self._id_columns
        exact = 2 ** (np.finfo(x.dtype).nmant + 1) if x.dtype.kind == "f" else 2**63  # from there on, floats skip some
        limits = np.array([min(each, exact) for each in self.levels])
        for start, stop in row_blocks(len(x), len(columns)):
            ids = x[start:stop, columns]
            right = (ids >= 0) & (ids < limits)
            if x.dtype.kind == "f":
                right &= ids == np.floor(ids)
            if not right.all():
                row, index = np.argwhere(~right)[0]
                wrong = np.zeros(x[start:stop].shape, bool)
                wrong[row, columns[index]] = True
                complaint = f"is not an id of that column: a whole number from 0 to {self.levels[index] - 1}"
                if exact <= float(ids[row, index]) < self.levels[index]:
                    complaint = f"{x.dtype} may have rounded from another id: keep {name} as integers or as float64"
                refuse(name, x[start:stop], wrong, complaint, first_row + start)

    def _table_rows(self, x: Array) -> Array:
        """The row of `weight` for each checked id."""
        return x[:, self._id_columns].astype(np.int64) + list(accumulate(self.levels[:-1], initial=0))

    def forward(self, x: Inputs, training: bool = False) -> Array:
        if isinstance(rows := as_rows("x", x, self.inputs)[0], np.ndarray):
            self._output_width(rows.shape[1])
            self._check_ids("x", rows)
        return super().forward(x, training)

    def _dtype_for(self, x: Rows) -> DTypeLike:
        return np.float32 if x.dtype == np.float32 else np.float64

    def _forward(self, x: Array, training: bool) -> Array:
        rows = self._table_rows(x)
        if training:
            self._kept = rows, x.shape[1]
        vectors = self.weight[rows].reshape(len(x), len(self.levels) * self.width)
        return np.hstack([vectors, np.delete(x, self._id_columns, axis=1)], dtype=self.weight.dtype)

    def _backward(self, dy: Array) -> Array:
        rows, inputs = self._kept
        gradient, looked_up = self.gradients["weight"], rows.shape[1] * self.width
        gradient.fill(0)
        np.add.at(gradient, rows, dy[:, :looked_up].reshape(*rows.shape, self.width))
        dx = np.zeros((len(dy), inputs), dy.dtype)  # an id has no derivative
        dx[:, np.delete(np.arange(inputs), self._id_columns)] = dy[:, looked_up:]
        return dx

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {"weight": (sum(self.levels), self.width)}

    def _create(self) -> None:
        self._draw(np.random.default_rng())

    def _draw(self, rng: np.random.Generator) -> None:
        rng = rng if self.seed is None else np.random.default_rng(self.seed)
        weight = rng.standard_normal(self._shapes()["weight"], np.float32)
        weight *= DEVIATION
        self._adopt({"weight": weight})

    def _op_settings(self) -> dict[str, Any]:
        return {"levels": self.levels, "width": self.width, "columns": tuple(self._id_columns)}

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings().items() if name != "seed"}
