"""Losses. Each is a sum over a row's outputs; a network takes the mean over rows."""

from .._data.settings import check_choice
from .base import Loss
from .classification import BinaryCrossEntropy, CrossEntropy
from .regression import MSE, Absolute, Gaussian, Huber, Poisson, Quantile

LOSSES: dict[str, type[Loss]] = {
    kind.name: kind for kind in (MSE, Absolute, Huber, Quantile, Poisson, Gaussian, BinaryCrossEntropy, CrossEntropy)
}


def as_loss(loss: str | Loss, names: dict[str, type[Loss]] = LOSSES) -> Loss:
    return loss if isinstance(loss, Loss) else check_choice("loss", loss, names)()
