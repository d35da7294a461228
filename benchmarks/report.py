"""Print the tables for a pytest-benchmark JSON file, and draw the chart beside it."""

import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

NAMES = {
    "ours": "mlp_fast",
    "numpy": "NumPy",
    "sklearn": "scikit-learn",
    "pytorch": "PyTorch",
    "jax": "JAX",
    "onnxruntime": "ONNX Runtime",
    "autocast": "PyTorch autocast",
}


@dataclass
class Row:
    info: dict[str, Any]
    times: dict[str, float] = field(default_factory=dict)  # each contender's best, in microseconds a call
    peak: float = 0.0

    @property
    def speedup(self) -> float:
        return min(time for name, time in self.times.items() if name != "ours") / self.times["ours"]

    @property
    def share_of_peak(self) -> float:
        return self.info["flops"] / (self.times["ours"] * 1e-6) / self.peak


def read(path: Path) -> dict[str, list[Row]]:
    tables: dict[str, dict[Any, Row]] = defaultdict(dict)
    for run in json.loads(path.read_text())["benchmarks"]:
        info = run["extra_info"]
        row = tables[info["table"]].setdefault((info["case"], info["batch"], info["feature"]), Row(info))
        time = 1e6 * run["stats"]["min"] / info["calls"]
        row.times[info["contender"]] = min(time, row.times.get(info["contender"], time))
        row.peak = max(row.peak, info.get("peak", 0))
    return {name: [row for row in rows.values() if len(row.times) > 1] for name, rows in tables.items()}


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def summary(speedups: list[float]) -> str:
    mean, median = statistics.geometric_mean(speedups), statistics.median(speedups)
    return (
        f"geometric mean {mean:.2f}x, median {median:.2f}x, {sum(each > 1 for each in speedups)} of {len(speedups)} won"
    )


def print_table(title: str, header: list[str], lines: Iterable[list[str]]) -> None:
    cells = [header, *lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for line in cells:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)) + " |")


def print_shapes(title: str, rows: list[Row]) -> None:
    names = [name for name in NAMES if name in rows[0].times]
    print_table(
        f"{title}: µs for each batch",
        ["Shape", "Layers", "Rows", *(NAMES[name] for name in names), "Speed-up", "Of FMA limit"],
        (
            [row.info["case"], "-".join(map(str, row.info["sizes"])), f"{row.info['batch']:,}"]
            + [figure(row.times[name]) for name in names]
            + [f"{row.speedup:.2f}x", f"{row.share_of_peak:.0%}"]
            for row in rows
        ),
    )
    peak = max(row.peak for row in rows)
    print(f"\nAgainst the fastest peer: {summary([row.speedup for row in rows])}. FMA limit: {peak / 1e9:.0f} GFLOP/s.")


def print_sweep(title: str, rows: list[Row], worst: int = 5) -> None:
    names = [name for name in NAMES if name in rows[0].times]
    drawn = [row for row in rows if row.info["case"].startswith("case")]
    shown = [row for row in rows if row not in drawn] + sorted(drawn, key=lambda row: row.speedup)[:worst]
    print_table(
        f"{title}: µs for each batch, for the named cases and the worst {worst} of the drawn ones",
        ["Case", "Layers", "Rows", "Type", *(NAMES[name] for name in names), "Speed-up"],
        (
            [row.info["case"], "-".join(map(str, row.info["sizes"])), f"{row.info['batch']:,}", row.info["dtype"]]
            + [figure(row.times[name]) for name in names]
            + [f"{row.speedup:.2f}x"]
            for row in shown
        ),
    )
    print(f"\nAgainst the fastest peer: {summary([row.speedup for row in rows])}.")


def print_features(rows: list[Row]) -> None:
    by_feature: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_feature[row.info["feature"]].append(row)
    first = next(iter(by_feature.values()))
    print_table(
        "features: µs for each batch, and the speed-up over PyTorch, or over NumPy for a layer that it lacks",
        [
            "Feature",
            *(part for row in first for part in (row.info["case"], "Speed-up")),
            f"Added to {rows[0].info['case']}",
        ],
        (
            [feature]
            + [part for row in pair for part in (figure(row.times["ours"]), f"{row.speedup:.1f}x")]
            + [f"{pair[0].times['ours'] / first[0].times['ours'] - 1:+.0%}"]
            for feature, pair in by_feature.items()
        ),
    )


def draw(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    chart = Figure(figsize=(9, 3.6), layout="tight")
    axis, peers = chart.subplots(), [name for name in NAMES if name in rows[0].times and name != "ours"]
    for index, name in enumerate(peers):
        ratios = [row.times[name] / row.times["ours"] for row in rows]
        bars = axis.bar([place * (len(peers) + 1) + index for place in range(len(rows))], ratios, label=NAMES[name])
        axis.bar_label(bars, fmt="%.1f", fontsize=8)
    axis.set_xticks(
        [(place + 0.5) * (len(peers) + 1) - 1 for place in range(len(rows))], [row.info["case"] for row in rows]
    )
    axis.axhline(1, color="black", linewidth=1)
    axis.set(yscale="log", ylabel="time for a training step, mlp_fast = 1")
    axis.legend()
    chart.savefig(path, dpi=100)
    print(f"\nChart: {path}")


def main(path: Path) -> None:
    tables = read(path)
    for title, rows in tables.items():
        if rows and title == "features":
            print_features(rows)
        elif rows:
            (print_sweep if "sweep" in title else print_shapes)(title, rows)
    if tables.get("training"):
        draw(tables["training"], path.with_name("training.png"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
