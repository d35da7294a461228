"""Eager PyTorch with its fused optimizers, and no DataLoader."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import mlp_fast
from mlp_fast import export
from mlp_fast.utils import ACTIVATIONS

from ..cases import LAYER_FEATURES, Case
from .ours import last_value, mapped


class Sine(torch.nn.Module):
    def forward(self, x: Any) -> Any:
        return x.sin()


class Scale(torch.nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(width))

    def forward(self, x: Any) -> Any:
        return x * self.gain


class SparseLinear(torch.nn.Module):
    """EmbeddingBag is PyTorch's fast route for sparse rows."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(inputs, outputs) / inputs**0.5)
        self.bias = torch.nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Any) -> Any:
        indices, starts, values = map(torch.from_numpy, (x.indices, x.indptr[:-1], x.data))
        return functional.embedding_bag(indices, self.weight, starts, mode="sum", per_sample_weights=values) + self.bias


class SignDescent(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self) -> None:
        for parameter in self.param_groups[0]["params"]:
            parameter.sub_(parameter.grad.sign_(), alpha=1e-4)


def _model(case: Case) -> Any:
    feature, nn, layers = case.feature, torch.nn, []
    name = ACTIVATIONS[feature].__name__ if feature in ACTIVATIONS else "ReLU"
    for inputs, outputs in pairwise(case.sizes[:-1]):
        layers.append((SparseLinear if feature == "sparse" and not layers else nn.Linear)(inputs, outputs))
        if feature in LAYER_FEATURES:
            ours = getattr(mlp_fast, LAYER_FEATURES[feature])._example(outputs)
            layers.append(export.to_pytorch(mlp_fast.Network([mlp_fast.Dense(1, outputs), ours]))[1].train())
        elif feature == "custom layer":
            layers.append(Scale(outputs))
        layers.append(getattr(nn, name, Sine)())
        if feature == "dropout":
            layers.append(nn.Dropout(0.1))
    layers.append(nn.Linear(*case.sizes[-2:]))
    layers[0].requires_grad_(feature != "frozen")
    return nn.Sequential(*layers).to(getattr(torch, case.dtype))


def _loss(case: Case) -> Callable[[Any, Any], Any]:
    levels, half = torch.tensor([0.1, 0.9]), case.sizes[-1] // 2

    def pinball(scores: Any, y: Any) -> Any:
        error = y[:, :, None] - scores.view(len(y), -1, 2)
        return torch.maximum(levels * error, (levels - 1) * error).mean()

    return {
        "mse": functional.mse_loss,
        "absolute": functional.l1_loss,
        "huber": functional.huber_loss,
        "quantile": pinball,
        "poisson": functional.poisson_nll_loss,
        "gaussian": lambda scores, y: (
            scores[:, half:] + (scores[:, :half] - y) ** 2 * (-scores[:, half:]).exp()
        ).mean(),
        "binary_cross_entropy": functional.binary_cross_entropy_with_logits,
        "label smoothing": partial(functional.cross_entropy, label_smoothing=0.1),
        "class weights": partial(functional.cross_entropy, weight=torch.linspace(0.5, 1.5, case.sizes[-1])),
        "sample weights": partial(functional.cross_entropy, reduction="none"),
        "custom loss": lambda scores, y: (1 + (scores - y) ** 2).sqrt().mean(),
    }.get(case.feature, functional.cross_entropy)


def _optimizer(feature: str, parameters: list[Any]) -> Any:
    optim = torch.optim
    return {
        "sgd": partial(optim.SGD, lr=0.01, fused=True),
        "nesterov": partial(optim.SGD, lr=0.01, momentum=0.9, nesterov=True, fused=True),
        "rmsprop": partial(optim.RMSprop, lr=1e-3),
        "adamw": partial(optim.AdamW, fused=True),
        "penalties": partial(optim.Adam, weight_decay=1e-5, fused=True),
        "custom optimizer": partial(SignDescent, defaults={}),
    }.get(feature, partial(optim.Adam, fused=True))(parameters)


def _input_gradient(model: Any, x: Any) -> Any:
    x = x.detach().requires_grad_()
    return torch.autograd.grad(model(x)[:, 0].sum(), x)[0]


@torch.inference_mode()
def _hidden_activations(model: Any, x: Any) -> Any:
    return [x := layer(x) for layer in model][-1]


LOOKS = {"input gradient": _input_gradient, "hidden activations": _hidden_activations}


def _both_ways(layer: Any, batches: list[tuple[Any, Any]]) -> float:
    for x, dy in batches:
        x = x.detach().requires_grad_()
        dx = torch.autograd.grad(layer(x), (x, layer.weight, layer.bias), dy)[0]
    return float(dx[0, 0])


def trainer(case: Case, x: Any, y: Any, autocast: bool = False) -> Callable[[], float]:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    feature, model, loss_of = case.feature, _model(case), _loss(case)
    x = x if feature == "sparse" else torch.from_numpy(mapped(x) if feature == "memory map" else x)
    y, weights = torch.from_numpy(y), torch.linspace(0.5, 1.5, case.rows)
    if feature == "lone layer":
        return partial(_both_ways, model[0], list(zip(x.split(case.batch), y.split(case.batch), strict=True)))
    if feature in LOOKS:
        model.requires_grad_(False)
        for parameter, values in zip(model.parameters(), sum(case.weights(), ()), strict=True):
            parameter.copy_(torch.from_numpy(values))
        return partial(last_value, partial(LOOKS[feature], model), x.split(case.batch) * case.epochs)
    parameters = [each for each in model.parameters() if each.requires_grad]
    optimizer = _optimizer(feature, parameters)
    if autocast:
        model = torch.autocast("cpu", torch.bfloat16)(model.forward)
    schedule = (
        torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 1000 * case.steps) if feature == "schedule" else None
    )

    def step(rows: Any) -> float:
        optimizer.zero_grad()
        loss = loss_of(model(x[np.asarray(rows) if feature == "sparse" else rows]), y[rows])
        loss = loss @ weights[rows] / case.batch if feature == "sample weights" else loss
        loss.backward()
        if feature == "clipping":
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        elif feature == "gradient norms":
            torch._foreach_norm([each.grad for each in parameters])
        elif feature == "penalties":
            for weight in parameters[::2]:
                weight.grad.add_(weight.detach().sign(), alpha=1e-6)
        optimizer.step()
        if schedule:
            schedule.step()
        return loss.item()

    def train() -> float:
        for _ in range(case.epochs):
            in_order = [slice(start, start + case.batch) for start in range(0, case.rows, case.batch)]
            total = sum(map(step, in_order if feature == "iterable" else torch.randperm(case.rows).split(case.batch)))
            if feature == "validation":
                with torch.inference_mode():
                    loss_of(model(x[: case.rows // 8]), y[: case.rows // 8])
        return total / case.steps

    return train
