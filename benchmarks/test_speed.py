"""The timed runs. Contenders take turns, round after round; report.py makes the tables."""

import math
import timeit
from itertools import product

import pytest

from mlp_fast._engines import native

from .cases import (
    BFLOAT16_CASES,
    FEATURE_CASES,
    HEADLINE,
    ID_CASES,
    IN_JAX,
    LAYER_FEATURES,
    NOT_IN_PYTORCH,
    OTHERS,
    RESIDUAL_CASES,
    SERVING_CASES,
    SERVING_SWEEP,
    SINGLE_STEP_CASES,
    SWEEP,
)
from .worker import CORES, Worker, installed


def turns(cases, peers, rounds, own=("ours",)):
    """Each peer runs on one core and on all, and is judged by the better. Our own contenders get all."""

    def entrants(case):
        stand_ins = {"pytorch": "numpy"} if case.feature in NOT_IN_PYTORCH else {}
        stand_ins |= {"jax": "numpy"} if case.feature in LAYER_FEATURES.keys() - IN_JAX else {}
        names = filter(installed, dict.fromkeys(stand_ins.get(peer, peer) for peer in peers))
        return [*product(own, [len(CORES)]), *product(names, sorted({1, len(CORES)}))]

    return pytest.mark.parametrize(
        ("case", "name", "cores"),
        [
            pytest.param(case, name, cores, id=f"{case.name}-{case.feature}-{case.batch}-{name}{cores}-round{number}")
            for case in cases
            for number in range(rounds)
            for name, cores in entrants(case)
        ],
    )


@pytest.fixture(scope="session")
def workers():
    started = {}
    yield started
    for worker in started.values():
        worker.process.kill()


@pytest.fixture
def measure(benchmark, workers, case, name, cores):
    def timed(table, training):
        if (name, cores) not in workers:
            workers[name, cores] = Worker(name, cores)
        with workers[name, cores] as worker:
            worker.load(case, training)
            seconds = timeit.timeit(worker.run, number=1)
            repeats = int((0.03 if "sweep" in table else 0.2) / seconds)
            result = benchmark.pedantic(worker.run, rounds=max(1 if "sweep" in table else 2, repeats))
        benchmark.extra_info.update(
            table=table,
            case=case.name,
            sizes=case.sizes,
            batch=case.batch,
            feature=case.feature,
            dtype=case.dtype,
            contender=name,
            calls=case.steps * case.epochs,
            flops=case.flops(training),
        )
        if name == "ours" and "sweep" not in table:
            kernels, bfloat16 = native.kernels(case.dtype), bool(case.precision) and native.has_bfloat16()
            benchmark.extra_info["peak"] = max(kernels.peak_flops(cores, bfloat16=bfloat16) for _ in range(2))
        return worker.first_result, result

    return timed


def assert_learned(case, first_loss, last_loss):
    """A small case converges within its first run, and from then on only has to beat a guess."""
    assert last_loss < 0.9 * max(first_loss, math.log(case.sizes[-1]) / 2)


TRAINERS = ["numpy", "sklearn", "pytorch", "jax"]


@turns(HEADLINE, TRAINERS, rounds=3)
def test_training(measure, case):
    assert_learned(case, *measure("training", True))


@turns(OTHERS, TRAINERS, rounds=3)
def test_other_shapes(measure, case):
    assert_learned(case, *measure("other shapes", True))


@turns(SERVING_CASES, ["numpy", "onnxruntime"], rounds=3)
def test_serving(measure):
    assert measure("serving", False)[1] < 1e-4


@turns(BFLOAT16_CASES, ["numpy", "pytorch", "jax", "autocast"], rounds=3)
def test_bfloat16(measure, case):
    assert_learned(case, *measure("bfloat16", True))


@turns(SWEEP, ["numpy", "pytorch", "jax"], rounds=2)
def test_sweep_of_steps(measure):
    assert math.isfinite(measure("sweep of steps", True)[1])


@turns(SERVING_SWEEP, ["numpy", "onnxruntime"], rounds=1)
def test_sweep_of_predictions(measure):
    assert measure("sweep of predictions", False)[1] < 1e-4


@turns(RESIDUAL_CASES, ["pytorch", "jax"], rounds=3, own=("ours", "plain"))
def test_residual(measure, case):
    assert_learned(case, *measure("residual", True))


@turns(ID_CASES, ["pytorch", "jax"], rounds=3)
def test_ids(measure, case):
    assert_learned(case, *measure("ids", True))


@turns(SINGLE_STEP_CASES, ["pytorch", "jax"], rounds=3, own=("ours", "plain"))
def test_single_steps(measure, case):
    assert_learned(case, *measure("single steps", True))


@turns(FEATURE_CASES, ["pytorch", "jax"], rounds=2)
def test_features(measure, case):
    first, last = measure("features", True)
    if case.feature in ("input gradient", "hidden activations"):
        scores, gradient = case.oracle(case.data()[0][-1])
        assert last == pytest.approx((gradient if case.feature == "input gradient" else scores)[-1], abs=1e-5)
    elif case.feature == "output gradient":
        assert last < 2 * first < 0  # the scores run away from a fixed dy, and ever faster
    else:
        assert last < first
