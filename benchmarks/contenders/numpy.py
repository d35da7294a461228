"""Our reference for training, and bare NumPy for serving."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mlp_fast import reference

from ..cases import Case
from . import ours

trainer = partial(ours.trainer, nn=reference)


def server(case: Case, weights: list[tuple[Any, Any]]) -> Callable[[Any], Any]:
    *hidden, last = [(weight.T.copy(), bias) for weight, bias in weights]

    def forward(x: Any) -> Any:
        for weight, bias in hidden:
            x = x @ weight
            x += bias
            np.maximum(x, 0, out=x)
        x = x @ last[0]
        x += last[1]
        return x

    return forward
