import itertools
import json
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
import weakref

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, blobs
from scipy import sparse, stats

import mlp_fast
from mlp_fast import search

X, Y = blobs(300)
SPACE = {
    "hidden": [(8,), (12, 6)],
    "activation": ["relu", "gelu"],
    "learning_rate": stats.loguniform(1e-5, 1),
    "weight_decay": stats.loguniform(1e-7, 1e-1),
    "dropout": stats.uniform(0, 0.5),
}


def at_random(space=SPACE, x=X, y=Y, **options):
    return search.random_search(x, y, space, **{"loss": "cross_entropy", "n_trials": 8, "epochs": 3} | options)


def in_stages(**options):
    return search.coarse_to_fine(X, Y, SPACE, **{"loss": "cross_entropy", "n_coarse": 20, "n_fine": 6} | options)


def assert_same(a, b):
    pd.testing.assert_frame_equal(pd.DataFrame(a.trials), pd.DataFrame(b.trials), check_exact=True)
    assert a.best_params == b.best_params
    np.testing.assert_array_equal(a.best_network.get_parameters(), b.best_network.get_parameters())


def test_a_grid_scores_every_combination_as_a_plain_fit_would():
    x_val, y_val = blobs(100, seed=1)
    space = {"hidden": [4, (5, 3)], "learning_rate": np.array([1e-3, 1e-2]), "batch_size": (32,)}
    result = search.grid_search(X, Y, space, loss="cross_entropy", validation=(x_val, y_val), epochs=4, seed=3)
    for trial, (hidden, rate) in zip(result.trials, itertools.product([[4], [5, 3]], [1e-3, 1e-2]), strict=True):
        net = mlp_fast.Network.from_sizes([5, *hidden, 3], loss="cross_entropy", seed=3)
        net.fit(X, Y, optimizer=mlp_fast.Adam(rate), epochs=4, batch_size=32, warn=False)
        assert trial["score"] == np.mean(net.predict(x_val) == y_val)
        assert trial["validation_loss"] == net.evaluate(x_val, y_val)
    best = max(trial["score"] for trial in result.trials)
    assert result.best_score == best == np.mean(result.best_network.predict(x_val) == y_val)
    assert result.at_edge == {"learning_rate": "high"}
    assert result.best_network.n_threads is None


def test_random_points_follow_their_distributions():
    space = {"learning_rate": stats.loguniform(1e-4, 1e-1), "width": stats.randint(2, 6), "l2": stats.Uniform(a=0, b=1)}
    trials = pd.DataFrame(at_random(space, n_trials=100, epochs=1).trials)
    assert stats.kstest(trials.learning_rate, space["learning_rate"].cdf).pvalue > 0.5
    assert stats.kstest(trials.l2, "uniform").pvalue > 0.5
    assert trials.width.value_counts().to_dict() == dict.fromkeys(range(2, 6), 25)


def test_the_fine_stage_draws_from_a_narrowed_space():
    result = in_stages(n_coarse=40)
    trials = pd.DataFrame(result.trials)
    assert trials.groupby(["stage", "epochs"]).size().to_dict() == {("coarse", 1): 40, ("fine", 10): 6}
    low, high = result.narrowed_space["learning_rate"].support()
    assert 1e-4 < low < high <= 1
    assert trials[trials.stage == "fine"].learning_rate.between(low, high).all()
    assert result.best_score == trials.score.max()
    assert f"narrowed to {low:.3g} to {high:.3g}" in repr(result)
    assert all(low <= each["learning_rate"] <= high for each in at_random(result.narrowed_space).trials)


def test_a_range_that_is_too_low_is_reported():
    result = at_random({"learning_rate": stats.loguniform(1e-7, 1e-3)}, n_trials=25, score="loss")
    assert result.at_edge == {"learning_rate": "high"}
    assert "high edge" in repr(result)


def test_the_split_is_stratified_and_never_trained_on():
    x, y, seen = np.arange(200.0)[:, None] / 200, np.repeat([0, 1], [190, 10]), []
    at_random({}, x, y, n_trials=1, score=lambda net, x, y: seen.append((net, x, y)) or 0)
    net, x_val, y_val = seen[0]
    assert np.bincount(y_val).tolist() == [38, 2]
    kept = ~np.isin(x[:, 0].astype(np.float32), x_val)
    twin = mlp_fast.Network.from_sizes([1, 100, 2], loss="cross_entropy", seed=0)
    twin.fit(x[kept], y[kept], epochs=3, warn=False)
    np.testing.assert_array_equal(net.get_parameters(), twin.get_parameters())


@pytest.mark.parametrize(("loss", "outputs"), [("mse", 2), ("gaussian", 4), (mlp_fast.Quantile([0.1, 0.5, 0.9]), 6)])
def test_regression_is_scored_by_its_loss(loss, outputs):
    result = at_random({"depth": [0, 2], "width": [3]}, y=X[:, :2], loss=loss)
    assert result.best_network.widths[-1] == outputs
    assert result.best_score == -min(trial["validation_loss"] for trial in result.trials)


