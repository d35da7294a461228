"""Each table's speed-up over an earlier commit: python -m benchmarks.against_commit COMMIT [TABLE ...]"""

import dataclasses
import json
import signal
import statistics
import subprocess
import sys
from pathlib import Path

from . import cases
from .report import print_table

ROOT = Path(__file__).parent.parent
TABLES = {  # the cases, whether they train, and the rounds
    "training": (cases.HEADLINE, True, 15),
    "other shapes": (cases.OTHERS, True, 15),
    "bfloat16": (cases.BFLOAT16_CASES, True, 15),
    "features": (cases.FEATURE_CASES, True, 7),
    "serving": (cases.SERVING_CASES, False, 15),
    "sweep of steps": (cases.SWEEP, True, 7),
    "sweep of predictions": (cases.SERVING_SWEEP, False, 7),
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


def speedup(timers: list[subprocess.Popen], case: cases.Case, training: bool, rounds: int) -> float:
    for timer in timers:
        ask(timer, [dataclasses.asdict(case), training])
    earlier, now = zip(*([ask(timer, None) for timer in timers] for _ in range(rounds)), strict=True)
    return min(earlier) / min(now)


def main(commit: str, *tables: str) -> None:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    timers = [subprocess.Popen([sys.executable, "-c", TIMER], cwd=folder, **pipes) for folder in (built(commit), ROOT)]
    lines = []
    try:
        earlier_features, features = (set(json.loads(timer.stdout.readline())) for timer in timers)
        for table in tables or TABLES:
            listed, training, rounds = TABLES[table]
            listed = [case for case in listed if case.feature not in features - earlier_features]
            ratios = {
                f"{case.name} {case.feature} {case.batch}": speedup(timers, case, training, rounds) for case in listed
            }
            print(table, json.dumps({name: round(ratio, 2) for name, ratio in ratios.items()}), file=sys.stderr)
            values, worst = list(ratios.values()), min(ratios, key=ratios.get)
            mean, median = statistics.geometric_mean(values), statistics.median(values)
            wins = f"{sum(ratio > 1 for ratio in values)} of {len(values)}"
            lines.append([table, f"{mean:.2f}x", f"{median:.2f}x", wins, f"{ratios[worst]:.2f}x ({worst})"])
    finally:
        for timer in timers:
            timer.kill()
    print_table(f"against {commit}", ["Table", "Geometric mean", "Median", "Faster", "Worst"], lines)


if __name__ == "__main__":
    main(*sys.argv[1:])
