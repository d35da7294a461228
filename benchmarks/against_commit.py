"""Each table's speed-up over an earlier commit: python -m benchmarks.against_commit COMMIT [TABLE ...]"""

import dataclasses
import json
import os
import signal
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import cases
from .report import print_table

ROOT = Path(__file__).parent.parent
PROCESSES = 3  # for each checkout, since the places of a process's arrays change its times
TABLES = {  # the cases, whether they train, and the rounds
    "training": (cases.HEADLINE, True, 16),
    "other shapes": (cases.OTHERS, True, 16),
    "small networks": (cases.SMALL, True, 16),
    "bfloat16": (cases.BFLOAT16_CASES, True, 16),
    "features": (cases.FEATURE_CASES, True, 6),
    "serving": (cases.SERVING_CASES, False, 16),
    "sweep of steps": (cases.SWEEP, True, 6),
    "sweep of predictions": (cases.SERVING_SWEEP, False, 6),
}
# Runs in either checkout, on that checkout's own contender.
TIMER = """
import json, sys, timeit, warnings
from benchmarks import cases, worker
from benchmarks.contenders import ours
warnings.simplefilter("ignore")
print(json.dumps(cases.FEATURES), flush=True)
for line in sys.stdin:
    if message := json.loads(line):
        case = cases.Case(**message[0])
        run = ours.trainer(case, *case.data()) if message[1] else worker._serving(ours, case)
    print(timeit.timeit(run, number=1), flush=True)
"""


def built(commit: str) -> Path:
    folder = ROOT / "build" / commit
    if not folder.exists():
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, folder], check=True)
        subprocess.run(["git", "checkout", "--quiet", commit], cwd=folder, check=True)
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", "site", "."]
        subprocess.run(install, cwd=folder, check=True)
        (folder / "site" / "_mlp_fast").rename(folder / "_mlp_fast")
    return folder


def ask(timer: subprocess.Popen, message: object) -> float:
    timer.send_signal(signal.SIGCONT)
    print(json.dumps(message), file=timer.stdin, flush=True)
    seconds = float(timer.stdout.readline())
    timer.send_signal(signal.SIGSTOP)  # idle pools of threads spin
    return seconds


@contextmanager
def started(*folders: Path) -> Iterator[list[subprocess.Popen]]:
    # After making the data, OpenBLAS's threads would spin against whichever timer was loaded last.
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"OPENBLAS_NUM_THREADS": "1"}}
    timers = [subprocess.Popen([sys.executable, "-c", TIMER], cwd=folder, text=True, **options) for folder in folders]
    try:
        yield timers
    finally:
        for timer in timers:
            timer.kill()


def time_ratios(timers: list[subprocess.Popen], case: cases.Case, training: bool, rounds: int) -> Iterator[float]:
    """Of runs that follow each other at once, since the machine's speed drifts; each goes first in turn."""
    for timer in timers:
        ask(timer, [dataclasses.asdict(case), training])
    for order in (1, -1) * (rounds // 2):
        earlier, now = [ask(timer, None) for timer in timers[::order]][::order]
        yield earlier / now


def speedups(earlier: Path, listed: list[cases.Case], training: bool, rounds: int) -> dict[str, float]:
    ratios = defaultdict(list)
    for _ in range(PROCESSES):
        with started(earlier, ROOT) as timers:
            earlier_features, features = (set(json.loads(timer.stdout.readline())) for timer in timers)
            for case in listed:
                if case.feature not in features - earlier_features:
                    ratios[f"{case.name} {case.feature} {case.batch}"] += time_ratios(timers, case, training, rounds)
    return {name: statistics.median(each) for name, each in ratios.items()}


def main(commit: str, *tables: str) -> None:
    lines = []
    for table in tables or TABLES:
        ratios = speedups(built(commit), *TABLES[table])
        print(table, json.dumps({name: round(ratio, 2) for name, ratio in ratios.items()}), file=sys.stderr)
        values, worst = list(ratios.values()), min(ratios, key=ratios.get)
        mean, median = statistics.geometric_mean(values), statistics.median(values)
        wins = f"{sum(ratio > 1 for ratio in values)} of {len(values)}"
        lines.append([table, f"{mean:.2f}x", f"{median:.2f}x", wins, f"{ratios[worst]:.2f}x ({worst})"])
    print_table(f"against {commit}", ["Table", "Geometric mean", "Median", "Faster", "Worst"], lines)


if __name__ == "__main__":
    main(*sys.argv[1:])