def test_every_optimisation_key_reaches_the_optimizer():
    point = {"optimizer": "sgd", "learning_rate": 0.1, "learning_rate_decay": 0.5, "momentum": 0.7, "l1": 0.01}
    optimizer = at_random({key: [value] for key, value in point.items()}, n_trials=1).best_network.optimizer
    assert repr(optimizer) == repr(mlp_fast.SGD(mlp_fast.ExponentialDecay(0.1, 0.5), 0.7, l1=0.01))


@pytest.mark.parametrize("form", [pd.DataFrame, np.ndarray.tolist, np.asfortranarray])
def test_any_form_of_the_data_gives_the_same_search(form):
    assert_same(at_random(x=form(X), y=pd.Series(Y)), at_random())


def test_sparse_rows_are_searched():
    assert at_random(x=sparse.coo_matrix(X)).best_params == at_random().best_params


def normalised(inputs, outputs, seed, units):
    layers = [mlp_fast.Dense(inputs, units), mlp_fast.BatchNorm(units), mlp_fast.ReLU(), mlp_fast.Dense(units, outputs)]
    return mlp_fast.Network(layers, "cross_entropy", seed=seed)


def test_a_users_function_builds_the_network():
    result = at_random({"units": [3, 7], "learning_rate": [0.03]}, build=normalised)
    assert result.best_network.layers[1].width == result.best_params["units"]
    with pytest.raises(ValueError, match="unknown key in space 'dropout'"):
        at_random({"units": [3], "dropout": [0.1]}, build=normalised)


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ({"learning_rte": [0.1]}, {}, "unknown key in space 'learning_rte'"),
        ({"activation": ["relu", "tanh", "rleu"]}, {}, "unknown activation 'rleu'"),
        ({"dropout": stats.uniform(0.5, 1)}, {}, "dropout must be"),
        ({"batch_size": stats.uniform(8, 64)}, {}, "batch_size must be an integer"),
        ({"hidden": (64, 32)}, {}, "ambiguous"),
        ({"hidden": [8], "width": [3]}, {}, "not both"),
        ({"activation": "relu"}, {}, "must be a list"),
        ({"l2": []}, {}, "no values"),
        ({}, {"n_trials": 10**9}, "at most"),
        ({}, {"score": "r2"}, "unknown score"),
        ({}, {"loss": None}, "needs loss="),
        ({}, {"y": Y + 0.5}, "not a class index"),
        ({}, {"y": Y[:-1]}, "300 rows"),
        ({}, {"x": np.where(np.arange(300)[:, None] == 7, np.nan, X)}, r"x\[7, 0\] is nan"),
        ({}, {"validation": (X[:, :4], Y)}, "validation x has 4 columns"),
    ],
)
def test_mistakes_are_refused_before_any_training(monkeypatch, space, options, message):
    monkeypatch.setattr("mlp_fast.search._runner.run", lambda *_: pytest.fail("a trial ran"))
    with pytest.raises((TypeError, ValueError), match=message):
        at_random(space, **options)


def test_a_grid_refuses_a_distribution():
    with pytest.raises(TypeError, match="a grid needs lists"):
        search.grid_search(X, Y, SPACE, loss="cross_entropy")


def test_diverged_trials_are_recorded_and_passed_over():
    def run(rates):
        return search.grid_search(X, X[:, 0], {"optimizer": ["sgd"], "learning_rate": rates}, loss="mse")

    result = run([1e6, 1e-2])
    assert [trial["status"] for trial in result.trials] == ["failed", "ok"]
    assert "diverged" in result.trials[0]["error"]
    assert result.best_params["learning_rate"] == 1e-2
    with pytest.raises(search.SearchError, match="all 2 trials failed"):
        run([1e6, 1e7])


@pytest.mark.parametrize(("backend", "n_jobs"), [("threading", 3), ("loky", 2)])
def test_results_do_not_depend_on_the_workers(backend, n_jobs):
    with joblib.parallel_config(backend=backend):
        result = in_stages(n_jobs=n_jobs)
    assert_same(result, in_stages(n_jobs=1))


def test_trials_share_the_data_and_only_the_best_network_is_kept():
    networks, alive = [], []

    def score(net, x, y):
        assert np.shares_memory(x, X)
        assert net.n_threads == 1
        networks.append(weakref.ref(net))
        alive.append(sum(each() is not None for each in networks))
        return len(networks) % 5

    at_random(n_trials=40, n_jobs=1, validation=(X, Y), score=score)
    assert len(alive) == 40
    assert max(alive) <= 3


def test_the_time_budget_drops_unfinished_trials(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "time", lambda: clock[0])

    def rate(epoch):
        clock[0] += 1
        return 0.01

    result = at_random({"learning_rate": [rate]}, time_budget=7.5, n_jobs=1)
    assert (len(result.trials), result.timed_out) == (2, True)
    with pytest.raises(search.SearchError, match="no trial finished"):
        at_random({"learning_rate": [rate]}, time_budget=1.5, n_jobs=1)


