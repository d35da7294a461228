"""The tabular estimators beside CatBoost and RealMLP-TD, all with their defaults.

python -m benchmarks.tabular FOLDER [LIBRARY ...]

RealMLP takes most of an hour, so results are kept in build/tabular.json, and only the named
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

TABLES = ["concrete", "bank", "phoneme", "bike", "letter", "california", "adult"]
SPLITS = range(3)
RESULTS = Path("build/tabular.json")


def ours(table: tables.Table) -> tuple[Any, Any]:
    from mlp_fast.tabular import TabularClassifier, TabularRegressor

    return (TabularClassifier if table.classifies else TabularRegressor)(random_state=0), table.x


def catboost(table: tables.Table) -> tuple[Any, Any]:
    from catboost import CatBoostClassifier, CatBoostRegressor

    text = list(table.x.select_dtypes(exclude="number"))
    kind = CatBoostClassifier if table.classifies else CatBoostRegressor
    model = kind(cat_features=text, verbose=False, allow_writing_files=False, thread_count=len(CORES))
    return model, table.x.fillna(dict.fromkeys(text, "missing"))


def realmlp(table: tables.Table) -> tuple[Any, Any]:
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    text = list(table.x.select_dtypes(exclude="number"))
    x = table.x.fillna(dict.fromkeys(text, "missing") | table.x.median(numeric_only=True).to_dict())
    kind = RealMLP_TD_Classifier if table.classifies else RealMLP_TD_Regressor
    return kind(random_state=0, device="cpu", n_threads=len(CORES)), x.astype(dict.fromkeys(text, "category"))


LIBRARIES = {"mlp_fast": ours, "CatBoost": catboost, "RealMLP-TD": realmlp}


def measure(library: str, table: tables.Table, split: int) -> dict[str, float]:
    model, x = LIBRARIES[library](table)
    x, x_test, y, y_test = train_test_split(x, table.y, test_size=0.25, random_state=split)
    start = time.process_time()
    model.fit(x, y)
    found = {"seconds": time.process_time() - start}
    predicted = model.predict(x_test).ravel()
    if table.classifies:
        return found | {
            "error": np.mean(predicted != y_test),
            "log loss": log_loss(y_test, model.predict_proba(x_test)),
        }
    if library == "mlp_fast":
        low, high = model.predict_interval(x_test, 0.9).T
        found["coverage"] = np.mean((low <= y_test) & (y_test <= high))
    return found | {"error": np.mean((predicted - y_test) ** 2) ** 0.5}


def read_results() -> dict[str, dict[str, list[dict[str, float]]]]:
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def report(figure: str, summary: Any) -> None:
    means = {
        library: {name: np.mean([run[figure] for run in runs]) for name, runs in found.items() if figure in runs[0]}
        for library, found in read_results().items()
    }
    means = {library: means[library] for library in LIBRARIES if means.get(library)}
    names = [name for name in TABLES if all(name in found for found in means.values())]
    lines = [[name, *(f"{found[name]:.5g}" for found in means.values())] for name in names]
    last = [
        summary.__name__.replace("_", " "),
        *(f"{summary([each[name] for name in names]):.5g}" for each in means.values()),
    ]
    print_table(f"{figure}, mean of {len(SPLITS)} splits", ["Table", *means], [*lines, last])


def main(folder: Path, libraries: list[str]) -> None:
    RESULTS.parent.mkdir(exist_ok=True)
    for library in libraries:
        for name in TABLES:
            runs = [measure(library, tables.read(folder, name), split) for split in SPLITS]
            results = read_results()
            results.setdefault(library, {})[name] = runs
            RESULTS.write_text(json.dumps(results))
    for figure in ("error", "log loss", "coverage"):
        report(figure, statistics.geometric_mean)
    report("seconds", sum)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]), sys.argv[2:] or ["mlp_fast"])
