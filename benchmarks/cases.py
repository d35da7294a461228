"""The work that every contender is given."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from mlp_fast.program import op_types
from mlp_fast.utils import ACTIVATIONS, LOSSES


@dataclass(frozen=True)
class Case:
    """Training with Adam, ReLU and cross-entropy, reshuffled each epoch, but for one `feature`."""

    name: str
    sizes: tuple[int, ...]
    batch: int
    steps: int  # in an epoch
    epochs: int = 1  # in a timed call
    dtype: str = "float32"
    feature: str = ""
    precision: str | None = None

    @property
    def rows(self) -> int:
        return self.batch * self.steps

    @property
    def loss(self) -> str:
        if self.feature in ("custom loss", "lone layer"):
            return "mse"
        return self.feature if self.feature in LOSSES else "cross_entropy"

    def flops(self, training: bool) -> int:
        """Of the matrix products for one batch. The first layer needs no input gradient."""
        products = [inputs * outputs for inputs, outputs in pairwise(self.sizes)]
        return 2 * self.batch * (3 * sum(products) - products[0] if training else sum(products))

    def weights(self) -> list[tuple[Any, Any]]:
        """Each layer's weight and bias, where contenders must agree on a result."""
        rng = np.random.default_rng(1)
        return [
            (rng.standard_normal((outputs, inputs), self.dtype) / inputs**0.5, rng.standard_normal(outputs, self.dtype))
            for inputs, outputs in pairwise(self.sizes)
        ]

    def oracle(self, row: Any) -> tuple[Any, Any]:
        """With those weights, one row's scores and the gradient of the first, in float64."""
        scores, below = row.astype(float), []
        for index, (weight, bias) in enumerate(self.weights()):
            below.append((weight, scores > 0 if index else True))
            scores = np.einsum("ij,j", weight, scores * below[-1][1]) + bias
        gradient = np.eye(1, len(scores))[0]
        for weight, active in reversed(below):
            gradient = np.einsum("i,ij", gradient, weight) * active
        return scores, gradient

    def data(self) -> tuple[Any, Any]:
        """Inputs, and targets that a random linear map makes learnable."""
        rng = np.random.default_rng(0)
        shape, outputs = (self.rows, self.sizes[0]), self.sizes[-1]
        if self.feature == "sparse":
            x = sparse.random_array(shape, density=50 / shape[1], format="csr", dtype=self.dtype, rng=rng)
        else:
            x = rng.standard_normal(shape, self.dtype)
        signal = x @ rng.standard_normal((shape[1], outputs), self.dtype)
        signal /= signal.std()
        if self.loss == "cross_entropy":
            return x, np.where(np.arange(self.rows) < outputs, np.arange(self.rows), signal.argmax(axis=1))
        targets = {
            "binary_cross_entropy": signal > 0,
            "poisson": np.round(np.exp(signal / 2)),
            "gaussian": signal[:, : outputs // 2],
            "quantile": signal[:, : outputs // 2],
        }
        return x, np.ascontiguousarray(targets.get(self.loss, signal), self.dtype)


HEADLINE = [
    Case("tiny", (16, 32, 32, 2), 32, 256, epochs=8),
    Case("default", (54, 100, 7), 200, 80, epochs=6),
    Case("tabular", (54, 128, 128, 7), 128, 128, epochs=3),
    Case("image", (784, 256, 128, 10), 128, 128),
    Case("wide", (1024, 1024, 1024, 10), 512, 16),
]

OTHERS = [
    Case("narrow", (9, 50, 21, 3), 50, 200, epochs=5),
    Case("deep", (30, 64, 64, 64, 64, 64, 5), 64, 150, epochs=2),
    Case("odd", (203, 311, 77, 26), 250, 60, epochs=2),
    Case("text", (3000, 96, 20), 64, 100),
    Case("large batch", (100, 500, 300, 12), 2000, 8, epochs=2),
]

SMALL = [case for case in HEADLINE + OTHERS if case.name in ("tiny", "narrow", "default", "deep")]

# Every other layer, placed after each hidden Dense.
LAYER_FEATURES = {
    op.name.replace("_", " "): name
    for name, op in op_types().items()
    if op.name not in (*ACTIVATIONS, "dense", "dropout")
}
NOT_IN_PYTORCH = [feature for feature, name in LAYER_FEATURES.items() if not op_types()[name].pytorch]

FEATURES = [
    "plain",
    *(name for name in ACTIVATIONS if name != "relu"),
    *(name for name in LOSSES if name != "cross_entropy"),
    *("label smoothing", "sample weights", "class weights"),
    *("sgd", "nesterov", "rmsprop", "adamw", "penalties", "clipping", "schedule"),
    *("dropout", *LAYER_FEATURES, "frozen", "validation", "gradient norms"),
    *("memory map", "iterable", "sparse", "input gradient", "hidden activations"),
    *("custom layer", "custom loss", "custom optimizer"),
]


def _with_feature(case: Case, feature: str) -> Case:
    sizes = case.sizes
    if feature in ("gaussian", "quantile"):
        sizes = (*sizes[:-1], sizes[-1] + sizes[-1] % 2)
    if feature == "sparse":
        sizes = (20 * sizes[0], *sizes[1:])
    return replace(case, sizes=sizes, feature=feature, steps=64, epochs=case.epochs + 1)


FEATURE_CASES = [_with_feature(case, feature) for feature in FEATURES for case in HEADLINE[2:4]]

BFLOAT16_CASES = [replace(case, precision="bfloat16") for case in HEADLINE[3:]]


def _served(case: Case, rows: int, flops: float) -> Case:
    """For serving, `batch` rows go through `epochs` calls."""
    calls = int(flops / (replace(case, batch=rows + 8).flops(False) + 1e6))
    return replace(case, batch=rows, steps=1, epochs=max(2, calls), feature="mse")


SERVING_CASES = [_served(case, rows, 4e9) for case in HEADLINE for rows in (1, 64, 8192)]


def _brief(name: str, sizes: tuple[int, ...], batch: int, dtype: str = "float32", feature: str = "") -> Case:
    """A case with steps enough for some tens of milliseconds."""
    case = Case(name, sizes, batch, 1, dtype=dtype, feature=feature or ("mse" if sizes[-1] == 1 else ""))
    steps = int(1e9 / (replace(case, batch=batch + 40).flops(True) + 2e4 * batch + 2e7))
    return replace(case, steps=max(2, steps, min(8, 256 // batch)))


SWEEP_SEED = 2027  # change it after tuning, so that the sweep judges shapes that nobody tuned for


def _drawn(number: int) -> Case:
    rng = np.random.default_rng([SWEEP_SEED, number])
    sizes = tuple(round(2048**share) for share in rng.random(rng.integers(1, 13) + 1))
    feature = "" if sizes[-1] == 1 else str(rng.choice(["", "", "tanh", "mse"]))
    most_rows = min(10_000, 5e9 / Case("", sizes, 1, 1).flops(True))  # or a few cases would take most of the time
    return _brief(f"case {number}", sizes, round(most_rows ** rng.random()), f"float{32 << number % 2}", feature)


CORNERS = [
    _brief("one row", (54, 128, 128, 7), 1),
    _brief("one row, wide", (1024, 2048, 10), 1, "float64"),
    Case("full batch", (4, 32, 16, 4), 10_000, 1, epochs=30, feature="tanh"),
    _brief("many classes", (128, 256, 10_000), 128),
    *(
        _brief("Dense alone", sizes, batch, feature="lone layer")
        for sizes, batch in [((20, 10), 1), ((64, 64), 32), ((784, 256), 128), ((2048, 2048), 4), ((1024, 1024), 2048)]
    ),
]
SWEEP = CORNERS + [_drawn(number) for number in range(200 - len(CORNERS))]
SERVING_SWEEP = [_served(case, case.batch, 5e8) for case in SWEEP[len(CORNERS) :: 2]]
