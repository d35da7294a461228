"""From the arguments of `Network.fit` to a run of the trainer, and what any training learns of its input."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.arrays import as_numeric, check_same_order, is_sparse
from .._data.dataset import ClassWeight
from .._data.frames import InputNames
from .._data.jacobians import known_derivatives
from .._data.reader import DatasetReader
from .._data.settings import check_choice, check_integer, check_number
from .._engines.derivatives import refuse_rough_layers
from .._engines.protocol import Engine
from .._optimizers import OPTIMIZERS
from .._optimizers.adaptive import Adam
from .._optimizers.base import Optimizer
from .._optimizers.bfgs import BFGS
from .._optimizers.state import TrainingState
from .._training import single_steps
from .._training.history import History
from .._training.loaders import ArrayLoader, Loader, Shuffler, StreamLoader
from .._training.loop import Fit
from .._training.mini_batches import MiniBatchTrainer
from .._training.quasi_newton import QuasiNewtonTrainer, refuse_unsteady_loss
from .._training.stopping import EarlyStopping
from .._training.validation import Validation
from . import assembly
from .objective import MeanLoss

if TYPE_CHECKING:
    from .base import Callback, Metric, Network

EPOCHS, BFGS_EPOCHS = 10, 2000


def choose_optimizer(given: Optimizer | str | None, state: TrainingState) -> Optimizer:
    if given is None and state.missing:
        raise ValueError(
            f"the saved fit used {state.missing}, which a file cannot hold: pass optimizer=, "
            "or name it in load(..., custom=)"
        )
    if given is None:
        return state.optimizer or Adam()
    return given if isinstance(given, Optimizer) else check_choice("optimizer", given, OPTIMIZERS)()


def learning_reader(network: Network) -> tuple[InputNames, DatasetReader]:
    """For training rows. The network takes on the names and the scales only once the input has proved good."""
    names, learning = InputNames(network._names.names), network._standardization if network._scales is None else None
    return names, network._reader._replace(arrange=names.learn, learning=learning)


def read_step(network: Network, data: single_steps.StepData) -> single_steps.CheckedData:
    names, reader = learning_reader(network)
    if reader.learning is not None:
        raise ValueError(
            "this network has standardize=True but no scales yet, and those of one batch would stay for good: "
            "first call fit, for one epoch at least, on rows that stand for all"
        )
    checked = single_steps.read_step(reader, *data)
    assembly.refuse_to_train(network.program)
    if names.names != network._names.names:
        network._set_boundary(names, reader.scales)
    return checked


def read_objective(network: Network, data: tuple[Any, Any, Any, ClassWeight | None]) -> MeanLoss:
    """Its rows are training rows, as those of a fit are."""
    names, reader = learning_reader(network)
    if reader.learning is not None:
        reader = reader.learn_scales([reader.read_weighted(*data)])
    loss = MeanLoss(network._engine, reader.read_weighted(*data), reader.scales)
    network._set_boundary(names, reader.scales)
    return loss


def _float64_twin(network: Network) -> Engine:
    layers, rng = copy.deepcopy(network.layers), np.random.default_rng(0)  # it has nothing left to draw
    twin = network._engine_type(assembly.lower(layers, network.loss, 0, rng, np.float64))
    twin.configure(network.n_threads or 0, False)
    return twin


def prepare(
    network: Network,
    x: Any,
    y: Any,
    *,
    optimizer: Optimizer | str | None,
    epochs: int | None,
    batch_size: int | str | None,
    shuffle: object,
    sample_weight: Any,
    class_weight: ClassWeight | None,
    jacobians: Any,
    jacobian_weight: float,
    validation: Any,
    metric: Metric | None,
    patience: int | None,
    min_delta: float,
    callbacks: Callback | Sequence[Callback],
    gradient_norms: bool,
    progress: bool,
    warn: bool,
) -> Callable[[], History]:
    """Check everything, and return the function that trains."""
    engine, state = network._engine, network._state
    optimizer = choose_optimizer(optimizer, state)
    default_epochs = BFGS_EPOCHS if isinstance(optimizer, BFGS) else EPOCHS
    epochs = default_epochs if epochs is None else check_integer("epochs", epochs, 0)
    if isinstance(optimizer, BFGS):
        refuse_unsteady_loss(engine.program, x if y is None else None, batch_size)
    if jacobians is not None:
        refuse_rough_layers(engine.program)
    order = Shuffler(shuffle, partial(engine.permutation, state.rng))
    names, reader = learning_reader(network)
    loader: Loader
    if y is not None:
        given, plain = x, isinstance(x, np.ndarray) or is_sparse(x)
        if not plain or jacobians is not None:
            check_same_order({"x": x, "y": y, "sample_weight": sample_weight, "jacobians": jacobians})
        if not plain:
            x = as_numeric("x", names.learn("x", x))
        known = (
            None if jacobians is None else known_derivatives(jacobians, jacobian_weight, given, names, reader.inputs)
        )
        data = x, y, sample_weight
        loader = ArrayLoader(reader, data, validation, class_weight, batch_size, order, network._seed, epochs, known)
        if warn and not (network._standardization and network._standardization.inputs.any()):
            reader.warn_of_offsets(x)
    elif jacobians is not None:
        raise ValueError("jacobians go with arrays x and y, not with batches")
    elif sample_weight is None:
        loader = StreamLoader(reader, x, validation, class_weight, batch_size, order, epochs)
    else:
        raise ValueError("batches carry their own weights: yield (x, y, sample_weight)")
    min_delta, stopping = check_number("min_delta", min_delta), None
    if patience is not None:
        stopping = EarlyStopping(engine.program.memory, check_integer("patience", patience), min_delta)
    held_out = None
    if loader.validation is not None:
        scorer = partial(metric, network) if callable(metric) else metric
        held_out = Validation(loader.validation, scorer, network.loss, network.predict)
    elif metric is not None:
        raise ValueError("a metric needs validation rows")
    bound = [partial(callback, network) for callback in ([callbacks] if callable(callbacks) else callbacks)]
    assembly.refuse_to_train(engine.program)
    if optimizer is not state.optimizer:
        state.start(optimizer, engine.program.parameters)
    if epochs == 0:
        return History
    nothing_new = y is not None and names.names == network._names.names and reader.learning is None
    accept = (lambda: None) if nothing_new else partial(network._set_boundary, names, loader.reader.scales)
    fit = Fit(engine, state, loader, stopping, held_out, gradient_norms, accept)
    trainer = (
        QuasiNewtonTrainer(fit, partial(_float64_twin, network))
        if isinstance(optimizer, BFGS)
        else MiniBatchTrainer(fit)
    )
    return partial(trainer.run, epochs, bound, progress, warn)
