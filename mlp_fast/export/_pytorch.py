"""A network as a `torch.nn.Sequential`, and back. Weights are copied."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import mlp_fast

from .. import BinaryCrossEntropy, CrossEntropy, Layer, Loss, Network, reference
from ..utils import as_loss
from ._kinds import layer_name, require_network

# Our name: PyTorch's name, and PyTorch's name for each of our settings.
_LAYERS: dict[str, tuple[str, dict[str, str]]] = {
    "Dense": ("Linear", {"inputs": "in_features", "outputs": "out_features"}),
    "Dropout": ("Dropout", {"rate": "p"}),
    "LayerNorm": ("LayerNorm", {"width": "normalized_shape", "epsilon": "eps"}),
    "BatchNorm": ("BatchNorm1d", {"width": "num_features", "epsilon": "eps", "momentum": "momentum"}),
    "LeakyReLU": ("LeakyReLU", {"negative_slope": "negative_slope"}),
    "ELU": ("ELU", {"alpha": "alpha"}),
    **{name: (name, {}) for name in ("ReLU", "SELU", "Tanh", "Sigmoid", "SiLU", "Softplus", "GELU", "Mish")},
}
_ARRAYS = {"weight": "weight", "bias": "bias", "running_mean": "running_mean", "running_variance": "running_var"}
# Settings under which a module computes something that our layer does not.
_REQUIRED = {"approximate": "none", "beta": 1, "threshold": 20, "track_running_stats": True}


def to_pytorch(network: reference.Network) -> Any:
    """A Sequential in evaluation mode that computes `network.forward`."""
    require_network(network, "to_pytorch")
    import torch

    modules = []
    for index, layer in enumerate(network.layers):
        name, settings = _LAYERS[layer_name(index, layer, _LAYERS, "PyTorch")]
        with torch.random.fork_rng([]):  # building a module draws weights
            module = getattr(torch.nn, name)(**{theirs: getattr(layer, ours) for ours, theirs in settings.items()})
        for key, array in (layer.parameters | layer.buffers).items():
            getattr(module, _ARRAYS[key]).data = torch.from_numpy(array.copy())
        modules.append(module.requires_grad_(not layer.frozen))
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
    name = next((ours for ours, (theirs, _) in _LAYERS.items() if type(module) is getattr(nn, theirs)), None)
    if name is None:
        raise TypeError(f"{where} cannot be converted")
    for key, value in _REQUIRED.items():
        if getattr(module, key, value) != value:
            raise TypeError(f"{where} cannot be converted with {key}={getattr(module, key)!r}")
    settings = {ours: getattr(module, theirs) for ours, theirs in _LAYERS[name][1].items()}
    if name == "LayerNorm" and len(settings["width"]) == 1:
        settings["width"] = settings["width"][0]
    try:
        layer: Layer = getattr(mlp_fast, name)(**settings, **({"dtype": dtype} if hasattr(module, "weight") else {}))
    except (TypeError, ValueError) as error:
        raise TypeError(f"{where} cannot be converted: {error}") from None
    # What the module lacks, such as a bias, keeps our neutral first value.
    for key, array in (layer.parameters | layer.buffers).items():
        if (tensor := getattr(module, _ARRAYS[key])) is not None:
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


def from_pytorch(model: Any, loss: str | Loss | None = None, **options: Any) -> Network:
    """The Network that computes what a Sequential does in evaluation mode.

    Parameters
    ----------
    model : torch.nn.Sequential
    loss : str or Loss, optional
        By default "cross_entropy" after a last Softmax or LogSoftmax, and "mse" otherwise. Such a module, or a last
        Sigmoid before "binary_cross_entropy", becomes part of the loss: `predict_proba` then gives the probabilities.
    **options
        For `Network`.

    Returns
    -------
    Network
    """
    import torch

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"from_pytorch needs a torch.nn.Sequential, not {type(model).__name__}")
    leaves, loss = _folded(list(_leaves(model, "model")), loss)
    parameters = [each for _, module in leaves for each in module.parameters()]
    if len(set(map(id, parameters))) < len(parameters):
        raise TypeError("the model shares weights between layers, which cannot be converted")
    double = any(each.dtype == torch.float64 for each in parameters)
    dtype = options.setdefault("dtype", np.float64 if double else np.float32)
    return Network([_layer(path, module, dtype) for path, module in leaves], loss, **options)
