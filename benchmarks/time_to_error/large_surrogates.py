"""SOAP against our own AdamW, where BFGS's matrix no longer fits: python -m benchmarks.time_to_error.large_surrogates

AdamW gets the best of several settings for a long fit. SOAP climbs a ladder of schedules until it has that error.
"""

import math
from dataclasses import dataclass
from typing import Any

import mlp_fast as nn

from ..report import print_table, summary
from . import functions, results
from .processes import ALL_CORES, call
from .tables import OUR_EPOCHS, Rung, climb_with_recipe, run_rung

ROWS, HIDDEN = 20_000, (64, 64, 64)
ADAMW_EPOCHS = 100
RATES_AND_BATCHES = ((2e-3, 64), (5e-3, 64), (1e-2, 64), (1e-2, 256))


@dataclass(frozen=True)
class LargeSurrogate:
    name: str
    seed: int = 0

    def data(self) -> functions.Data:
        return functions.data(self.name, self.seed, ROWS)

    def network(self) -> nn.Network:
        x, y, *_ = self.data()
        return nn.Network.from_sizes((x.shape[1], *HIDDEN, y.shape[1]), "silu", seed=self.seed)


def soap(epochs: int, inputs: int) -> dict[str, Any]:
    return {"optimizer": nn.SOAP(nn.CosineDecay(0.02, epochs, warmup=epochs / 10)), "batch_size": 128}


def best_adamw(problem: LargeSurrogate) -> Rung:
    """The settings are tried on the first seed. A beta2 of 0.999 would give it about three times the error."""
    tried = [
        {"optimizer": nn.AdamW(nn.CosineDecay(rate, ADAMW_EPOCHS, warmup=10), beta2=0.95), "batch_size": batch}
        for rate, batch in RATES_AND_BATCHES
    ]
    best = min(tried, key=lambda each: call("ours", ALL_CORES, "fit_table", problem, ADAMW_EPOCHS, **each)["error"])
    return run_rung("ours", ALL_CORES, problem, ADAMW_EPOCHS, **best)


def main() -> None:
    lines, speedups = [], []
    for name in results.parser_of_cases(__doc__, functions.FUNCTIONS).parse_args().only:
        goal = best_adamw(problem := LargeSurrogate(name))
        last = climb_with_recipe(problem, OUR_EPOCHS[-1], soap, goal)[-1]
        speedups.append(
            results.speedup(goal["seconds"], last["seconds"] if last["error"] <= goal["error"] else math.inf)
        )
        figures = (f"{rung['error']:.1e} in {rung['seconds']:.2f} s ({rung['epochs']})" for rung in (goal, last))
        lines.append([name, *figures, f"{speedups[-1]:.1f}x"])
    print_table("Test RMSE, time and epochs, over three seeds", ["Function", "AdamW", "SOAP", "Sooner"], lines)
    print(f"\n{summary(speedups)}. {results.UNREACHED_NOTE}")


if __name__ == "__main__":
    main()
