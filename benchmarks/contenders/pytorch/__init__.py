"""Eager PyTorch with its fused optimizers, and no DataLoader."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from ...cases import STEPWISE_FEATURES, VALIDATION_FEATURES, Case
from ..bags import Bags, as_bags
from ..ours import last_value, mapped
from . import losses, models
from .optimizers import optimizers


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


def _outside_steps(model: Any, optimizer: Any, batches: list[tuple[Any, Any]]) -> float:
    for x, dy in batches:
        optimizer.zero_grad()
        scores = model(x)
        scores.backward(dy)
        optimizer.step()
    return (scores * dy).mean().item()


def _row_reader(case: Case, x: Any) -> Callable[[Any], Any]:
    """From the numbers of some rows to the model's input."""
    if case.feature == "sparse":
        return lambda rows: x[rows.numpy()]
    if case.feature == "lazy sparse":
        ids, values = map(torch.from_numpy, as_bags(x))
        return lambda rows: Bags(ids.index_select(0, rows), values.index_select(0, rows))
    prepared = {"memory map": mapped, "embedding": case.table_rows}.get(case.feature, np.asarray)
    return partial(torch.from_numpy(prepared(x)).index_select, 0)


def _stepper(case: Case, model: Any, forward: Callable[[Any], Any]) -> Callable[..., float]:
    feature, loss_of, updaters = case.feature, losses.mean_loss(case), optimizers(case.feature, model)
    parameters = list(model.parameters())
    schedules = (
        [torch.optim.lr_scheduler.CosineAnnealingLR(updaters[0], 1000 * case.steps)] if feature == "schedule" else []
    )

    def step(x: Any, *targets: Any) -> float:
        for optimizer in updaters:
            optimizer.zero_grad()
        loss = loss_of(forward(x), *targets)
        loss.backward()
        if feature == "clipping":
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        elif feature == "gradient norms":
            torch._foreach_norm([each.grad for each in parameters])
        elif feature == "penalties":
            for weight in parameters[::2]:
                weight.grad.add_(weight.detach().sign(), alpha=1e-6)
        for updater in updaters + schedules:
            updater.step()
        return loss.item()

    return step


def trainer(case: Case, x: Any, y: Any, autocast: bool = False) -> Callable[[], float]:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    feature, model, loss_of = case.feature, models.model(case), losses.mean_loss(case)
    inputs_of = _row_reader(case, x)
    targets = [torch.from_numpy(array) for array in (y, case.sample_weight()) if array is not None]

    def batch_of(rows: Any) -> tuple[Any, ...]:
        return inputs_of(rows), *(array.index_select(0, rows) for array in targets)

    def in_order(rows: int = case.rows, size: int = case.batch) -> list[tuple[Any, ...]]:
        return [batch_of(part) for part in torch.arange(rows).split(size)]

    if feature == "lone layer":
        return partial(_both_ways, model[0], in_order())
    if feature == "output gradient":
        return partial(_outside_steps, model, *optimizers(feature, model), in_order() * case.epochs)
    if feature in LOOKS:
        model.requires_grad_(False)
        for parameter, values in zip(model.parameters(), sum(case.weights(), ()), strict=True):
            parameter.copy_(torch.from_numpy(values))
        return partial(last_value, partial(LOOKS[feature], model), [rows for rows, _ in in_order()] * case.epochs)
    step = _stepper(case, model, torch.autocast("cpu", torch.bfloat16)(model.forward) if autocast else model)
    prepared = in_order() if feature in STEPWISE_FEATURES else []
    validation = in_order(case.validation_rows, case.validation_batch) if feature in VALIDATION_FEATURES else []

    def train() -> float:
        for _ in range(case.epochs):
            total = sum(
                step(*batch) for batch in prepared or map(batch_of, torch.randperm(case.rows).split(case.batch))
            )
            with torch.inference_mode():
                for rows, labels in validation:
                    loss_of(model(rows), labels)
        return total / case.steps

    return train
