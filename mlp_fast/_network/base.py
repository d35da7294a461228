"""The Network that both front doors share."""

import copy
import json
import math
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._data.arrays import (
    Array,
    Inputs,
    as_finite,
    as_numeric,
)
from .._data.dataset import Batches, BatchLike, ClassWeight
from .._data.frames import InputNames, Name, plain_names
from .._data.scales import Scales
from .._data.settings import (
    Precision,
    check_dtype,
    check_flag,
    check_integer,
    check_precision,
    check_seed,
)
from .._engines.eager import EagerEngine
from .._engines.protocol import NO_STEP, Engine, Method
from .._layers.base import Layer
from .._layers.built_in import LAYERS, BuiltIn
from .._layers.initializers import Initializer
from .._losses import as_loss
from .._losses.base import Loss
from .._optimizers.base import Optimizer
from .._optimizers.state import TrainingState
from .._program.ops import Program
from .._program.plans import Plan
from .._storage import networks
from .._storage.pickles import pickle_state, unpickle_state
from .._training import single_steps
from .._training.history import History
from . import assembly, derivatives, fitting, units
from .faithfulness import require_same_scores
from .inference import activations, infer
from .objective import MeanLoss, Objective
from .summary import summary

SMALL_INPUT = 4096  # values that are converted at once

type Callback = Callable[[Network, History], object]
type Metric = Literal["accuracy", "r2"] | Callable[[Network, Array, Array], float]


