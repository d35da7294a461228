"""The time to JAX's best test error on real data.

python -m benchmarks.time_to_error.tables FOLDER FASHION_FOLDER

Both sides climb a ladder of cosine schedules, each rung a whole fit from the same first weights on every seed.
A rung's error is the mean over the seeds, and its time is their median.
"""

import math
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import mlp_fast as nn

from ..report import print_table, summary
from . import results
from .problems import FASHION, Table
from .processes import ALL_CORES, CORE_COUNTS, call

type Recipe = Callable[[int, int], dict[str, Any]]  # from the numbers of epochs and of inputs to options for `fit`

WARMUP, TUNED = 0.1, {"beta2": 0.95, "weight_decay": 0.1}


def tuned_rate(inputs: int) -> float:
    return 2.5 / max(inputs, 128)


def recommended(kind: type[nn.Adam], epochs: int, inputs: int) -> dict[str, Any]:
    """As the guide has it."""
    return {"optimizer": kind(nn.CosineDecay(tuned_rate(inputs), epochs, WARMUP * epochs), **TUNED)}


RECIPES: dict[str, Recipe] = {kind.__name__: partial(recommended, kind) for kind in (nn.AdamW, nn.SOAP)}
OUR_EPOCHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)

JAX, OUR_RECIPE = "JAX AdamW", "our recipe"
JAX_RATES = (2e-3, 6e-3, 2e-2)
JAX_USUAL = {"warmup": 0.0, "weight_decay": 0.01}
JAX_EPOCHS = (1, 2, 4, 8, 16, 32, 64, 128, 256)  # a coarser ladder would overstate the time that it needs
COSTLY_SECONDS = 1.0  # after each rung that takes longer, JAX drops its worst rate
LONGEST_SECONDS = 6.0  # after a rung that takes longer, it stops

TABLES = [
    *("phoneme", "satimage", "telco", "cpu_act", "heloc", "bike"),
    *("letter", "california", "kc_house", "adult", "amazon", FASHION),
]
SEEDS = range(3)
PATIENCE = 4  # a ladder ends once a schedule this many times as long as its best is no better
NEAR = 0.01


class Rung(TypedDict):
    epochs: int
    setting: str  # JAX's
    seconds: float
    error: float
    runs: list[dict[str, float]]  # each seed's seconds, error and loss


type Race = dict[str, list[Rung]]


def run_rung(library: str, cores: int, table: Table, epochs: int, **options: Any) -> Rung:
    runs = [call(library, cores, "fit_table", replace(table, seed=seed), epochs, **options) for seed in SEEDS]
    seconds, error = statistics.median(run["seconds"] for run in runs), statistics.fmean(run["error"] for run in runs)
    return Rung(epochs=epochs, setting="", seconds=seconds, error=error, runs=runs)


def best_of(rungs: list[Rung]) -> Rung:
    return min(rungs, key=lambda rung: rung["error"])


def has_stalled(ladder: list[Rung]) -> bool:
    """Not within the first epochs, whose errors are too noisy to tell."""
    return ladder[-1]["epochs"] >= PATIENCE * max(best_of(ladder)["epochs"], 4)


def climb_with_jax(table: Table, most_epochs: int) -> list[Rung]:
    """With Adam's usual settings at several rates, and with our own recipe."""
    settings = {f"{rate:g}": JAX_USUAL | {"rate": rate} for rate in JAX_RATES}
    settings[OUR_RECIPE] = TUNED | {"rate": tuned_rate(table.data().x.shape[1]), "warmup": WARMUP}

    def run(cores: int, epochs: int, name: str) -> Rung:
        return run_rung("jax", cores, table, epochs, **settings[name]) | {"setting": name}

    cores = min(CORE_COUNTS, key=lambda cores: run(cores, 1, OUR_RECIPE)["seconds"])
    ladders: dict[str, list[Rung]] = {name: [] for name in settings}
    names = list(settings)
    for epochs in (each for each in JAX_EPOCHS if each <= most_epochs):
        for name in names:
            ladders[name].append(run(cores, epochs, name))
        seconds = ladders[names[0]][-1]["seconds"]
        names = [name for name in names if not has_stalled(ladders[name])]
        if not names or seconds > LONGEST_SECONDS:
            break
        if seconds > COSTLY_SECONDS and len(usual := [name for name in names if name != OUR_RECIPE]) > 1:
            names.remove(max(usual, key=lambda name: ladders[name][-1]["error"]))
    return [rung for ladder in ladders.values() for rung in ladder]


