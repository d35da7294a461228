"""What a search found."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import Network
from ..utils import Versioned, new_figure, spans_decades
from ._space import Point, Space

if TYPE_CHECKING:
    import matplotlib.figure


class SearchError(RuntimeError):
    """No trial gave a score.

    Examples
    --------
    >>> from mlp_fast import search
    >>> search.grid_search([1e30] * 9, [0] * 9, {}, loss="mse")
    Traceback (most recent call last):
    mlp_fast.search.SearchError: all 1 trials failed, ...
    """


def _is_log_spaced(values: Sequence[float]) -> bool:
    """Whether a logarithmic axis would spread the values more evenly than a linear one."""
    if not spans_decades(values):
        return False
    distinct = np.unique(values)
    linear, logarithmic = (
        np.abs((each - each[0]) / np.ptp(each) - np.linspace(0, 1, len(each))).mean()
        for each in (distinct, np.log(distinct))
    )
    return bool(logarithmic <= linear)


@dataclass(repr=False)
class SearchResult(Versioned):
    """What a search found.

    Attributes
    ----------
    best_params : dict
        The best point.
    best_score : float
        Higher is better, so a loss counts as its negative.
    best_network : Network
        As its trial left it: the validation rows were not trained on.
    trials : list of dict
        For each finished trial: stage, its parameters, epochs, status, score, validation_loss and error.
        ``pandas.DataFrame`` takes it.
    narrowed_space : dict or None
        What the fine stage drew from. It can be passed to another search.
    at_edge : dict of str to str
        The keys whose best value is at the "low" or the "high" end of its list, or within 5% of an end of its range.
    timed_out : bool
        Whether the time budget left trials undone.

    Examples
    --------
    >>> import numpy as np
    >>> from mlp_fast import search
    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> search.grid_search(x, x[:, 0], {"learning_rate": [1e-6, 1e-2]}, loss="mse").at_edge
    {'learning_rate': 'high'}
    """

    best_params: Point
    best_score: float
    best_network: Network
    trials: list[dict[str, Any]]
    narrowed_space: Space | None
    at_edge: dict[str, str]
    timed_out: bool

    def __repr__(self) -> str:
        failed = sum(trial["status"] == "failed" for trial in self.trials)
        lines = [f"Best score {self.best_score:.4g} of {len(self.trials)} trials"]
        lines[0] += f", {failed} of which failed" * bool(failed) + " (out of time)" * self.timed_out
        for key, value in self.best_params.items():
            line = f"  {key} = {value:.3g}" if isinstance(value, float) else f"  {key} = {value!r}"
            if self.narrowed_space is not None:
                line += f", narrowed to {self.narrowed_space[key]!r}"
            lines.append(line + (f", at the {self.at_edge[key]} edge of its range" if key in self.at_edge else ""))
        return "\n".join(lines)

    def plot(self) -> matplotlib.figure.Figure:
        """Draw the score against each hyperparameter, by stage. This needs the `plot` extra.

        Returns
        -------
        matplotlib.figure.Figure
            Not yet shown.
        """
        count = max(len(self.best_params), 1)
        columns, rows = min(count, 3), math.ceil(count / 3)
        figure = new_figure(4 * columns, 3.2 * rows)
        for index, key in enumerate(self.best_params, 1):
            self._draw(figure.add_subplot(rows, columns, index), key)
        for axis in figure.axes[:1]:
            axis.legend()
        return figure

    def _draw(self, axis: Any, key: str) -> None:
        good = [trial for trial in self.trials if trial["status"] == "ok"]
        values = [trial[key] for trial in good]
        numeric = all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in values)
        place = float if numeric else lambda value: str(value).replace("$", r"\$")
        for stage in dict.fromkeys(trial["stage"] for trial in good):
            trials = [trial for trial in good if trial["stage"] == stage]
            axis.scatter([place(each[key]) for each in trials], [each["score"] for each in trials], 14, label=stage)
        axis.scatter([place(self.best_params[key])], [self.best_score], 90, "black", marker="*", label="best")
        first = [trial[key] for trial in self.trials if trial["stage"] == self.trials[0]["stage"]]  # not yet narrowed
        wide = numeric and None not in first and _is_log_spaced(first)
        axis.set(xlabel=key, ylabel="score", **({"xscale": "log"} if wide else {}))
        # A few trials that nearly diverged would flatten all the others.
        scores = sorted(trial["score"] for trial in good)
        reach = 3 * (scores[-1] - scores[len(scores) // 4])
        if 0 < reach < scores[-1] - scores[0]:
            axis.set_ylim(scores[-1] - reach, scores[-1] + 0.05 * reach)
