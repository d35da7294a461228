"""Print the tables for a pytest-benchmark JSON file, and draw the chart beside it."""

import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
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
# What the contender "plain", which is ours without the feature, stands for in each table that has it.
PLAIN_NAMES = {"residual": "Plain chain", "single steps": "Inside fit"}


@dataclass
class Row:
    info: dict[str, Any]
    times: dict[str, float] = field(default_factory=dict)  # each contender's best, in microseconds a call
    peak: float = 0.0

    @property
    def peers(self) -> list[str]:
        return [name for name in NAMES if name in self.times and name != "ours"]

    @property
    def fastest_peer(self) -> str:
        return min(self.peers, key=self.times.__getitem__)

    @property
    def speedup(self) -> float:
        return self.speedup_over(self.fastest_peer)

    def speedup_over(self, name: str) -> float:
        return self.times[name] / self.times["ours"]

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
    return {name: [row for row in rows.values() if "ours" in row.times and row.peers] for name, rows in tables.items()}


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


type Columns = dict[str, Callable[[Row], str]]


def print_times(title: str, rows: list[Row], after: Columns, label: str = "Shape") -> None:
    """Each row's shape, each contender's time and the speed-up over the fastest peer, and then more columns."""
    columns: Columns = {
        label: lambda row: row.info["case"],
        "Layers": lambda row: "-".join(map(str, row.info["sizes"])),
        "Rows": lambda row: f"{row.info['batch']:,}",
        **{NAMES[name]: lambda row, name=name: figure(row.times[name]) for name in ("ours", *rows[0].peers)},
        "Speed-up": lambda row: f"{row.speedup:.2f}x",
        **after,
    }
    print_table(title, list(columns), ([cell(row) for cell in columns.values()] for row in rows))


def print_summary(rows: list[Row], addition: str = "") -> None:
    print(f"\nAgainst the fastest peer: {summary([row.speedup for row in rows])}.{addition}")


def print_shapes(title: str, rows: list[Row]) -> None:
    print_times(f"{title}: µs for each batch", rows, {"Of FMA limit": lambda row: f"{row.share_of_peak:.0%}"})
    print_summary(rows, f" FMA limit: {max(row.peak for row in rows) / 1e9:.0f} GFLOP/s.")


def print_sweep(title: str, rows: list[Row], worst: int = 5) -> None:
    drawn = [row for row in rows if row.info["case"].startswith("case")]
    shown = [row for row in rows if row not in drawn] + sorted(drawn, key=lambda row: row.speedup)[:worst]
    title = f"{title}: µs for each batch, for the named cases and the worst {worst} of the drawn ones"
    print_times(title, shown, {"Type": lambda row: row.info["dtype"]}, label="Case")
    print_summary(rows)


def print_beside_plain(title: str, rows: list[Row]) -> None:
    columns: Columns = {
        PLAIN_NAMES[title]: lambda row: figure(row.times["plain"]),
        "Ratio to that": lambda row: f"{row.times['ours'] / row.times['plain']:.2f}x",
    }
    print_times(f"{title}: µs for each batch", rows, columns if "plain" in rows[0].times else {})
    print_summary(rows)


def group_by_feature(rows: list[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.info["feature"]].append(row)
    return groups


def print_ids(title: str, rows: list[Row]) -> None:
    for feature, group in group_by_feature(rows).items():
        fewest = group[0]
        columns: Columns = {
            "Over PyTorch": lambda row: f"{row.speedup_over('pytorch'):.2f}x" if "pytorch" in row.times else "",
            f"Ours against {fewest.info['case']}": lambda row, base=fewest: (
                f"{row.times['ours'] / base.times['ours']:.2f}x"
            ),
        }
        print_times(f"{title}, {feature}: µs for each batch", group, columns)
        print_summary(group)


def print_features(title: str, rows: list[Row]) -> None:
    by_feature = group_by_feature(rows)
    first = next(iter(by_feature.values()))
    print_table(
        f"{title}: µs for each batch, and the speed-up over the fastest peer",
        [
            "Feature",
            *(part for row in first for part in (row.info["case"], "Speed-up", "Over")),
            f"Added to {rows[0].info['case']}",
        ],
        (
            [feature]
            + [
                part
                for row in pair
                for part in (figure(row.times["ours"]), f"{row.speedup:.1f}x", NAMES[row.fastest_peer])
            ]
            + [f"{pair[0].times['ours'] / first[0].times['ours'] - 1:+.0%}"]
            for feature, pair in by_feature.items()
        ),
    )


PRINTERS = {
    "features": print_features,
    "ids": print_ids,
    **dict.fromkeys(PLAIN_NAMES, print_beside_plain),
    **dict.fromkeys(("sweep of steps", "sweep of predictions"), print_sweep),
}


def draw(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    chart = Figure(figsize=(9, 3.6), layout="tight")
    axis, peers = chart.subplots(), rows[0].peers
    for index, name in enumerate(peers):
        ratios = [row.speedup_over(name) for row in rows]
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
        if rows:
            PRINTERS.get(title, print_shapes)(title, rows)
    if tables.get("training"):
        draw(tables["training"], path.with_name("training.png"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
