import signal

import numpy as np
import pytest
from helpers import PLANS, tuned
from hypothesis import HealthCheck, settings

import mlp_fast
from mlp_fast._engines import native

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(params=[mlp_fast, mlp_fast.reference], ids=["compiled", "reference"])
def nn(request):
    return request.param


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture(params=native.available_isas())
def isa(request, monkeypatch):
    monkeypatch.setattr(native, "isa", lambda: request.param)
    return request.param


@pytest.fixture(params=PLANS)
def plan(request, isa, dtype):
    with tuned(dtype, **PLANS[request.param]):
        yield


@pytest.fixture(params=[False, True], ids=["narrow", "wide"])
def first_layer(request, monkeypatch):
    """Whether small first layers lie in memory as very wide ones do."""
    if request.param:
        monkeypatch.setattr("mlp_fast._network.assembly.WIDE_INPUTS", 0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def ctrl_c():
    """A process started in the background inherits a SIGINT that is ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def brief(monkeypatch):
    """A tabular recipe that trains quickly."""
    for name, value in {"EPOCHS": 20, "MIN_STEPS": 300, "WIDTHS": (32, 16)}.items():
        monkeypatch.setattr(f"mlp_fast.tabular._recipe.{name}", value)
