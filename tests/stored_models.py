"""One model of each kind, as the fixtures hold them.

With a checkout on the path, `python tests/stored_models.py FOLDER [MODEL ...]` adds fixtures of its format.
"""

import datetime
import json
import pickle
import sys
import warnings
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import sparse, stats

import mlp_fast
from mlp_fast import Dense, search
from mlp_fast.sklearn import MLPClassifier, MLPRegressor
from mlp_fast.tabular import TabularClassifier, TabularRegressor, _recipe

ROWS = np.arange(400)
X = np.sin(ROWS[:, None] * np.arange(1, 5) ** 0.5)
Y = (X[:, 0] > 0).astype(int) + (X[:, 1] > 0.5)
SHOWN = 60  # rows whose predictions are kept


def _cycle(*values):
    return [values[row % len(values)] for row in ROWS]


def table():
    days = pd.Timestamp("2021-03-01") + pd.to_timedelta(ROWS * 37 % 900, "D")
    return pd.DataFrame(
        {
            "constant": 7,
            "size": np.where(ROWS % 11, X[:, 0], np.nan),
            "id": [f"row {row}" for row in ROWS],
            "count": ROWS * 7 % 13,
            "flag": ROWS % 3 == 0,
            "colour": _cycle("red", "Red", "green", None, " red", "NA", "TRUE"),
            "town": [f"town {row % 67}" for row in ROWS],
            "empty": np.nan,
            "day": days,
            "zoned": days.tz_localize("UTC").tz_convert(datetime.timezone(datetime.timedelta(hours=9))),
            "text day": days.strftime("%Y-%m-%d %H:%M"),
            "wait": pd.to_timedelta(ROWS % 17, "h"),
            "code": _cycle("01", "1", "2", "3", "2A", "4.5", None, "7", "8"),
            "zip": [str(1000 + row % 59) for row in ROWS],
            "amount": [f"{value:.3f}" if row % 50 else "?" for row, value in enumerate(X[:, 1])],
            "price": _cycle("$5", "$10", "$1,200"),
            "grade": pd.Categorical(_cycle(1, 2, 3, 5, 8)),
            "share": pd.Categorical(_cycle(0.1, 0.25, 0.7)),
            "band": pd.cut(ROWS % 90, [-1, 30, 60, 90]),
            "term": pd.Categorical(days.to_period("Y").to_timestamp()),
            "month": days.to_period("M"),
        }
    )


def network(nn):
    layers = [nn.PiecewiseLinear([[-1, 0, 1]] * 4), nn.Dense(8, 6), nn.BatchNorm(6), nn.GELU(), nn.Dropout(0.1)]
    net = nn.Network([*layers, nn.LayerNorm(6), nn.Dense(6, 3)], "cross_entropy", seed=0)
    net.fit(X, Y, optimizer=nn.AdamW(nn.CosineDecay(0.02, epochs=8)), epochs=3)
    return net


class Block(mlp_fast.Layer):
    """Has a parameter of its own, and holds layers."""

    def __init__(self, width):
        self.width, self.inner = width, [Dense(width, width, seed=1), mlp_fast.Tanh()]
        self.parameters["gain"] = np.ones(width)

    def forward(self, x, training=False):
        self.x = x
        return x * self.parameters["gain"] + self.inner[1].forward(self.inner[0].forward(x, training), training)

    def backward(self, dy):
        self.gradients["gain"] = (dy * self.x).sum(axis=0)
        return dy * self.parameters["gain"] + self.inner[0].backward(self.inner[1].backward(dy))


class Heavy(mlp_fast.Optimizer):
    n_moments = 1

    def update(self, parameters, gradient, moments, rate, step):
        moments[0][:] = 0.9 * moments[0] + gradient
        parameters -= rate * moments[0]


def custom():
    net = mlp_fast.Network([Dense(4, 5), Block(5), Dense(5, 3)], "cross_entropy", seed=0)
    net.fit(X, Y, optimizer=Heavy(0.02), epochs=3)
    return net


def blocks():
    inner = mlp_fast.Residual([mlp_fast.ReLU(), mlp_fast.Dropout(0.1), Dense(7, 7, bias=False)])
    layers = [
        mlp_fast.Embedding([3, 5], 2, columns=[0, 4]),
        mlp_fast.Residual([mlp_fast.BatchNorm(7), inner]),
        Dense(7, 3),
    ]
    net = mlp_fast.Network(layers, "cross_entropy", seed=0)
    net.fit(inputs_of(net), Y, optimizer=mlp_fast.Adam(0.02), epochs=3)
    return net


def wide():
    """On sparse rows."""
    net = mlp_fast.Network.from_sizes([2100, 2, 3], "tanh", "cross_entropy", seed=0)
    net.fit(inputs_of(net), Y, optimizer=mlp_fast.Adam(0.02), epochs=3)
    return net


def standardized():
    """Its x has an offset that float32 cannot hold."""
    net = mlp_fast.Network.from_sizes([3, 5, 4], "tanh", "gaussian", seed=0, standardize=True)
    net.fit(inputs_of(net), X[:, 2:] * [1000, 0.1] + [-5000, 2], optimizer=mlp_fast.Adam(0.02), epochs=3)
    return net


def optimized(make):
    """With the state of an optimizer that has more than moments."""
    net = mlp_fast.Network.from_sizes([4, 5, 3], "tanh", "cross_entropy", seed=0)
    net.fit(X, Y, optimizer=make(), epochs=3)
    return net


