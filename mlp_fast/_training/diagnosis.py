"""Noticing a fit that ran to its end and learned nothing."""

import math
import warnings

import numpy as np

from .._data.dataset import Dataset
from .._data.sampling import sample_rows
from .._engines.protocol import Engine
from .._errors import FitWarning

GLANCE_ROWS, SAMPLE_ROWS = 128, 2048


def _constant_loss(engine: Engine, dataset: Dataset, rows: int) -> tuple[float, Dataset]:
    """The loss of the best constant on a sample of the rows, or NaN if it says nothing."""
    loss, outputs = engine.program.loss, engine.program.widths[-1]
    sample = dataset.part(sample_rows(dataset.size, max(16, min(rows, 16 * rows // outputs))))
    y, weights = sample.y[sample.order], None if sample.weights is None else sample.weights[sample.order]
    telling = (y != y[0]).any() and (weights is None or weights.any())
    nowhere_zero = None if weights is None else weights + 1e-30  # a column may be all masked
    if not telling or (constant := loss.best_constant(y, nowhere_zero, outputs)) is None:
        return math.nan, sample
    values = loss._evaluate_weighted(np.full((len(y), outputs), constant), y, weights)[0]
    return float(values.sum()) / len(y), sample


def compare_with_constant(engine: Engine, dataset: Dataset, last_loss: float, steps: int, stacklevel: int) -> None:
    if steps <= 2 or dataset.size < 16:
        return
    # By how much of a constant's loss a fit may exceed it. A handful of steps may simply not have got there yet.
    clearly_good, failed = (-0.5, -1e-4) if steps >= 50 else (1, 9)
    baseline = _constant_loss(engine, dataset, GLANCE_ROWS)[0]  # a small sample is enough to clear most fits
    if last_loss < baseline + abs(baseline) * clearly_good:
        return
    baseline, sample = _constant_loss(engine, dataset, SAMPLE_ROWS)
    if (loss := engine.mean_loss(sample)) > baseline + abs(baseline) * failed:
        warnings.warn(
            f"the fit ended with a loss of {loss:.4g}, no better than the {baseline:.4g} of predicting a constant. "
            "Check the scaling of x and y and the learning rate, or train for longer.",
            FitWarning,
            stacklevel=stacklevel,
        )
