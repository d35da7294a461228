"""A network as a `torch.nn.Sequential`, and back. Weights are copied."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import DTypeLike

import mlp_fast

from .. import BinaryCrossEntropy, CrossEntropy, Layer, Loss, Network
from ..program import op_types
from ..utils import as_loss
from ._refusals import refuse, require_network

if TYPE_CHECKING:
    import torch

_ARRAYS = {"running_variance": "running_var"}  # where the names differ
# Settings under which a module computes something that our layer does not.
_REQUIRED = {"approximate": "none", "beta": 1, "threshold": 20, "track_running_stats": True}


def to_pytorch(network: Network) -> torch.nn.Sequential:
    """Convert a network to PyTorch.

    Parameters
    ----------
    network : Network
        Of built-in layers other than Sine and PiecewiseLinear.

    Returns
    -------
    torch.nn.Sequential
        In evaluation mode, with copies of the weights. It computes `network.forward`.

    Examples
    --------
    >>> import torch, mlp_fast as nn
    >>> from mlp_fast import export
    >>> export.to_pytorch(nn.Network.from_sizes([3, 4, 1]))(torch.ones(5, 3)).shape
    torch.Size([5, 1])
    """
    require_network(network, "to_pytorch")
    import torch

    modules = []
    for op in network.program.ops:
        if op.type.pytorch is None:
            refuse(op, "PyTorch")
        arguments = {theirs: getattr(op.layer, ours) for ours, theirs in op.type.pytorch_arguments}
        with torch.random.fork_rng([]):  # building a module draws weights
            module = getattr(torch.nn, op.type.pytorch)(**arguments)
        for key, tensor in op.tensors.items():
            getattr(module, _ARRAYS.get(key, key)).data = torch.from_numpy(tensor.values.copy())
        modules.append(module.requires_grad_(not op.layer.frozen))
    return torch.nn.Sequential(*modules).eval()


def _leaves(module: Any, path: str) -> Iterator[tuple[str, Any]]:
    from torch import nn

    if module._forward_hooks or module._forward_pre_hooks:
        raise TypeError(f"{path}, {type(module).__name__}, has hooks, which cannot be converted")
    if type(module) is nn.Sequential:
        for index, child in enumerate(module):
            yield from _leaves(child, f"{path}[{index}]")
    elif type(module) is nn.Flatten and (module.start_dim, module.end_dim) in ((1, -1), (1, 1), (-1, -1)):
        return  # our rows are flat already
    elif type(module) is not nn.Identity:
        yield path, module


def _layer(path: str, module: Any, dtype: DTypeLike) -> Layer:
    from torch import nn

    where = f"{path}, {type(module).__name__},"
    kinds = op_types()
    name = next((name for name, op in kinds.items() if op.pytorch and type(module) is getattr(nn, op.pytorch)), None)
    if name is None:
        raise TypeError(f"{where} cannot be converted")
    for key, value in _REQUIRED.items():
        if getattr(module, key, value) != value:
            raise TypeError(f"{where} cannot be converted with {key}={getattr(module, key)!r}")
    given = {ours: getattr(module, theirs) for ours, theirs in kinds[name].pytorch_arguments}
    settings = {key: each[0] if isinstance(each, tuple) and len(each) == 1 else each for key, each in given.items()}
    try:
        layer: Layer = getattr(mlp_fast, name)(**settings, **({"dtype": dtype} if hasattr(module, "weight") else {}))
    except (TypeError, ValueError) as error:
        raise TypeError(f"{where} cannot be converted: {error}") from None
    # What the module lacks, such as a bias, keeps our neutral first value.
    for key, array in (layer.parameters | layer.buffers).items():
        if (tensor := getattr(module, _ARRAYS.get(key, key))) is not None:
            array[...] = tensor.detach().cpu().double().numpy()
    layer.frozen = {each.requires_grad for each in module.parameters()} == {False}
    return layer


def _folded(leaves: list[tuple[str, Any]], loss: str | Loss | None) -> tuple[list[tuple[str, Any]], Loss]:
    """Our losses for classes apply the sigmoid or the softmax themselves."""
    from torch import nn

    path, last = leaves[-1] if leaves else ("", nn.Identity())
    softmax = type(last) in (nn.Softmax, nn.LogSoftmax) and last.dim in (None, 1, -1)
    loss = as_loss(loss or ("cross_entropy" if softmax else "mse"))
    if softmax and not isinstance(loss, CrossEntropy):
        raise TypeError(f'{path}, {type(last).__name__}, can only be converted with loss="cross_entropy"')
    folds = softmax or (type(last) is nn.Sigmoid and isinstance(loss, BinaryCrossEntropy))
    return leaves[:-1] if folds else leaves, loss


def from_pytorch(
    model: torch.nn.Sequential,
    loss: str | Loss | None = None,
    *,
    dtype: DTypeLike | None = None,
    seed: int | None = None,
    n_threads: int | None = None,
    precision: Literal["bfloat16"] | None = None,
) -> Network:
    """Convert a PyTorch Sequential, as it computes in evaluation mode.

    Parameters
    ----------
    model : torch.nn.Sequential
        It may be nested. Its weights are copied.
    loss : str or Loss, optional
        By default "cross_entropy" after a last Softmax or LogSoftmax, and "mse" otherwise. Such a module, or a last
        Sigmoid before "binary_cross_entropy", becomes part of the loss: `predict_proba` then gives the probabilities.
    dtype : {"float32", "float64"}, optional
        By default float64 if any of the model's parameters is.
    seed, n_threads, precision : optional
        As for `Network`.

    Returns
    -------
    Network
        Ready to predict, or to train on.

    Examples
    --------
    >>> import torch
    >>> from mlp_fast import export
    >>> export.from_pytorch(torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Softmax(1))).loss
    CrossEntropy(label_smoothing=0.0)
    """
    import torch

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"from_pytorch needs a torch.nn.Sequential, not {type(model).__name__}")
    leaves, loss = _folded(list(_leaves(model, "model")), loss)
    parameters = [each for _, module in leaves for each in module.parameters()]
    if len(set(map(id, parameters))) < len(parameters):
        raise TypeError("the model shares weights between layers, which cannot be converted")
    double = any(each.dtype == torch.float64 for each in parameters)
    dtype = (np.float64 if double else np.float32) if dtype is None else dtype
    layers = [_layer(path, module, dtype) for path, module in leaves]
    return Network(layers, loss, dtype=dtype, seed=seed, n_threads=n_threads, precision=precision)
