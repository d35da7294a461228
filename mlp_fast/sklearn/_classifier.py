"""MLPClassifier: labels in, and labels out."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels

from .. import BinaryCrossEntropy, CrossEntropy, Layer, Loss
from ..utils import Array, Batch, Inputs, is_sparse, require
from ._base import MLP, is_stochastic


class MLPClassifier(ClassifierMixin, MLP):  # type: ignore[misc]
    """scikit-learn's MLPClassifier, on mlp_fast's kernels. docs/sklearn.md lists the differences.

    Parameters
    ----------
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
        What early stopping watches: by default the accuracy; or "loss", a scorer's name, or a scorer.
    class_weight : "balanced" or dict, optional
        From label to weight.
    label_smoothing : float, default 0
        The fraction of each label's probability to spread over all classes.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The labels.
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
    >>> from mlp_fast.sklearn import MLPClassifier
    >>> MLPClassifier(solver="lbfgs", random_state=0).fit([[0], [1]], ["no", "yes"]).predict([[0.9]])
    array(['yes'], dtype='<U3')
    """

    loss = "log_loss"
    class_weight: Any
    label_smoothing: float

    _multilabel = False

    def __init__(
        self,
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
        class_weight: Literal["balanced"] | Mapping[Any, float] | None = None,
        label_smoothing: float = 0.0,
    ) -> None:
        self._store(locals())

    def _network_loss(self, outputs: int) -> Loss:
        return (BinaryCrossEntropy if self._multilabel or outputs == 1 else CrossEntropy)(self.label_smoothing)

    def _output_activation(self, loss: Loss) -> str:
        return "softmax" if isinstance(loss, CrossEntropy) else "logistic"

    def _hear_of_outputs(self, outputs: int) -> None:
        self._multilabel = outputs > 1 and getattr(self, "out_activation_", None) == "logistic"

    def _default_metric(self) -> str | None:
        return "accuracy"

    def _learn_targets(self, y: Any, classes: Any) -> int:
        labels = LabelBinarizer().fit(y if classes is None or y.ndim == 2 else classes)
        self.classes_, self._multilabel = labels.classes_, labels.y_type_.startswith("multilabel")
        return len(self.classes_) if self._multilabel or len(self.classes_) > 2 else 1

    def _check_continuation(self, y: Any, classes: Any, incremental: bool) -> None:
        if not hasattr(self, "classes_"):  # the weights were assigned
            self._learn_targets(y, classes)
        if classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes={classes!r} is not the same as on the last call, {self.classes_!r}")
        if not incremental and set(found := unique_labels(y)) != set(self.classes_):
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous call to fit. "
                f"Previously got {self.classes_}, `y` has {found}"
            )

    def _encode(self, y: Any) -> Array:
        if self._multilabel != (y.ndim == 2):
            raise ValueError(
                f"y must have {'a column for each label' if self._multilabel else 'one column'}, as before"
            )
        if self._multilabel:
            return (y.toarray() if is_sparse(y) else y) != 0
        indices = np.searchsorted(self.classes_, y).clip(max=len(self.classes_) - 1)
        require("y", y, self.classes_[indices] == y, "is not in classes_")
        return indices

    def _decode(self, predicted: Array) -> Array:
        return predicted.astype(np.int64) if self._multilabel else self.classes_.take(predicted, mode="clip")

    def _strata(self, y: Array) -> Array | None:
        # scikit-learn stratifies two classes only, and as a column of booleans.
        return y[:, None] == 1 if self.n_outputs_ == 1 else None

    def _weigh(self, rows: Batch, training: Batch, incremental: bool) -> Batch:
        if self.class_weight is None:
            return rows
        if self._multilabel or (incremental and self.class_weight == "balanced"):
            raise ValueError('class_weight needs one class to a row, and "balanced" needs all rows at once')
        factors = compute_class_weight(
            self.class_weight, classes=self.classes_, y=self.classes_[training.y], sample_weight=training.weights
        )
        return rows._replace(weights=factors[rows.y] * (1 if rows.weights is None else rows.weights))

    @available_if(is_stochastic)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Inputs, y: ArrayLike, sample_weight: ArrayLike | None = None, classes: ArrayLike | None = None
    ) -> Self:
        """Train for one epoch on these rows, with "sgd" or "adam".

        Parameters
        ----------
        X, y, sample_weight : array-like
            As for `fit`.
        classes : array-like of shape (classes,), optional
            All labels. The first call needs them.

        Returns
        -------
        self
            The fitted estimator.
        """
        if classes is None and not hasattr(self, "classes_"):
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return self._fit((X, y, sample_weight), (), incremental=True, classes=classes)

    def predict(self, X: Inputs) -> Array:
        """Predict labels.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (rows, features)
            As in training.

        Returns
        -------
        ndarray of shape (rows,) or (rows, labels)
            A label for each row, or for multilabel data a 0 or 1 for each label.
        """
        return self._decode(self.network_.predict(self._inputs(X)))

    def predict_proba(self, X: Inputs) -> Array:
        """Predict the probability of each of `classes_`.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (rows, features)
            As in training.

        Returns
        -------
        ndarray of shape (rows, classes)
            Never 0.
        """
        network, x = self.network_, self._inputs(X)
        shares = network.predict_proba(x)
        # Never 0, so that their logarithms are finite.
        return self._in_dtype_of(x, np.maximum(shares, np.finfo(shares.dtype).tiny, out=shares))

    def predict_log_proba(self, X: Inputs) -> Array:
        """Predict the logarithm of `predict_proba`.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (rows, features)
            As in training.

        Returns
        -------
        ndarray of shape (rows, classes)
            Always finite.
        """
        return np.log(self.predict_proba(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
