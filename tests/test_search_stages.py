"""How the fine stage chooses its points, and what its checkpoints hold."""

import math
import pickle
import shutil
import time

import numpy as np
import pandas as pd
import pytest
import stored_models
from helpers import ROOT
from scipy import stats
from test_search import SPACE, X, Y, assert_same, in_stages

import mlp_fast
from mlp_fast import search
from mlp_fast.search import _runner

FIXTURES = ROOT / "tests" / "fixtures" / "search"


def on_landscape(monkeypatch, loss, space, **options):
    """A search whose trials are a formula of the point and the epochs."""

    def run(task, trial, deadline):
        value = loss(trial.point, trial.epochs)
        return trial, _runner.Outcome(-value, value), mlp_fast.Network.from_sizes([5, 3])

    monkeypatch.setattr(_runner, "run", run)
    return search.coarse_to_fine(X, Y, space, loss="cross_entropy", score="loss", n_jobs=1, **options)


@pytest.mark.parametrize("short_rate", [1e-1, 1e-3], ids=["too high", "too low"])
def test_the_fine_stage_overrules_the_bias_of_short_trials(monkeypatch, short_rate):
    def loss(point, epochs):
        rate, dropout, floor = (short_rate, 0, 1) if epochs == 1 else (1e-2, 0.35, 0)
        return floor + math.log10(point["learning_rate"] / rate) ** 2 + 8 * (point["dropout"] - dropout) ** 2

    space = {key: SPACE[key] for key in ("learning_rate", "dropout")}
    for seed in range(3):
        best = on_landscape(monkeypatch, loss, space, seed=seed).best_params
        assert 0.005 < best["learning_rate"] < 0.02
        assert best["dropout"] == pytest.approx(0.35, abs=0.1)


def test_a_listed_value_that_starts_badly_can_still_win(monkeypatch):
    def loss(point, epochs):
        return (2 + point["depth"] if epochs == 1 else -point["depth"]) + abs(math.log10(point["learning_rate"]) + 2)

    result = on_landscape(monkeypatch, loss, {"depth": [1, 2, 3], "learning_rate": SPACE["learning_rate"]})
    assert result.best_params["depth"] == 3


@pytest.mark.parametrize(
    ("space", "points"),
    [
        ({}, 1),
        ({"learning_rate": [0.1, 0.001, 0.01], "width": [4, 8]}, 6),
        ({"width": stats.randint(1, 6), "activation": ["relu", "tanh"]}, 10),
        ({"learning_rate": [lambda epoch: 0.01, 0.1], "clip_norm": [None, 1]}, 4),
    ],
)
def test_no_point_gets_a_second_fine_trial_while_others_have_none(monkeypatch, space, points):
    result = on_landscape(monkeypatch, lambda point, epochs: 1 / point.get("width", 1), space, n_fine=12)
    fine = [repr([trial[key] for key in space]) for trial in result.trials if trial["stage"] == "fine"]
    assert (len(fine), len(set(fine[:points]))) == (12, points)


def test_the_order_of_the_keys_does_not_matter():
    options = {"loss": "cross_entropy", "n_coarse": 20, "n_fine": 6}
    assert search.coarse_to_fine(X, Y, dict(reversed(SPACE.items())), **options).trials == in_stages().trials


def test_a_stage_that_ran_out_of_time_resumes(tmp_path, monkeypatch):
    clock, plain = [0.0], _runner.run

    def run(task, trial, deadline):
        clock[0] += trial.stage == "fine"
        return plain(task, trial, deadline)

    monkeypatch.setattr(time, "time", lambda: clock[0])
    monkeypatch.setattr(_runner, "run", run)
    stopped = in_stages(checkpoint=tmp_path / "search", time_budget=2.5, n_jobs=1)
    assert (len(stopped.trials), stopped.timed_out) == (22, True)
    assert_same(in_stages(checkpoint=tmp_path / "search"), in_stages())


def as_stored(checkpoint=None):
    """The search of the fixtures, which format 4 wrote: its fine stage was drawn at once. No row has class 0."""
    space = {"width": [3, 6, 9], "learning_rate": stats.loguniform(1e-4, 1)}
    space |= {"activation": ["relu", "tanh"], "depth": stats.randint(1, 3)}
    options = {"loss": "cross_entropy", "n_coarse": 30, "n_fine": 8, "epochs": 3, "n_jobs": 1}
    return search.coarse_to_fine(stored_models.X, stored_models.Y + 1, space, checkpoint=checkpoint, **options)


@pytest.mark.filterwarnings("ignore:.*another version of Python")
@pytest.mark.parametrize("finished", [12, 33])
def test_an_earlier_checkpoint_keeps_its_trials_and_a_fine_stage_that_it_began(tmp_path, monkeypatch, finished):
    whole = pickle.loads((FIXTURES / "whole.pickle").read_bytes())
    expected, ran, plain = whole if finished > 30 else as_stored(), [], _runner.run
    monkeypatch.setattr(_runner, "run", lambda *given: ran.append(1) or plain(*given))
    path = shutil.copy(FIXTURES / f"stopped-after-{finished}.checkpoint", tmp_path)
    for _ in range(2):
        result = as_stored(path)
        assert len(ran) == 38 - finished
        assert [each["score"] for each in result.trials[:finished]] == [
            each["score"] for each in whole.trials[:finished]
        ]
        pd.testing.assert_frame_equal(pd.DataFrame(result.trials), pd.DataFrame(expected.trials), rtol=1e-3)
        assert repr(result.narrowed_space) == repr(expected.narrowed_space)


def test_an_earlier_result_predicts():
    whole = pickle.loads((FIXTURES / "whole.pickle").read_bytes())
    assert (whole.classes, whole.refit_epochs) == (None, None)
    np.testing.assert_array_equal(whole.predict(stored_models.X), whole.best_network.predict(stored_models.X))
