"""The exceptions and warnings of this package."""


class DivergenceError(FloatingPointError, ValueError):
    """Training met a loss that is not finite. The network keeps its last good weights.

    It is a FloatingPointError and a ValueError.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.Network.from_sizes([1, 1], seed=0).fit([1e30], [0])
    Traceback (most recent call last):
    mlp_fast.DivergenceError: training diverged in epoch 1: ...
    """


class FitWarning(UserWarning):
    """A fit ran to its end, but its result is probably of no use.

    Examples
    --------
    >>> import warnings, mlp_fast as nn
    >>> warnings.simplefilter("error", nn.FitWarning)  # to raise it instead
    """
