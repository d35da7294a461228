"""What each part of the tabular recipe is worth: python -m benchmarks.ablation FOLDER

It trains one member, on a split that benchmarks.tabular does not.
"""

import statistics
import sys
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import mlp_fast
from mlp_fast.tabular import _ensemble, _recipe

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


def losses(folder: Path, members: int) -> tuple[Any, float]:
    """Each table's log loss or RMSE, and the seconds for all."""
    train = _ensemble.Bagging._member
    with patch.object(_ensemble.Bagging, "_member", lambda *call: train(*call) if call[1] < members else None):
        runs = [tabular.measure("mlp_fast", tables.read(folder, name), 10) for name in tabular.TUNED_ON]
    return np.array([run["loss"] for run in runs]), sum(run["seconds"] for run in runs)


def variants(folder: Path) -> Iterator[tuple[str, tuple[Any, float]]]:
    for label, change in CHANGES.items():
        with patch.multiple(_recipe, **change) if change else nullcontext():
            yield label, losses(folder, 1)
    yield "All six members", losses(folder, 6)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    (_, (base, base_seconds)), *changes = variants(Path(sys.argv[1]))
    print_table(
        "log loss or RMSE against one member of the recipe",
        ["Change", "Geometric mean", "Median", "Better on", "Time"],
        (
            [
                label,
                *(f"{average(found / base) - 1:+.1%}" for average in (statistics.geometric_mean, np.median)),
                f"{np.sum(found < base)} of {len(base)}",
                f"{seconds / base_seconds - 1:+.0%}",
            ]
            for label, (found, seconds) in changes
        ),
    )
