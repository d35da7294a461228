"""An optimizer's step in NumPy."""

import numpy as np

from .._program.tensors import Parameters
from .state import TrainingState


def update_in_numpy(state: TrainingState, parameters: Parameters, rate: float, penalty_scale: float) -> float:
    """Apply the gradient, and return the penalty on the weights as they were."""
    optimizer, step, penalty = state.optimizer, int(state.count[0]), 0.0
    assert optimizer is not None
    l1, l2 = optimizer.l1 * penalty_scale, optimizer.l2 * penalty_scale
    for start, stop, penalised in parameters._spans if l1 or l2 or optimizer.weight_decay else ():
        weights, gradient = parameters.values[start:stop], parameters.gradient[start:stop]
        if penalised and l1:
            penalty += l1 * float(np.abs(weights).sum())
            gradient += l1 * np.sign(weights)
        if penalised and l2:
            penalty += 0.5 * l2 * float(np.einsum("i,i", weights, weights))
            gradient += l2 * weights
        if penalised and optimizer.weight_decay:
            weights *= 1 - rate * optimizer.weight_decay
    optimizer.update_tensors(parameters, state.arrays, rate, step)
    if step % 64 == 0:  # dead units' moments decay to subnormals, which are slow
        for moment in (each[run] for each in state.moments for run in parameters.runs):
            moment[np.abs(moment) < 1e6 * np.finfo(moment.dtype).tiny] = 0
    return penalty
