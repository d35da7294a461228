"""The Network that both front doors share."""

import copy
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._data.arrays import Array, as_finite, as_numeric, as_rows, check_same_order, is_sparse, require, row_blocks
from .._data.dataset import ClassWeight, Dataset
from .._data.frames import InputNames, Name, plain_names
from .._data.settings import check_choice, check_dtype, check_integer, check_number, check_precision, check_seed
from .._engines.stepwise import PREDICTIONS, PROBABILITIES, SCORES, Stepwise
from .._layers.activations import ACTIVATIONS
from .._layers.base import Layer
from .._layers.dense import Dense
from .._layers.dropout import Dropout
from .._layers.initializers import Initializer
from .._layers.normalization import BatchNorm, LayerNorm
from .._layers.piecewise import PiecewiseLinear
from .._losses import as_loss
from .._losses.base import Loss
from .._optimizers import OPTIMIZERS
from .._optimizers.adaptive import Adam
from .._optimizers.base import Optimizer
from .._optimizers.state import TrainingState
from .._storage import networks
from .._storage.pickles import pickle_state, unpickle_state
from .._training.history import History
from .._training.loaders import ArrayLoader, Loader, Shuffler, StreamLoader
from .._training.loop import Trainer
from .._training.metrics import metrics_for
from .._training.stopping import EarlyStopping
from . import assembly
from .objective import Objective

Callback: TypeAlias = Callable[[Any, History], object]
Metric: TypeAlias = str | Callable[[Any, Any, Array], float]


