"""Eager PyTorch, with fused Adam and no DataLoader."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor
from torch.nn import Module

from mlp_fast import export

from ..problems import Derivatives, Surrogate
from ..timing import LOSS_SCALE, Curve, Recorder, TimeIsUp, least_seconds

torch.set_flush_denormal(True)


def lbfgs_curve(problem: Surrogate, seconds: float, history: int, dtype: str) -> Curve:
    model = export.to_pytorch(problem.network(dtype=dtype))
    x, y = (torch.from_numpy(array.astype(dtype)) for array in problem.data()[:2])
    parameters = list(model.parameters())
    unlimited = {"tolerance_grad": 0, "tolerance_change": 0, "max_iter": 10**9}
    optimizer = torch.optim.LBFGS(parameters, history_size=history, line_search_fn="strong_wolfe", **unlimited)

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = LOSS_SCALE * torch.nn.functional.mse_loss(model(x), y)
        loss.backward()
        recorder.report_trial(loss.item())
        return loss

    recorder = Recorder(seconds, lambda: torch.nn.utils.parameters_to_vector(parameters).detach().numpy())
    with suppress(TimeIsUp):
        while True:  # it returns when a line search fails, and then gets a fresh start
            optimizer.step(closure)
            optimizer.state.clear()
    return recorder.curve(problem)


def _by_double_backward(model: Module, x: Tensor) -> tuple[Tensor, Tensor]:
    scores = model(x.requires_grad_())
    gradients = [torch.autograd.grad(total, x, create_graph=True)[0] for total in scores.sum(0)]
    return torch.stack(gradients, 1), scores


def _by_transform(transform: Callable[..., Callable[..., Tensor]], model: Module, x: Tensor) -> tuple[Tensor, Tensor]:
    return torch.func.vmap(transform(lambda row: (model(row),) * 2, has_aux=True))(x)


# Each gives the Jacobians and the scores.
MODES = {
    "double backward": _by_double_backward,
    "jacrev": partial(_by_transform, torch.func.jacrev),
    "jacfwd": partial(_by_transform, torch.func.jacfwd),
}


def derivative_step(problem: Derivatives, budget: float, mode: str) -> tuple[float, float]:
    model, data = export.to_pytorch(problem.network()), [torch.from_numpy(array) for array in problem.data()]
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    squares = partial(torch.nn.functional.mse_loss, reduction="sum")

    def step(rows: Tensor) -> Tensor:
        x, y, known = (array.index_select(0, rows) for array in data)
        optimizer.zero_grad()
        jacobians, scores = MODES[mode](model, x)
        loss = (squares(scores, y) + squares(jacobians, known) / x.shape[1]) / (2 * len(x))
        loss.backward()
        optimizer.step()
        return loss

    first_loss = step(torch.arange(problem.batch)).item()
    # Its steps are slow, and it gains nothing from a long run of them.
    batches = torch.randperm(len(data[0])).split(problem.batch)[:16]
    return first_loss, least_seconds(lambda: [step(rows) for rows in batches], budget) / len(batches)
