"""SciPy's L-BFGS on a network's loss and gradient."""

import math
import warnings
from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from .. import DivergenceError
from ..utils import Array, Batch
from ._stochastic import NOT_FINITE
from ._units import loss_units

_thread_pools = cache(ThreadpoolController)  # finding the libraries takes milliseconds


def fit(model: Any, rows: Batch) -> None:
    network = model.network_
    objective = network.objective(rows.x, rows.y, sample_weight=rows.weights)
    is_weight = np.concatenate(
        [np.full(array.size, name == "weight") for each in network.layers for name, array in each.parameters.items()]
    )
    strengths = is_weight * (model.alpha / (len(rows.y) if rows.weights is None else rows.weights.sum()))
    factor, constants = loss_units(network.loss, rows.y)
    constant = 0 if constants is None else np.average(constants, weights=rows.weights)
    good = network.get_parameters()
    model.n_iter_ = 0

    def penalised(parameters: Array) -> tuple[float, Array]:
        loss, gradient = objective(parameters) if np.isfinite(parameters).all() else (math.nan, parameters)
        pull = strengths * parameters
        return loss + constant + 0.5 * (pull @ parameters), gradient + pull

    def after_iteration(intermediate_result: Any) -> None:
        model.n_iter_ += 1
        if math.isfinite(intermediate_result.fun):
            good[:] = intermediate_result.x
        if model.verbose:
            print(f"Iteration {model.n_iter_}, objective = {intermediate_result.fun:.8f}")

    options = {"maxfun": model.max_fun, "maxiter": model.max_iter, "gtol": model.tol}
    try:
        # The solver's own BLAS threads would spin on the cores that the kernels need.
        with _thread_pools().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
            result = minimize(
                penalised, good.copy(), method="L-BFGS-B", jac=True, callback=after_iteration, options=options
            )
    finally:
        network.set_parameters(good)
    if not (math.isfinite(result.fun) and np.isfinite(result.jac).all()):
        raise DivergenceError(f"{NOT_FINITE} The network has its last good weights.")
    penalty = 0.5 * float(strengths @ good**2)
    model.loss_ = factor * (result.fun - penalty) + penalty
    if result.status != 0:
        message = f"lbfgs failed to converge after {model.n_iter_} iterations: {result.message}"
        warnings.warn(f"{message}. Scale the data, or raise max_iter.", ConvergenceWarning, stacklevel=4)
    objective.compare_with_constant(result.fun - penalty - constant)
