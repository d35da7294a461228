"""What the plots share. Importing this needs the `plot` extra."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import figure, pyplot


class Figure(figure.Figure):
    """Is shown once."""

    def _repr_html_(self) -> Any:
        # A notebook shows a cell's value, and then every figure that is still open.
        if "inline" in matplotlib.get_backend():
            pyplot.close(self)
        return super()._repr_html_()


def new_figure(width: float, height: float) -> figure.Figure:
    return pyplot.figure(figsize=(width, height), layout="tight", FigureClass=Figure)


def spans_decades(values: Sequence[float]) -> bool:
    return len(values) > 0 and 0 < 30 * min(values) < max(values)


def is_log_spaced(values: Sequence[float]) -> bool:
    """Whether a logarithmic axis would spread the values more evenly than a linear one."""
    if not spans_decades(values):
        return False
    distinct = np.unique(values)
    linear, logarithmic = (
        np.abs((each - each[0]) / np.ptp(each) - np.linspace(0, 1, len(each))).mean()
        for each in (distinct, np.log(distinct))
    )
    return bool(logarithmic <= linear)
