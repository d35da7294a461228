"""MLPClassifier: labels in, and labels out."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels

from .. import BinaryCrossEntropy, CrossEntropy, Loss
from ..utils import Array, Batch, is_sparse, require
from ._base import MLP, is_stochastic


class MLPClassifier(ClassifierMixin, MLP):  # type: ignore[misc]
    """scikit-learn's MLPClassifier, on mlp_fast's kernels. Its parameters mean the same here.

    activation: also any of mlp_fast's, by name or as a layer, or a list with one for each hidden layer.
    dropout: the share of hidden values to drop while training.
    scoring: what early stopping watches. None is accuracy; or "loss", a scorer's name, or a scorer.
    class_weight: "balanced", or a dict from label to weight.
    label_smoothing: the share of each label's probability to spread over all classes.
    """

    loss = "log_loss"
    class_weight: Any
    label_smoothing: float

    _multilabel = False

    def __init__(
        self,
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
        class_weight: Any = None,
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
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch on these rows. The first call needs all the `classes`."""
        if classes is None and not hasattr(self, "classes_"):
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return self._fit((X, y, sample_weight), (), incremental=True, classes=classes)

    def predict(self, X: Any) -> Array:
        """A label for each row, or for multilabel data a 0 or 1 for each label."""
        return self._decode(self.network_.predict(self._inputs(X)))

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`."""
        network, x = self.network_, self._inputs(X)
        shares = network.predict_proba(x)
        # Never 0, so that their logarithms are finite.
        return self._in_dtype_of(x, np.maximum(shares, np.finfo(shares.dtype).tiny, out=shares))

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
