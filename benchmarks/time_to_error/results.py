"""What the benchmarks share: their choice of cases, their files of raw results, and how a miss is counted."""

import json
import math
from argparse import ArgumentParser
from collections.abc import Collection
from pathlib import Path
from typing import Any

FOLDER = Path("build/time_to_error")
UNREACHED = 0.5  # a miss must count as a loss, and 0 would erase a geometric mean
UNREACHED_NOTE = f"An error that was not reached counts as {UNREACHED}x."


def speedup(theirs: float, ours: float) -> float:
    """From two times, of which ours is infinite if it never got there."""
    return theirs / ours if math.isfinite(ours) else UNREACHED


def read(benchmark: str) -> dict[str, Any]:
    path = FOLDER / f"{benchmark}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def save(benchmark: str, name: str, result: Any) -> None:
    """The other cases keep their results."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / f"{benchmark}.json").write_text(json.dumps(read(benchmark) | {name: result}))


def parser_of_cases(description: str | None, names: Collection[str]) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=names, default=list(names), help="the cases to run")
    return parser
