from collections.abc import Callable
from time import perf_counter
from typing import Any

import mlp_fast as nn

from ..problems import TABLE_BATCH, Derivatives, Surrogate, Table, outcome
from ..timing import Curve, Recorder, least_seconds

QUIET: dict[str, Any] = {"progress": False, "warn": False}


def _curve(
    problem: Surrogate, seconds: float, make_optimizer: Callable[[Recorder], nn.Optimizer], **options: Any
) -> Curve:
    net, (x, y, *_) = problem.network(), problem.data()
    recorder = Recorder(seconds, net.get_parameters)
    optimizer = make_optimizer(recorder)
    net.fit(x, y, optimizer=optimizer, epochs=10**6, callbacks=lambda *_: recorder.report(), **options, **QUIET)
    recorder.report()
    return recorder.curve(problem)


def bfgs_curve(problem: Surrogate, seconds: float) -> Curve:
    return _curve(problem, seconds, lambda _: nn.BFGS())


def adam_curve(problem: Surrogate, seconds: float, rate: float, batch: int, beta2: float) -> Curve:
    def adam(recorder: Recorder) -> nn.Adam:
        return nn.Adam(lambda _: recorder.cosine(rate), beta2=beta2)

    return _curve(problem, seconds, adam, batch_size=batch)


def fit_table(problem: Table, epochs: int, **options: Any) -> dict[str, float]:
    net, data = problem.network(), problem.data()
    start = perf_counter()
    net.fit(data.x, data.y, epochs=epochs, **({"batch_size": TABLE_BATCH} | options), **QUIET)
    return outcome(net, data, perf_counter() - start)


def derivative_step(problem: Derivatives, budget: float) -> tuple[float, float]:
    net, data = problem.network(), problem.data()

    def fit(x: Any, y: Any, jacobians: Any) -> float:
        return net.fit(x, y, jacobians=jacobians, epochs=1, batch_size=problem.batch, **QUIET).loss[0]

    first_loss = fit(*(array[: problem.batch] for array in data))
    return first_loss, least_seconds(lambda: fit(*data), budget) / problem.steps
