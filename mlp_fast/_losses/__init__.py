"""Losses. Each is a sum over a row's outputs; a network takes the mean over rows."""

from .._data.settings import check_choice
from .base import Loss
from .classification import BinaryCrossEntropy, CrossEntropy
from .regression import MSE, Absolute, Gaussian, Huber, Poisson, Quantile

LOSSES: dict[str, type[Loss]] = {
    kind.name: kind for kind in (MSE, Absolute, Huber, Quantile, Poisson, Gaussian, BinaryCrossEntropy, CrossEntropy)
}


def as_loss(loss: str | Loss, names: dict[str, type[Loss]] = LOSSES) -> Loss:
    """Take a loss by its name, or as it is.

    Parameters
    ----------
    loss : str or Loss
        What the user gave.
    names : dict of str to type, default LOSSES
        The names that are known.

    Returns
    -------
    Loss
        With its default settings, if it was named.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.as_loss("huber")
    Huber(delta=1.0)
    """
    return loss if isinstance(loss, Loss) else check_choice("loss", loss, names)()
