"""A traced graph as a chain of steps, each of which becomes a layer.

Every tensor is described by the steps that lead to it from x. A sum is residual when one side's steps begin with all
of the other's. Tensors that share memory share one `_Memory`, so an operation in place changes them all, as it does
in PyTorch.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import fx, nn

from ..program import op_types
from ..utils import ACTIVATIONS
from ._pytorch_modules import Embedding
from ._pytorch_tracing import LAYER_NAMES, known_class, trace
from ._refusals import blame

# Settings under which a module computes something that our layer does not.
_REQUIRED = {"approximate": "none", "beta": 1, "threshold": 20, "track_running_stats": True, "max_norm": None}
_ACTIVATIONS = {name: op_types()[kind.__name__] for name, kind in ACTIVATIONS.items()}  # named as PyTorch's functions
_N_ROWS = object()  # x.size(0)


@dataclass(eq=False)
class Width:
    """That of x is unknown until a layer needs a certain one."""

    columns: int | None = None

    def require(self, columns: int | None, complaint: str) -> None:
        if self.columns not in (None, columns):
            raise TypeError(f"{complaint}, {self.columns} columns and {columns}")
        self.columns = columns


class Columns(NamedTuple):
    """x[:, picks[0]][:, picks[1]] and so on."""

    picks: tuple[Any, ...] = ()
    truncated: bool = False


@dataclass(eq=False)
class Step:
    where: str
    kind: str  # the name of our layer, or "Softmax"
    settings: dict[str, Any] = field(default_factory=dict)
    modules: tuple[nn.Module, ...] = ()  # which hold its arrays
    branch: tuple[Step, ...] = ()  # of a Residual
    columns: tuple[Columns, ...] = ()  # of an Embedding: the ids of each module, and then the others
    width: Width = field(default_factory=Width)  # of an Embedding's output


@dataclass
class _Memory:
    steps: tuple[Step, ...]


@dataclass
class _Rows:
    """A tensor of shape (rows, width), or (rows,) if it is squeezed."""

    memory: _Memory
    width: Width
    squeezed: bool = False

    def then(self, *steps: Step, inplace: bool = False) -> _Rows:
        steps = self.memory.steps + steps
        if not inplace:
            return replace(self, memory=_Memory(steps))
        self.memory.steps = steps
        return self


def _rows(x: object, may_be_squeezed: bool = False) -> _Rows:
    if not isinstance(x, _Rows):
        raise TypeError("it must be given all of x or a layer's output, not a constant or some columns")
    if x.squeezed and not may_be_squeezed:
        raise TypeError("its input has been squeezed to one dimension")
    return x


def _require_settings(module: nn.Module) -> None:
    for key, value in _REQUIRED.items():
        if getattr(module, key, value) != value:
            raise TypeError(f"our layer has no {key}={getattr(module, key)!r}")


class _Reader:
    """Follows a graph. The methods that stand for PyTorch's functions take the arguments that those take."""

    def __init__(self, model: nn.Module, training: bool) -> None:
        self.training, self.where = training, ""
        self.dtypes = {each.dtype for each in model.parameters()}
        self.x = _Rows(_Memory(()), Width())
        self.functions: dict[str, Callable[..., Any]] = {
            **{name: partial(self.activation, op.pytorch) for name, op in _ACTIVATIONS.items() if op.pytorch},
            **{name: getattr(self, name) for name in ("add", "dropout", "flatten", "getitem", "size", "squeeze", "to")},
            **dict.fromkeys(("cat", "concat", "concatenate"), self.cat),
            **dict.fromkeys(("softmax", "log_softmax"), self.softmax),
            **dict.fromkeys(("view", "reshape"), self.reshape),
            **{name: partial(self.to, dtype=getattr(torch, name)) for name in ("long", "int", "float", "double")},
            "sin": lambda x: _rows(x, True).then(Step(self.where, "Sine")),
            "clone": lambda x: _rows(x, True).then(),
            "contiguous": lambda x: x,
            "getattr": self.attribute,
        }

    def read(self, root: nn.Module, graph: fx.Graph) -> tuple[Step, ...]:
        first, *nodes, last = graph.nodes
        values = {first: self.x}
        for node in nodes:
            self.where = node.meta["where"]
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            kwargs = dict(kwargs)
            args = (*(kwargs.pop(key) for key in ("input", "tensors") if key in kwargs), *args)
            with blame(self.where):
                values[node] = self.function(root, node)(*args, **kwargs)
        result = fx.node.map_arg(last.args[0], values.__getitem__)
        with blame(f"model, {type(root.model).__name__},"):
            if not isinstance(result, _Rows):
                raise TypeError("it must return one tensor, the output of its last layer")
        return result.memory.steps

    def function(self, root: nn.Module, node: fx.Node) -> Callable[..., Any]:
        if node.op == "call_module":
            return partial(self.module, root.get_submodule(node.target))
        if node.op == "get_attr":
            raise TypeError("a tensor is used outside the modules that have a layer of ours")
        name = getattr(node.target, "__name__", node.target)
        genuine = [name, getattr, *(getattr(space, name, None) for space in (torch, nn.functional, operator))]
        plain = "add" if name == "iadd" else name.removesuffix("_")
        if node.target not in genuine or plain not in self.functions:
            raise TypeError("we have no layer that computes it")
        return self.functions[plain] if plain == name else partial(self.in_place, self.functions[plain])

    def in_place(self, function: Callable[..., Any], x: object, *args: Any, **kwargs: Any) -> _Rows:
        target, result = _rows(x, True), function(x, *args, **kwargs)
        if result.squeezed != target.squeezed:
            raise TypeError("it changes a shape in place")
        target.memory.steps = result.memory.steps
        return target

    def module(self, module: nn.Module, x: object) -> _Rows:
        _require_settings(module)
        match kind := known_class(module):
            case None:
                raise TypeError("we have no layer that computes it")
            case nn.Identity:
                return _rows(x, True)
            case nn.Flatten:
                return self.flatten(x, module.start_dim, module.end_dim)
            case nn.Softmax | nn.LogSoftmax:
                return self.softmax(x, module.dim)
            case nn.Dropout:
                return self.dropout(x, module.p, module.training, module.inplace)
            case nn.Embedding:
                return self.embedding((module,), (self.columns(x),))
        if kind is Embedding:
            picked = [self.getitem(x, (..., pick)) for pick in (*module.columns, *module.gaps)]
            return self.embedding(tuple(module.tables), tuple(map(self.columns, picked)))
        if kind is nn.BatchNorm1d and module.training and not self.training:
            raise TypeError("it stays in training mode when the model does not")
        return self.layer(LAYER_NAMES[kind], module, x)

    def layer(self, name: str, module: nn.Module, x: object) -> _Rows:
        given = {ours: getattr(module, theirs) for ours, theirs in op_types()[name].pytorch_arguments}
        settings = {key: each[0] if isinstance(each, tuple) and len(each) == 1 else each for key, each in given.items()}
        if not hasattr(module, "weight"):
            return _rows(x, True).then(Step(self.where, name, settings), inplace=getattr(module, "inplace", False))
        rows = _rows(x)
        rows.width.require(settings.get("inputs", settings.get("width")), "its input and its own width differ")
        if name == "Dense":
            settings["bias"] = module.bias is not None
            rows = replace(rows, width=Width(settings["outputs"]))
        return rows.then(Step(self.where, name, settings, (module,)))

    def activation(self, class_name: str, x: object, *args: Any, **kwargs: Any) -> _Rows:
        """PyTorch's functions take the arguments of its modules, in the same order."""
        return self.module(getattr(nn, class_name)(*args, **kwargs), x)

    def dropout(
        self, x: object, p: float = 0.5, training: bool = True, inplace: bool = False, train: bool = True
    ) -> _Rows:
        if not (training and train):  # torch.dropout has the second name
            return _rows(x, True)
        if not self.training:
            raise TypeError("it drops in evaluation mode too: pass it self.training")
        return _rows(x, True).then(Step(self.where, "Dropout", {"rate": p}), inplace=inplace)

    def softmax(self, x: object, dim: int | None = None, _stacklevel: int = 3, dtype: object = None) -> _Rows:
        if dim not in (None, 1, -1):
            raise TypeError(f"dim={dim} is not that of the columns")
        return _rows(x).then(Step(self.where, "Softmax"))

    def add(self, x: object, other: object, *, alpha: float = 1) -> _Rows:
        if alpha != 1:
            raise TypeError(f"a residual sum cannot be scaled by alpha={alpha}")
        skip, end = sorted((_rows(x), _rows(other)), key=lambda each: len(each.memory.steps))
        before, branch = end.memory.steps[: len(skip.memory.steps)], end.memory.steps[len(skip.memory.steps) :]
        if before != skip.memory.steps or any(step.kind == "Embedding" for step in branch):
            raise TypeError("it is not x + f(x): both sides have layers of their own, or two skips overlap")
        skip.width.require(end.width.columns, "it broadcasts between two widths")
        return skip.then(Step(self.where, "Residual", branch=branch))

    # Shapes

    def size(self, x: object, dim: int | None = None) -> object:
        rows = _rows(x, True)
        shape = (_N_ROWS,) if rows.squeezed else (_N_ROWS, rows.width)
        return shape if dim is None else shape[dim]

    def attribute(self, x: object, name: str) -> object:
        if name != "shape":
            raise TypeError(f"it reads a tensor's {name}")
        return self.size(x)

    def squeeze(self, x: object, dim: int | None = None) -> _Rows:
        if dim not in (None, 1, -1):
            raise TypeError(f"dim={dim} is not that of the columns")
        rows = _rows(x, True)
        return replace(rows, squeezed=rows.width.columns == 1)

    def flatten(self, x: object, start_dim: int = 0, end_dim: int = -1) -> _Rows:
        if start_dim not in (0, 1, -1) or end_dim not in (1, -1):
            raise TypeError("it does not leave each row flat")
        return _rows(x) if start_dim else self.reshape(x, -1)

    def reshape(self, x: object, *sizes: Any, shape: Any = None) -> _Rows:
        rows, shape = _rows(x, True), shape or (sizes[0] if isinstance(sizes[0], tuple | list) else sizes)
        if shape[0] not in (_N_ROWS, -1) or len(shape) > 2:
            raise TypeError("it does not leave each row flat")
        width = shape[1] if len(shape) == 2 else 1
        if width not in (-1, rows.width):
            rows.width.require(getattr(width, "columns", width), "it moves values between rows of two widths")
        return replace(rows, squeezed=len(shape) == 1)

    def to(self, x: object, dtype: object) -> object:
        if dtype in (torch.int64, torch.int32):
            return self.columns(x)._replace(truncated=True)
        if dtype not in self.dtypes and not isinstance(dtype, str | torch.device):
            raise TypeError(f"{dtype} is not the type of the model's weights")
        return x

    # Ids

    def columns(self, x: object) -> Columns:
        # Columns are views, so they are no longer those of x once x has been overwritten.
        if self.x.memory.steps or (not isinstance(x, Columns) and _rows(x).memory.steps):
            raise TypeError("columns can only be taken from x as it was given, for embeddings")
        return x if isinstance(x, Columns) else Columns()

    def getitem(self, x: object, index: Any) -> object:
        if type(x) is tuple:  # a shape
            return x[index]
        if not (isinstance(index, tuple) and len(index) == 2 and index[0] in (slice(None), ...)):
            raise TypeError("only whole columns can be taken, as in x[:, 0]")
        if isinstance(x, _Rows) and x.memory.steps and x.width.columns == 1 and index[1] in (0, -1):
            return self.squeeze(_rows(x))
        columns = self.columns(x)
        return columns._replace(picks=(*columns.picks, index[1]))

    def embedding(self, tables: tuple[nn.Module, ...], columns: tuple[Columns, ...]) -> _Rows:
        for table in tables:
            _require_settings(table)
            if table.embedding_dim != tables[0].embedding_dim:
                raise TypeError("its embeddings must all have the same width")
        settings = {"levels": [table.num_embeddings for table in tables], "width": tables[0].embedding_dim}
        width = Width(len(tables) * tables[0].embedding_dim if len(columns) == len(tables) else None)
        return _Rows(_Memory((Step(self.where, "Embedding", settings, tables, columns=columns, width=width),)), width)

    def cat(self, parts: list[object], dim: int = 0, axis: int = 0) -> _Rows:
        tables: tuple[nn.Module, ...] = ()
        columns: tuple[Columns, ...] = ()
        for part in parts:
            steps = () if isinstance(part, Columns) else _rows(part).memory.steps
            if tables and not steps:
                columns += (self.columns(part),)
            elif [step.kind for step in steps] == ["Embedding"] and len(columns) == len(tables):
                tables, columns = tables + steps[0].modules, columns + steps[0].columns
            else:
                raise TypeError("it can only join embeddings, and after them the other columns of x")
        if (dim or axis) not in (1, -1):
            raise TypeError(f"dim={dim or axis} is not that of the columns")
        return self.embedding(tables, columns)


def read_steps(model: nn.Module, training: bool) -> tuple[Step, ...]:
    """What the model computes, once it is in that mode."""
    return _Reader(model, training).read(*trace(model))
