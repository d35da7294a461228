"""A whole epoch under `jit` and `lax.scan`, or one `jit` for each batch where Python hands the batches over.

The worker's first, untimed call compiles it. Arrays are made by NumPy, since each eager JAX call compiles too.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy import sparse

from ...cases import STEPWISE_FEATURES, VALIDATION_FEATURES, Case
from ..bags import Bags, as_bags
from ..ours import mapped
from . import passes
from .steps import Batch, Learner, State

type Epoch = Callable[[State], State]

# A call pays for each array that it is given, so a small state goes as one. A larger one loses more by the copies.
LARGEST_FLAT_STATE = 30_000

_donating = partial(jax.jit, donate_argnums=0)


def _inputs(case: Case, x: Any) -> Any:
    if case.feature == "embedding":
        return Bags(case.table_rows(x), None)
    if case.feature == "memory map":
        return mapped(x)  # device_put shares aligned memory, so the rows stay in the file
    return as_bags(x) if sparse.issparse(x) else x


def _take(data: Batch, rows: Any) -> Batch:
    return jax.tree.map(lambda array: array[rows], data)


def _scanned_epoch(case: Case, learner: Learner, data: Batch, rng: np.random.Generator) -> Epoch:
    data = jax.device_put(data)

    @_donating
    def scan(state: State, data: Batch, order: Any) -> State:
        return jax.lax.scan(lambda state, rows: (learner.step(state, _take(data, rows)), None), state, order)[0]

    return lambda state: scan(state, data, rng.permutation(case.rows).astype(np.int32).reshape(-1, case.batch))


def _stepwise_epoch(case: Case, learner: Learner, data: Batch, state: State) -> Epoch:
    batches = jax.device_put([Batch(*each) for each in case.batches(data.x, data.y)])
    flat, unravel = ravel_pytree(state)
    if len(flat) > LARGEST_FLAT_STATE:
        return partial(reduce, _donating(learner.step), batches)
    pack, unpack = jax.jit(lambda state: ravel_pytree(state)[0]), jax.jit(unravel)
    step = _donating(lambda flat, batch: pack(learner.step(unpack(flat), batch)))
    return lambda state: unpack(reduce(step, batches, pack(state)))


def _validator(case: Case, learner: Learner, data: Batch) -> Callable[[State], Any]:
    batches = jax.device_put(_take(data, np.arange(case.validation_rows).reshape(-1, case.validation_batch)))

    @jax.jit
    def validate(state: State, batches: Batch) -> Any:
        return jax.lax.map(lambda batch: learner.loss(state.parameters, state.buffers, batch)[0], batches).mean()

    return lambda state: float(validate(state, batches))


def trainer(case: Case, x: Any, y: Any) -> Callable[[], float]:
    jax.clear_caches()  # or a worker would keep the code of the whole sweep
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    if case.feature in passes.PASSES:
        return passes.runner(case, x, y)
    rng = np.random.default_rng(0)
    learner = Learner(case, rng)
    data = Batch(_inputs(case, x), y.astype(np.int32) if y.ndim == 1 else y, case.sample_weight())
    state = jax.device_put(learner.initial_state(rng))
    stepwise = case.feature in STEPWISE_FEATURES
    epoch = _stepwise_epoch(case, learner, data, state) if stepwise else _scanned_epoch(case, learner, data, rng)
    validate = _validator(case, learner, data) if case.feature in VALIDATION_FEATURES else lambda state: None

    def train() -> float:
        nonlocal state
        for _ in range(case.epochs):
            state = epoch(state._replace(loss_sum=np.zeros((), case.dtype)))
            validate(state)
        return float(state.loss_sum) / case.steps

    return train
