"""A network from scikit-learn's way to describe one."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

import mlp_fast

from .. import Dense, Dropout, Layer, Loss, Network
from ..utils import ACTIVATIONS, as_finite, as_numeric, check_activation, check_choice

_ACTIVATIONS = {"identity": None, "logistic": "Sigmoid"} | {name: kind.__name__ for name, kind in ACTIVATIONS.items()}
_LOSSES = {"softmax": "cross_entropy", "logistic": "binary_cross_entropy", "identity": "mse", "exp": "poisson"}


def _activation_layers(activation: Any) -> list[Layer]:
    if isinstance(activation, Layer):
        return [copy.deepcopy(activation)]
    name = check_choice("activation", activation, _ACTIVATIONS)
    return [] if name is None else [getattr(mlp_fast, name)()]


def from_coefs(
    coefs: Sequence[Any],
    intercepts: Sequence[Any],
    activation: Any,
    loss: str | Loss,
    *,
    dropout: float = 0.0,
    final: str = "identity",
    **options: Any,
) -> Network:
    """`coefs` are (inputs, outputs). `activation` is one for all hidden layers, or a list; `final` follows the last."""
    check_activation(activation)
    hidden = len(coefs) - 1
    chosen = list(activation) if isinstance(activation, list | tuple) else [activation] * max(hidden, 1)
    between = [_activation_layers(each) for each in chosen]
    if isinstance(activation, list | tuple) and len(chosen) != hidden:
        raise ValueError(f"activation has {len(chosen)} entries, but there are {hidden} hidden layers")
    if len(intercepts) != len(coefs):
        raise ValueError(f"there are {len(coefs)} coefs_, but {len(intercepts)} intercepts_")
    layers: list[Layer] = []
    dtype = options["dtype"]
    for index, (coef, intercept) in enumerate(zip(coefs, intercepts, strict=True)):
        weight, bias = (
            as_finite(name, np.atleast_1d(as_numeric(name, values)), dtype)
            for name, values in ((f"coefs_[{index}]", coef), (f"intercepts_[{index}]", intercept))
        )
        if weight.ndim != 2 or bias.shape != weight.shape[1:]:
            raise ValueError(f"coefs_[{index}] has shape {weight.shape}, but intercepts_[{index}] has {bias.shape}")
        layers.append(dense := Dense(*weight.shape, init="zeros", dtype=dtype))
        dense.weight, dense.bias = weight.T, bias
        if index < hidden:
            layers += between[index] + ([Dropout(dropout)] if dropout else [])
    return Network(layers + _activation_layers(final), loss, **options)


def from_sklearn(model: Any, **options: Any) -> Network:
    """The Network of a fitted MLPClassifier or MLPRegressor. It predicts indices into `model.classes_`."""
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.utils.validation import check_is_fitted

    if not isinstance(model, MLPClassifier | MLPRegressor):
        hint = ": use its network_" if hasattr(type(model), "network_") else ""
        raise TypeError(f"from_sklearn takes scikit-learn's own MLP, not {type(model).__name__}{hint}")
    check_is_fitted(model)
    options.setdefault("dtype", np.result_type(*model.coefs_, np.float32))
    if model.n_layers_ != len(model.coefs_) + 1:
        raise ValueError(f"n_layers_ is {model.n_layers_}, but there are {len(model.coefs_)} coefs_")
    last, regresses = model.out_activation_, isinstance(model, MLPRegressor)
    many_labels = getattr(getattr(model, "_label_binarizer", None), "y_type_", "multilabel").startswith("multilabel")
    usual = ["identity", "exp"] if regresses else ["softmax"] + ["logistic"] * (many_labels or len(model.classes_) < 3)
    if last not in usual and not (regresses and last in ("relu", "tanh", "logistic")):
        raise ValueError(f"out_activation_ is {last!r}, which cannot be converted for this {type(model).__name__}")
    loss, final = (_LOSSES[last], "identity") if last in usual else ("mse", last)
    network = from_coefs(model.coefs_, model.intercepts_, model.activation, loss, final=final, **options)
    network.input_names = getattr(model, "feature_names_in_", None)
    return network
