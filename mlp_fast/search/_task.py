"""Checking and splitting the data once, before any trial."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import Loss, Network
from ..reference import Embedding
from ..utils import (
    Array,
    Batch,
    BatchLike,
    ClassWeight,
    InputNames,
    as_contiguous,
    as_csr,
    as_loss,
    as_numeric,
    as_rows,
    check_choice,
    check_integer,
    check_same_order,
    check_seed,
    is_sparse,
    metrics_for,
)
from . import _labels, _splits
from ._labels import Labels
from ._recipe import Recipe
from ._refit import join
from ._space import Space, probes
from ._splits import CV, Split
from ._trial import Task

HELD_OUT = 0.2


@dataclass(frozen=True, kw_only=True)
class Options:
    """What all three strategies take."""

    loss: str | Loss | None
    validation: float | BatchLike | None
    cv: CV | None
    groups: ArrayLike | None
    score: str | Callable[[Network, Array, Array], float] | None
    refit: bool | None
    build: Callable[..., Network] | None
    sample_weight: ArrayLike | None
    class_weight: ClassWeight | Mapping[Any, float] | None
    dtype: DTypeLike
    seed: int | None
    n_jobs: int | None
    time_budget: float | None
    checkpoint: str | os.PathLike[str] | None
    progress: bool


def _part(names: InputNames, prefix: str, x: Any, y: Any, weights: Any = None) -> Batch:
    """With y as it was given."""
    check_same_order({"x": x, "y": y, "sample_weight": weights})
    x = x if is_sparse(x) else as_numeric(prefix + "x", names.learn(prefix + "x", x))
    rows = as_rows(prefix + "x", x, 1 if x.ndim == 1 else None)[0]
    if is_sparse(rows):
        rows = as_csr(prefix + "x", rows, np.float32 if rows.dtype == np.float32 else np.float64)
    if weights is not None and (weights := as_numeric("weights", weights)).ndim == 2 and len(weights) == 1:
        weights = weights.repeat(rows.shape[0], axis=0)  # one for each column of y
    return Batch(rows, y, weights)


def _cast(part: Batch, dtype: DTypeLike) -> Batch:
    """So that no trial has to copy x."""
    if isinstance(part.x, np.ndarray):
        return part._replace(x=as_contiguous(part.x, dtype))
    return part._replace(x=as_csr("x", part.x, dtype))


def _check_options(options: Options) -> None:
    if options.loss is None and options.build is None:
        raise TypeError('a search needs loss=, such as "cross_entropy" or "mse"')
    if not isinstance(options.refit, bool | np.bool_ | None):
        raise TypeError(f"refit must be True, False or None, not {options.refit!r}")
    validation = options.validation
    given = isinstance(validation, tuple | list) and len(validation) in (2, 3)
    if not given and not isinstance(validation, float | np.floating | None):
        raise TypeError(f"validation must be a fraction, (x, y) or (x, y, sample_weight), not {validation!r}")
    if options.cv is not None and (given or validation not in (None, HELD_OUT)):
        raise ValueError("validation and cv both choose the rows to score: pass only one")
    if options.groups is not None and given:
        raise ValueError("groups have no use when the validation rows are given: pass only one")


def _read(x: Any, y: Any, space: Space, options: Options) -> tuple[list[Batch], InputNames, Labels, Recipe]:
    """The rows and any validation rows, with labels as class indices."""
    names, seed = InputNames(), check_seed(options.seed)
    parts = {"y": _part(names, "", x, y, options.sample_weight)}
    if isinstance(options.validation, tuple | list):
        parts["validation y"] = _part(names, "validation ", *options.validation)
    inputs, loss = parts["y"].x.shape[1], as_loss(options.loss or "mse")
    recipe = Recipe(space, options.build, loss, (inputs, 1), options.dtype, seed)
    if options.loss is None and "outputs" in recipe.build_keys:
        raise TypeError("build takes `outputs`, which follow from the loss: pass loss= to the search as well")
    used = loss if options.loss else recipe.network(next(probes(space))).loss
    labels = _labels.read({name: part.y for name, part in parts.items()}, used)
    numbered = [part._replace(y=as_numeric(name, labels.indices(part.y))) for name, part in parts.items()]
    recipe.supplied["outputs"] = max(loss.outputs_for(part.y) for part in numbered)
    return numbered, names, labels, recipe


def _choose_splits(x: Any, y: Array, network: Network, options: Options, seed: int) -> list[Split]:
    """One, unless there is `cv`."""
    check_same_order({"x": x, "groups": options.groups})
    groups, cv = _splits.read_groups(options.groups, len(y)), options.cv
    found = network.loss.row_classes(y.reshape(len(y), -1), network.widths[-1])
    classes = found and found[0]
    if cv is None:
        fraction = options.validation if isinstance(options.validation, float | np.floating) else HELD_OUT
        return [_splits.holdout(float(fraction), groups, classes, seed)]
    if isinstance(cv, int | np.integer):
        return _splits.k_fold(cv, groups, classes, seed)
    if hasattr(cv, "split") and not isinstance(cv, str | type):
        cv = cv.split(x, y if classes is None else classes, options.groups)
    return _splits.checked(cv, groups)


def _scorer(score: Any, network: Network, labels: Labels) -> Any:
    """scikit-learn's, if the score is that."""
    ours = ["loss", *metrics_for(network.loss)]
    if not str(getattr(score, "__module__", "")).startswith("sklearn.metrics") and (callable(score) or score in ours):
        return None
    if inspect.isfunction(score):
        raise TypeError(f"score is a metric, not a scorer: pass make_scorer({score.__name__}), or a scorer's name")
    if score in ("accuracy", "r2") or not (callable(score) or isinstance(score, str)):
        check_choice("score", score, dict.fromkeys(ours))
    try:
        from ._scorers import Scorer
    except ImportError as error:
        raise ImportError(f"score={score!r} is none of {', '.join(ours)}; other names need scikit-learn") from error
    return Scorer(score, network, labels.classes)


