"""MLPRegressor: values in, and values out."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from .. import MSE, Absolute, Layer, Loss, Poisson, Quantile
from ..utils import LOSSES, Array, Inputs, as_loss, as_numeric
from ._base import MLP, is_stochastic

_LOSSES = {"squared_error": MSE, "absolute_error": Absolute} | {
    name: kind for name, kind in LOSSES.items() if not kind.classifies
}


class MLPRegressor(RegressorMixin, MLP):  # type: ignore[misc]
    """scikit-learn's MLPRegressor, on mlp_fast's kernels. docs/sklearn.md lists the differences.

    Parameters
    ----------
    loss : str or Loss, default "squared_error"
        Also "absolute_error", or any of mlp_fast's regression losses.
    hidden_layer_sizes : int or sequence of int, default (100,)
        The widths.
    activation : str, Layer or list of those, default "relu"
        "identity", "logistic" or any of mlp_fast's; one for all hidden layers, or one for each.
    solver : {"adam", "sgd", "lbfgs"}, default "adam"
        "lbfgs" works on all rows at once, in float64.
    alpha : float, default 1e-4
        The L2 penalty, which is divided by a batch's size.
    batch_size : int or "auto", default "auto"
        "auto" is 200 rows.
    learning_rate : {"constant", "invscaling", "adaptive"}, default "constant"
        The schedule of "sgd".
    learning_rate_init : float, default 1e-3
        The first rate.
    power_t : float, default 0.5
        The exponent of "invscaling".
    max_iter : int, default 200
        Epochs, or iterations of "lbfgs", at most.
    shuffle : bool, default True
        Whether to reshuffle for each epoch.
    random_state : int or numpy.random.RandomState, optional
        One value gives the model that it gives in scikit-learn, to rounding.
    tol : float, default 1e-4
        The least change that counts as a gain.
    verbose : bool, default False
        Print each epoch's loss.
    warm_start : bool, default False
        Let `fit` continue from the present weights.
    momentum, nesterovs_momentum : float and bool, default 0.9 and True
        Of "sgd".
    early_stopping : bool, default False
        Watch validation rows in place of the training loss, and end with the best weights.
    validation_fraction : float, default 0.1
        Of the rows, to hold out for that.
    beta_1, beta_2, epsilon : float, default 0.9, 0.999 and 1e-8
        Of "adam".
    n_iter_no_change : int, default 10
        The epochs without a gain that are allowed.
    max_fun : int, default 15000
        Evaluations of the loss by "lbfgs", at most.
    dropout : float, default 0
        Its rate after each hidden layer. Not with "lbfgs".
    scoring : str or callable, optional
        What early stopping watches: by default R², or the loss for quantiles; or "loss", a scorer's name, or a scorer.

    Attributes
    ----------
    coefs_, intercepts_ : list of ndarray
        Of shapes (inputs, outputs) and (outputs,): views of the weights of `network_`, which can be edited or assigned.
    loss_, best_loss_, loss_curve_ : float, float and list of float
        The last, the lowest and each epoch's training loss.
    best_validation_score_, validation_scores_, validation_loss_curve_ : float and lists of float
        With validation rows.
    n_iter_, t_ : int
        The epochs of the last call, and the rows seen in all.
    n_features_in_, feature_names_in_, n_layers_, n_outputs_, out_activation_ : as in scikit-learn
        The model's shape.

    Examples
    --------
    >>> from mlp_fast.sklearn import MLPRegressor
    >>> MLPRegressor(solver="lbfgs", random_state=0).fit([[0], [1]], [3, 5]).predict([[1]]).round(1)
    array([5.])
    """

    loss: str | Loss

    def __init__(
        self,
        loss: str | Loss = "squared_error",
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str | Layer | Sequence[str | Layer] = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 0.0001,
        verbose: int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        dropout: float = 0.0,
        scoring: str | Callable[..., float] | None = None,
    ) -> None:
        self._store(locals())

    def _network_loss(self, outputs: int) -> Loss:
        return as_loss(self.loss, _LOSSES)

    def _output_activation(self, loss: Loss) -> str:
        return "exp" if isinstance(loss, Poisson) else "identity"

    def _default_metric(self) -> str | None:
        return None if isinstance(self.network_.loss, Quantile) else "r2"

    def _learn_targets(self, y: Any, classes: Any) -> int:
        return self._network_loss(0).outputs_for(y)

    def _encode(self, y: Any) -> Array:
        return as_numeric("y", y).reshape(y.shape[0], -1)

    def _decode(self, y: Array) -> Array:
        return y[:, 0] if y.shape[1] == 1 else y

    @available_if(is_stochastic)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Inputs, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train for one epoch on these rows, with "sgd" or "adam".

        Parameters
        ----------
        X, y, sample_weight : array-like
            As for `fit`.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit((X, y, sample_weight), (), incremental=True)

    def predict(self, X: Inputs) -> Array:
        """Predict values.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (rows, features)
            As in training.

        Returns
        -------
        ndarray of shape (rows,) or (rows, targets)
            One target comes as (rows,).
        """
        network, x = self.network_, self._inputs(X)
        return self._in_dtype_of(x, network.predict(x))
