"""The settings of the quasi-Newton optimizer. _training/full_batch.py runs it."""

from typing import Any

from .._data.settings import check_number
from .base import SETTINGS, Optimizer

OWN_SETTINGS = ("l1", "l2", "tolerance", "max_megabytes")


class BFGS(Optimizer):
    """A quasi-Newton method, for smooth functions and small networks. An epoch is one iteration on all rows.

    It finds its own step lengths, and a fit never ends with a higher training loss than it began with. A float32
    network is trained in float64 from the point at which rounding would stall it.

    Parameters
    ----------
    l1, l2 : float, default 0
        As for `Optimizer`.
    tolerance : float, default 1e-8
        It has converged once 20 iterations lower the loss by less than this fraction of it, or once no step lowers it.
    max_megabytes : float, default 128
        While the inverse Hessian fits, which is up to about 5,600 trained parameters, it is dense and self-scaled.
        Above that, L-BFGS keeps as many of the last 50 steps as fit, but at least 5.

    Examples
    --------
    >>> import numpy as np, mlp_fast as nn
    >>> x = np.linspace(-2, 2, 100)
    >>> net = nn.Network.from_sizes([1, 8, 1], "tanh", seed=0)
    >>> history = net.fit(x, np.sin(x), optimizer=nn.BFGS())
    >>> bool(abs(net.predict(x) - np.sin(x)).max() < 1e-4)
    True
    """

    _checks = dict.fromkeys(OWN_SETTINGS, check_number)

    def __init__(
        self, *, l1: float = 0.0, l2: float = 0.0, tolerance: float = 1e-8, max_megabytes: float = 128.0
    ) -> None:
        self.l1, self.l2, self.tolerance, self.max_megabytes = l1, l2, tolerance, max_megabytes

    def __setattr__(self, name: str, value: Any) -> None:
        if name in SETTINGS and name not in OWN_SETTINGS:
            raise AttributeError(f"BFGS has no {name}. Its settings are {', '.join(OWN_SETTINGS)}")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"{type(self).__qualname__}({', '.join(f'{name}={getattr(self, name)!r}' for name in OWN_SETTINGS)})"
