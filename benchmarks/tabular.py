"""The tabular estimators beside CatBoost, both with their defaults.

python -m benchmarks.tabular FOLDER [LIBRARY ...]

CatBoost takes a quarter of an hour, so results are kept in build/tabular.json, and only the named
libraries run (by default ours). Times are CPU seconds, summed over threads: pin all to the same cores.
"""

import json
import statistics
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from . import tables
from .report import print_table
from .worker import CORES

TUNED_ON = ["concrete", "bank", "phoneme", "bike", "letter", "california", "adult"]
FURTHER = [
    *("credit_g", "madelon", "telco", "heloc", "amazon", "eucalyptus"),
    *("students", "satimage", "ames", "airfoil", "cpu_act", "kc_house"),
]
TABLES = TUNED_ON + FURTHER
SPLITS = range(3)
RESULTS = Path("build/tabular.json")


def ours(table: tables.Table) -> tuple[Any, Any]:
    from mlp_fast.tabular import TabularClassifier, TabularRegressor

    return (TabularClassifier if table.classifies else TabularRegressor)(random_state=0), table.x


def catboost(table: tables.Table) -> tuple[Any, Any]:
    from catboost import CatBoostClassifier, CatBoostRegressor

    days = {name: (dates - dates.min()).dt.days for name, dates in table.x.select_dtypes("datetime").items()}
    x = table.x.assign(**days)
    text = list(x.select_dtypes(exclude="number"))
    kind = CatBoostClassifier if table.classifies else CatBoostRegressor
    model = kind(cat_features=text, verbose=False, allow_writing_files=False, thread_count=len(CORES))
    return model, x.astype(dict.fromkeys(text, object)).fillna(dict.fromkeys(text, "missing"))


LIBRARIES = {"mlp_fast": ours, "CatBoost": catboost}


def measure(library: str, table: tables.Table, split: int) -> dict[str, float]:
    model, x = LIBRARIES[library](table)
    x, x_test, y, y_test = train_test_split(x, table.y, test_size=0.25, random_state=split)
    start = time.process_time()
    model.fit(x, y)
    found = {"seconds": time.process_time() - start}
    predicted = model.predict(x_test).ravel()
    if table.classifies:
        return found | {"error": np.mean(predicted != y_test), "loss": log_loss(y_test, model.predict_proba(x_test))}
    if library == "mlp_fast":
        low, high = model.predict_interval(x_test, 0.9).T
        found["coverage"] = np.mean((low <= y_test) & (y_test <= high))
    return found | dict.fromkeys(("error", "loss"), np.mean((predicted - y_test) ** 2) ** 0.5)


def read_results() -> dict[str, dict[str, list[dict[str, float]]]]:
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def report() -> None:
    results = read_results()

    def mean(library: str, name: str, figure: str) -> float:
        return np.mean([run.get(figure, np.nan) for run in results.get(library, {}).get(name, [{}])])

    def ratio(name: str, figure: str) -> float:
        return mean("mlp_fast", name, figure) / mean("CatBoost", name, figure)

    lines = [
        [
            name,
            *(f"{mean(library, name, 'loss'):.5g}" for library in LIBRARIES),
            f"{ratio(name, 'loss'):.2f}",
            *(f"{mean(library, name, 'seconds'):.1f}" for library in LIBRARIES),
            f"{mean('mlp_fast', name, 'coverage'):.3f}".replace("nan", ""),
        ]
        for name in TABLES
    ]
    header = ["Table", *LIBRARIES, "Ratio", "Seconds", "CatBoost's seconds", "Inside a 90% interval"]
    print_table(f"log loss or RMSE, mean of {len(SPLITS)} splits", header, lines)
    lines = []
    for label, figure in {"Log loss or RMSE": "loss", "Error rate or RMSE": "error", "Time": "seconds"}.items():
        for group, names in {"All": TABLES, "The first seven": TUNED_ON, "The other twelve": FURTHER}.items():
            ratios = [ratio(name, figure) for name in names]
            averages = (f"{average(ratios):.3f}" for average in (statistics.geometric_mean, statistics.median))
            lines.append([label, group, *averages, f"{sum(each < 1 for each in ratios)} of {len(names)}"])
    print_table("ours over CatBoost's", ["Figure", "Tables", "Geometric mean", "Median", "Won"], lines)


def main(folder: Path, libraries: list[str]) -> None:
    RESULTS.parent.mkdir(exist_ok=True)
    for library in libraries:
        for name in TABLES:
            runs = [measure(library, tables.read(folder, name), split) for split in SPLITS]
            results = read_results()
            results.setdefault(library, {})[name] = runs
            RESULTS.write_text(json.dumps(results))
    report()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]), sys.argv[2:] or ["mlp_fast"])
