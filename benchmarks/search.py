"""The search's speed, and its three strategies at an equal budget: python -m benchmarks.search FOLDER"""

import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import loguniform, uniform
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
# 320 epochs each.
STRATEGIES = {
    "grid": lambda x, y, **options: search.grid_search(x, y, GRID, **options),
    "random": lambda x, y, **options: search.random_search(x, y, SPACE, n_trials=32, **options),
    "coarse to fine": lambda x, y, **options: search.coarse_to_fine(x, y, SPACE, n_fine=22, **options),
}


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


def errors(table: tables.Table, seed: int) -> list[float]:
    x, y, x_test, y_test = split(table, seed)
    loss, found = "cross_entropy" if table.classifies else "mse", []
    for strategy in STRATEGIES.values():
        predicted = strategy(x, y, loss=loss, seed=seed).best_network.predict(x_test)
        found.append(np.mean(predicted != y_test) if table.classifies else np.mean((predicted - y_test) ** 2) ** 0.5)
    return found


def quality(folder: Path) -> None:
    lines = []
    for name in ("letter", "phoneme", "california"):
        found = np.array([errors(tables.read(folder, name), seed) for seed in range(10)])
        lines.append([name, *(f"{each.mean():.4f} ± {each.std(ddof=1) / 10**0.5:.4f}" for each in found.T)])
    print_table("test error rate or standardised RMSE, ten seeds, ± standard error", ["Table", *STRATEGIES], lines)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    speed(Path(sys.argv[1]))
    quality(Path(sys.argv[1]))
