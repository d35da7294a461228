"""A network from scikit-learn's way to describe one."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import mlp_fast

from .. import Dense, Dropout, Layer, Loss, Network
from ..utils import ACTIVATIONS, as_finite, as_numeric, check_activation, check_choice

if TYPE_CHECKING:
    import sklearn.neural_network

_ACTIVATIONS = {"identity": None, "logistic": "Sigmoid"} | {name: kind.__name__ for name, kind in ACTIVATIONS.items()}
_LOSSES = {"softmax": "cross_entropy", "logistic": "binary_cross_entropy", "identity": "mse", "exp": "poisson"}


def _activation_layers(activation: Any) -> list[Layer]:
    if isinstance(activation, Layer):
        return [copy.deepcopy(activation)]
    name = check_choice("activation", activation, _ACTIVATIONS)
    return [] if name is None else [getattr(mlp_fast, name)()]


def from_coefs(
    coefs: Sequence[ArrayLike],
    intercepts: Sequence[ArrayLike],
    activation: str | Layer | Sequence[str | Layer] = "relu",
    loss: str | Loss = "mse",
    *,
    dropout: float = 0.0,
    final: str = "identity",
    dtype: DTypeLike = "float32",
    seed: int | None = None,
    n_threads: int | None = None,
    precision: Literal["bfloat16"] | None = None,
) -> Network:
    """Build a network from weights in scikit-learn's layout.

    Parameters
    ----------
    coefs : sequence of array-like of shape (inputs, outputs)
        One for each dense layer.
    intercepts : sequence of array-like of shape (outputs,)
        Their biases.
    activation : str, Layer or list of those, default "relu"
        One for all hidden layers, or one for each. "logistic" and "identity" are names too.
    loss : str or Loss, default "mse"
        As for `Network`.
    dropout : float, default 0
        The rate after each hidden layer.
    final : str, default "identity"
        The activation after the last layer.
    dtype, seed, n_threads, precision : optional
        As for `Network`.

    Returns
    -------
    Network
        With copies of the weights.

    Examples
    --------
    >>> from mlp_fast import export
    >>> export.from_coefs([[[2], [3]]], [[1]]).predict([[10, 100]])
    array([321.], dtype=float32)
    """
    check_activation(activation)
    hidden = len(coefs) - 1
    chosen = list(activation) if isinstance(activation, list | tuple) else [activation] * max(hidden, 1)
    between = [_activation_layers(each) for each in chosen]
    if isinstance(activation, list | tuple) and len(chosen) != hidden:
        raise ValueError(f"activation has {len(chosen)} entries, but there are {hidden} hidden layers")
    if len(intercepts) != len(coefs):
        raise ValueError(f"there are {len(coefs)} coefs_, but {len(intercepts)} intercepts_")
    layers: list[Layer] = []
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
    layers += _activation_layers(final)
    return Network(layers, loss, dtype=dtype, seed=seed, n_threads=n_threads, precision=precision)


def from_sklearn(
    model: sklearn.neural_network.MLPClassifier | sklearn.neural_network.MLPRegressor,
    *,
    dtype: DTypeLike | None = None,
    seed: int | None = None,
    n_threads: int | None = None,
    precision: Literal["bfloat16"] | None = None,
) -> Network:
    """Convert scikit-learn's own fitted MLP.

    Parameters
    ----------
    model : sklearn.neural_network.MLPClassifier or MLPRegressor
        Its weights are copied.
    dtype : {"float32", "float64"}, optional
        By default that of its weights.
    seed, n_threads, precision : optional
        As for `Network`.

    Returns
    -------
    Network
        For a classifier, it predicts indices into ``model.classes_``.

    Examples
    --------
    >>> from sklearn.neural_network import MLPRegressor
    >>> from mlp_fast import export
    >>> export.from_sklearn(MLPRegressor(hidden_layer_sizes=[4], solver="lbfgs").fit([[0], [1]], [0, 1])).widths
    (1, 4, 4, 1)
    """
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.utils.validation import check_is_fitted

    if not isinstance(model, MLPClassifier | MLPRegressor):
        hint = ": use its network_" if hasattr(type(model), "network_") else ""
        raise TypeError(f"from_sklearn takes scikit-learn's own MLP, not {type(model).__name__}{hint}")
    check_is_fitted(model)
    dtype = np.result_type(*model.coefs_, np.float32) if dtype is None else dtype
    if model.n_layers_ != len(model.coefs_) + 1:
        raise ValueError(f"n_layers_ is {model.n_layers_}, but there are {len(model.coefs_)} coefs_")
    last, regresses = model.out_activation_, isinstance(model, MLPRegressor)
    many_labels = getattr(getattr(model, "_label_binarizer", None), "y_type_", "multilabel").startswith("multilabel")
    usual = ["identity", "exp"] if regresses else ["softmax"] + ["logistic"] * (many_labels or len(model.classes_) < 3)
    if last not in usual and not (regresses and last in ("relu", "tanh", "logistic")):
        raise ValueError(f"out_activation_ is {last!r}, which cannot be converted for this {type(model).__name__}")
    loss, final = (_LOSSES[last], "identity") if last in usual else ("mse", last)
    network = from_coefs(model.coefs_, model.intercepts_, model.activation, loss, final=final, dtype=dtype, seed=seed)
    network.n_threads, network.precision = n_threads, precision
    network.input_names = getattr(model, "feature_names_in_", None)
    return network
