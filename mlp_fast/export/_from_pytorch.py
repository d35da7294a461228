"""A PyTorch model as a network: it is traced to a graph, read as steps, and built of layers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from .. import BinaryCrossEntropy, CrossEntropy, Embedding, Loss, Network
from ..utils import as_loss

if TYPE_CHECKING:
    import torch

    from ._pytorch_steps import Step


def _folded(steps: tuple[Step, ...], loss: str | Loss | None) -> tuple[tuple[Step, ...], Loss]:
    """Our losses for classes apply the sigmoid or the softmax themselves."""
    last = steps[-1].kind if steps else None
    loss = as_loss(loss or ("cross_entropy" if last == "Softmax" else "mse"))
    if last == "Softmax" and not isinstance(loss, CrossEntropy):
        raise TypeError(f'{steps[-1].where} can only be converted with loss="cross_entropy"')
    folds = last == "Softmax" or (last == "Sigmoid" and isinstance(loss, BinaryCrossEntropy))
    return steps[:-1] if folds else steps, loss


def _without_dropout(steps: tuple[Step, ...]) -> list[tuple[Any, ...]]:
    return [
        (step.kind, step.settings, step.modules, step.columns, _without_dropout(step.branch))
        for step in steps
        if step.kind != "Dropout"
    ]


def from_pytorch(
    model: torch.nn.Module,
    loss: str | Loss | None = None,
    *,
    dtype: DTypeLike | None = None,
    seed: int | None = None,
    n_threads: int | None = None,
    precision: Literal["bfloat16"] | None = None,
) -> Network:
    """Convert a PyTorch model that `torch.fx` traces to our layers, residual sums and embeddings of columns.

    Anything else raises a TypeError that names the module or the function.

    Parameters
    ----------
    model : torch.nn.Module
        From one input, (rows, inputs), to one output. It may be in either mode. Its weights are copied.
    loss : str or Loss, optional
        By default "cross_entropy" after a last softmax or log_softmax, and "mse" otherwise. Such a step, or a last
        sigmoid before "binary_cross_entropy", becomes part of the loss: `predict_proba` then gives the probabilities.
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

    from ._pytorch_layers import as_layer, parameters_of
    from ._pytorch_steps import read_steps
    from ._pytorch_tracing import in_mode, require_faithful_trace

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"from_pytorch needs a torch.nn.Module, not {type(model).__name__}")
    # A trace holds one mode, and only that of training shows the dropouts.
    with in_mode(model, training=False):
        evaluation, loss = _folded(read_steps(model, training=False), loss)
    with in_mode(model, training=True):
        steps, _ = _folded(read_steps(model, training=True), loss)
    parameters, seen = parameters_of(steps), set()
    for where, parameter in parameters:
        if id(parameter) in seen:
            raise TypeError(f"{where} is called twice or shares weights, which cannot be converted")
        seen.add(id(parameter))
    double = any(each.dtype == torch.float64 for _, each in parameters)
    dtype = (np.float64 if double else np.float32) if dtype is None else dtype
    layers = [as_layer(step, dtype) for step in steps]
    if _without_dropout(steps) != _without_dropout(evaluation):
        raise TypeError(f"model, {type(model).__name__}, differs between training and evaluation by more than dropout")
    network = Network(layers, loss, dtype=dtype, seed=seed, n_threads=n_threads, precision=precision)
    with in_mode(model, training=False):
        require_faithful_trace(model, network.widths[0], has_ids=isinstance(layers[0], Embedding))
    return network