class Network:
    """A stack of layers and a loss.

    Parameters
    ----------
    layers : iterable of Layer
        In order. One that already belongs to a network, or holds one that does, is copied.
    loss : str or Loss, default "mse"
        Its name, or an object with settings.
    dtype : {"float32", "float64"}, default "float32"
        Of the weights, and of all results unless the network standardizes.
    seed : int, optional
        Fixes the first weights, the shuffles and the dropout masks.
    n_threads : int, optional
        An upper limit, by default the cores available. It never changes a result.
    precision : "bfloat16", optional
        Rounds the factors of matrix products to bfloat16, on a CPU that multiplies those.
    standardize : bool, default False
        Let the first fit learn `scales`, which give each column of x and y a mean of 0 and a deviation of 1 inside the
        network. Every call stays in the user's units; derivatives, and results for a standardized y, are float64. Only
        the losses that `fit` and `step` report, and Huber's `delta`, are in standardized units. Left alone are ids, the
        inputs of a first PiecewiseLinear, and y for classifiers, Poisson, a loss of your own or a last activation.
        Sparse rows, and y for a last ReLU or Softplus, are scaled but not centred.

    Examples
    --------
    >>> import numpy as np, mlp_fast as nn
    >>> x = np.random.default_rng(0).normal(size=(500, 2))
    >>> net = nn.Network([nn.Dense(2, 16), nn.ReLU(), nn.Dense(16, 2)], "cross_entropy", seed=0)
    >>> history = net.fit(x, x[:, 0] > 0, optimizer=nn.Adam(0.01))
    >>> net.predict([[1, 0], [-1, 0]])
    array([1, 0])
    """

    _layer_types: ClassVar[Mapping[str, type[BuiltIn]]] = LAYERS
    _engine_type: ClassVar[type[Engine]] = EagerEngine

    def __init__(
        self,
        layers: Iterable[Layer],
        loss: str | Loss = "mse",
        *,
        dtype: DTypeLike = "float32",
        seed: int | None = None,
        n_threads: int | None = None,
        precision: Precision = None,
        standardize: bool = False,
    ) -> None:
        loss = as_loss(loss)
        owned = assembly.own(layers)
        assembly.refuse_squashed_scores(owned, loss)
        assembly.freeze_children(owned)
        self._assemble(owned, loss, dtype, seed, n_threads, precision, standardize)

    def _assemble(
        self,
        owned: Sequence[Layer],
        loss: Loss,
        dtype: DTypeLike,
        seed: int | None,
        n_threads: int | None,
        precision: Precision,
        standardize: bool,
    ) -> None:
        standardize = check_flag("standardize", standardize)
        dtype, self._seed = check_dtype(dtype), check_seed(seed)
        self._n_threads = None if n_threads is None else check_integer("n_threads", n_threads)
        self._precision = check_precision(precision, dtype)
        self._state = TrainingState(np.random.default_rng(self._seed))
        self._engine = self._engine_type(assembly.lower(owned, loss, self._seed, self._state.rng, dtype))
        self._fitting = threading.Lock()
        self._configure()
        self._standardization = units.standardization_for(self.program) if standardize else None
        self._set_boundary(InputNames(), None)

    def _configure(self) -> None:
        self._engine.configure(self._n_threads or 0, self._precision == "bfloat16")

    def _set_boundary(self, names: InputNames, scales: Scales | None) -> None:
        """All that stands between the user's data and the engine."""
        self._reader = assembly.reader_for(self._engine, names, scales)
        self._shortcuts, self._scaled_step = units.shortcuts(self._engine, self._reader.scaler)
        self._names, self._scales = names, scales

    @classmethod
    def from_sizes(
        cls,
        sizes: Sequence[int],
        activation: str | Layer | Sequence[str | Layer] = "relu",
        loss: str | Loss = "mse",
        *,
        dropout: float = 0.0,
        init: str | Initializer | None = None,
        dtype: DTypeLike = "float32",
        seed: int | None = None,
        n_threads: int | None = None,
        precision: Precision = None,
        standardize: bool = False,
    ) -> Self:
        """Build dense layers through `sizes`, with an activation and dropout after each but the last.

        Parameters
        ----------
        sizes : sequence of int
            The widths, from the inputs to the outputs.
        activation : str, Layer or list of those, default "relu"
            One for all hidden layers, or one for each.
        loss : str or Loss, default "mse"
            As for `Network`.
        dropout : float, default 0
            Its rate.
        init : str or callable, optional
            As for `Dense`.
        dtype, seed, n_threads, precision, standardize : optional
            As for `Network`.

        Returns
        -------
        Network
            Not yet trained.

        Examples
        --------
        >>> import mlp_fast as nn
        >>> nn.Network.from_sizes([4, 8, 1], "tanh").layers
        (Dense(inputs=4, outputs=8), Tanh(), Dense(inputs=8, outputs=1))
        """
        layers = assembly.dense_stack(cls._layer_types, sizes, activation, dropout, init)
        return cls(
            layers, loss, dtype=dtype, seed=seed, n_threads=n_threads, precision=precision, standardize=standardize
        )

    @property
    def program(self) -> Program:
        """The network as ops, buffers and tensors."""
        return self._engine.program

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The layers, whose weights are the live ones."""
        return tuple(ops[-1].layer for ops in self.program._ops_by_layer)

    @property
    def widths(self) -> tuple[int, ...]:
        """The width of the input, and of each layer's output."""
        return self.program.widths[0], *(ops[-1].target.width for ops in self.program._ops_by_layer)

    @property
    def loss(self) -> Loss:
        """What `fit` minimises."""
        return self.program.loss

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the weights, and of all results unless the network standardizes."""
        return self.program.dtype

    @property
    def optimizer(self) -> Optimizer | None:
        """The optimizer that the next `fit` continues with."""
        return self._state.optimizer

    @property
    def n_parameters(self) -> int:
        """How many numbers `get_parameters` gives."""
        return self.program.parameters.values.size

    @property
    def n_threads(self) -> int | None:
        """The upper limit on threads, or None for the cores available. It can be set, and is not saved."""
        return self._n_threads

    @n_threads.setter
    def n_threads(self, value: int | None) -> None:
        self._n_threads = None if value is None else check_integer("n_threads", value)
        self._configure()

    @property
    def precision(self) -> Precision:
        """What was asked for. It can be set, and `repr` tells whether this CPU can do it."""
        return self._precision

    @precision.setter
    def precision(self, value: Precision) -> None:
        self._precision = check_precision(value, self.dtype)
        self._configure()

    @property
    def input_names(self) -> Sequence[Name] | None:
        """The columns of the first frame that was trained on. Later frames are matched to them; None forgets them."""
        return None if self._names.names is None else tuple(self._names.names)

    @input_names.setter
    def input_names(self, value: Sequence[Name] | None) -> None:
        names = None if value is None else plain_names(value)
        if value is not None and (names is None or len(names) != self.widths[0]):
            raise ValueError(f"input_names must be {self.widths[0]} different names, not {value!r}")
        self._set_boundary(InputNames(names), self._scales)

    @property
    def standardize(self) -> bool:
        """Whether the network has `scales`, or will learn them."""
        return self._standardization is not None

    @property
    def scales(self) -> Scales | None:
        """What the first fit learned for ``standardize=True``, or None. They never change.

        A value is centre + scale * standardized, by the read-only arrays `x_centres` and `x_scales`; `y_centres` and
        `y_scales`; and for the scores `output_centres` and `output_scales`. The last four are None if y is left alone.
        """
        return self._scales

    def forward(self, x: Inputs) -> Array:
        """Compute the last layer's scores.

        Parameters
        ----------
        x : array-like, frame or sparse matrix of shape (rows, inputs)
            Of any real dtype and layout. A 1-D `x` is one row, whose result has no axis for rows; but for a network
            of one input it is a column.

        Returns
        -------
        ndarray of shape (rows, outputs)
            A score that overflows is returned as it is.

        Examples
        --------
        >>> import numpy as np, mlp_fast as nn
        >>> nn.Network.from_sizes([2, 8, 3]).forward(np.ones((5, 2))).shape
        (5, 3)
        """
        result = self._shortcuts["forward"](x)
        return self._infer(x, "forward") if result is None else result

    def predict(self, x: Inputs) -> Array:
        """Predict classes for a classification loss, and values for a regression loss.

        Parameters
        ----------
        x : array-like, frame or sparse matrix of shape (rows, inputs)
            As for `forward`.

        Returns
        -------
        ndarray of shape (rows,) or (rows, columns)
            Class indices, a 0 or 1 for each label, or values. One column comes as (rows,).

        Examples
        --------
        >>> import numpy as np, mlp_fast as nn
        >>> nn.Network.from_sizes([2, 8, 1]).predict(np.ones((5, 2))).shape
        (5,)
        """
        result = self._shortcuts["predict"](x)
        return self._infer(x, "predict") if result is None else result

    def predict_proba(self, x: Inputs) -> Array:
        """Predict the probability of each class, or of each label.

        Parameters
        ----------
        x : array-like, frame or sparse matrix of shape (rows, inputs)
            As for `forward`.

        Returns
        -------
        ndarray of shape (rows, classes) or (rows, labels)
            One binary output gives a column for each of its two classes.

        Examples
        --------
        >>> import mlp_fast as nn
        >>> nn.Network([nn.Dense(2, 1, init="zeros")], "binary_cross_entropy").predict_proba([[1, 2]])
        array([[0.5, 0.5]], dtype=float32)
        """
        result = self._shortcuts["predict_proba"](x)
        return self._infer(x, "predict_proba") if result is None else result

    def _infer(self, x: Inputs, method: Method) -> Array:
        small_integers = type(x) is np.ndarray and x.dtype.kind in "biu" and x.size <= SMALL_INPUT
        if small_integers and (result := self._shortcuts[method](np.asarray(x, np.float64))) is not None:
            return result
        return infer(self._engine, self._reader, x, method)

    def fit(
        self,
        x: Inputs | Batches,
        y: ArrayLike | None = None,
        *,
        optimizer: Optimizer | str | None = None,
        epochs: int | None = None,
        batch_size: int | Literal["auto"] | None = "auto",
        shuffle: bool | Callable[[int], ArrayLike] = True,
        sample_weight: ArrayLike | None = None,
        class_weight: ClassWeight | None = None,
        jacobians: ArrayLike | None = None,
        jacobian_weight: float = 1.0,
        validation: float | BatchLike | Batches | None = None,
        metric: Metric | None = None,
        patience: int | None = None,
        min_delta: float = 0.0,
        callbacks: Callback | Sequence[Callback] = (),
        gradient_norms: bool = False,
        progress: bool = True,
        warn: bool = True,
    ) -> History:
        """Train from the current weights.

        Parameters
        ----------
        x : array-like, frame or sparse matrix of shape (rows, inputs)
            Or, without `y`, an iterable of (x, y) or (x, y, sample_weight) batches, or a function that returns one
            for each epoch. To learn `scales`, the batches are read once more, first.
        y : array-like of shape (rows,) or (rows, columns)
            Values, labels of 0 and 1, class indices or rows of probabilities, as the loss takes them.
        optimizer : Optimizer or {"sgd", "rmsprop", "adam", "adamw", "soap", "bfgs"}, optional
            None, or the same object again, continues the last fit. The first default is ``Adam()``.
        epochs : int, optional
            Passes over the rows, at most: by default 10, or 2,000 iterations of BFGS.
        batch_size : int, "auto" or None, default "auto"
            "auto" is 128 rows, or an iterable's batches as they come. None is all rows.
        shuffle : bool or callable, default True
            Whether to reshuffle for each epoch, or a function from the number of rows to their order.
        sample_weight : array-like of shape (rows,), (rows, columns) or (1, columns), optional
            For each row, each target or each column of y. They are scaled to a mean of 1 over the training rows; those
            of an iterable count as given. A target whose weight is 0 may be missing.
        class_weight : "balanced", sequence or dict, optional
            A weight for each class.
        jacobians : array-like of shape (rows, outputs, inputs), optional
            Known derivatives of the scores, laid out as `jacobian` gives them, with NaN for any that is not known. An
            axis of length 1 may be left out. The layers must be dense, residual or smooth activations.
        jacobian_weight : float, default 1
            The training loss gains this times half their squared errors, averaged over the inputs. Validation does not.
        validation : float, tuple, iterable or callable, optional
            The fraction of rows to hold out; (x, y) or (x, y, sample_weight); or batches, as `x` takes them.
        metric : {"accuracy", "r2"} or callable, optional
            ``metric(network, x, y)``, on the validation rows. Higher is better.
        patience : int, optional
            Stop after so many epochs without a gain, and restore the best weights. It watches the metric, or else
            the validation loss, or else the training loss.
        min_delta : float, default 0
            The least change that counts as a gain.
        callbacks : callable or list of callables, optional
            Each is called as ``callback(network, history)`` after each epoch. Returning True stops the fit.
        gradient_norms : bool, default False
            Record each layer's gradient norm in the history.
        progress : bool, default True
            Show a bar on a terminal or in a notebook, once the fit has taken a second.
        warn : bool, default True
            Give a FitWarning for inputs that float32 would blur, and for a result no better than a constant.

        Returns
        -------
        History
            Of this call. With ``standardize=True`` its losses, like the one minimised, are on standardized targets.

        Raises
        ------
        DivergenceError
            If a loss is not finite. The network keeps its last good weights.

        Examples
        --------
        >>> import numpy as np, mlp_fast as nn
        >>> x = np.linspace(-1, 1, 200)
        >>> net = nn.Network.from_sizes([1, 16, 1], "tanh", seed=0)
        >>> history = net.fit(x, x**2, optimizer=nn.Adam(0.02), epochs=200, validation=0.2, patience=20)
        >>> min(history.validation_loss) < 0.01
        True
        """
        if not self._fitting.acquire(blocking=False):
            raise RuntimeError("this network is already being fitted")
        try:
            train = fitting.prepare(
                self,
                x,
                y,
                optimizer=optimizer,
                epochs=epochs,
                batch_size=batch_size,
                shuffle=shuffle,
                sample_weight=sample_weight,
                class_weight=class_weight,
                jacobians=jacobians,
                jacobian_weight=jacobian_weight,
                validation=validation,
                metric=metric,
                patience=patience,
                min_delta=min_delta,
                callbacks=callbacks,
                gradient_norms=gradient_norms,
                progress=progress,
                warn=warn,
            )
            return train()
        finally:
            self._fitting.release()

    def step(
        self,
        x: Inputs,
        y: ArrayLike | None = None,
        *,
        output_gradient: ArrayLike | Callable[[Array], ArrayLike] | None = None,
        sample_weight: ArrayLike | None = None,
        optimizer: Optimizer | str | None = None,
    ) -> float | None:
        """Make one update from one batch. To a schedule, each step is an epoch.

        Parameters
        ----------
        x : array-like, frame or sparse matrix of shape (rows, inputs)
            The batch, or a lone row.
        y : array-like, optional
            As for `fit`.
        output_gradient : array-like of shape (rows, outputs) or callable, optional
            In place of y and the loss: the gradient of a loss of your own at the scores. Rows are summed, so divide by
            their number for a mean. Dropout and BatchNorm make this step's scores differ from those of `forward`; a
            function is given this step's, and returns the gradient.
        sample_weight : array-like, optional
            As for `fit`, but they count as given.
        optimizer : Optimizer or {"sgd", "rmsprop", "adam", "adamw", "soap"}, optional
            None continues the last fit or step, and so does one that differs from the last by a fixed rate at most.
            The first default is ``Adam()``.

        Returns
        -------
        float or None
            The batch's mean loss and penalty before the update, as in a `History`; or None with `output_gradient`.

        Raises
        ------
        DivergenceError
            If the loss or the update is not finite. The weights stay finite.

        Examples
        --------
        >>> import mlp_fast as nn
        >>> net = nn.Network([nn.Dense(1, 1, init="zeros")])
        >>> net.step([[1]], [2], optimizer=nn.SGD(0.25)), net.step([[1]], [2])
        (2.0, 0.5)
        """
        summed = y is None
        if summed is (output_gradient is None):
            raise TypeError("step needs either y or output_gradient")
        if not self._fitting.acquire(False):
            raise RuntimeError("this network is already being fitted")
        try:
            engine, state, loss = self._engine, self._state, None
            shortcut = engine.step if self._scales is None else self._scaled_step
            # At a fixed rate, on arrays that are plainly right, one native call is all that it takes.
            if (
                (last := state.optimizer) is not None
                and (optimizer is None or optimizer is last)
                and type(last.learning_rate) is float
            ):
                loss = shortcut(x, output_gradient if summed else y, sample_weight, summed, last.learning_rate)
                shortcut = NO_STEP
            if loss is None:
                data, optimizer = (x, y, sample_weight, output_gradient), fitting.choose_optimizer(optimizer, state)
                loss = single_steps.checked_step(
                    engine, state, optimizer, data, shortcut, partial(fitting.read_step, self)
                )
            if not math.isfinite(loss):
                single_steps.diverge(loss, engine, state)
            state.epoch += 1
            return None if summed else loss
        finally:
            self._fitting.release()

    def _mean_loss(
        self, x: Inputs, y: ArrayLike, sample_weight: ArrayLike | None, class_weight: ClassWeight | None
    ) -> MeanLoss:
        reader = self._reader
        return MeanLoss(self._engine, reader.read_weighted(x, y, sample_weight, class_weight), reader.scales)

    def evaluate(
        self,
        x: Inputs,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        class_weight: ClassWeight | None = None,
    ) -> float:
        """Compute the loss, without dropout or penalties.

        Parameters
        ----------
        x, y : array-like
            As for `fit`.
        sample_weight, class_weight : optional
            As for `fit`.

        Returns
        -------
        float
            The weighted mean over the rows.

        Examples
        --------
        >>> import mlp_fast as nn
        >>> nn.Network([nn.Dense(1, 1, init="zeros")]).evaluate([[0], [0]], [1, 3])
        2.5
        """
        return self._mean_loss(x, y, sample_weight, class_weight).value()

    def loss_and_gradient(
        self,
        x: Inputs,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        class_weight: ClassWeight | None = None,
    ) -> tuple[float, Array]:
        """Compute what `evaluate` does, and its gradient. Each layer's `gradients` then holds its part.

        Parameters
        ----------
        x, y : array-like
            As for `fit`.
        sample_weight, class_weight : optional
            As for `fit`.

        Returns
        -------
        loss : float
            The weighted mean over the rows.
        gradient : ndarray of shape (n_parameters,)
            Laid out like `get_parameters`. Frozen layers get zeros.

        Examples
        --------
        >>> import mlp_fast as nn
        >>> nn.Network([nn.Dense(1, 1, init="zeros")]).loss_and_gradient([[3]], [2])
        (2.0, array([-6., -2.], dtype=float32))
        """
        return self._mean_loss(x, y, sample_weight, class_weight).with_gradient()

    def objective(
        self,
        x: Inputs,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        class_weight: ClassWeight | None = None,
    ) -> Objective:
        """Make `set_parameters` and then `loss_and_gradient` one function, for an outside optimizer or sampler.

        Parameters
        ----------
        x, y : array-like
            As for `fit`.
        sample_weight, class_weight : optional
            As for `fit`.

        Returns
        -------
        callable
            From flat parameters to the loss and its gradient. The data is checked only once. A network that has
            yet to learn its `scales` learns them from it.

        Examples
        --------
        >>> import mlp_fast as nn
        >>> objective = nn.Network([nn.Dense(1, 1)]).objective([[3]], [2])
        >>> objective([1, 0])
        (0.5, array([3., 1.], dtype=float32))
        """
        return Objective(fitting.read_objective(self, (x, y, sample_weight, class_weight)), self.set_parameters)

    def input_gradient(self, x: Inputs, output: ArrayLike | None = None) -> Array:
        """Differentiate one score of each row with respect to that row.

        Parameters
        ----------
        x : array-like or frame of shape (rows, inputs)
            As for `forward`, but not sparse.
        output : int or array-like of shape (rows,), optional
            The score's index, or one for each row. It may be left out if there is one output.

        Returns
        -------
        ndarray of shape (rows, inputs)
            For a frame, its columns are those of the frame. A column of ids gets 0.

        Examples
        --------
        >>> import numpy as np, mlp_fast as nn
        >>> nn.Network.from_sizes([2, 8, 3]).input_gradient(np.ones((5, 2)), output=0).shape
        (5, 2)
        """
        return derivatives.input_gradient(self._engine, self._reader, self._names, x, output)

    def jacobian(self, x: Inputs) -> Array:
        """Differentiate every score of each row with respect to that row.

        Parameters
        ----------
        x : array-like or frame of shape (rows, inputs)
            As for `forward`, but not sparse.

        Returns
        -------
        ndarray of shape (rows, outputs, inputs)
            The derivatives of `forward`. For a frame, the last axis follows its columns. A column of ids gets 0.

        Examples
        --------
        >>> import numpy as np, mlp_fast as nn
        >>> nn.Network.from_sizes([2, 8, 3]).jacobian(np.ones((5, 2))).shape
        (5, 3, 2)
        """
        return derivatives.jacobian(self._engine, self._reader, self._names, x)

    def activations(self, x: Inputs) -> list[Array]:
        """Compute each layer's output, as in a prediction.

        Parameters
        ----------
        x : array-like, frame or sparse matrix of shape (rows, inputs)
            As for `forward`.

        Returns
        -------
        list of ndarray of shape (rows, width)
            One for each of `layers`. The last is what `forward` gives.

        Examples
        --------
        >>> import numpy as np, mlp_fast as nn
        >>> [each.shape for each in nn.Network.from_sizes([2, 8, 3]).activations(np.ones((5, 2)))]
        [(5, 8), (5, 8), (5, 3)]
        """
        plain = self._engine.outputs(x, False) if self._scales is None else None
        return plain or activations(self._engine, self._reader, x)

    def plan(self, x: Inputs, y: ArrayLike | None = None, *, optimizer: Optimizer | None = None) -> Plan:
        """Show the kernels and the threads that one batch gets. The network does not change.

        Parameters
        ----------
        x : array-like, frame or sparse matrix of shape (rows, inputs)
            The batch. Its size, and how many of its values are zero, decide the plan.
        y : array-like, optional
            With targets the plan is that of a training step, and without them that of `predict`.
        optimizer : Optimizer, optional
            For the step. By default, the one that `fit` would take.

        Returns
        -------
        Plan
            What a copy of the network did, to print or to examine.

        Examples
        --------
        >>> import numpy as np, mlp_fast as nn
        >>> nn.Network.from_sizes([64, 8, 1]).plan(np.ones((1, 64)))
        layers 0 to 2: 1 thread, 1 shard
          forward    read_rows
          forward  | dense_dots + relu               layer 0
          ...
        """
        twin = copy.deepcopy(self)
        if y is None:
            return twin._engine.plan(partial(twin.predict, x))
        dataset, state = twin._reader.read(x, y, None), twin._state
        dataset = dataset if dataset.convert is None else dataset.gather(0, dataset.size)
        single_steps.refuse_line_searches(optimizer := fitting.choose_optimizer(optimizer, state))
        state.start(optimizer, twin.program.parameters)
        return twin._engine.plan(partial(twin._engine.train, dataset, dataset.size, np.zeros(1), state, None))

    def get_parameters(self) -> Array:
        """Copy the parameters into one vector.

        Returns
        -------
        ndarray of shape (n_parameters,)
            Layer by layer: weight (row-major), then bias. A layer's children follow it.

        Examples
        --------
        >>> import mlp_fast as nn
        >>> nn.Network.from_sizes([2, 3, 1]).get_parameters().shape
        (13,)
        """
        return self.program.parameters._row_major(self.program.parameters.values.copy())

    def set_parameters(self, vector: ArrayLike) -> None:
        """Overwrite the parameters.

        Parameters
        ----------
        vector : array-like of shape (n_parameters,)
            Laid out like `get_parameters`.

        Examples
        --------
        >>> import mlp_fast as nn
        >>> net = nn.Network([nn.Dense(1, 1)])
        >>> net.set_parameters([2, 1])
        >>> net.predict([[10]])
        array([21.], dtype=float32)
        """
        values = as_numeric("vector", vector)
        if values.shape != (self.n_parameters,):
            raise ValueError(f"vector must have shape ({self.n_parameters},), not {values.shape}")
        parameters = self.program.parameters
        parameters.values[:] = parameters._as_laid_out(as_finite("vector", values, self.dtype))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the network and its training state to one safetensors file, atomically.

        Parameters
        ----------
        path : str or path-like
            Only a writable, regular file is replaced.

        Raises
        ------
        TypeError
            If the file would not rebuild a layer of your own. Nothing is written then.

        Examples
        --------
        >>> import mlp_fast as nn
        >>> nn.Network.from_sizes([2, 3, 1]).save("model.safetensors")
        """
        from .._storage import archive

        description, tensors = networks.flatten(self._contents())
        if self.program.calls_python:
            custom = map(type, (*self.program.layers.values(), self.loss))
            load = partial(self._from_stored, json.loads(archive.as_text(description)), dict(tensors), custom)
            x = np.ones((2, self.widths[0]))
            require_same_scores(copy.deepcopy(self)._unscaled().forward, lambda: load()._unscaled().forward, x)
        archive.write(path, description, tensors)

    def _unscaled(self) -> Self:
        """For a copy. A large offset would hide what its layers do."""
        self._set_boundary(self._names, None)
        return self

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, custom: Iterable[Callable[..., object]] = (), n_threads: int | None = None
    ) -> Self:
        """Read a saved network. No code comes from the file.

        Parameters
        ----------
        path : str or path-like
            A file of this or of any earlier version.
        custom : iterable of classes and functions, optional
            Those of your own that the network uses.
        n_threads : int, optional
            As for `Network`.

        Returns
        -------
        Network
            It continues its fit bit for bit.

        Examples
        --------
        >>> import mlp_fast as nn
        >>> nn.Network.from_sizes([2, 3, 1]).save("model.safetensors")
        >>> nn.Network.load("model.safetensors").widths
        (2, 3, 3, 1)
        """
        with networks.opened(path, "network") as (description, tensors):
            network = cls._from_stored(description, tensors, custom)
        network.n_threads = n_threads
        return network

    @classmethod
    def _from_stored(cls, description: dict[str, Any], tensors: dict[str, Array], custom: Iterable[Any] = ()) -> Self:
        network = cls.__new__(cls)
        network._restore(networks.rebuild(description, tensors, cls._layer_types, custom))
        return network

    def _contents(self) -> networks.Contents:
        assembly.refuse_changed_children(self.program)
        state = self._state
        return networks.Contents(
            layers=list(self.layers),
            loss=self.loss,
            dtype=self.dtype.name,
            seed=self._seed,
            precision=self._precision,
            input_names=self._names.names,
            standardize=self.standardize,
            scales=networks.stored_scales(self._scales),
            optimizer=state.optimizer,
            optimizer_state=networks.stored_optimizer_state(state.arrays, self.program.parameters),
            training=state.record(),
        )

    def _restore(self, contents: networks.Contents) -> None:
        settings = contents.dtype, contents.seed, None, contents.precision, contents.standardize
        self._assemble(assembly.own(contents.layers), contents.loss, *settings)
        self._scales = networks.restored_scales(contents, self.widths[0], self.widths[-1])
        self.input_names = contents.input_names
        networks.resume_training(contents, self._state, self.program.parameters, self.layers)

    def __getstate__(self) -> dict[str, Any]:
        ours = ("_seed", "_n_threads", "_precision", "_state", "_engine", "_names", "_reader", "_fitting")
        of_units = ("_standardization", "_scales", "_shortcuts", "_scaled_step")
        attributes = {name: value for name, value in vars(self).items() if name not in ours + of_units}
        return pickle_state(attributes, self._contents()._asdict())

    def __setstate__(self, stored: dict[str, Any]) -> None:
        attributes, state = unpickle_state(stored, "network")
        self._restore(networks.Contents(**state))
        vars(self).update(attributes)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        twin.n_threads = self.n_threads
        return twin

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return summary(type(self).__name__, self._engine, self._precision, self.standardize, self._scales is not None)
