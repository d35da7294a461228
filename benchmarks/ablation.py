"""What each part of the tabular recipe is worth: python -m benchmarks.ablation FOLDER

It trains one member, on a split that benchmarks.tabular does not.
"""

import statistics
import sys
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import mlp_fast
from mlp_fast.tabular import ensemble, recipe

from . import tables, tabular
from .report import print_table

CHANGES = {
    "The recipe": {},
    "No embedding: one ramp for each number": {"BINS": 1},
    "No input dropout": {"INPUT_DROPOUT": 0},
    "No label smoothing": {"LABEL_SMOOTHING": 0},
    "ReLU for SiLU": {"SiLU": mlp_fast.ReLU},
    "β₂ of 0.999": {"BETA2": 0.999},
    "One cycle, run to its end": {"CYCLES": 1},
}


def figures(folder: Path, members: int) -> list[float]:
    train = ensemble.Bagging._member
    with patch.object(ensemble.Bagging, "_member", lambda *call: train(*call) if call[1] < members else None):
        runs = [tabular.measure("mlp_fast", tables.read(folder, name), 10) for name in tabular.TABLES]
    means = [statistics.geometric_mean(run[key] for run in runs if key in run) for key in ("error", "log loss")]
    return [*means, sum(run["seconds"] for run in runs)]


def variants(folder: Path) -> Iterator[tuple[str, list[float]]]:
    for label, change in CHANGES.items():
        with patch.multiple(recipe, **change) if change else nullcontext():
            yield label, figures(folder, 1)
    yield "All six members", figures(folder, 6)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    found = dict(variants(Path(sys.argv[1])))
    print_table(
        "against one member of the recipe",
        ["Change", "Error", "Log loss", "Time"],
        (
            [label, *(f"{value / base - 1:+.1%}" for value, base in zip(values, found["The recipe"], strict=True))]
            for label, values in list(found.items())[1:]
        ),
    )
