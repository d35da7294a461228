"""The tabular estimators on one row, and on many: python -m benchmarks.tabular_scaling FOLDER (Linux)"""

import multiprocessing
import sys
import time
import timeit
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline

from mlp_fast.tabular import TabularRegressor, _ensemble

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


def mixed_table(rows: int) -> pd.DataFrame:
    """20 columns: numbers with gaps, integers, flags, text of 5 to 100,000 levels, dates, and some of those as text."""
    rng = np.random.default_rng(0)
    days = pd.Series(pd.Timestamp("2015") + pd.to_timedelta(rng.integers(3000, size=rows), "D"))
    columns = [np.where(rng.random(rows) < 0.01 * gaps, np.nan, rng.normal(size=rows)) for gaps in range(7)]
    columns += [rng.integers(high, size=rows) for high in (10, 1000, 10**6)] + [rng.random(rows) < 0.3]
    columns += [np.char.add("level ", rng.integers(high, size=rows).astype(str)) for high in (5, 30, 1000, 100_000)]
    columns += [pd.Categorical(rng.choice(list("abcdefgh"), rows)), days, days.sample(frac=1).astype(str).to_numpy()]
    columns += [
        days + pd.to_timedelta(rng.integers(86_400, size=rows), "s"),
        rng.normal(size=rows).round(3).astype(str),
    ]
    return pd.DataFrame(dict(enumerate(columns))).rename(columns=str)


def reading(rows: int) -> list[str]:
    """Seconds from the frame to the networks' matrix: in a fit, with its folds, and in a prediction."""
    x = mixed_table(rows)
    y, model = np.random.default_rng(1).normal(size=rows), TabularRegressor(time_budget=1, n_members=2)

    def fit() -> None:
        with patch.object(_ensemble.Bagging, "run", side_effect=StopIteration), suppress(StopIteration):
            model.fit(x, y)

    seconds = [min(timeit.repeat(fit, number=1, repeat=3))]
    model.fit(x, y).networks_ = [SimpleNamespace(forward=lambda matrix: matrix[:, :1])]
    seconds.append(min(timeit.repeat(partial(model.predict, x), number=1, repeat=3)))
    return [f"{rows:,}", *(f"{each:.2f}" for each in seconds)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    lines = [one_row(Path(sys.argv[1]), name) for name in ("concrete", "california", "adult")]
    print_table("µs to predict one row of a pandas frame", ["Table", "mlp_fast", "scikit-learn", "Speed-up"], lines)
    print_table("seconds to read 20 mixed columns", ["Rows", "In fit", "In predict"], [reading(1_000_000)])
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        lines = [pool.apply(many_rows, (rows,)) for rows in (100_000, 1_000_000)]
    print_table("a fit on 4 numbers and categories of 5 and 100,000 levels", ["Rows", "Seconds", "MB added"], lines)
