"""What a search found."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import Network
from ..utils import Array, Inputs, Versioned, new_figure, spans_decades
from ._labels import probabilities
from ._space import Point, Space, are_numbers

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
        Higher is better, so a loss counts as its negative. With `cv`, the mean over the folds.
    best_network : Network
        Trained on all rows if there was a refit. Otherwise as its trial left it, or with `cv` the first fold's.
    trials : list of dict
        For each finished trial: stage, its parameters, epochs, status, score, validation_loss and error.
        With `cv` also fold_scores, and with patience trained_epochs and best_epochs, each with an entry for each fold.
        ``pandas.DataFrame`` takes it.
    narrowed_space : dict or None
        The part of the space that the fine trials span. It can be passed to another search.
    at_edge : dict of str to str
        The keys whose best value is at the "low" or the "high" end of its list, or within 5% of an end of its range.
    timed_out : bool
        Whether the time budget left trials undone.
    classes : ndarray or None
        The labels in order, if each row has one.
    refit_epochs : int or None
        The epochs of the refit, if there was one.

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
    classes: Array | None = field(default=None, compare=False)
    refit_epochs: int | None = None

    def predict(self, x: Inputs) -> Array:
        """Predict with the best network, in the labels of y.

        Parameters
        ----------
        x : array-like, frame or sparse matrix of shape (rows, inputs)
            As for `Network.predict`.

        Returns
        -------
        ndarray of shape (rows,) or (rows, columns)
            Labels, or else what `Network.predict` gives.
        """
        if self.classes is None:
            return self.best_network.predict(x)
        return self.classes[self.predict_proba(x).argmax(axis=-1)]

    def predict_proba(self, x: Inputs) -> Array:
        """Predict the probability of each class with the best network.

        Parameters
        ----------
        x : array-like, frame or sparse matrix of shape (rows, inputs)
            As for `Network.predict_proba`.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes`.
        """
        if self.classes is None:
            return self.best_network.predict_proba(x)
        return probabilities(self.best_network, self.classes, x)

    def __repr__(self) -> str:
        failed = sum(trial["status"] == "failed" for trial in self.trials)
        lines = [f"Best score {self.best_score:.4g} of {len(self.trials)} trials"]
        lines[0] += f", {failed} of which failed" * bool(failed) + " (out of time)" * self.timed_out
        for key, value in self.best_params.items():
            line = f"  {key} = {value:.3g}" if isinstance(value, float) else f"  {key} = {value!r}"
            if self.narrowed_space is not None:
                line += f", narrowed to {self.narrowed_space[key]!r}"
            lines.append(line + (f", at the {self.at_edge[key]} edge of its range" if key in self.at_edge else ""))
        if self.refit_epochs is not None:
            lines.append(f"Refitted on all rows for {self.refit_epochs} epoch{'s' * (self.refit_epochs > 1)}")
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
        numeric = are_numbers(values)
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
