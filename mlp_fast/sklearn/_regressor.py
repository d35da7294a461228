"""MLPRegressor: values in, and values out."""

from typing import Any, Self

from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from .. import MSE, Absolute, Loss, Poisson, Quantile
from ..utils import LOSSES, Array, as_loss, as_numeric
from ._base import MLP, is_stochastic

_LOSSES = {"squared_error": MSE, "absolute_error": Absolute} | {
    name: kind for name, kind in LOSSES.items() if not kind.classifies
}


class MLPRegressor(RegressorMixin, MLP):  # type: ignore[misc]
    """scikit-learn's MLPRegressor, on mlp_fast's kernels. Its parameters mean the same here.

    loss: also "absolute_error", or any of mlp_fast's regression losses, by name or as an object.
    activation: also any of mlp_fast's, by name or as a layer, or a list with one for each hidden layer.
    dropout: the share of hidden values to drop while training.
    scoring: what early stopping watches. None is R2, or the loss for quantiles; or "loss", a scorer's
        name, or a scorer.
    """

    loss: str | Loss

    def __init__(
        self,
        loss: str | Loss = "squared_error",
        hidden_layer_sizes: Any = (100,),
        activation: Any = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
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
        scoring: Any = None,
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
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows."""
        return self._fit((X, y, sample_weight), (), incremental=True)

    def predict(self, X: Any) -> Array:
        """A value for each row, or a row of values."""
        network, x = self.network_, self._inputs(X)
        return self._in_dtype_of(x, network.predict(x))
