"""The work that every contender is given."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from mlp_fast.program import op_types
from mlp_fast.utils import ACTIVATIONS, LOSSES

ID_COLUMNS = 2  # of an "embedding" case; they share the ids, and the first layer's width, evenly
ID_DEVIATION = 0.05  # of the peers' first vectors: small, so that an id seen once an epoch is soon learned
NON_ZEROS = 30  # in each row of a "lazy sparse" case
ID_FEATURES = ("embedding", "lazy sparse")
VALIDATION_FEATURES = ("validation", "validation batches")
STEPWISE_FEATURES = ("iterable", "single steps", "output gradient")  # batches come ready-made, from Python


@dataclass(frozen=True)
class Case:
    """Training with Adam, ReLU and cross-entropy, reshuffled each epoch, but for one `feature`.

    against_commit.py hands these fields to earlier checkouts, so a new kind of work is a feature and not a field.
    """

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
    def validation_rows(self) -> int:
        return self.rows // 8

    @property
    def validation_batch(self) -> int:
        return self.batch if self.feature == "validation batches" else self.validation_rows

    @property
    def loss(self) -> str:
        if self.feature in ("custom loss", "lone layer", "output weights", "output gradient"):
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

    def sample_weight(self) -> Any:
        """For each row, for each target, or None."""
        shape = {"sample weights": (self.rows,), "output weights": (self.rows, self.sizes[-1])}.get(self.feature)
        return shape and np.linspace(0.5, 1.5, math.prod(shape), dtype=self.dtype).reshape(shape)

    def class_weight(self) -> Any:
        return np.linspace(0.5, 1.5, self.sizes[-1], dtype=self.dtype)

    def batches(self, *arrays: Any) -> list[tuple[Any, ...]]:
        """The arrays' rows, in order."""
        starts = range(0, arrays[0].shape[0], self.batch)
        return [tuple(array[start : start + self.batch] for array in arrays) for start in starts]

    def table_rows(self, ids: Any) -> Any:
        """Where an embedding's ids lie, if all of its columns are kept in one table."""
        return ids + np.arange(ID_COLUMNS) * (self.sizes[0] // ID_COLUMNS)

    def _inputs(self, rng: np.random.Generator) -> Any:
        shape = rows, inputs = self.rows, self.sizes[0]
        if self.feature == "embedding":
            return rng.integers(inputs // ID_COLUMNS, size=(rows, ID_COLUMNS))
        if self.feature == "lazy sparse":
            # One column from each equal range, so that a row's columns are distinct and sorted.
            edges = np.linspace(0, inputs, NON_ZEROS + 1, dtype=np.int32)
            columns = rng.integers(edges[:-1], edges[1:], (rows, NON_ZEROS), np.int32).ravel()
            starts = NON_ZEROS * np.arange(rows + 1, dtype=np.int32)
            return sparse.csr_array((rng.random(len(columns), self.dtype), columns, starts), shape)
        if self.feature == "sparse":
            return sparse.random_array(shape, density=50 / inputs, format="csr", dtype=self.dtype, rng=rng)
        return rng.standard_normal(shape, self.dtype)

    def data(self) -> tuple[Any, Any]:
        """Inputs, and targets that a random linear map makes learnable. They serve as output gradients too."""
        rng = np.random.default_rng(0)
        x, outputs = self._inputs(rng), self.sizes[-1]
        effects = rng.standard_normal((self.sizes[0], outputs), self.dtype)
        signal = effects[self.table_rows(x)].sum(axis=1) if self.feature == "embedding" else x @ effects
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
    if op.name not in (*ACTIVATIONS, "dense", "dropout", "add", "embedding")
}
NOT_IN_PYTORCH = [feature for feature, name in LAYER_FEATURES.items() if not op_types()[name].pytorch]
IN_JAX = ("batch norm", "layer norm", "piecewise linear")  # the layers that its contender spells out

FEATURES = [
    "plain",
    *(name for name in ACTIVATIONS if name != "relu"),
    *(name for name in LOSSES if name != "cross_entropy"),
    *("label smoothing", "sample weights", "class weights", "output weights"),
    *("sgd", "nesterov", "rmsprop", "adamw", "penalties", "clipping", "schedule"),
    *("dropout", *LAYER_FEATURES, "no bias", "frozen", *VALIDATION_FEATURES, "gradient norms"),
    *("memory map", "iterable", "sparse", "input gradient", "hidden activations", "output gradient"),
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

# A Dense, two blocks of two, and a Dense. Without the feature, these sizes give a chain with the same products.
RESIDUAL_CASES = [
    Case(f"width {width}", (54, *[width] * 5, 7), batch, 8192 // batch, max(1, 256 // width), feature="residual")
    for width in (64, 128, 256, 512)
    for batch in (128, 256)
]

ID_CASES = [
    Case(f"{ids:,} ids", (ids, *sizes), batch, 200, feature=feature)
    for feature, sizes, batch in [("embedding", (64, 64, 2), 256), ("lazy sparse", (64, 2), 128)]
    for ids in (4_000, 40_000, 400_000, 2**20)
]

SINGLE_STEP_CASES = [replace(case, batch=64, feature="single steps") for case in (*SMALL, HEADLINE[2])]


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


SWEEP_SEED = 20270108  # change it after tuning, so that the sweep judges shapes that nobody tuned for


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
