"""The tabular estimators on one row, and on many: python -m benchmarks.tabular_scaling FOLDER (Linux)"""

import multiprocessing
import sys
import time
import timeit
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline

from mlp_fast.tabular import TabularRegressor

from . import tables
from .memory import added_megabytes
from .report import print_table


def one_row(folder: Path, name: str) -> list[str]:
    x, y, _ = tables.read(folder, name)
    models = TabularRegressor(time_budget=2), make_pipeline(tables.standard_preprocessing(), MLPRegressor(max_iter=1))
    calls = [partial(model.fit(x, y).predict, x[:1]) for model in models]
    ours, theirs = (1e4 * min(timeit.repeat(call, number=100, repeat=7)) for call in calls)
    return [name, f"{ours:.0f}", f"{theirs:,.0f}", f"{theirs / ours:.1f}x"]


def many_rows(rows: int) -> list[str]:
    rng = np.random.default_rng(0)
    numbers, users = rng.normal(size=(rows, 4)), rng.integers(100_000, size=rows)
    x = pd.DataFrame(numbers).assign(user=users.astype(str), kind=rng.choice(list("abcde"), rows))
    y = numbers[:, 0] * numbers[:, 1] + np.sin(users) + rng.normal(size=rows)
    start = time.perf_counter()
    added = added_megabytes(lambda: TabularRegressor(random_state=0).fit(x, y))
    return [f"{rows:,}", f"{time.perf_counter() - start:.0f}", f"{added:.0f}"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    lines = [one_row(Path(sys.argv[1]), name) for name in ("concrete", "california", "adult")]
    print_table("µs to predict one row of a pandas frame", ["Table", "mlp_fast", "scikit-learn", "Speed-up"], lines)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        lines = [pool.apply(many_rows, (rows,)) for rows in (100_000, 1_000_000)]
    print_table("a fit on 4 numbers and categories of 5 and 100,000 levels", ["Rows", "Seconds", "MB added"], lines)
