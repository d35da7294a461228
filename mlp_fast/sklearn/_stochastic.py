"""scikit-learn's rules for shuffling, learning rates and stopping, as arguments to `Network.fit`."""

import copy
import math
import numbers
import warnings
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from .. import SGD, Adam, DivergenceError, FitWarning, History, Optimizer
from ..utils import Array, Batch
from ._units import loss_units, weighted_batch_means

NOT_FINITE = (
    "Solver produced non-finite parameter weights. The input data may contain large values and need to be preprocessed."
)


class Randomness:
    """The RandomState of one call. Seeding one costs more than a small `partial_fit`, so it waits until needed."""

    def __init__(self, random_state: Any) -> None:
        self.given = random_state

    @cached_property
    def state(self) -> np.random.RandomState:
        return check_random_state(self.given)


class Run:
    """One call of `fit` or `partial_fit` with "sgd" or "adam". It keeps the estimator's record as it goes."""

    def __init__(
        self, model: Any, rows: Batch, validation: Batch | None, random: Randomness, incremental: bool
    ) -> None:
        self.model, self.rows, self.validation, self.incremental = model, rows, validation, incremental
        self.network, self.random, self.size = model.network_, random, len(rows.y)
        self.epochs = 1 if incremental else model.max_iter
        self.batch = min(200 if model.batch_size == "auto" else model.batch_size, self.size)
        if model.batch_size != "auto" and model.batch_size > self.size:
            warnings.warn(f"batch_size is larger than the {self.size} rows, and is clipped to that", stacklevel=4)
        self.order: Any = slice(None)
        self.factor, self.constants = loss_units(self.network.loss, rows.y)
        self.best_parameters: Array | None = None
        self.optimizer = self._optimizer()
        self.converged = False

    def _optimizer(self) -> Optimizer:
        """`partial_fit` continues the last one, under the present parameters."""
        model, optimizer = self.model, self.network.optimizer
        kind = SGD if model.solver == "sgd" else Adam
        if not self.incremental or type(optimizer) is not kind:
            optimizer, model._first_rate = kind(convention="sklearn"), None
        wanted = {"beta1": model.beta_1, "beta2": model.beta_2, "epsilon": max(model.epsilon, 1e-30)}
        if kind is SGD:
            wanted = {"momentum": model.momentum, "nesterov": model.nesterovs_momentum}
        if model._first_rate != model.learning_rate_init:
            wanted["learning_rate"] = model._first_rate = model.learning_rate_init
        # A network scales the weights to a mean of 1, so the penalty must be scaled with them.
        wanted["l2"] = model.alpha / (1 if self.rows.weights is None else float(self.rows.weights.mean()))
        for name, value in wanted.items():
            if getattr(optimizer, name) != value:
                setattr(optimizer, name, value)
        return optimizer

    def _shuffled(self, rows: int) -> Array:
        if isinstance(self.order, slice):
            self.order = np.arange(rows)
        self.random.state.shuffle(self.order)
        return self.order

    def _metric(self) -> Any:
        """The `metric` for `Network.fit`, or None to go by the validation loss."""
        model = self.model
        if self.validation is None or model.scoring == "loss":
            return None
        if model.scoring is None:
            return model._default_metric()
        from sklearn.metrics import get_scorer

        scorer, stand_in = get_scorer(model.scoring), copy.copy(model)
        vars(stand_in).pop("feature_names_in_", None)  # the validation rows are an array by now
        x, y, weights = self.validation
        labels, options = model._decode(y), {} if weights is None else {"sample_weight": weights}
        return lambda *_: scorer(stand_in, x, labels, **options)

    def start(self) -> None:
        model = self.model
        model.n_iter_ = 0
        if not self.incremental or model.best_loss_ is None:
            model._stalled, model.best_loss_ = 0, None if model.early_stopping else math.inf
            model.best_validation_score_ = -math.inf if model.early_stopping else None
        if self.validation is not None:
            model.validation_scores_ = model.validation_scores_ or []
            model.validation_loss_curve_ = model.validation_loss_curve_ or []
        # One batch is the same in any order, and an integer seed has no state for the shuffle to advance.
        in_vain = self.batch == self.size and isinstance(model.random_state, numbers.Integral)
        try:
            self.network.fit(
                self.rows.x,
                self.rows.y,
                sample_weight=self.rows.weights,
                optimizer=self.optimizer,
                epochs=self.epochs,
                batch_size=self.batch,
                shuffle=self._shuffled if model.shuffle and not in_vain else False,
                validation=self.validation,
                metric=self._metric(),
                callbacks=self._after_epoch,
                progress=False,
                warn=not self.incremental,
            )
        except DivergenceError as error:
            if self.best_parameters is None:
                raise DivergenceError(f"{NOT_FINITE} In detail: {error}") from None
            self._end_at_best(error)
        finally:
            self._restore_best()
        if not (self.converged or self.incremental):
            message = f"the fit reached max_iter={self.epochs} epochs, and has not converged yet"
            warnings.warn(f"Stochastic Optimizer: {message}", ConvergenceWarning, stacklevel=4)

    def _end_at_best(self, error: DivergenceError) -> None:
        """Early stopping has weights to go back to, so divergence only ends the search for better ones."""
        self.model.validation_scores_.append(math.nan)
        self.converged = True
        warnings.warn(f"the best epoch's weights are kept, because {error}", FitWarning, stacklevel=5)

    def _restore_best(self) -> None:
        if self.best_parameters is not None:
            self.network.set_parameters(self.best_parameters)

    def _in_their_units(self, loss: float, rows: Batch, order: Any, batch: int) -> float:
        constants = self.constants if rows is self.rows else loss_units(self.network.loss, rows.y)[1]
        return self.factor * loss + (
            0 if constants is None else weighted_batch_means(constants, rows.weights, order, batch)
        )

    def _after_epoch(self, _: Any, history: History) -> bool:
        model, penalty = self.model, history.penalty[-1]
        model.loss_ = penalty + self._in_their_units(history.loss[-1] - penalty, self.rows, self.order, self.batch)
        model.loss_curve_.append(model.loss_)
        model.n_iter_ += 1
        model.t_ += self.size
        self._say(f"Iteration {model.n_iter_}, loss = {model.loss_:.8f}")
        if self.validation is not None:
            loss = self._in_their_units(history.validation_loss[-1], self.validation, slice(None), 2**62)
            model.validation_loss_curve_.append(loss)
            model.validation_scores_.append(history.metric[-1] if history.metric else -loss)
            self._say(f"Validation score: {model.validation_scores_[-1]:f}")
        self._count_stall()
        if model.solver == "sgd" and model.learning_rate == "invscaling":
            self.optimizer.learning_rate = model.learning_rate_init / (model.t_ + 1) ** model.power_t
        if model._stalled > model.n_iter_no_change:
            self._react_to_stall()
        if self.converged or model.n_iter_ == self.epochs:
            self._restore_best()  # so that the network's closing checks see the final weights
        return self.converged

    def _count_stall(self) -> None:
        model = self.model
        if model.early_stopping:
            score, best = model.validation_scores_[-1], model.best_validation_score_
            gained = score >= best + model.tol
            if score > best:
                model.best_validation_score_, self.best_parameters = score, self.network.get_parameters()
        else:
            gained = model.loss_ <= model.best_loss_ - model.tol
            model.best_loss_ = min(model.best_loss_, model.loss_)
        model._stalled = 0 if gained else model._stalled + 1

    def _react_to_stall(self) -> None:
        model, optimizer = self.model, self.optimizer
        watched = "Validation score" if model.early_stopping else "Training loss"
        stall = f"{watched} has not improved by tol={model.tol:f} for over {model.n_iter_no_change} epochs."
        assert isinstance(optimizer.learning_rate, float)
        if model.solver == "sgd" and model.learning_rate == "adaptive" and optimizer.learning_rate > 1e-6:
            optimizer.learning_rate, model._stalled = optimizer.learning_rate / 5, 0
            self._say(f"{stall} Setting learning rate to {optimizer.learning_rate:f}")
        else:
            self.converged = True
            self._say(f"{stall} Stopping.")

    def _say(self, line: str) -> None:
        if self.model.verbose:
            print(line)
