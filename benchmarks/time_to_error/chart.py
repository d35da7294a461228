"""Draw test error against time, from the last runs of smooth and tables: python -m benchmarks.time_to_error.chart"""

from argparse import ArgumentParser
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from . import results, smooth, tables

PICTURE = Path("docs/time_to_error.png")


def draw_function(axis: Axes, name: str) -> None:
    race = results.read(f"smooth_{smooth.WIDTH}")[name]
    for who, entry in race.items():
        curve = entry["curves"][0]
        axis.plot(curve["seconds"], curve["errors"], label=who, linewidth=2 if who == smooth.OURS else 1)
    end = max(entry["curves"][0]["seconds"][-1] for entry in race.values())
    axis.set(title=f"{name}: during one fit", ylabel="test RMSE", xscale="log", yscale="log")
    axis.set_xlim(end / 400, 1.1 * end)


def draw_table(axis: Axes, name: str) -> None:
    race = results.read("tables")[name]
    for who, rungs in race.items():
        lengths = sorted({rung["epochs"] for rung in rungs})
        best = [tables.best_of([rung for rung in rungs if rung["epochs"] == epochs]) for epochs in lengths]
        style = (
            {"label": f"{who}, best setting", "color": "black"} if who == tables.JAX else {"label": f"mlp_fast {who}"}
        )
        axis.plot([rung["seconds"] for rung in best], [rung["error"] for rung in best], ".-", linewidth=1, **style)
    axis.axhline(tables.best_of(race[tables.JAX])["error"], color="black", linestyle=":", linewidth=1)
    axis.set(title=f"{name}: each point is a whole fit", ylabel="test error", xscale="log", yscale="log")
    # These errors span a decade at most, so powers of ten would be too few labels.
    axis.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axis.yaxis.set_major_formatter("{x:g}")
    axis.yaxis.set_minor_formatter(NullFormatter())


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--function", default="borehole")
    parser.add_argument("--table", default="letter")
    options, chart = parser.parse_args(), Figure(figsize=(9, 3.6), layout="tight")
    left, right = chart.subplots(1, 2)
    draw_function(left, options.function)
    draw_table(right, options.table)
    for axis, corner in ((left, "lower left"), (right, "upper right")):
        axis.set_xlabel("seconds")
        axis.xaxis.set_major_formatter("{x:g}")
        axis.xaxis.set_minor_formatter(NullFormatter())
        axis.grid(alpha=0.3)
        axis.legend(loc=corner, fontsize=8)
    chart.savefig(PICTURE, dpi=100)
    print(f"Chart: {PICTURE}")


if __name__ == "__main__":
    main()