class Network:
    """A stack of layers and a loss.

    `loss` is a name or a `Loss`. One `seed` fixes the initial weights, the shuffles and the dropout
    masks. `n_threads` is an upper limit, by default the cores available; it never changes a result.
    `precision="bfloat16"` rounds the factors of matrix products to bfloat16, on a CPU that multiplies those.
    A layer that already belongs to a network is copied.
    """

    _layer_types: ClassVar[dict[str, Any]] = {
        kind.__name__: kind for kind in (Dense, Dropout, LayerNorm, BatchNorm, PiecewiseLinear, *ACTIVATIONS.values())
    }

    def __init__(
        self,
        layers: Iterable[Layer],
        loss: str | Loss = "mse",
        *,
        dtype: DTypeLike = "float32",
        seed: int | None = None,
        n_threads: int | None = None,
        precision: str | None = None,
    ) -> None:
        loss = as_loss(loss)
        owned = assembly.own(layers)
        assembly.refuse_squashed_scores(owned, loss)
        self._assemble(owned, loss, dtype, seed, n_threads, precision)

    def _assemble(
        self,
        owned: Sequence[Layer],
        loss: Loss,
        dtype: DTypeLike,
        seed: int | None,
        n_threads: int | None,
        precision: str | None,
    ) -> None:
        dtype, self._seed = check_dtype(dtype), check_seed(seed)
        self._n_threads = None if n_threads is None else check_integer("n_threads", n_threads)
        self._precision = check_precision(precision, dtype)
        widths = assembly.measure(owned, dtype)
        loss.target_width(widths[-1])
        self._state = TrainingState(np.random.default_rng(self._seed))
        packed = assembly.initialise(owned, self._state.rng, self._seed, dtype)
        self._engine = self._engine_type(owned)(owned, widths, loss, packed)
        self._configure()
        self._fitting = threading.Lock()

    def _configure(self) -> None:
        self._engine.configure(self._n_threads or 0, self._precision == "bfloat16")

    @staticmethod
    def _engine_type(layers: Sequence[Layer]) -> type[Stepwise]:
        return Stepwise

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
        precision: str | None = None,
    ) -> Self:
        """Dense layers through `sizes`, with an activation and dropout after each but the last.

        `activation` is a name or a layer, or a list with one for each hidden layer.
        """
        if len(sizes) < 2:
            raise ValueError(f"sizes must give the inputs and the outputs at least, not {list(sizes)}")
        assembly.check_activation(activation)
        hidden, types = len(sizes) - 2, cls._layer_types
        chosen = [activation] * max(hidden, 1) if isinstance(activation, str | Layer) else list(activation)
        if len(chosen) != hidden and not isinstance(activation, str | Layer):
            raise ValueError(f"activation has {len(chosen)} entries, but there are {hidden} hidden layers")
        between = [
            copy.deepcopy(each)
            if isinstance(each, Layer)
            else types[check_choice("activation", each, ACTIVATIONS).__name__]()
            for each in chosen
        ]
        dropout = check_number("dropout", dropout, 0, 1)
        layers: list[Layer] = []
        for index, (inputs, outputs) in enumerate(pairwise(sizes)):
            layers.append(types["Dense"](inputs, outputs, init=init))
            if index < hidden:
                layers += [between[index], types["Dropout"](dropout)] if dropout else [between[index]]
        return cls(layers, loss, dtype=dtype, seed=seed, n_threads=n_threads, precision=precision)

    @property
    def layers(self) -> tuple[Layer, ...]:
        return tuple(self._engine.layers)

    @property
    def widths(self) -> tuple[int, ...]:
        """The width of the input, and of each layer's output."""
        return tuple(self._engine.widths)

    @property
    def loss(self) -> Loss:
        return self._engine.loss

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._engine.dtype

    @property
    def optimizer(self) -> Optimizer | None:
        """The optimizer that the next `fit` continues with."""
        return self._state.optimizer

    @property
    def n_parameters(self) -> int:
        return self._engine.packed.parameters.size

    @property
    def n_threads(self) -> int | None:
        return self._n_threads

    @n_threads.setter
    def n_threads(self, value: int | None) -> None:
        self._n_threads = None if value is None else check_integer("n_threads", value)
        self._configure()

    @property
    def precision(self) -> str | None:
        """What was asked for. `repr` tells whether this CPU can do it."""
        return self._precision

    @precision.setter
    def precision(self, value: str | None) -> None:
        self._precision = check_precision(value, self.dtype)
        self._configure()

    @property
    def input_names(self) -> Sequence[Name] | None:
        """The columns of the first frame that was trained on. Later frames are matched to them; None forgets them."""
        names = self._engine.input_names.names
        return None if names is None else tuple(names)

    @input_names.setter
    def input_names(self, value: Sequence[Name] | None) -> None:
        names = None if value is None else plain_names(value)
        if value is not None and (names is None or len(names) != self._engine.inputs):
            raise ValueError(f"input_names must be {self._engine.inputs} different names, not {value!r}")
        self._engine.input_names = InputNames(names)

    def forward(self, x: Any) -> Array:
        """The last layer's scores, (rows, outputs). A lone 1-D sample gives (outputs,)."""
        return self._engine.infer(x, SCORES)

    def predict(self, x: Any) -> Array:
        """Classes for a classification loss, values for a regression loss. One column comes as (rows,)."""
        return self._engine.infer(x, PREDICTIONS)

    def predict_proba(self, x: Any) -> Array:
        """The probability of each class, (rows, classes), or of each label."""
        return self._engine.infer(x, PROBABILITIES)

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        optimizer: Optimizer | str | None = None,
        epochs: int = 10,
        batch_size: int | str | None = "auto",
        shuffle: bool | Callable[[int], ArrayLike] = True,
        sample_weight: ArrayLike | None = None,
        class_weight: ClassWeight | None = None,
        validation: float | Sequence[Any] | None = None,
        metric: Metric | None = None,
        patience: int | None = None,
        min_delta: float = 0.0,
        callbacks: Callback | Sequence[Callback] = (),
        gradient_norms: bool = False,
        progress: bool = True,
        warn: bool = True,
    ) -> History:
        """Train by gradient descent, from the current weights.

        x, y: arrays. Or leave y out, and pass an iterable of (x, y) or (x, y, sample_weight) batches,
            or a function that returns one for each epoch.
        optimizer: None or the last one again continues the last fit; the first default is Adam().
        batch_size: "auto" is 128 rows, or an iterable's batches as they come. None is all rows.
        shuffle: whether to reshuffle for each epoch, or a function from the number of rows to their order.
        class_weight: "balanced", a weight for each class, or a dict from class to weight.
        validation: (x, y), (x, y, sample_weight), or the fraction of rows to hold out.
        metric: "accuracy", "r2", or metric(network, x, y), on the validation rows. Higher is better.
        patience: stop after so many epochs without a gain of `min_delta`, and restore the best weights.
            It watches the metric, or else the validation loss, or else the training loss.
        callbacks: each is called as callback(network, history) after each epoch. True stops the fit.
        gradient_norms: record each layer's gradient norm in the history.
        progress: show a bar on a terminal or in a notebook, once the fit has taken a second.
        warn: give a FitWarning for inputs that float32 would blur, and for a result worse than a constant.
        """
        if not self._fitting.acquire(blocking=False):
            raise RuntimeError("this network is already being fitted")
        try:
            engine, state, epochs = self._engine, self._state, check_integer("epochs", epochs, 0)
            optimizer = self._optimizer_for_fit(optimizer)
            order = Shuffler(shuffle, partial(engine.shuffled, state.rng))
            names = InputNames(engine.input_names.names)  # kept only if the input proves good
            reader = engine.reader._replace(arrange=names.learn)
            loader: Loader
            if y is not None:
                if not isinstance(x, np.ndarray) and not is_sparse(x):
                    check_same_order({"x": x, "y": y, "sample_weight": sample_weight})
                    x = as_numeric("x", names.learn("x", x))
                loader = ArrayLoader(
                    reader, (x, y, sample_weight), validation, class_weight, batch_size, order, self._seed
                )
                if warn:
                    reader.warn_of_offsets(x)
            elif sample_weight is None:
                loader = StreamLoader(reader, x, validation, class_weight, batch_size, order, epochs)
            else:
                raise ValueError("batches carry their own weights: yield (x, y, sample_weight)")
            min_delta, stopping = check_number("min_delta", min_delta), None
            if patience is not None:
                stopping = EarlyStopping(engine.packed.values, check_integer("patience", patience), min_delta)
            scorer = None if metric is None else self._scorer(metric, loader.validation)
            bound = [partial(callback, self) for callback in ([callbacks] if callable(callbacks) else callbacks)]
            if not any(engine.learns()):
                raise ValueError("there is nothing to train: every layer with parameters is frozen")
            if optimizer is not state.optimizer:
                state.start(optimizer, engine.packed.parameters)
            if epochs == 0:
                return History()
            return Trainer(engine, state, loader, stopping, scorer, gradient_norms, names).run(
                epochs, bound, progress, warn
            )
        finally:
            self._fitting.release()

    def _optimizer_for_fit(self, optimizer: Optimizer | str | None) -> Optimizer:
        if optimizer is None and self._state.missing:
            raise ValueError(
                f"the saved fit used {self._state.missing}, which a file cannot hold: pass optimizer=, "
                "or name it in load(..., custom=)"
            )
        if optimizer is None:
            return self._state.optimizer or Adam()
        return optimizer if isinstance(optimizer, Optimizer) else check_choice("optimizer", optimizer, OPTIMIZERS)()

    def _scorer(self, metric: Metric, validation: Dataset | None) -> Callable[[], float]:
        if validation is None:
            raise ValueError("a metric needs validation rows")
        x, y, weights, _ = validation.gather(0, validation.size)
        if callable(metric):
            targets = y[:, 0] if y.shape[1] == 1 else y
            if self.loss.classifies and (targets == np.round(targets)).all():
                targets = targets.astype(np.int64)
            return lambda: float(metric(self, x, targets))
        named = check_choice(f"metric for {self.loss!r}", metric, metrics_for(self.loss))
        return lambda: named(self.predict(x), y, weights)

    def _dataset(self, x: Any, y: Any, sample_weight: ArrayLike | None, class_weight: ClassWeight | None) -> Dataset:
        reader = self._engine.reader
        dataset = reader.read(x, y, sample_weight)
        return reader.weigh(dataset, reader.class_factors(class_weight, dataset), "given")

    def evaluate(
        self, x: Any, y: Any, *, sample_weight: ArrayLike | None = None, class_weight: ClassWeight | None = None
    ) -> float:
        """The weighted mean loss, without dropout or penalties."""
        return self._engine.mean_loss(self._dataset(x, y, sample_weight, class_weight))

    def loss_and_gradient(
        self, x: Any, y: Any, *, sample_weight: ArrayLike | None = None, class_weight: ClassWeight | None = None
    ) -> tuple[float, Array]:
        """What `evaluate` gives, and its gradient, flat like `get_parameters()`. Frozen layers get zeros."""
        return self._engine.loss_and_gradient(self._dataset(x, y, sample_weight, class_weight))

    def objective(
        self, x: Any, y: Any, *, sample_weight: ArrayLike | None = None, class_weight: ClassWeight | None = None
    ) -> Objective:
        """`set_parameters` and then `loss_and_gradient` as one function, with the data checked only once."""
        dataset = self._dataset(x, y, sample_weight, class_weight)
        self._engine.input_names.learn("x", x)
        return Objective(self._engine, dataset, self.set_parameters)

    def input_gradient(self, x: Any, output: ArrayLike | None = None) -> Array:
        """The gradient of one score of each row with respect to that row of x.

        `output` is the score's index, or one index for each row. It may be left out if there is one output.
        """
        engine = self._engine
        rows, lone = as_rows("x", as_numeric("x", engine.input_names.arrange("x", x)), engine.inputs)
        if output is None and engine.outputs > 1:
            raise ValueError(f"say which of the {engine.outputs} outputs to differentiate: pass output=")
        index = as_numeric("output", 0 if output is None else output)
        if index.shape not in ((), (len(rows),)) or index.dtype.kind not in "iu":
            raise ValueError(f"output must be an integer, or one for each of the {len(rows)} rows")
        index = index + np.zeros(len(rows), index.dtype)
        require("output", index, (index >= 0) & (index < engine.outputs), "is not an output's index")
        gradient = np.empty(rows.shape, self.dtype)
        for start, stop in row_blocks(len(rows), max(engine.widths)):
            dy = (index[start:stop, None] == np.arange(engine.outputs)).astype(self.dtype)
            gradient[start:stop] = engine.input_gradient(as_finite("x", rows[start:stop], self.dtype, start), dy)
        if (places := engine.input_names.places("x", x)) is not None:  # laid out as the frame is
            gradient, arranged = np.zeros(x.shape, self.dtype), gradient
            gradient[:, places] = arranged
        return gradient[0] if lone else gradient

    def activations(self, x: Any) -> list[Array]:
        """The output of each layer, as in a prediction."""
        return self._engine.activations(x)

    def get_parameters(self) -> Array:
        """A flat copy of the parameters, layer by layer: weight (row-major), then bias."""
        return self._engine.packed.parameters.copy()

    def set_parameters(self, vector: ArrayLike) -> None:
        values = as_numeric("vector", vector)
        if values.shape != (self.n_parameters,):
            raise ValueError(f"vector must have shape ({self.n_parameters},), not {values.shape}")
        self._engine.packed.parameters[:] = as_finite("vector", values, self.dtype)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the network and its training state to one safetensors file, atomically."""
        networks.save(path, self._contents())

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, custom: Iterable[Any] = (), n_threads: int | None = None) -> Self:
        """Read a saved network. No code comes from the file: `custom` lists your own classes and functions."""
        network = cls.__new__(cls)
        with networks.opened(path, "network") as (description, tensors):
            network._restore(networks.rebuild(description, tensors, cls._layer_types, custom))
        network.n_threads = n_threads
        return network

    def _contents(self) -> networks.Contents:
        state = self._state
        return networks.Contents(
            layers=list(self.layers),
            loss=self.loss,
            dtype=self.dtype.name,
            seed=self._seed,
            precision=self._precision,
            input_names=self._engine.input_names.names,
            optimizer=state.optimizer,
            optimizer_state={f"moments.{index}": each for index, each in enumerate(state.moments)},
            training=state.record(),
        )

    def _restore(self, contents: networks.Contents) -> None:
        self._assemble(
            assembly.own(contents.layers), contents.loss, contents.dtype, contents.seed, None, contents.precision
        )
        self.input_names = contents.input_names
        if contents.optimizer is not None:
            self._state.start(contents.optimizer, self._engine.packed.parameters)
        for index, moment in enumerate(self._state.moments):
            moment[:] = contents.optimizer_state[f"moments.{index}"]
        self._state.resume(contents.training)

    def __getstate__(self) -> dict[str, Any]:
        ours = ("_seed", "_n_threads", "_precision", "_state", "_engine", "_fitting")
        attributes = {name: value for name, value in vars(self).items() if name not in ours}
        return pickle_state(attributes, **self._contents()._asdict())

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
        engine = self._engine
        rows = [
            (
                repr(layer),
                f"{inputs} -> {outputs}",
                f"{stop - start:,}",
                engine.route(layer) + ", frozen" * layer.frozen,
            )
            for layer, (inputs, outputs), (start, stop) in zip(
                engine.layers, pairwise(engine.widths), pairwise(engine.packed.offsets), strict=True
            )
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [f"  {a:{widths[0]}}  {b:{widths[1]}}  {c:>{widths[2]}}  {d}" for a, b, c, d in rows]
        numbers = str(self.dtype)
        if self._precision:
            numbers += " with bfloat16 products" if engine.bfloat16 else " throughout (no bfloat16 products here)"
        title = f"{type(self).__name__}: {self.n_parameters:,} parameters, {numbers}, loss {self.loss!r}"
        return "\n".join([title, *lines])
