"""Importing this needs the `plot` extra."""

from typing import Any

import matplotlib
from matplotlib import figure, pyplot


class Figure(figure.Figure):
    """Is shown once."""

    def _repr_html_(self) -> Any:
        # A notebook shows a cell's value, and then every figure that is still open.
        if "inline" in matplotlib.get_backend():
            pyplot.close(self)
        return super()._repr_html_()
