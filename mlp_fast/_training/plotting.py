"""What the plots share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import matplotlib.figure


def new_figure(width: float, height: float) -> matplotlib.figure.Figure:
    """Make a figure that a notebook shows once. This needs the `plot` extra.

    Parameters
    ----------
    width, height : float
        In inches.

    Returns
    -------
    matplotlib.figure.Figure
        Empty, with a tight layout.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.new_figure(4, 3).axes
    []
    """
    from matplotlib import pyplot

    from .figure import Figure

    return pyplot.figure(figsize=(width, height), layout="tight", FigureClass=Figure)


def spans_decades(values: Sequence[float]) -> bool:
    """Tell whether values call for a logarithmic axis.

    Parameters
    ----------
    values : sequence of float
        Those to be drawn.

    Returns
    -------
    bool
        Whether all are positive, and the largest is over 30 times the least.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.spans_decades([0.001, 1])
    True
    """
    return len(values) > 0 and 0 < 30 * min(values) < max(values)
