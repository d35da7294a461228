"""The network of each case."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional

import mlp_fast
from mlp_fast import export
from mlp_fast.utils import ACTIVATIONS

from ...cases import ID_COLUMNS, ID_DEVIATION, LAYER_FEATURES, Case
from ..bags import Bags


class Sine(nn.Module):
    def forward(self, x: Any) -> Any:
        return x.sin()


class Scale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x: Any) -> Any:
        return x * self.gain


class SparseLinear(nn.Module):
    """EmbeddingBag is PyTorch's fast route for sparse rows."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Any) -> Any:
        indices, starts, values = map(torch.from_numpy, (x.indices, x.indptr[:-1], x.data))
        return functional.embedding_bag(indices, self.weight, starts, mode="sum", per_sample_weights=values) + self.bias


class LazyLinear(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.table = nn.EmbeddingBag.from_pretrained(_vectors(inputs, outputs), freeze=False, mode="sum", sparse=True)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Bags) -> Any:
        return self.table(x.ids, per_sample_weights=x.values) + self.bias


class Residual(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return x + super().forward(x)


def _vectors(ids: int, width: int) -> Any:
    return torch.empty(ids, width).normal_(std=ID_DEVIATION)


def _chain(case: Case) -> list[nn.Module]:
    feature, layers = case.feature, []
    linear = partial(nn.Linear, bias=feature != "no bias")
    first_linear = {"sparse": SparseLinear, "lazy sparse": LazyLinear}.get(feature, linear)
    name = ACTIVATIONS[feature].__name__ if feature in ACTIVATIONS else "ReLU"
    for inputs, outputs in pairwise(case.sizes[:-1]):
        layers.append((linear if layers else first_linear)(inputs, outputs))
        if feature in LAYER_FEATURES:
            ours = getattr(mlp_fast, LAYER_FEATURES[feature])._example(outputs)
            layers.append(export.to_pytorch(mlp_fast.Network([mlp_fast.Dense(1, outputs), ours]))[1].train())
        elif feature == "custom layer":
            layers.append(Scale(outputs))
        layers.append(getattr(nn, name, Sine)())
        if feature == "dropout":
            layers.append(nn.Dropout(0.1))
    layers.append(linear(*case.sizes[-2:]))
    layers[0].requires_grad_(feature != "frozen")
    return layers


def _residual(case: Case) -> list[nn.Module]:
    inputs, width, *_, outputs = case.sizes

    def block() -> Residual:
        first, second = ([nn.Linear(width, width), nn.BatchNorm1d(width)] for _ in range(2))
        return Residual(*first, nn.ReLU(), *second)

    return [nn.Linear(inputs, width), block(), nn.ReLU(), block(), nn.ReLU(), nn.Linear(width, outputs)]


def _embedded(case: Case) -> list[nn.Module]:
    """One table serves all the columns, for one look-up and one update."""
    vectors = _vectors(case.sizes[0], case.sizes[1] // ID_COLUMNS)
    table = nn.Embedding.from_pretrained(vectors, freeze=False, sparse=True)
    return [table, nn.Flatten(), *_chain(replace(case, sizes=case.sizes[1:]))]


def model(case: Case) -> nn.Sequential:
    layers = {"residual": _residual, "embedding": _embedded}.get(case.feature, _chain)(case)
    return nn.Sequential(*layers).to(getattr(torch, case.dtype))
