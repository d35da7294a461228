"""A PyTorch model as a `torch.fx` graph, in which every node knows its place in the model."""

import copy
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx, nn

from ..program import op_types
from ._pytorch_modules import Embedding
from ._refusals import Unconvertible, blame, indexed

# The modules that have a layer of ours, and that layer's name.
LAYER_NAMES = {getattr(nn, op.pytorch): name for name, op in op_types().items() if op.pytorch}
_KNOWN = (*LAYER_NAMES, nn.Embedding, Embedding, nn.Identity, nn.Flatten, nn.Softmax, nn.LogSoftmax)


def known_class(module: nn.Module) -> type | None:
    """The class that we convert whose `forward` the module runs."""
    runs = vars(module).get("forward", type(module).forward)
    return next((kind for kind in _KNOWN if isinstance(module, kind) and runs is kind.forward), None)


class _Root(nn.Module):  # type: ignore[misc]
    """Calls the model as a user does: with one argument, and through its hooks."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any) -> Any:
        return self.model(x)


class _Proxy(fx.Proxy):  # type: ignore[misc]
    def __iadd__(self, other: Any) -> Any:
        # fx would record x + other, and so hide the change from the other names of x.
        return self.tracer.create_proxy("call_function", operator.iadd, (self, other), {})


class _Tracer(fx.Tracer):  # type: ignore[misc]
    proxy_buffer_attributes = True  # or else forward could write into the model's buffers

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.paths = {module: indexed(path) for path, module in model.named_modules(prefix="model")}
        self.callers = [f"model, {type(model).__name__},"]

    def proxy(self, node: fx.Node) -> fx.Proxy:
        caller, name = self.callers[-1], getattr(node.target, "__name__", node.target)
        node.meta["where"] = caller if node.op == "call_module" else f"{indexed(name)} in {caller}"
        return _Proxy(node, self)

    def call_module(self, module: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        where = f"{self.paths.get(module, 'an unregistered module')}, {type(module).__name__},"
        if module._forward_hooks or module._forward_pre_hooks:
            raise Unconvertible(f"{where} has hooks, which cannot be converted")
        if nn.utils.parametrize.is_parametrized(module):
            raise Unconvertible(f"{where} has parametrizations, which cannot be converted")
        self.callers.append(where)
        if known_class(module) or (self.is_leaf_module(module, where) and "forward" not in vars(module)):
            self.root.add_module(name := f"called_{len(self.graph.nodes)}", module)
            result = self.create_proxy("call_module", name, args, kwargs)
        else:
            with blame(where, "torch.fx cannot trace it on one input: "):
                result = forward(*args, **kwargs)
        self.callers.pop()
        return result


@contextmanager
def in_mode(model: nn.Module, training: bool) -> Iterator[None]:
    """Afterwards every module has its own mode again, and nothing that `forward` stored on it."""
    before = {module: dict(vars(module)) for module in model.modules()}
    try:
        for module, attributes in before.items():
            copies = {name: copy.copy(each) for name, each in attributes.items() if isinstance(each, list | dict)}
            vars(module).update(copies, training=training)
        yield
    finally:
        for module, attributes in before.items():
            vars(module).clear()
            vars(module).update(attributes)


def trace(model: nn.Module) -> tuple[nn.Module, fx.Graph]:
    """The module in which the graph's targets are found, and the graph."""
    root, tracer = _Root(model), _Tracer(model)
    with blame(tracer.callers[0], "torch.fx cannot trace it: "):
        return root, tracer.trace(root)


def require_faithful_trace(model: nn.Module, inputs: int, has_ids: bool) -> None:
    """fx passes a stand-in for x, so a test such as isinstance(x, Tensor) sends it the wrong way without an error."""
    root, graph = trace(model)
    like = next(model.parameters(), torch.empty(0))
    rows = torch.linspace(0, 0 if has_ids else 1, 2 * inputs).reshape(2, inputs).to(like)  # every table has the id 0
    with torch.no_grad():
        for x in (rows, rows.long()):
            try:
                expected, found = model(x.clone()), fx.Interpreter(root, graph=graph).run(x.clone())
            except Exception:  # the model wants another type of x
                continue
            if found.shape != expected.shape or not torch.allclose(found, expected, 1e-3, 1e-5, equal_nan=True):
                raise Unconvertible(f"model, {type(model).__name__}, computes something other than torch.fx traces")
