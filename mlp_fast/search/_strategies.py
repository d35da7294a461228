"""The three ways to choose trials."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import Loss, Network
from ..utils import Array, BatchLike, ClassWeight, Inputs, check_integer
from . import _space
from ._narrowing import narrow
from ._result import SearchResult
from ._runner import Runner
from ._space import Distribution
from ._task import Options

type GivenSpace = Mapping[str, Sequence[object] | Array | Distribution]
type Score = Literal["accuracy", "r2", "loss"] | Callable[[Network, Array, Array], float]


def _runner(arguments: dict[str, Any], *counts: str) -> Runner:
    """From all of a strategy's arguments, of which `counts` are its own."""
    strategy = {name: check_integer(name, arguments.pop(name)) for name in counts}
    return Runner(arguments.pop("x"), arguments.pop("y"), arguments.pop("space"), strategy, Options(**arguments))


def _rng(runner: Runner) -> np.random.Generator:
    return np.random.default_rng([runner.task.recipe.seed, 3])


def grid_search(
    x: Inputs,
    y: ArrayLike,
    space: GivenSpace,
    *,
    epochs: int = 10,
    loss: str | Loss | None = None,
    validation: float | BatchLike | None = 0.2,
    score: Score | None = None,
    build: Callable[..., Network] | None = None,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight | None = None,
    dtype: DTypeLike = "float32",
    seed: int | None = 0,
    n_jobs: int | None = -1,
    time_budget: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> SearchResult:
    """Try every combination of the listed values.

    Parameters
    ----------
    x : array-like, frame or sparse matrix of shape (rows, inputs)
        As for `Network.fit`.
    y : array-like of shape (rows,) or (rows, columns)
        As for `Network.fit`. Classes are indices.
    space : dict
        A list for each key. `random_search` names the keys.
    epochs : int, default 10
        For each trial.
    loss, validation, score, build, sample_weight, class_weight : optional
        As for `random_search`.
    dtype, seed, n_jobs, time_budget, checkpoint, progress : optional
        As for `random_search`.

    Returns
    -------
    SearchResult
        The best point and its network, and every trial.

    Examples
    --------
    >>> import numpy as np
    >>> from mlp_fast import search
    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> search.grid_search(x, x[:, 0], {"learning_rate": [1e-6, 1e-2]}, loss="mse").best_params
    {'learning_rate': 0.01}
    """
    runner = _runner(dict(locals()), "epochs")
    points = _space.grid(runner.space)
    with runner.open(len(points)):
        runner.run("grid", points, epochs)
        return runner.result()


def random_search(
    x: Inputs,
    y: ArrayLike,
    space: GivenSpace,
    *,
    n_trials: int = 50,
    epochs: int = 10,
    loss: str | Loss | None = None,
    validation: float | BatchLike | None = 0.2,
    score: Score | None = None,
    build: Callable[..., Network] | None = None,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight | None = None,
    dtype: DTypeLike = "float32",
    seed: int | None = 0,
    n_jobs: int | None = -1,
    time_budget: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> SearchResult:
    """Try random points that cover each key evenly (a Latin hypercube).

    Parameters
    ----------
    x : array-like, frame or sparse matrix of shape (rows, inputs)
        As for `Network.fit`.
    y : array-like of shape (rows,) or (rows, columns)
        As for `Network.fit`. Classes are indices.
    space : dict
        For each key, a list or a scipy.stats distribution. The keys are "hidden" (or "depth" and "width"),
        "activation", "dropout", "init", "optimizer", "learning_rate", "learning_rate_decay", "momentum",
        "weight_decay", "l1", "l2", "clip_norm" and "batch_size".
    n_trials : int, default 50
        How many.
    epochs : int, default 10
        For each.
    loss : str or Loss
        As for `Network`. With `build`, it is needed only if that takes `outputs`.
    validation : float or tuple, default 0.2
        (x, y), (x, y, sample_weight), or a fraction, held out by `seed` and stratified by class.
    score : {"accuracy", "r2", "loss"} or callable, optional
        ``score(network, x, y)``. Higher is better, and ties go to the lower loss. By default the accuracy, or minus the
        loss for regression.
    build : callable, optional
        Returns a trial's network. It gets the keys that it names, and `inputs`, `outputs` and `seed` if it names those.
    sample_weight, class_weight : optional
        As for `Network.fit`.
    dtype : {"float32", "float64"}, default "float32"
        Of the networks.
    seed : int or None, default 0
        For the split, the points and every trial's network.
    n_jobs : int, default -1
        Trials at a time, with one thread each. It never changes the result.
    time_budget : float, optional
        Seconds. Trials that it cuts short are dropped.
    checkpoint : str or path-like, optional
        A file for finished trials and the best network. The same call then runs only what is left.
    progress : bool, default True
        Show a bar on a terminal or in a notebook.

    Returns
    -------
    SearchResult
        The best point and its network, and every trial.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.stats import loguniform
    >>> from mlp_fast import search
    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> space = {"learning_rate": loguniform(1e-3, 1)}
    >>> len(search.random_search(x, x[:, 0], space, loss="mse", n_trials=5).trials)
    5
    """
    runner = _runner(dict(locals()), "n_trials", "epochs")
    points = _space.draw(runner.space, n_trials, _rng(runner))[0]
    with runner.open(n_trials):
        runner.run("random", points, epochs)
        return runner.result()


def coarse_to_fine(
    x: Inputs,
    y: ArrayLike,
    space: GivenSpace,
    *,
    n_coarse: int = 100,
    n_fine: int = 20,
    coarse_epochs: int = 1,
    epochs: int = 10,
    loss: str | Loss | None = None,
    validation: float | BatchLike | None = 0.2,
    score: Score | None = None,
    build: Callable[..., Network] | None = None,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight | None = None,
    dtype: DTypeLike = "float32",
    seed: int | None = 0,
    n_jobs: int | None = -1,
    time_budget: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> SearchResult:
    """Train random points briefly, narrow the space to the best, and train points from that for longer.

    The coarse stage gets 40% of a `time_budget` at most.

    Parameters
    ----------
    x : array-like, frame or sparse matrix of shape (rows, inputs)
        As for `Network.fit`.
    y : array-like of shape (rows,) or (rows, columns)
        As for `Network.fit`. Classes are indices.
    space : dict
        As for `random_search`.
    n_coarse, n_fine : int, default 100 and 20
        The trials of each stage.
    coarse_epochs, epochs : int, default 1 and 10
        For each trial of those stages.
    loss, validation, score, build, sample_weight, class_weight : optional
        As for `random_search`.
    dtype, seed, n_jobs, time_budget, checkpoint, progress : optional
        As for `random_search`.

    Returns
    -------
    SearchResult
        The best point and its network, and every trial.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.stats import loguniform
    >>> from mlp_fast import search
    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> space = {"learning_rate": loguniform(1e-6, 1)}
    >>> result = search.coarse_to_fine(x, x[:, 0], space, loss="mse", n_coarse=20, n_fine=5)
    >>> result.narrowed_space["learning_rate"].support()[0] > 1e-4
    True
    """
    runner = _runner(dict(locals()), "n_coarse", "n_fine", "coarse_epochs", "epochs")
    rng = _rng(runner)
    points, shares = _space.draw(runner.space, n_coarse, rng)
    with runner.open(n_coarse + n_fine):
        ranking = runner.run("coarse", points, coarse_epochs, budget_share=0.4)
        narrowed = narrow(runner.space, shares, ranking)
        runner.run("fine", _space.draw(narrowed, n_fine, rng)[0], epochs)
        return runner.result(narrowed)
