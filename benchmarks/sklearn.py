"""Whole calls of the drop-in estimators beside scikit-learn's: python -m benchmarks.sklearn [FASHION_MNIST_FOLDER]"""

import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.neural_network import MLPClassifier as Theirs
from sklearn.preprocessing import StandardScaler, normalize
from threadpoolctl import threadpool_limits

from examples import fashion_mnist
from mlp_fast.sklearn import MLPClassifier as Ours

from .cases import HEADLINE, Case
from .report import figure, print_table, summary

DEFAULT = HEADLINE[1]


def compare(label: str, prepare: Callable[[type], Callable[[], object]], calls: int = 1) -> tuple[list[str], float]:
    """The best of three alternating rounds. scikit-learn gets the better of one BLAS thread and all."""
    runs = {kind: prepare(kind) for kind in (Ours, Theirs)}
    best = dict.fromkeys(runs, np.inf)
    for kind, threads in [(Ours, None), (Theirs, 1), (Theirs, None)] * 3:
        time.sleep(0.2)  # idle threads spin for a while
        with threadpool_limits(threads):
            start = time.perf_counter()
            for _ in range(calls):
                runs[kind]()
            best[kind] = min(best[kind], 1e3 * (time.perf_counter() - start) / calls)
    ratio = best[Theirs] / best[Ours]
    return [label, *(figure(ms) if ms > 0.1 else f"{ms:.4f}" for ms in best.values()), f"{ratio:.1f}x"], ratio


def fitting(x: Any, y: Any, **settings: Any) -> Callable[[type], Callable[[], object]]:
    return lambda kind: lambda: kind(random_state=0, n_iter_no_change=np.inf, **settings).fit(x, y)


def shapes(dtype: str) -> list[list[str]]:
    results = []
    for case in HEADLINE:
        epochs = 2 if case.name == "wide" else 5 * case.epochs
        settings = {"hidden_layer_sizes": case.sizes[1:-1], "batch_size": case.batch, "max_iter": epochs}
        results.append(compare(f"fit, {case.name}, {dtype}", fitting(*replace(case, dtype=dtype).data(), **settings)))
    return [*(line for line, _ in results), [f"all five, {dtype}", "", "", summary([ratio for _, ratio in results])]]


def documents(rows: int = 4000, words: int = 50_000, length: int = 120) -> tuple[Any, Any]:
    """Like TF-IDF: Zipf's frequencies, and rows of norm 1."""
    rng = np.random.default_rng(0)
    columns = (words ** rng.random((rows, length))).astype(np.int32) - 1
    places = np.repeat(np.arange(rows, dtype=np.int32), length), columns.ravel()
    x = normalize(sparse.csr_array((np.log(2.0 + columns.ravel()), places), shape=(rows, words)))
    return x, (x @ rng.normal(size=(words, 20))).argmax(axis=1)


def small_calls(case: Case) -> list[list[str]]:
    x, y = case.data()

    def call(method: str, *data: Any) -> Callable[[type], Callable[[], object]]:
        def prepare(kind: type) -> Callable[[], object]:
            bound = getattr(kind(max_iter=1, random_state=0).fit(x, y), method)
            return lambda: bound(*data)

        return prepare

    return [
        compare("partial_fit, 32 rows", call("partial_fit", x[:32], y[:32]), 300)[0],
        compare("predict, 1 row", call("predict", x[:1]), 2000)[0],
    ]


def fashion(folder: Path) -> None:
    (x, y), (x_test, y_test) = (fashion_mnist.read(folder, part) for part in ("train", "t10k"))
    scaler, lines = StandardScaler().fit(x), []
    x, x_test = scaler.transform(x), scaler.transform(x_test)
    for name, kind in (("mlp_fast", Ours), ("scikit-learn", Theirs)):
        start = time.perf_counter()
        model = kind(random_state=0).fit(x, y)
        seconds = time.perf_counter() - start
        lines.append([name, f"{model.score(x_test, y_test):.4f}", str(model.n_iter_), f"{seconds:.1f}"])
    print_table("Fashion-MNIST, standardised, default settings", ["Library", "Accuracy", "Epochs", "Seconds"], lines)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    double = replace(DEFAULT, dtype="float64")
    lines = [
        *shapes("float32"),
        *shapes("float64"),
        compare("fit, sparse with 50,000 columns", fitting(*documents(), max_iter=2))[0],
        compare("fit, lbfgs", fitting(*double.data(), solver="lbfgs", max_iter=30))[0],
        *small_calls(double),
    ]
    print_table("milliseconds for a call", ["Call", "mlp_fast", "scikit-learn", "Speed-up"], lines)
    for folder in sys.argv[1:]:
        fashion(Path(folder))
