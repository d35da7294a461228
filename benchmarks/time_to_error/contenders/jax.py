"""Whole epochs under `jit` and `lax.scan`. Compiling, and moving the rows to the device, are not timed."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from time import perf_counter
from typing import Any

import jax
import numpy as np

import mlp_fast as nn

from ...contenders.jax import layers
from ...contenders.jax.losses import TERMS
from ...contenders.jax.optimizers import RATE, Optimizer, adam
from ..functions import Array
from ..problems import TABLE_BATCH, Derivatives, Surrogate, Table, outcome
from ..timing import Curve, Recorder, least_seconds

EPOCHS_IN_A_CALL = 4  # of a surrogate, whose single epoch is short enough to feel the cost of a call

type Forward = Callable[[Any], Any]
type Loss = Callable[..., Any]  # (forward, x, *targets) -> the sum over the rows


def _translated(ours: Iterable[nn.Layer]) -> list[layers.Layer]:
    def translate(layer: nn.Layer) -> layers.Layer:
        if isinstance(layer, nn.Dense):
            return layers.dense(layer.weight.T.copy(), layer.bias.copy())
        if isinstance(layer, nn.Residual):
            return layers.residual(*_translated(layer.layers))
        return layers.stateless(getattr(jax.nn, type(layer).__name__.lower()))

    return [translate(layer) for layer in ours]


def _squared_error(forward: Forward, x: Any, y: Any) -> Any:
    return TERMS["mse"](forward(x), y).sum()


def _cross_entropy(forward: Forward, x: Any, y: Any) -> Any:
    return TERMS["cross_entropy"](forward(x), y).sum()


def _with_derivatives(mode: str, forward: Forward, x: Any, y: Any, known: Any) -> Any:
    """`mode` is "jacrev" or "jacfwd". Mapping `vjp` or `linearize` of the whole batch over directions is no faster."""
    jacobians, scores = jax.vmap(getattr(jax, mode)(lambda row: (forward(row),) * 2, has_aux=True))(x)
    return TERMS["mse"](scores, y).sum() + TERMS["mse"](jacobians, known).sum() / x.shape[1]


@cache
def _scan(
    problem: Surrogate | Table | Derivatives, loss: Loss, weight_decay: float, **betas: float
) -> Callable[..., Any]:
    """(state, data, each step's rows, each step's rate) -> (state, each step's loss)"""
    model = layers.chain(*_translated(problem.network().layers))

    def mean_loss(parameters: Any, batch: list[Any]) -> Any:
        return loss(lambda x: model.forward(parameters, model.buffers, x)[0], *batch) / len(batch[0])

    def step(data: list[Any], state: Any, plan: Any) -> tuple[Any, Any]:
        (parameters, moments, count), (rows, rate) = state, plan

        def rule(parameter: Any, *rest: Any) -> tuple[Any, ...]:
            decays = weight_decay and parameter.ndim == 2  # biases go free
            return adam(parameter * (1 - rate * weight_decay) if decays else parameter, *rest, rate=rate, **betas)

        value, gradients = jax.value_and_grad(mean_loss)(parameters, [array[rows] for array in data])
        return (*Optimizer(rule).update(parameters, gradients, count + 1, moments), count + 1), value

    return jax.jit(lambda state, data, *plan: jax.lax.scan(partial(step, data), state, plan), donate_argnums=0)


class _Trainer:
    def __init__(
        self, scan: Any, net: nn.Network, data: Iterable[Array], batch: int, seed: int, epochs: int = 1
    ) -> None:
        """Each call of `train` makes so many epochs."""
        self.scan, self.data, self.rng = scan, jax.device_put(list(data)), np.random.default_rng(seed)
        self.rows = np.tile(np.arange(len(self.data[0]), dtype=np.int32), (epochs, 1))
        self.steps = self.rows.size // batch
        parameters = layers.chain(*_translated(net.layers)).parameters
        first_state = parameters, Optimizer().initial_moments(parameters), np.float32(0)
        # This run compiles. It is thrown away, and it gets a copy, since it may overwrite what it is given.
        self.state = jax.device_put(jax.tree.map(np.copy, first_state))
        self.first_loss = float(np.asarray(self._run(self.rows, RATE))[0])
        self.state = jax.block_until_ready(jax.device_put(first_state))

    def _run(self, rows: Array, rates: Array | float) -> Any:
        plan = rows.reshape(self.steps, -1), np.full(self.steps, rates, np.float32)
        self.state, losses = self.scan(self.state, self.data, *plan)
        return losses

    def train(self, rates: Array | float) -> Any:
        """Returns the losses at once, while the work goes on."""
        return self._run(self.rng.permuted(self.rows, axis=1), rates)

    def weights(self) -> Array:
        """Of a plain chain, laid out like `Network.get_parameters`."""
        dense = filter(None, self.state[0])
        return np.concatenate([np.asarray(layer[key]).T.ravel() for layer in dense for key in ("weight", "bias")])


def adam_curve(problem: Surrogate, seconds: float, rate: float, batch: int, beta2: float) -> Curve:
    scan = _scan(replace(problem, seed=0), _squared_error, 0, beta2=beta2)
    trainer = _Trainer(scan, problem.network(), problem.data()[:2], batch, problem.seed, EPOCHS_IN_A_CALL)
    recorder = Recorder(seconds, trainer.weights)
    while recorder.seconds < seconds:
        trainer.train(recorder.cosine(rate)).block_until_ready()
        recorder.report()
    return recorder.curve(problem)


def fit_table(problem: Table, epochs: int, rate: float, warmup: float, **settings: float) -> dict[str, float]:
    """`warmup` is a fraction of the epochs."""
    net, data = problem.network(n_threads=1), problem.data()
    scan = _scan(replace(problem, seed=0), _cross_entropy if data.y.ndim == 1 else _squared_error, **settings)
    trainer = _Trainer(scan, net, data[:2], TABLE_BATCH, problem.seed)
    times = np.linspace(0, epochs, epochs * trainer.steps, endpoint=False).reshape(epochs, -1)
    schedule = nn.CosineDecay(rate, epochs, warmup * epochs).rates(times, {})
    start = perf_counter()
    jax.block_until_ready([trainer.train(rates) for rates in schedule])
    seconds = perf_counter() - start
    net.set_parameters(trainer.weights())
    return outcome(net, data, seconds)


def derivative_step(problem: Derivatives, budget: float, mode: str) -> tuple[float, float]:
    scan = _scan(problem, partial(_with_derivatives, mode), 0)
    trainer = _Trainer(scan, problem.network(), problem.data(), problem.batch, seed=0)
    return trainer.first_loss, least_seconds(lambda: trainer.train(RATE).block_until_ready(), budget) / problem.steps
