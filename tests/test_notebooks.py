"""Progress bars, tables and plots."""

import io
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from helpers import blobs, classifier, run_python
from matplotlib import pyplot
from scipy import stats

import mlp_fast
from mlp_fast import search
from mlp_fast._training import progress

matplotlib.use("agg")
X, Y = blobs()


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Cell(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("stream", "kind", "shown"), [("stderr", Terminal, 1), ("stdout", Cell, 1), ("stderr", io.StringIO, 0)]
)
def test_a_bar_shows_the_metric_where_somebody_looks(monkeypatch, stream, kind, shown):
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    monkeypatch.setattr(sys, stream, screen := kind())
    classifier(mlp_fast).fit(X, Y, epochs=3, validation=0.2, metric="accuracy")
    assert [text in screen.getvalue() for text in ("3/3", "metric=")] == [shown] * 2


@pytest.mark.parametrize("stream", ["None", "type('Terminal', (io.StringIO,), {'isatty': lambda _: True})()"])
def test_a_bar_leaves_no_trace_on_the_process(stream):
    code = f"""
        import io, multiprocessing, sys, threading, mlp_fast._training.progress
        mlp_fast._training.progress.QUIET_SECONDS, sys.stderr = -1, {stream}
        mlp_fast.Network.from_sizes([1, 1]).fit([0, 1], [0, 1], epochs=4)
        multiprocessing.set_start_method("spawn")
        print(threading.active_count())
    """
    assert run_python(code) == "1"


def test_a_history_prints_briefly_and_makes_a_table():
    history = classifier(mlp_fast).fit(X, Y, epochs=50, validation=0.2, gradient_norms=True)
    assert (
        repr(history)
        == f"History(50 epochs, loss {history.loss[-1]:.4g}, validation {history.validation_loss[-1]:.4g})"
    )
    table = pd.DataFrame(history)
    assert table.validation_loss.tolist() == history.validation_loss
    assert table["gradient_norm 0: Dense"].tolist() == history.gradient_norms["0: Dense"]


@pytest.mark.parametrize(("losses", "scale"), [([1, 0.5], "linear"), ([1, 1e-3], "log"), ([1, -1e-3], "linear")])
def test_a_loss_that_spans_decades_has_a_logarithmic_axis(losses, scale):
    assert mlp_fast.History(losses).plot().axes[0].get_yscale() == scale


def test_only_logarithmic_ranges_have_logarithmic_axes():
    space = {"dropout": stats.uniform(0, 0.5), "learning_rate": stats.loguniform(1e-5, 1), "width": [4, 16, 64, 256]}
    figure = search.coarse_to_fine(X, Y, space, loss="cross_entropy", n_fine=5, epochs=1).plot()
    assert [axis.get_xscale() for axis in figure.axes] == ["linear", "log", "log"]


@pytest.mark.parametrize(("backend", "still_open"), [("inline", False), ("agg", True)])
def test_a_figure_that_a_notebook_has_shown_is_not_shown_again(monkeypatch, backend, still_open):
    figure = mlp_fast.History(np.ones(3).tolist()).plot()
    monkeypatch.setattr(matplotlib, "get_backend", lambda: backend)
    figure._repr_html_()
    assert pyplot.fignum_exists(figure.number) == still_open
