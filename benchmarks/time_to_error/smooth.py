"""Test RMSE against wall time on smooth functions: python -m benchmarks.time_to_error.smooth

Each peer tries its settings on the first seed, and runs the best on the others. Trials get the whole time, since
shorter ones favour rates that are too high. Errors and times are geometric means over the seeds.
"""

import math
from functools import cache
from itertools import product
from statistics import geometric_mean
from typing import Any, NamedTuple

from ..report import figure, print_table, summary
from . import results
from .functions import FUNCTIONS
from .problems import Surrogate
from .processes import ALL_CORES, CORE_COUNTS, call
from .timing import Curve

SEEDS = range(3)
WIDTH = 24
OURS = "mlp_fast BFGS"
PROBED, PROBE_SECONDS = "borehole", 0.2

type Setting = tuple[Any, ...]
type Race = dict[str, dict[str, Any]]  # for each contender: "curves", one for each seed, and how they were made


class Peer(NamedTuple):
    library: str
    function: str
    shortlist: tuple[Setting, ...]  # around the best for four seconds at the default width
    grid: tuple[Setting, ...]


ADAMS = tuple(product((3e-4, 1e-3, 3e-3, 1e-2), (32, 100, 250), (0.95, 0.999)))  # rates, batches and beta2
HISTORIES_AND_TYPES = tuple(product((10, 30, 100, 200), ("float32", "float64")))
PEERS = {
    "JAX Adam": Peer("jax", "adam_curve", ((2e-3, 50, 0.999), (6e-3, 50, 0.999), (3e-3, 50, 0.95)), ADAMS),
    "PyTorch L-BFGS": Peer("pytorch", "lbfgs_curve", ((30, "float32"), (100, "float32")), HISTORIES_AND_TYPES),
    "scikit-learn L-BFGS": Peer("sklearn", "lbfgs_curve", (("float32",),), (("float64",),)),
    "mlp_fast Adam": Peer("ours", "adam_curve", ((4e-4, 32, 0.999), (1.5e-3, 32, 0.999), (1e-3, 32, 0.95)), ADAMS),
}


@cache
def fastest_cores(peer: Peer, setting: Setting, width: int) -> int:
    """The functions' networks are so alike that one decides for all."""
    probe = peer.function, Surrogate(PROBED, width, 0), PROBE_SECONDS, *setting
    return max(CORE_COUNTS, key=lambda cores: max(call(peer.library, cores, *probe)["pace"] for _ in range(2)))


def run_peer(peer: Peer, problems: list[Surrogate], seconds: float, thorough: bool) -> dict[str, Any]:
    def run(problem: Surrogate, setting: Setting) -> Curve:
        cores = fastest_cores(peer, setting, problem.width)
        return call(peer.library, cores, peer.function, problem, seconds, *setting)

    settings = dict.fromkeys(peer.shortlist + peer.grid if thorough else peer.shortlist)
    trials = {setting: run(problems[0], setting) for setting in settings}
    best = min(trials, key=lambda setting: trials[setting]["errors"][-1])
    return {
        "curves": [trials[best], *(run(problem, best) for problem in problems[1:])],
        "setting": best,
        "cores": fastest_cores(peer, best, problems[0].width),
        "trials": [(setting, curve["errors"][-1]) for setting, curve in trials.items()],
    }


def run_race(problems: list[Surrogate], seconds: float, thorough: bool) -> Race:
    ours = {"curves": [call("ours", ALL_CORES, "bfgs_curve", problem, seconds) for problem in problems]}
    return {OURS: ours} | {name: run_peer(peer, problems, seconds, thorough) for name, peer in PEERS.items()}


def speedup(curve: Curve, target: float, seconds: float) -> float:
    points = zip(curve["seconds"], curve["errors"], strict=True)
    reached = next((time for time, error in points if error <= target), math.inf)
    return results.speedup(seconds, reached)


def report(races: dict[str, Race], seconds: float) -> None:
    lines, ratios, speedups = [], [], []
    for name, race in races.items():
        last_errors = {who: [curve["errors"][-1] for curve in entry["curves"]] for who, entry in race.items()}
        errors = {who: geometric_mean(each) for who, each in last_errors.items()}
        best = min(PEERS, key=errors.__getitem__)
        # Each seed has rows of its own, and so a target of its own.
        targets = zip(race[OURS]["curves"], last_errors[best], strict=True)
        speedups.append(geometric_mean(speedup(curve, target, seconds) for curve, target in targets))
        ratios.append(errors[best] / errors[OURS])
        gains = (f"{figure(each[-1])}x" for each in (ratios, speedups))
        lines.append([name, *(f"{errors[who]:.1e}" for who in (*PEERS, OURS)), *gains])
    print_table(f"Test RMSE after {seconds:g} s", ["Function", *PEERS, OURS, "Less error", "Sooner"], lines)
    print(f"\nLess error than the best peer: {summary(ratios)}.")
    print(f"Sooner at its error: {summary(speedups)}. {results.UNREACHED_NOTE}")
    print_table(
        "The peers' best settings (rate, batch and beta2; history and type), and their cores",
        ["Function", *PEERS],
        (
            [name, *(f"{', '.join(map(str, race[who]['setting']))}; {race[who]['cores']}" for who in PEERS)]
            for name, race in races.items()
        ),
    )


def main() -> None:
    parser = results.parser_of_cases(__doc__, FUNCTIONS)
    parser.add_argument("--seconds", type=float, default=4.0, help="for each run")
    parser.add_argument("--width", type=int, default=WIDTH, help="of both hidden layers")
    parser.add_argument("--thorough", action="store_true", help="try the peers' whole grids: five times as long")
    options, races = parser.parse_args(), {}
    call("ours", ALL_CORES, "bfgs_curve", Surrogate(PROBED, options.width, 0), PROBE_SECONDS)  # as the peers warm up
    for name in options.only:
        problems = [Surrogate(name, options.width, seed) for seed in SEEDS]
        races[name] = run_race(problems, options.seconds, options.thorough)
        results.save(f"smooth_{options.width}", name, races[name])
    report(races, options.seconds)


if __name__ == "__main__":
    main()
