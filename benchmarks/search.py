"""The search's speed, and its three strategies at an equal budget.

python -m benchmarks.search FOLDER [speed] [quality]
"""

import sys
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import loguniform, rankdata, sem, uniform
from sklearn.model_selection import PredefinedSplit, RandomizedSearchCV, train_test_split
from sklearn.neural_network import MLPClassifier

from mlp_fast import search

from . import tables
from .report import print_table
from .worker import CORES

SPACE = {
    "hidden": [(64,), (128, 64)],
    "activation": ["relu", "gelu"],
    "learning_rate": loguniform(1e-5, 1),
    "weight_decay": loguniform(1e-7, 1e-1),
    "dropout": uniform(0, 0.5),
}
GRID = {
    "hidden": SPACE["hidden"],
    "activation": SPACE["activation"],
    "learning_rate": [1e-4, 1e-3, 1e-2, 1e-1],
    "dropout": [0, 0.25],
}
SCHEDULED_SPACE = {
    "optimizer": ["adamw"],
    "hidden": [(32,), (128,), (64, 64)],
    "learning_rate": loguniform(1e-4, 0.3),
    "learning_rate_decay": uniform(0.5, 0.5),
    "weight_decay": loguniform(1e-4, 1),
    "batch_size": [64, 128, 256, 512],
}
SCHEDULED_GRID = {
    "optimizer": ["adamw"],
    "hidden": [(128,), (64, 64)],
    "learning_rate": [1e-3, 3e-3, 1e-2, 3e-2],
    "learning_rate_decay": [0.8, 1],
    "weight_decay": [0.01],
    "batch_size": [64, 256],
}
SPACES = {"dropout": (SPACE, GRID), "schedule": (SCHEDULED_SPACE, SCHEDULED_GRID)}
STRATEGIES = ("grid", "random", "coarse to fine")
TABLES = ("letter", "phoneme", "california", "bike", "telco", "students")
SEEDS, EPOCHS = 10, 320


def split(table: tables.Table, seed: int) -> list[Any]:
    x, x_held, y, y_held = train_test_split(table.x, table.y, random_state=seed)
    encoder = tables.standard_preprocessing().fit(x)
    if not table.classifies:
        y, y_held = ((part - y.mean()) / y.std() for part in (y, y_held))
    return [encoder.transform(x), y, encoder.transform(x_held), y_held]


def speed(folder: Path) -> None:
    x, y, x_val, y_val = split(tables.read(folder, "letter"), 0)
    space = {"hidden": SPACE["hidden"], "learning_rate": loguniform(1e-4, 1e-1), "l2": loguniform(1e-8, 1e-3)}
    options = {"loss": "cross_entropy", "validation": (x_val, y_val), "n_trials": 50, "epochs": 10}
    seconds: dict[Any, list[float]] = {1: [], len(CORES): [], "scikit-learn": []}
    for _ in range(3):
        for n_jobs in (1, len(CORES)):
            start = time.perf_counter()
            ours = search.random_search(x, y, space | {"batch_size": [200]}, n_jobs=n_jobs, **options)
            seconds[n_jobs].append(time.perf_counter() - start)
        points = [
            {"hidden_layer_sizes": [each["hidden"]], "learning_rate_init": [each["learning_rate"]]}
            | {"alpha": [200 * each["l2"]]}
            for each in ours.trials
        ]
        folds = PredefinedSplit([-1] * len(y) + [0] * len(y_val))
        theirs = RandomizedSearchCV(MLPClassifier(max_iter=10), points, n_iter=50, cv=folds, n_jobs=-1, refit=False)
        start = time.perf_counter()
        theirs.fit(np.vstack([x, x_val]), np.concatenate([y, y_val]))
        seconds["scikit-learn"].append(time.perf_counter() - start)
    one, every, peer = (min(times) for times in seconds.values())
    print_table(
        "50 trials of 10 epochs on letter, best of three",
        ["Search", "Seconds", "Against ours", "Best accuracy"],
        [
            [f"random_search, {len(CORES)} workers", f"{every:.2f}", "1.00x", f"{ours.best_score:.3f}"],
            ["random_search, 1 worker", f"{one:.2f}", f"{one / every:.2f}x", f"{ours.best_score:.3f}"],
            ["RandomizedSearchCV", f"{peer:.2f}", f"{peer / every:.2f}x", f"{theirs.best_score_:.3f}"],
        ],
    )


def compare(table: tables.Table, space: dict[str, Any], grid: dict[str, Any], seed: int) -> list[tuple[float, float]]:
    """Each strategy's test error and seconds."""
    x, y, x_test, y_test = split(table, seed)
    options, found = {"loss": "cross_entropy" if table.classifies else "mse", "seed": seed, "n_jobs": 1}, []
    for strategy in (
        partial(search.grid_search, x, y, grid),
        partial(search.random_search, x, y, space, n_trials=32),
        partial(search.coarse_to_fine, x, y, space, n_fine=22),
    ):
        start = time.perf_counter()
        result = strategy(**options)
        seconds, predicted = time.perf_counter() - start, result.predict(x_test)
        assert sum(trial["epochs"] for trial in result.trials) == EPOCHS
        error = np.mean(predicted != y_test) if table.classifies else np.mean((predicted - y_test) ** 2) ** 0.5
        found.append((error, seconds))
    return found


def quality(folder: Path) -> None:
    read = [tables.read(folder, name) for name in TABLES]
    for title, spaces in SPACES.items():
        found = np.array([[compare(table, *spaces, seed) for seed in range(SEEDS)] for table in read])
        errors, seconds = found[..., 0], found[..., 1]  # (tables, seeds, strategies)
        ranks = rankdata(errors, axis=2).reshape(-1, len(STRATEGIES))
        lines = [
            [name, *(f"{each.mean():.4f} ± {sem(each):.4f}" for each in table.T)]
            for name, table in zip(TABLES, errors, strict=True)
        ]
        lines += [
            ["Mean rank", *(f"{each.mean():.2f} ± {sem(each):.2f}" for each in ranks.T)],
            ["Sole wins", *map(str, (ranks == 1).sum(axis=0))],
            ["Seconds in all", *(f"{each:.0f}" for each in seconds.sum(axis=(0, 1)))],
        ]
        heading = f"the {title} space, {EPOCHS} epochs each: test error rate or standardised RMSE ± standard error"
        print_table(heading, ["Table", *STRATEGIES], lines)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {"speed": speed, "quality": quality}
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]))