def _check_folds(task: Task, network: Network, scorer: Any) -> None:
    for number, sides in enumerate(task.folds()):
        where = f" of fold {number}" if task.splits else ""
        for side, rows in zip(("training", "validation"), sides, strict=True):
            if rows.weights is not None and not rows.weights.any():
                raise ValueError(f"the {side} rows{where} all have a weight of 0")
        if scorer is not None:
            scorer.check(network, sides[1], f"the validation rows{where}")


def prepare(x: Any, y: Any, space: Space, options: Options) -> tuple[Task, Batch | None]:
    """The task, and the rows of the refit if there is to be one."""
    _check_options(options)
    parts, names, labels, recipe = _read(x, y, space, options)
    points, standardizes = list(probes(space)), False
    if isinstance(optimizers := space.get("optimizer"), list) and "bfgs" in optimizers:
        points += [point | {"optimizer": "bfgs"} for point in points]  # which refuses some networks
    for point in points:
        check_integer("epochs", point.get("epochs", 1))
        network = recipe.network(point)
        standardizes |= network.standardize
        network.fit(parts[0].x[:1], np.nan_to_num(parts[0].y[:1]), epochs=0, warn=False, **recipe.fit_options(point))
    labels.check_outputs(network)
    given, class_weight = parts[1] if len(parts) > 1 else None, labels.weights(options.class_weight)
    network.fit(*parts[0][:2], sample_weight=parts[0][2], class_weight=class_weight, validation=given, epochs=0)
    if not (standardizes or isinstance(network.layers[0], Embedding)):  # a cast could blur an offset, or change an id
        parts = [_cast(part, network.dtype) for part in parts]
    refits = options.cv is not None if options.refit is None else options.refit
    all_rows = join(parts) if refits else None
    splits = None if given else _choose_splits(x, parts[0].y, network, options, recipe.seed)
    if splits and options.cv is None:
        parts, splits = [parts[0].take(rows) for rows in splits[0]], None
    score = options.score or ("accuracy" if network.loss.classifies else "loss")
    scorer = _scorer(score, network, labels)
    task = Task(recipe, parts, splits, labels, class_weight, score, scorer, names.names)
    _check_folds(task, network, scorer)
    return task, all_rows
