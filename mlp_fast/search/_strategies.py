"""The three ways to choose trials. All take the keyword options that docs/search.md lists."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..utils import check_integer
from . import _space
from ._narrowing import narrow
from ._result import SearchResult
from ._runner import Runner
from ._task import Options


def _runner(x: Any, y: Any, space: Mapping[str, Any], options: dict[str, Any], **counts: int) -> Runner:
    return Runner(x, y, space, {name: check_integer(name, count) for name, count in counts.items()}, Options(**options))


def _rng(runner: Runner) -> "np.random.Generator":
    return np.random.default_rng([runner.task.recipe.seed, 3])


def grid_search(x: Any, y: Any, space: Mapping[str, Any], *, epochs: int = 10, **options: Any) -> SearchResult:
    """Try every combination of the listed values."""
    runner = _runner(x, y, space, options, epochs=epochs)
    points = _space.grid(runner.space)
    with runner.open(len(points)):
        runner.run("grid", points, epochs)
        return runner.result()


def random_search(
    x: Any, y: Any, space: Mapping[str, Any], *, n_trials: int = 50, epochs: int = 10, **options: Any
) -> SearchResult:
    """Try `n_trials` points drawn from the space."""
    runner = _runner(x, y, space, options, n_trials=n_trials, epochs=epochs)
    points = _space.draw(runner.space, n_trials, _rng(runner))[0]
    with runner.open(n_trials):
        runner.run("random", points, epochs)
        return runner.result()


def coarse_to_fine(
    x: Any,
    y: Any,
    space: Mapping[str, Any],
    *,
    n_coarse: int = 100,
    n_fine: int = 20,
    coarse_epochs: int = 1,
    epochs: int = 10,
    **options: Any,
) -> SearchResult:
    """Train `n_coarse` random points briefly, narrow the space to the best, and train `n_fine` points from that."""
    runner = _runner(x, y, space, options, n_coarse=n_coarse, n_fine=n_fine, coarse_epochs=coarse_epochs, epochs=epochs)
    rng = _rng(runner)
    points, shares = _space.draw(runner.space, n_coarse, rng)
    with runner.open(n_coarse + n_fine):
        ranking = runner.run("coarse", points, coarse_epochs, budget_share=0.4)
        narrowed = narrow(runner.space, shares, ranking)
        runner.run("fine", _space.draw(narrowed, n_fine, rng)[0], epochs)
        return runner.result(narrowed)
