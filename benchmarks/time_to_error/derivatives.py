"""The time of a training step on values and derivatives: python -m benchmarks.time_to_error.derivatives

Adam, in float32. Each peer gets its best mode of differentiation, and its best number of cores.
"""

import math
from itertools import product
from typing import Any

from ..report import NAMES, figure, print_table, summary
from . import results
from .problems import Derivatives
from .processes import ALL_CORES, CORE_COUNTS, call

SHAPES = {
    "small": Derivatives((2, 24, 24, 1), "tanh", 32, 512),
    "one output": Derivatives((8, 64, 64, 1), "tanh", 128, 128),
    "several outputs": Derivatives((6, 64, 64, 3), "silu", 128, 64),
    "more outputs": Derivatives((3, 64, 64, 8), "tanh", 64, 128),
    "residual": Derivatives((10, 64, 64, 64, 2), "silu", 128, 64, residual=True),
    "medium": Derivatives((12, 128, 128, 128, 1), "silu", 256, 32),
}
MODES = {"jax": ("jacrev", "jacfwd"), "pytorch": ("double backward", "jacrev", "jacfwd")}

type Race = dict[str, list[dict[str, Any]]]  # each library's trials


def run_trial(library: str, cores: int, problem: Derivatives, budget: float, **options: str) -> dict[str, Any]:
    first_loss, seconds = call(library, cores, "derivative_step", problem, budget, **options)
    return {"microseconds": 1e6 * seconds, "first_loss": first_loss, "cores": cores, **options}


def run_race(problem: Derivatives, budget: float) -> Race:
    race = {"ours": [run_trial("ours", ALL_CORES, problem, budget)]}
    expected = race["ours"][0]["first_loss"]
    for library, modes in MODES.items():
        race[library] = [
            run_trial(library, cores, problem, budget, mode=mode) for mode, cores in product(modes, CORE_COUNTS)
        ]
        for trial in race[library]:
            if not math.isclose(trial["first_loss"], expected, rel_tol=1e-4):
                raise RuntimeError(f"our first loss on {problem} is {expected}, but {NAMES[library]} has {trial}")
    return race


def report(races: dict[str, Race]) -> None:
    lines, speedups = [], []
    for name, race in races.items():
        shape = SHAPES[name]
        ours, *peers = (min(trials, key=lambda trial: trial["microseconds"]) for trials in race.values())
        speedups.append(min(peer["microseconds"] for peer in peers) / ours["microseconds"])
        line = [name, "-".join(map(str, shape.sizes)), shape.activation, str(shape.batch), figure(ours["microseconds"])]
        line += [f"{figure(peer['microseconds'])} ({peer['mode']}, {peer['cores']})" for peer in peers]
        lines.append([*line, f"{speedups[-1]:.2f}x"])
    header = ["Shape", "Layers", "Activation", "Rows", *(NAMES[each] for each in ("ours", *MODES)), "Speed-up"]
    print_table("Values and derivatives: µs for each step (best mode, cores)", header, lines)
    print(f"\nAgainst the faster peer: {summary(speedups)}. All first losses agree.")


def main() -> None:
    parser = results.parser_of_cases(__doc__, SHAPES)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each trial")
    options, races = parser.parse_args(), {}
    for name in options.only:
        races[name] = run_race(SHAPES[name], options.seconds)
        results.save("derivatives", name, races[name])
    report(races)


if __name__ == "__main__":
    main()