class Counting:
    """A score that counts its calls, and interrupts at one."""

    def __init__(self, limit=None):
        self.calls, self.limit = 0, limit

    def __call__(self, net, x, y):
        self.calls += 1
        if self.calls == self.limit:
            raise KeyboardInterrupt
        return -net.evaluate(x, y)


@pytest.mark.parametrize("finished", [5, 20, 21, 23, 25, 26])
def test_a_search_resumes_without_repeating_trials(tmp_path, finished):
    options = {"checkpoint": tmp_path / "search", "n_jobs": 1}
    if finished < 26:
        with pytest.raises(KeyboardInterrupt):
            in_stages(score=Counting(finished + 1), **options)
    else:
        in_stages(score=Counting(), **options)
    resumed = in_stages(score=(score := Counting()), **options)
    assert score.calls == 26 - finished
    assert_same(resumed, in_stages(score=Counting()))


def test_a_killed_process_resumes(tmp_path):
    code = f"""
import os, sys
sys.path.insert(0, "tests")
from test_search import Counting, in_stages
plain = Counting.__call__
Counting.__call__ = lambda self, *data: os.kill(os.getpid(), 9) if self.calls == 22 else plain(self, *data)
in_stages(score=Counting(), n_jobs=1, checkpoint={json.dumps(str(tmp_path / "search"))})
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == -9
    resumed = in_stages(score=(score := Counting()), checkpoint=tmp_path / "search", n_jobs=1)
    assert score.calls == 4
    assert_same(resumed, in_stages(score=Counting()))


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"x": X + np.eye(300, 5, dtype=np.float32)}, "data"),
        ({"space": SPACE | {"dropout": stats.uniform(0, 0.4)}}, "space"),
        ({"epochs": 4}, "settings"),
    ],
)
def test_another_searchs_checkpoint_is_refused(tmp_path, change, part):
    at_random(checkpoint=(path := tmp_path / "search"))
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"differs in its {part}"):
        at_random(checkpoint=path, **change)
    assert path.read_bytes() == before


def test_a_file_that_is_no_checkpoint_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("my notes")
    (tmp_path / "short").write_text("x")
    database = sqlite3.connect(tmp_path / "database")
    database.execute("CREATE TABLE mine (a)")
    database.close()
    for path in tmp_path.iterdir():
        before = path.read_bytes()
        with pytest.raises(ValueError, match="not a checkpoint"):
            at_random(checkpoint=path)
        assert path.read_bytes() == before


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_stops_the_running_trials(tmp_path):
    started, workers = threading.Lock(), set()

    def rate(epoch):
        workers.add(threading.current_thread())
        if epoch == 3 and started.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        return 0.01

    with pytest.raises(KeyboardInterrupt):
        at_random({"learning_rate": [rate]}, epochs=10**9, n_jobs=2, checkpoint=tmp_path / "search")
    for worker in workers - {threading.current_thread()}:  # on one core, trials run in this thread
        worker.join()
    assert sqlite3.connect(tmp_path / "search").execute("SELECT * FROM trials").fetchall() == []


def test_the_plot_shows_both_stages():
    pytest.importorskip("matplotlib").use("agg")
    figure = in_stages().plot()
    assert [axis.get_xlabel() for axis in figure.axes] == list(SPACE)
    assert [len(dots.get_offsets()) for dots in figure.axes[2].collections] == [20, 6, 1]
    assert figure.axes[2].get_xscale() == "log"


def test_the_optuna_example_prunes_and_learns():
    from examples import optuna_pruning

    study = optuna_pruning.main()
    assert any(trial.state.name == "PRUNED" for trial in study.trials)
    assert study.best_value > 0.95


@pytest.mark.parametrize(
    ("distribution", "kind", "values"),
    [
        (stats.rv_discrete(values=([0.1, 0.5, 1], [0.3, 0.3, 0.4])), float, {0.1, 0.5, 1}),
        (stats.randint(1, 3, loc=0.5), float, {1.5, 2.5}),
        (stats.rv_discrete(values=([1, 3], [0.5, 0.5])), int, {1, 3}),
        (stats.Binomial(n=2, p=0.5), int, {0, 1, 2}),
    ],
)
def test_discrete_distributions_are_drawn_as_they_are(distribution, kind, values):
    drawn = [trial["weight_decay"] for trial in at_random({"weight_decay": distribution}, epochs=1).trials]
    assert (set(drawn), set(map(type, drawn))) == (values, {kind})


def test_a_search_keeps_ids_exact_and_masks_missing_targets():
    ids, y = 2**24 + np.arange(80)[:, None] % 2, np.arange(80)[:, None] % 2 * np.ones(2)
    y[::3, 0] = np.nan

    def build(seed):
        return mlp_fast.Network([mlp_fast.Embedding(2**24 + 2, 1, seed=seed), mlp_fast.Dense(1, 2)], seed=seed)

    options = {"build": build, "sample_weight": ~np.isnan(y), "score": "r2", "epochs": 60, "seed": 0, "n_jobs": 1}
    best = search.grid_search(ids, y, {"learning_rate": [0.05]}, **options).best_network
    np.testing.assert_allclose(best.predict(ids[:2]), [[0, 0], [1, 1]], atol=0.15)
