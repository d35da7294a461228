"""Checking and splitting the data once, before any trial."""

import os
from collections.abc import Callable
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
    check_same_order,
    check_seed,
    holdout_split,
    is_sparse,
    metrics_for,
)
from ._recipe import Recipe
from ._space import Space, probes
from ._trial import Task


@dataclass(frozen=True, kw_only=True)
class Options:
    """What all three strategies take."""

    loss: str | Loss | None
    validation: float | BatchLike | None
    score: str | Callable[[Network, Array, Array], float] | None
    build: Callable[..., Network] | None
    sample_weight: ArrayLike | None
    class_weight: ClassWeight | None
    dtype: DTypeLike
    seed: int | None
    n_jobs: int | None
    time_budget: float | None
    checkpoint: str | os.PathLike[str] | None
    progress: bool


def _part(names: InputNames, prefix: str, x: Any, y: Any, weights: Any = None) -> Batch:
    check_same_order({"x": x, "y": y, "sample_weight": weights})
    x = x if is_sparse(x) else as_numeric(prefix + "x", names.learn(prefix + "x", x))
    rows = as_rows(prefix + "x", x, 1 if x.ndim == 1 else None)[0]
    if is_sparse(rows):
        rows = as_csr(prefix + "x", rows, np.float32 if rows.dtype == np.float32 else np.float64)
    if weights is not None and (weights := as_numeric("weights", weights)).ndim == 2 and len(weights) == 1:
        weights = weights.repeat(rows.shape[0], axis=0)  # one for each column of y
    return Batch(rows, as_numeric(prefix + "y", y), weights)


def _cast(part: Batch, dtype: DTypeLike) -> Batch:
    """So that no trial has to copy x."""
    if isinstance(part.x, np.ndarray):
        return part._replace(x=as_contiguous(part.x, dtype))
    return part._replace(x=as_csr("x", part.x, dtype))


def prepare(x: Any, y: Any, space: Space, options: Options) -> Task:
    loss, seed, fraction = options.loss, check_seed(options.seed), options.validation
    if loss is None and options.build is None:
        raise TypeError('a search needs loss=, such as "cross_entropy" or "mse"')
    names = InputNames()
    parts = [_part(names, "", x, y, options.sample_weight)]
    if isinstance(fraction, tuple | list) and len(fraction) in (2, 3):
        parts.append(_part(names, "validation ", *fraction))
    elif not isinstance(fraction, float | np.floating | None):
        raise TypeError(f"validation must be a fraction, (x, y) or (x, y, sample_weight), not {fraction!r}")
    loss = as_loss(loss or "mse")
    widths = parts[0].x.shape[1], max(loss.outputs_for(part.y) for part in parts)
    recipe = Recipe(space, options.build, loss, widths, options.dtype, seed)
    if options.loss is None and "outputs" in recipe.build_keys:
        raise TypeError("build takes `outputs`, which follow from the loss: pass loss= to the search as well")
    for point in probes(space):
        network = recipe.network(point)
        network.fit(parts[0].x[:1], np.nan_to_num(parts[0].y[:1]), epochs=0, warn=False, **recipe.fit_options(point))
    given = parts[1] if len(parts) > 1 else None
    network.fit(*parts[0][:2], sample_weight=parts[0][2], class_weight=options.class_weight, validation=given, epochs=0)
    if not isinstance(network.layers[0], Embedding):  # a cast could change an id
        parts = [_cast(part, network.dtype) for part in parts]
    if given is None:
        targets = parts[0].y.reshape(len(parts[0].y), -1)
        classes = network.loss.row_classes(targets, network.widths[-1])
        sides = holdout_split(
            len(targets),
            float(fraction) if isinstance(fraction, float | np.floating) else 0.2,
            classes and classes[0],
            seed,
        )
        parts = [parts[0].take(rows) for rows in sides]
    score = options.score or ("accuracy" if network.loss.classifies else "loss")
    if not callable(score):
        check_choice("score", score, dict.fromkeys(["loss", *metrics_for(network.loss)]))
    return Task(recipe, parts[0], parts[1], options.class_weight, score, names.names)
