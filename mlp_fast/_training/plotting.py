"""What the plots share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import matplotlib.figure


def new_figure(width: float, height: float) -> "matplotlib.figure.Figure":
    from matplotlib import pyplot

    from .figure import Figure

    return pyplot.figure(figsize=(width, height), layout="tight", FigureClass=Figure)


def spans_decades(values: Sequence[float]) -> bool:
    return len(values) > 0 and 0 < 30 * min(values) < max(values)
