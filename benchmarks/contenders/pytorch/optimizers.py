"""The optimizers of each case, fused where PyTorch offers that."""

from functools import partial
from typing import Any

import torch
from torch import optim


class SignDescent(optim.Optimizer):
    @torch.no_grad()
    def step(self) -> None:
        for parameter in self.param_groups[0]["params"]:
            parameter.sub_(parameter.grad.sign_(), alpha=1e-4)


def _optimizer(feature: str, parameters: list[Any]) -> Any:
    return {
        "sgd": partial(optim.SGD, lr=0.01, fused=True),
        "nesterov": partial(optim.SGD, lr=0.01, momentum=0.9, nesterov=True, fused=True),
        "rmsprop": partial(optim.RMSprop, lr=1e-3),
        "adamw": partial(optim.AdamW, fused=True),
        "penalties": partial(optim.Adam, weight_decay=1e-5, fused=True),
        "custom optimizer": partial(SignDescent, defaults={}),
    }.get(feature, partial(optim.Adam, fused=True))(parameters)


def optimizers(feature: str, model: torch.nn.Module) -> list[optim.Optimizer]:
    tables = [layer.weight for layer in model.modules() if getattr(layer, "sparse", False)]
    others = [each for each in model.parameters() if each.requires_grad and each not in set(tables)]
    return [_optimizer(feature, others), *([optim.SparseAdam(tables)] if tables else [])]
