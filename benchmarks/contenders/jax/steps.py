"""One training step, as a pure function of a state and a batch."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...cases import ID_FEATURES, Case
from . import lazy, losses, models, optimizers


class Batch(NamedTuple):
    x: Any
    y: Any
    sample_weight: Any = None


class State(NamedTuple):
    parameters: Any
    buffers: Any
    moments: Any
    count: Any
    loss_sum: Any
    norm_sums: Any = None  # one for each layer with parameters; XLA would drop what the state does not keep
    table: lazy.Table | None = None


class Learner:
    def __init__(self, case: Case, rng: np.random.Generator) -> None:
        self.case, self.model = case, models.model(case, rng)
        self.mean_loss, self.optimizer = losses.mean_loss(case), optimizers.optimizer(case)

    def initial_state(self, rng: np.random.Generator) -> State:
        case, (_, parameters, buffers) = self.case, self.model
        return State(
            parameters,
            buffers,
            self.optimizer.initial_moments(parameters),
            count=np.zeros((), case.dtype),
            loss_sum=np.zeros((), case.dtype),
            norm_sums=np.zeros(len(case.sizes) - 1, case.dtype) if case.feature == "gradient norms" else None,
            table=lazy.initial_table(case, rng) if case.feature in ID_FEATURES else None,
        )

    def loss(self, parameters: Any, buffers: Any, batch: Batch) -> tuple[Any, Any]:
        """And the buffers after this batch."""
        scores, buffers = self.model.forward(parameters, buffers, batch.x)
        return self.mean_loss(scores, batch.y, batch.sample_weight), buffers

    def step(self, state: State, batch: Batch) -> State:
        if state.table is None:
            return self._dense_step(state, batch)[0]
        rows = state.table.rows[batch.x.ids]
        x, to_vectors = jax.vjp(partial(lazy.combined, batch.x), rows[:, :, 0])
        state, dx = self._dense_step(state, batch._replace(x=x))
        return state._replace(table=lazy.updated(state.table, batch.x.ids, rows, *to_vectors(dx), state.count))

    def _dense_step(self, state: State, batch: Batch) -> tuple[State, Any]:
        """And the gradient of x, which is compiled only if the caller uses it."""
        differentiated = jax.value_and_grad(self.loss, argnums=(0, 2), has_aux=True, allow_int=True)
        (loss, buffers), (gradients, of_batch) = differentiated(state.parameters, state.buffers, batch)
        count, norm_sums = state.count + 1, state.norm_sums
        if norm_sums is not None:
            norm_sums += jnp.stack([optimizers.norm(layer) for layer in gradients if layer])
        parameters, moments = self.optimizer.update(state.parameters, gradients, count, state.moments)
        return State(parameters, buffers, moments, count, state.loss_sum + loss, norm_sums, state.table), of_batch.x
