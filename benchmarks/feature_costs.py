"""What each activation, loss, optimizer and dropout adds to a step: python -m benchmarks.feature_costs"""

import timeit
import warnings

from mlp_fast.utils import ACTIVATIONS, LOSSES

from .cases import FEATURE_CASES
from .contenders import ours
from .report import print_table

GROUPS = {
    "Activations": list(ACTIVATIONS),
    "Losses": list(LOSSES),
    "Others": ["sgd", "nesterov", "rmsprop", "adamw", "dropout"],
}


def best_times() -> dict[str, float]:
    wanted = {"plain"}.union(*GROUPS.values())
    cases = [case for case in FEATURE_CASES if case.name == "tabular" and case.feature in wanted]
    runs = {case.feature: ours.trainer(case, *case.data()) for case in cases}
    rounds = [{name: timeit.timeit(run, number=1) for name, run in runs.items()} for _ in range(20)]
    # Some rounds go by first, since ReLU has more zeros to skip before it has learned.
    return {name: min(times[name] for times in rounds[5:]) for name in runs}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    best = best_times()
    lines = [
        [group, ", ".join(f"{name} {best[name] / best['plain'] - 1:+.0%}" for name in names if name in best)]
        for group, names in GROUPS.items()
    ]
    print_table("against ReLU, cross-entropy and Adam", ["Kind", "Added to a step"], lines)