def inputs_of(model):
    if isinstance(model, TabularClassifier | TabularRegressor):
        return table()
    width = model.widths[0] if isinstance(model, mlp_fast.reference.Network) else X.shape[1]
    if width == 3:
        return X[:, :3] * [10, 0.001, 1] + [1.7e9, 0, -4]
    if width == 2100:
        return sparse.csr_array((X.ravel(), (ROWS.repeat(4), np.arange(X.size) * 13 % width)), (len(X), width))
    return np.column_stack([ROWS % 3, X[:, :3], ROWS % 5]) if width == 5 else X


def parts():
    """Stored outside any network."""
    layers = [mlp_fast.PiecewiseLinear([[-1, 0, 1]] * 4), mlp_fast.reference.Dense(8, 3, seed=0), mlp_fast.ELU(0.5)]
    layers[1].bias = [1, 2, 3]
    return [layers, mlp_fast.Huber(0.5), mlp_fast.SGD(mlp_fast.StepDecay(0.1, 2), 0.5)]


def squashed():
    """Ends in a Sigmoid before binary cross-entropy, which only format 1 can hold."""
    return mlp_fast.Network([mlp_fast.Dense(4, 1), mlp_fast.Sigmoid()], "binary_cross_entropy", seed=0)


def _tabular(kind, y, columns=slice(None)):
    with patch.object(_recipe, "WIDTHS", (4,)), patch.object(_recipe, "BINS", 3):
        return kind(n_members=2, random_state=0).fit(table().loc[:, columns], y)


def _build(inputs, outputs, seed, units, depth):
    return mlp_fast.Network.from_sizes([inputs, *[units] * depth, outputs], loss="cross_entropy", seed=seed)


def searched(checkpoint=None, depth=1):
    options = {"build": partial(_build, depth=depth), "checkpoint": checkpoint, "loss": "cross_entropy"}
    return search.grid_search(X, Y, {"units": [3, 5], "learning_rate": [0.01, 0.1]}, epochs=2, **options)


def _build_from_classes(kind, seed):
    return mlp_fast.Network([Dense(4, 5), kind(), Block(5), Dense(5, 3)], "cross_entropy", seed=seed)


def narrowed(checkpoint=None):
    """Its space and its function name our classes, and its result holds a range."""
    space = {"kind": [mlp_fast.ReLU, mlp_fast.reference.Tanh], "learning_rate": stats.loguniform(0.01, 0.1)}
    options = {"build": _build_from_classes, "checkpoint": checkpoint, "n_coarse": 4, "n_fine": 2, "epochs": 2}
    return search.coarse_to_fine(X, Y, space, **options)


CHECKPOINTS = {"search": searched, "narrowed": narrowed}
MODELS = {
    **CHECKPOINTS,
    "blocks": blocks,
    "wide": wide,
    "standardized": standardized,
    "soap": partial(optimized, partial(mlp_fast.SOAP, 0.02, average=0.9)),
    "bfgs": partial(optimized, mlp_fast.BFGS),
    "limited-bfgs": partial(optimized, partial(mlp_fast.BFGS, max_megabytes=0)),
    "custom": custom,
    "parts": parts,
    "network": partial(network, mlp_fast),
    "reference": partial(network, mlp_fast.reference),
    "squashed": squashed,
    "mlp-classifier": lambda: MLPClassifier((5,), max_iter=5, random_state=0).fit(X, np.take(list("abc"), Y)),
    "mlp-multilabel": lambda: MLPClassifier((5,), max_iter=5, random_state=0).fit(X, X[:, :3] > 0),
    "mlp-regressor": lambda: MLPRegressor("poisson", (5,), max_iter=5, random_state=0).fit(X, Y),
    "tabular-classifier": lambda: _tabular(TabularClassifier, np.take(["low", "mid", "high"], Y)),
    "tabular-regressor": lambda: _tabular(TabularRegressor, X[:, :2] + (ROWS % 7)[:, None]),
    # Only format 1 can hold a model without a column.
    "tabular-constant": lambda: _tabular(TabularRegressor, X[:, 0], ["constant", "id"]),
    "history": lambda: network(mlp_fast).fit(X, Y, epochs=2, validation=0.2),
}


def answers(model):
    """All that a model says of the first rows."""
    if isinstance(model, mlp_fast.History):
        return {"loss": model.loss, "validation_loss": model.validation_loss}
    if isinstance(model, list):
        net = mlp_fast.Network(*model[:2], seed=0)
        return {"loss": net.fit(X, X[:, :3], optimizer=model[2], epochs=3, warn=False).loss}
    if isinstance(model, search.SearchResult):
        return answers(model.best_network) | {"scores": [trial["score"] for trial in model.trials]}
    x = inputs_of(model)
    methods = [name for name in ("predict", "predict_proba", "predict_interval") if hasattr(model, name)]
    if isinstance(model, mlp_fast.reference.Network) and not model.loss.classifies:
        methods = ["predict", "forward"]
    return {name: getattr(model, name)(x[:SHOWN]).tolist() for name in methods}


def write(folder, names):
    listed = folder / "answers.json"
    expected = json.loads(listed.read_text()) if listed.exists() else {}
    for name in names:
        model = MODELS[name]()
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        if hasattr(model, "save"):
            model.save(folder / f"{name}.safetensors")
        if name in CHECKPOINTS:
            CHECKPOINTS[name](folder / f"{name}.checkpoint")
        expected[name] = answers(model)
    listed.write_text(json.dumps(expected))


if __name__ == "__main__":
    import stored_models  # so that pickles name its classes as the tests find them

    warnings.simplefilter("ignore")
    stored_models.write(Path(sys.argv[1]), sys.argv[2:] or MODELS)
