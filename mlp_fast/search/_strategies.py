"""The three ways to choose trials."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import Loss, Network
from ..utils import Array, BatchLike, ClassWeight, Inputs, check_integer
from . import _space
from ._fine_stage import run_fine_stage
from ._result import SearchResult
from ._runner import Runner
from ._space import Distribution
from ._splits import CV
from ._task import Options

type GivenSpace = Mapping[str, Sequence[object] | Array | Distribution]
type Score = str | Callable[[Network, Array, Array], float]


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
    cv: CV | None = None,
    groups: ArrayLike | None = None,
    score: Score | None = None,
    refit: bool | None = None,
    build: Callable[..., Network] | None = None,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight | Mapping[Any, float] | None = None,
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
        As for `Network.fit`, or labels of any type.
    space : dict
        A list for each key. `random_search` names the keys.
    epochs : int, default 10
        For each trial, unless the space has that key.
    loss, validation, cv, groups, score, refit, build, sample_weight, class_weight : optional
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
    cv: CV | None = None,
    groups: ArrayLike | None = None,
    score: Score | None = None,
    refit: bool | None = None,
    build: Callable[..., Network] | None = None,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight | Mapping[Any, float] | None = None,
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
        As for `Network.fit`, or labels of any type.
    space : dict
        For each key, a list or a scipy.stats distribution. The keys are "hidden" (or "depth" and "width"),
        "activation", "dropout", "init", "optimizer", "learning_rate", "learning_rate_decay", "momentum",
        "weight_decay", "l1", "l2", "clip_norm", "average", "batch_size", "epochs", "patience" and "standardize".
    n_trials : int, default 50
        How many.
    epochs : int, default 10
        For each, unless the space has that key.
    loss : str or Loss
        As for `Network`. With `build`, it is needed only if that takes `outputs`.
    validation : float or tuple, default 0.2
        (x, y), (x, y, sample_weight), or a fraction, held out by `seed` and stratified by class.
    cv : int, splitter or iterable, optional
        Score each trial by cross-validation, in place of `validation`: a number of folds, shuffled by `seed` and
        stratified by class; a scikit-learn splitter; or pairs of row numbers, to train on and to score.
    groups : array-like of shape (rows,), optional
        The rows of a group stay on one side of every split.
    score : str or callable, optional
        "accuracy", "r2", "loss", a scikit-learn scorer or its name, or ``score(network, x, y)``, whose y has class
        indices. Higher is better, and ties go to the lower loss. By default the accuracy, or minus the loss for
        regression.
    refit : bool, optional
        Train the best point again on all rows, those of `validation` included. By default, only with `cv`.
    build : callable, optional
        Returns a trial's network. It gets the keys that it names, and `inputs`, `outputs` and `seed` if it names those.
    sample_weight, class_weight : optional
        As for `Network.fit`. A dict of class weights goes by label.
    dtype : {"float32", "float64"}, default "float32"
        Of the networks.
    seed : int or None, default 0
        For the split, the points and every trial's network.
    n_jobs : int, default -1
        Trials at a time, with one thread each. It never changes the result.
    time_budget : float, optional
        Seconds. Trials that it cuts short are dropped. A refit comes on top.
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
    points = _space.points(runner.space, _space.draw(runner.space, n_trials, _rng(runner)))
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
    cv: CV | None = None,
    groups: ArrayLike | None = None,
    score: Score | None = None,
    refit: bool | None = None,
    build: Callable[..., Network] | None = None,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight | Mapping[Any, float] | None = None,
    dtype: DTypeLike = "float32",
    seed: int | None = 0,
    n_jobs: int | None = -1,
    time_budget: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> SearchResult:
    """Train random points briefly, and then close in on the best with full trials.

    The fine stage runs in rounds, each chosen from all the trials before it. The coarse stage gets 40% of a
    `time_budget` at most.

    Parameters
    ----------
    x : array-like, frame or sparse matrix of shape (rows, inputs)
        As for `Network.fit`.
    y : array-like of shape (rows,) or (rows, columns)
        As for `Network.fit`, or labels of any type.
    space : dict
        As for `random_search`.
    n_coarse, n_fine : int, default 100 and 20
        The trials of each stage.
    coarse_epochs, epochs : int, default 1 and 10
        For each trial of those stages. The key "epochs" applies to the fine stage.
    loss, validation, cv, groups, score, refit, build, sample_weight, class_weight : optional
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
    >>> result.best_params["learning_rate"] > 1e-3
    True
    """
    runner = _runner(dict(locals()), "n_coarse", "n_fine", "coarse_epochs", "epochs")
    rng = _rng(runner)
    _space.limit(n_fine)
    positions, brief = _space.draw(runner.space, n_coarse, rng), {"epochs": coarse_epochs} if "epochs" in space else {}
    with runner.open(n_coarse + n_fine):
        points = [point | brief for point in _space.points(runner.space, positions)]
        runner.run("coarse", points, coarse_epochs, budget_share=0.4)
        return runner.result(run_fine_stage(runner, positions, n_fine, epochs, rng))
