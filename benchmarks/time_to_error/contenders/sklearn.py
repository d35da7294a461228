from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.neural_network import MLPRegressor

from ..functions import Array
from ..problems import Surrogate
from ..timing import LOSS_SCALE, Curve, Recorder, TimeIsUp


def lbfgs_curve(problem: Surrogate, seconds: float, dtype: str) -> Curve:
    net, (x, y, *_) = problem.network(dtype=dtype), problem.data()
    x, y, dense_layers = x.astype(dtype), y.astype(dtype).squeeze(), iter(net.layers[::2])

    class Recorded(MLPRegressor):
        """There is no public way to give it weights, to watch it, or to turn off its test of the loss's change."""

        def _init_coef(self, *_: Any) -> tuple[Array, Array]:
            layer = next(dense_layers)
            return layer.weight.T.copy(), layer.bias.copy()

        def _loss_grad_lbfgs(self, weights: Array, *arguments: Any) -> tuple[float, Array]:
            # SciPy's weights are float64, which would make the products so too.
            loss, gradient = super()._loss_grad_lbfgs(weights.astype(dtype, copy=False), *arguments)
            recorder.report_trial(loss)
            return LOSS_SCALE * loss, LOSS_SCALE * gradient

    def read_weights() -> Array:
        layers = zip(model.coefs_, model.intercepts_, strict=True)
        return np.concatenate([part for weight, bias in layers for part in (weight.T.ravel(), bias)])

    unlimited = {"tol": 0, "max_iter": 10**9, "max_fun": 10**9}
    model = Recorded(hidden_layer_sizes=[problem.width] * 2, activation="tanh", solver="lbfgs", alpha=0, **unlimited)
    recorder = Recorder(seconds, read_weights)
    with suppress(TimeIsUp):
        model.fit(x, y)
    return recorder.curve(problem)