def climb_with_recipe(table: Table, most_epochs: int, recipe: Recipe, goal: Rung) -> list[Rung]:
    ladder: list[Rung] = []
    inputs = table.data().x.shape[1]
    for epochs in (each for each in OUR_EPOCHS if each <= most_epochs):
        ladder.append(rung := run_rung("ours", ALL_CORES, table, epochs, **recipe(epochs, inputs)))
        if rung["error"] <= goal["error"] or rung["seconds"] > goal["seconds"] or has_stalled(ladder):
            break
    return ladder


def near_error(best: Rung) -> float:
    """The lowest of many noisy means is partly luck, so this target allows for the noise."""
    errors = [run["error"] for run in best["runs"]]
    return best["error"] + max(statistics.stdev(errors) / len(errors) ** 0.5, NEAR * best["error"])


def quickest(rungs: list[Rung], target: float) -> Rung | None:
    return min((rung for rung in rungs if rung["error"] <= target), key=lambda rung: rung["seconds"], default=None)


def report(title: str, races: dict[str, Race], recipes: list[str], target_of: Callable[[Rung], float]) -> None:
    lines, speedups = [], {recipe: [] for recipe in recipes}
    for name, race in races.items():
        target = target_of(best_of(race[JAX]))
        theirs = quickest(race[JAX], target)
        assert theirs is not None
        line = [name, f"{target:.4f}", f"{theirs['seconds']:.3f} s ({theirs['epochs']}, {theirs['setting']})"]
        for recipe, gains in speedups.items():
            ours = quickest(race[recipe], target)
            gains.append(results.speedup(theirs["seconds"], ours["seconds"] if ours else math.inf))
            closest = best_of(race[recipe])["error"]
            line.append(f"{gains[-1]:.1f}x ({ours['epochs']})" if ours else f"not reached: {closest:.4f}")
        lines.append(line)
    print_table(f"{title}: JAX's time and our speed-up (epochs)", ["Table", "Error", JAX, *recipes], lines)
    print(f"\n{results.UNREACHED_NOTE}")
    for recipe, gains in speedups.items():
        print(f"{recipe}: {summary(gains)}.")


def main() -> None:
    parser = results.parser_of_cases(__doc__, TABLES)
    parser.add_argument("folder", type=Path, help="of the tables and their manifest.json")
    parser.add_argument("fashion_folder", type=Path, help="of Fashion-MNIST's four .gz files")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--most-epochs", type=int, default=OUR_EPOCHS[-1], help="where all ladders end")
    parser.add_argument("--keep-jax", action="store_true", help="reuse JAX's last results, where it has some")
    options, races = parser.parse_args(), {}
    kept = results.read("tables") if options.keep_jax else {}
    for name in options.only:
        table = Table(options.fashion_folder if name == FASHION else options.folder, name)
        race = races[name] = {JAX: kept[name][JAX] if name in kept else climb_with_jax(table, options.most_epochs)}
        for recipe in options.recipes:
            race[recipe] = climb_with_recipe(table, options.most_epochs, RECIPES[recipe], best_of(race[JAX]))
        results.save("tables", name, race)
    usual = {
        name: race | {JAX: [rung for rung in race[JAX] if rung["setting"] != OUR_RECIPE]}
        for name, race in races.items()
    }
    for title, each in {"JAX's best test error": races, "Its best without our recipe": usual}.items():
        report(title, each, options.recipes, lambda best: best["error"])
        report(f"Within a standard error of that, or {NEAR:.0%} if that is more", each, options.recipes, near_error)


if __name__ == "__main__":
    main()
