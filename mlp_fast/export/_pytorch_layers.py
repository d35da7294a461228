"""The steps of a PyTorch model as layers, with copies of its weights."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

import mlp_fast

from .. import Layer
from ._pytorch_modules import ARRAY_NAMES
from ._pytorch_steps import Step
from ._refusals import blame


def parameters_of(steps: Iterable[Step]) -> list[tuple[str, torch.Tensor]]:
    """Each with the place that uses it, once for every use."""
    found = []
    for step in steps:
        found += [(step.where, each) for module in step.modules for each in module.parameters()]
        found += parameters_of(step.branch)
    return found


def _id_columns(step: Step) -> list[int] | None:
    """An Embedding's `columns`, if the model takes each column of x once and in our order."""
    count = len(step.modules)
    if any(not each.picks or type(each.picks[-1]) is not int for each in step.columns[:count]):
        raise TypeError("each embedding must be given one column, as in x[:, 0]")
    if any(each.truncated for each in step.columns[count:]):
        raise TypeError("the columns beside the ids are truncated to integers")
    if step.width.columns is None:  # no later layer tells, so x ends as early as it can
        inputs = max(count, *(each.picks[-1] + 1 for each in step.columns[:count]))
    else:
        inputs = step.width.columns - count * (step.settings["width"] - 1)
    layout = f"it must take each of the {inputs} columns of x once: the ids, and then the others in their order"
    taken: list[int] = []
    for each in step.columns:
        picked = np.arange(inputs)[None]
        try:
            for pick in each.picks:
                picked = picked[:, pick]
        except IndexError:
            raise TypeError(layout) from None
        taken += picked.ravel().tolist()
    if sorted(taken) != list(range(inputs)) or taken[count:] != sorted(taken[count:]):
        raise TypeError(layout)
    return None if taken[:count] == list(range(inputs)) else taken[:count]


def _settings(step: Step, dtype: DTypeLike, frozen: bool) -> dict[str, Any]:
    settings = step.settings | ({"dtype": dtype} if step.modules else {})
    if step.kind == "Softmax":
        raise TypeError("a softmax can only come last")
    if step.kind == "Residual":
        settings["layers"] = [as_layer(each, dtype) for each in step.branch]
    if step.kind == "Embedding":
        settings["columns"] = _id_columns(step)
        if not frozen and any(each.padding_idx is not None or each.scale_grad_by_freq for each in step.modules):
            raise TypeError("padding_idx and scale_grad_by_freq change how a table learns, so it must be frozen")
    return settings


def as_layer(step: Step, dtype: DTypeLike) -> Layer:
    learning = {each.requires_grad for _, each in parameters_of([step])}
    frozen = learning == {False}
    with blame(step.where):
        settings = _settings(step, dtype, frozen)
        layer: Layer = getattr(mlp_fast, step.kind)(**settings)
    if step.modules:
        for key, array in (layer.parameters | layer.buffers).items():
            tensors = [getattr(module, ARRAY_NAMES.get(key, key)) for module in step.modules]
            if tensors[0] is not None:  # a norm without a gain or a bias keeps our neutral one
                array[...] = torch.cat(tensors).detach().cpu().double().numpy()
        if len(learning) > 1:
            warnings.warn(f"{step.where} is partly frozen, but its layer will be trained as a whole", stacklevel=3)
    layer.frozen = frozen
    return layer
