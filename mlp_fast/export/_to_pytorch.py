"""A network as a `torch.nn.Sequential`. Weights are copied."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import Embedding, Network
from ..program import Op
from ._refusals import refuse, require_network

if TYPE_CHECKING:
    import torch


def _module(op: Op) -> torch.nn.Module:
    import torch

    from . import _pytorch_modules as modules

    if op.type.name == "embedding":
        assert isinstance(op.layer, Embedding)
        tables = [torch.nn.Embedding.from_pretrained(torch.tensor(table)) for table in op.layer.tables]
        return modules.Embedding(tables, op.settings["columns"])
    if op.type.pytorch is None:
        refuse(op, "PyTorch")
    arguments = {theirs: getattr(op.layer, ours) for ours, theirs in op.type.pytorch_arguments}
    if op.type.name == "dense":
        arguments["bias"] = "bias" in op.tensors
    with torch.random.fork_rng([]):  # building a module draws weights
        module = getattr(torch.nn, op.type.pytorch)(**arguments)
    for key, tensor in op.tensors.items():
        getattr(module, modules.ARRAY_NAMES.get(key, key)).data = torch.from_numpy(tensor.values.copy())
    return module


def to_pytorch(network: Network) -> torch.nn.Sequential:
    """Convert a network to PyTorch.

    Parameters
    ----------
    network : Network
        Of built-in layers other than Sine and PiecewiseLinear.

    Returns
    -------
    torch.nn.Sequential
        In evaluation mode, with a module for each layer and copies of the weights. It computes `network.forward`.
        A network's `scales` become a first module, and those of y a last one.

    Examples
    --------
    >>> import torch, mlp_fast as nn
    >>> from mlp_fast import export
    >>> export.to_pytorch(nn.Network.from_sizes([3, 4, 1]))(torch.ones(5, 3)).shape
    torch.Size([5, 1])
    """
    require_network(network, "to_pytorch")
    import torch

    from ._pytorch_modules import Residual, Restore, Standardize

    chains = [torch.nn.Sequential()]  # the model, and then each block that is still open
    for op in network.program.ops:
        if op.type.name == "branch":
            chains.append(Residual())
        else:
            module = chains.pop() if op.type.name == "add" else _module(op).requires_grad_(not op.layer.frozen)
            chains[-1].append(module)
    model, scales = chains[0], network.scales
    if scales is not None:
        dtype = None if network.program.ops[0].type.name == "embedding" else getattr(torch, network.dtype.name)
        model.insert(0, Standardize(scales.x_centres, scales.x_scales, dtype))
        if scales.output_centres is not None and scales.output_scales is not None:
            model.append(Restore(scales.output_centres, scales.output_scales))
    return model.eval()
