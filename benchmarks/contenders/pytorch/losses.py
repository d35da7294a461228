"""The loss of each case, from a batch's scores, its targets and, if it has them, its weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from ...cases import Case


def mean_loss(case: Case) -> Callable[..., Any]:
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
        "class weights": partial(functional.cross_entropy, weight=torch.from_numpy(case.class_weight())),
        "sample weights": lambda scores, y, weights: (
            functional.cross_entropy(scores, y, reduction="none") @ weights / len(y)
        ),
        "output weights": lambda scores, y, weights: (
            functional.mse_loss(scores, y, reduction="none") * weights
        ).mean(),
        "custom loss": lambda scores, y: (1 + (scores - y) ** 2).sqrt().mean(),
    }.get(case.feature, functional.cross_entropy)
