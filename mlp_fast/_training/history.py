"""The record of one fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .._storage.pickles import Versioned
from .plotting import new_figure, spans_decades

if TYPE_CHECKING:
    import matplotlib.figure


@dataclass(repr=False)
class History(Versioned, Sequence[dict[str, float]]):
    """The record of one fit. A list has an entry for each epoch, if the fit was asked for it.

    It is also a sequence with a record for each epoch, so ``pandas.DataFrame(history)`` makes a table of it.

    Attributes
    ----------
    loss : list of float
        The mean over the epoch's steps, with dropout and penalties. For BFGS, that after the iteration.
    penalty : list of float
        The part of `loss` that is L1 and L2 penalties.
    validation_loss, metric : list of float
        On the validation rows.
    learning_rate : list of float
        At the epoch's first step. For BFGS, the step's length along its direction.
    gradient_norms : dict of str to list of float
        By layer: the mean over the epoch's steps, before clipping.
    best_epoch : int or None
        With `patience`: the index of the epoch whose weights the network was left with. It is None if BFGS left
        those that it began with.
    stopped_early : bool
        Whether `patience` or a callback ended the fit.
    converged : bool
        Whether BFGS ended it, because it could not lower the loss any further.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> history = nn.Network.from_sizes([1, 1]).fit([1, 2], [3, 4], epochs=3)
    >>> len(history.loss), list(history[-1])
    (3, ['loss', 'penalty', 'learning_rate'])
    """

    loss: list[float] = field(default_factory=list)
    penalty: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    metric: list[float] = field(default_factory=list)
    learning_rate: list[float] = field(default_factory=list)
    gradient_norms: dict[str, list[float]] = field(default_factory=dict)
    best_epoch: int | None = None
    stopped_early: bool = False
    converged: bool = False

    def __len__(self) -> int:
        return len(self.loss)

    def __getitem__(self, index: Any) -> Any:
        epoch = range(len(self))[index]
        if isinstance(epoch, range):
            return [self[each] for each in epoch]
        lists = {
            name: getattr(self, name) for name in ("loss", "penalty", "validation_loss", "metric", "learning_rate")
        }
        lists |= {f"gradient_norm {name}": norms for name, norms in self.gradient_norms.items()}
        return {name: values[epoch] for name, values in lists.items() if epoch < len(values)}

    def _latest(self) -> dict[str, float]:
        lists = {"loss": self.loss, "validation": self.validation_loss, "metric": self.metric}
        return {name: values[-1] for name, values in lists.items() if values}

    def __repr__(self) -> str:
        parts = [f"{len(self)} epoch{'s' * (len(self) != 1)}"]
        parts += [f"{name} {value:.4g}" for name, value in self._latest().items()]
        parts += ["stopped early"] * self.stopped_early + ["converged"] * self.converged
        parts += [f"best_epoch {self.best_epoch}"] * (self.best_epoch is not None)
        return f"History({', '.join(parts)})"

    def plot(self) -> matplotlib.figure.Figure:
        """Draw a panel for each thing recorded. This needs the `plot` extra.

        Returns
        -------
        matplotlib.figure.Figure
            Not yet shown.
        """
        from matplotlib import ticker

        panels = {
            "loss": {"training": self.loss, "validation": self.validation_loss},
            "metric": {"validation": self.metric},
            "learning rate": {"rate": self.learning_rate if len(set(self.learning_rate)) > 1 else []},
            "gradient norm": self.gradient_norms,
        }
        shown = {title: curves for title, curves in panels.items() if title == "loss" or any(curves.values())}
        figure = new_figure(4.5 * len(shown), 3.4)
        for axis, (title, curves) in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown.items(), strict=True):
            for label, values in curves.items():
                if values:
                    axis.plot(range(1, len(values) + 1), values, label=label, marker="." if len(values) < 30 else "")
            if self.best_epoch is not None:
                axis.axvline(self.best_epoch + 1, color="grey", linestyle=":", label="best")
            wide = title == "loss" and spans_decades(self.loss + self.validation_loss)
            axis.set(title=title, xlabel="epoch", yscale="log" if wide or title == "gradient norm" else "linear")
            axis.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
            if len(axis.lines) > 1:
                axis.legend()
        return figure
