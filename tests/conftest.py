import signal

import numpy as np
import pytest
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
