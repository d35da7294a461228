"""From a point of the space to a network and the way to fit it."""

import inspect
from collections.abc import Callable
from typing import Any

from numpy.typing import DTypeLike

from .. import ExponentialDecay, Loss, Network
from ..utils import OPTIMIZERS, check_choice, check_integer, check_number
from ._space import Point, Space

STRUCTURE = ("hidden", "depth", "width", "activation", "dropout", "init", "standardize")
_SETTINGS = ("learning_rate", "weight_decay", "l1", "l2", "clip_norm", "average")
OPTIMISATION = ("optimizer", "learning_rate_decay", "momentum", "batch_size", *_SETTINGS)
DURATION = ("epochs", "patience")
SUPPLIED = ("inputs", "outputs", "seed")  # to a `build` function that names them
RECORDED = ("stage", "score", "validation_loss", "status", "error", "fold_scores", "trained_epochs", "best_epochs")


class Recipe:
    def __init__(
        self,
        space: Space,
        build: Callable[..., Network] | None,
        loss: Loss,
        widths: tuple[int, int],
        dtype: DTypeLike,
        seed: int,
    ) -> None:
        self.build, self.loss, self.dtype, self.seed = build, loss, dtype, seed
        self.supplied = dict(zip(SUPPLIED, (*widths, seed), strict=True))
        self.build_keys = list(STRUCTURE)
        if build is not None:
            named = inspect.signature(build).parameters
            self.build_keys = [name for name, each in named.items() if each.kind != each.VAR_KEYWORD]
            if len(self.build_keys) < len(named):
                self.build_keys += [key for key in space if key not in (*OPTIMISATION, *DURATION)]
        known = [key for key in (*self.build_keys, *OPTIMISATION, *DURATION) if key not in (*SUPPLIED, *RECORDED)]
        for key in space:
            check_choice("key in space", key, dict.fromkeys(known))
        if build is None and "hidden" in space and {"depth", "width"} & set(space):
            raise ValueError("space may have 'hidden', or 'depth' and 'width', but not both")

    def network(self, point: Point) -> Network:
        given: Point = {key: value for key, value in (point | self.supplied).items() if key in self.build_keys}
        if self.build is not None:
            network = self.build(**given)
            if not hasattr(network, "fit") or not hasattr(network, "loss_and_gradient"):
                raise TypeError(f"build must return a Network, not {type(network).__name__}")
            return network
        width, depth = given.pop("width", 100), check_integer("depth", given.pop("depth", 1), 0)
        hidden = given.pop("hidden", (width,) * depth)
        hidden = [
            check_integer("a hidden width", each) for each in (hidden if hasattr(hidden, "__len__") else [hidden])
        ]
        sizes = [self.supplied["inputs"], *hidden, self.supplied["outputs"]]
        return Network.from_sizes(sizes, loss=self.loss, dtype=self.dtype, seed=self.seed, **given)

    def fit_options(self, point: Point) -> dict[str, Any]:
        name = point.get("optimizer", "adam")
        optimizer = check_choice("optimizer", name, OPTIMIZERS)()
        if name == "bfgs":  # it has none of the other settings
            point = {key: point[key] for key in ("l1", "l2", "patience") if key in point}
        for key in _SETTINGS:
            if key in point:
                setattr(optimizer, key, point[key])
        if "momentum" in point and name != "rmsprop":
            setattr(optimizer, "momentum" if name == "sgd" else "beta1", point["momentum"])
        if "learning_rate_decay" in point:
            factor = check_number("learning_rate_decay", point["learning_rate_decay"], above=True)
            rate = check_number("a learning_rate that decays", optimizer.learning_rate, above=True)
            optimizer.learning_rate = ExponentialDecay(rate, factor)
        return {
            "optimizer": optimizer,
            "batch_size": point.get("batch_size", "auto"),
            "patience": point.get("patience"),
        }
