"""The one recipe for all tables: the embedding, the network and its training. docs/tabular.md describes it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import AdamW, Dense, Dropout, Loss, Network, PiecewiseLinear, Schedule, SiLU
from ..utils import Array, sample_rows

BINS, ROWS_IN_A_BIN, MAX_RAMPS = 32, 30, 1024
SAMPLE_ROWS = 50_000  # for the edges
FLAG_GAIN, RAMP_GAIN = 1.0, 4.0
WIDTHS = (192, 96)
INPUT_DROPOUT, DROPOUT = 0.07, 0.05
LABEL_SMOOTHING = 0.1
LEARNING_RATE, BETA2, WEIGHT_DECAY = 6e-3, 0.95, 0.08
CYCLES, EPOCHS, MIN_STEPS = 4, 75, 2500
MIN_GAIN = 0.005  # of the validation loss, for a cycle to earn another


def _edges(values: Array, bins: int) -> Array:
    edges = np.unique(np.quantile(values, np.linspace(0, 1, bins + 1), method="nearest"))
    distinct = np.unique(values)
    if 2 * len(edges) < min(bins + 1, len(distinct)):  # a few values fill most quantiles, as zeros often do
        edges = np.union1d(edges, np.quantile(distinct, np.linspace(0, 1, bins // 2 + 1), method="nearest"))
    edges = edges[np.diff(edges, prepend=-np.inf) > 1e-7].astype(np.float64)
    return edges if len(edges) > 1 else np.array([0.0, 1.0])


def embedding(matrix: Array, numbers: int) -> PiecewiseLinear:
    """Centred ramps between the quantiles of the first `numbers` columns, and one ramp for each flag."""
    sample = matrix[sample_rows(len(matrix), SAMPLE_ROWS)]
    bins = max(1, min(BINS, len(matrix) // ROWS_IN_A_BIN, MAX_RAMPS // max(numbers, 1)))
    edges = [_edges(column, bins if index < numbers else 1) for index, column in enumerate(sample.T)]
    layer = PiecewiseLinear(edges)
    counts = np.array([len(each) - 1 for each in edges])
    layer.weight = np.repeat(np.where(np.arange(len(edges)) < numbers, RAMP_GAIN / np.sqrt(counts), FLAG_GAIN), counts)
    layer.bias = -layer.forward(sample[sample_rows(len(sample), 4096)]).mean(axis=0)
    layer.frozen = True
    return layer


def network(first: PiecewiseLinear, loss: Loss, start: Array, seed: int) -> Network:
    """A network whose scores begin as the constant `start`."""
    layers, inputs = [first, Dropout(INPUT_DROPOUT)], first.outputs
    for width in WIDTHS:
        layers += [Dense(inputs, width), SiLU(), Dropout(DROPOUT)]
        inputs = width
    last = Dense(inputs, len(start), init="zeros")
    last.bias = start
    return Network([*layers, last], loss, seed=seed)


@dataclass(frozen=True)
class Cycles(Schedule):
    """Cosine cycles, each twice as long as the last, so that noisy and clean tables both meet a good end."""

    epochs: float

    @property
    def ends(self) -> Array:
        return np.unique(np.ceil(self.epochs * (2 ** np.arange(CYCLES + 1) - 1) / (2**CYCLES - 1)))

    def rates(self, epochs: Array, memory: dict[str, Any]) -> Array:
        share = np.interp(epochs, self.ends, np.arange(len(self.ends))) % 1
        return self.learning_rate * np.minimum(10 * share, 0.5 + 0.5 * np.cos(np.pi * (share - 0.1) / 0.9))

    def gained_nothing(self, losses: list[float]) -> bool:
        """Whether a cycle after the first has just ended, hardly better than those before it."""
        ends = self.ends.astype(int).tolist()
        if len(losses) not in ends[2:]:
            return False
        return min(losses) > (1 - MIN_GAIN) * min(losses[: ends[ends.index(len(losses)) - 1]])


@dataclass(frozen=True)
class Plan:
    """All that depends on the number of rows."""

    batch_size: int
    schedule: Cycles

    @classmethod
    def for_rows(cls, rows: int) -> Plan:
        batch_size = min(256, max(32, rows // 20))
        steps = -(-rows // batch_size)
        epochs = max(EPOCHS * min(1, 20_000 / rows) ** 0.6, min(MIN_STEPS / steps, 4 * EPOCHS), 2**CYCLES - 1)
        return cls(batch_size, Cycles(LEARNING_RATE, round(epochs)))

    def fit_options(self) -> dict[str, Any]:
        optimizer, epochs = AdamW(self.schedule, beta2=BETA2, weight_decay=WEIGHT_DECAY), int(self.schedule.epochs)
        return {"optimizer": optimizer, "epochs": epochs, "patience": epochs, "batch_size": self.batch_size}
