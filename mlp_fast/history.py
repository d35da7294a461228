"""The record of one fit."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class History:
    """One entry for each epoch, in each list that the fit was asked for."""

    loss: list[float] = field(default_factory=list)
    """The mean loss over the epoch's steps, with dropout and penalties."""
    penalty: list[float] = field(default_factory=list)
    """The part of `loss` that is L1 and L2 penalties."""
    validation_loss: list[float] = field(default_factory=list)
    metric: list[float] = field(default_factory=list)
    """On the validation rows."""
    learning_rate: list[float] = field(default_factory=list)
    """At the epoch's first step."""
    gradient_norms: dict[str, list[float]] = field(default_factory=dict)
    """By layer: the mean over the epoch's steps, before clipping."""
    best_epoch: int | None = None
    """With `patience`: the index of the epoch whose weights the network was left with."""
    stopped_early: bool = False

    def __len__(self) -> int:
        return len(self.loss)

    def plot(self) -> Any:
        """A matplotlib figure with a panel for each thing recorded. Needs the `plot` extra."""
        from matplotlib import pyplot, ticker

        panels = {
            "loss": {"training": self.loss, "validation": self.validation_loss},
            "metric": {"validation": self.metric},
            "learning rate": {"rate": self.learning_rate if len(set(self.learning_rate)) > 1 else []},
            "gradient norm": self.gradient_norms,
        }
        shown = {title: curves for title, curves in panels.items() if title == "loss" or any(curves.values())}
        figure, axes = pyplot.subplots(1, len(shown), figsize=(4.5 * len(shown), 3.4), squeeze=False, layout="tight")
        for axis, (title, curves) in zip(axes[0], shown.items(), strict=True):
            for label, values in curves.items():
                if values:
                    axis.plot(range(1, len(values) + 1), values, label=label, marker="." if len(values) < 30 else "")
            if self.best_epoch is not None:
                axis.axvline(self.best_epoch + 1, color="grey", linestyle=":", label="best")
            axis.set(title=title, xlabel="epoch", yscale="log" if title == "gradient norm" else "linear")
            axis.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
            if len(axis.lines) > 1:
                axis.legend()
        return figure
