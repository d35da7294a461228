"""Turning a list of layers into a program: checked, initialised, sharing one flat vector, and lowered."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._data.frames import InputNames
from .._data.reader import DatasetReader
from .._data.scales import Scales
from .._data.settings import check_choice, check_number
from .._engines.protocol import Engine
from .._layers.activations import ACTIVATIONS, Sigmoid
from .._layers.base import Layer
from .._layers.built_in import BuiltIn, as_layers, is_built_in
from .._layers.children import family_tree
from .._layers.dense import WIDE_INPUTS, Dense
from .._layers.dropout import Dropout
from .._layers.embedding import Embedding
from .._layers.initializers import Initializer
from .._layers.packing import pack
from .._layers.residual import Residual
from .._layers.weighted import Weighted
from .._losses import LOSSES
from .._losses.base import Loss
from .._losses.classification import BinaryCrossEntropy, CrossEntropy
from .._program.ops import Buffer, Builder, Program
from .._program.tensors import Parameters
from .initialisation import initialise


def own(layers: Iterable[Layer]) -> tuple[Layer, ...]:
    """The layers themselves, but copies of any that are in use already."""
    given = as_layers(layers, "a network")
    families = [[each for _, each, _ in family_tree([layer])] for layer in given]
    in_use = {index for index, family in enumerate(families) if any(each._held_layers is not None for each in family)}
    memo: dict[int, Any] = {id(layer): layer for index, layer in enumerate(given) if index not in in_use}
    held = {id(each) for family in families for each in family[1:]}
    owned: list[Layer] = []
    for index, layer in enumerate(given):
        if id(layer) in held and is_built_in(layer) and not isinstance(layer, Weighted | Residual):
            owned.append(copy.deepcopy(layer))  # its holder keeps the original
        elif not any(layer is earlier for earlier in given[:index]):
            owned.append(copy.deepcopy(layer, memo) if index in in_use else layer)  # references to each other stay
        elif any(isinstance(each, Weighted) or each.parameters for each in families[index]):
            raise ValueError(f"layers[{index}] appears twice, but weights cannot be shared")
        else:
            owned.append(copy.deepcopy(layer))
    return tuple(owned)


def freeze_children(layers: Sequence[Layer]) -> None:
    for _, layer, children in family_tree(layers):
        for child in children.values() if layer.frozen else ():
            child.frozen = True


def check_activation(activation: object) -> None:
    """Refuse a loss, or anything else that is no activation, in the place of one.

    Parameters
    ----------
    activation : object
        A name, a layer or a list of those.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.check_activation("mse")
    Traceback (most recent call last):
    TypeError: 'mse' is a loss, not an activation: pass it as loss='mse'
    """
    for each in activation if isinstance(activation, list | tuple) else [activation]:
        if isinstance(each, Loss) or (isinstance(each, str) and each in LOSSES):
            raise TypeError(f"{each!r} is a loss, not an activation: pass it as loss={each!r}")
        if not isinstance(each, Layer | Iterable):
            raise TypeError(f'activation must be a name, such as "relu", or a layer, such as ReLU(), not {each!r}')


def refuse_squashed_scores(layers: Sequence[Layer], loss: Loss) -> None:
    last = next((layer for layer in reversed(layers) if not isinstance(layer, Dropout)), None)
    if isinstance(last, Sigmoid) and isinstance(loss, BinaryCrossEntropy | CrossEntropy):
        raise ValueError(
            f"drop the last Sigmoid: {type(loss).__name__} takes raw scores and turns them into probabilities itself, "
            "and predict_proba gives those"
        )


def _input_width(layers: Sequence[Layer]) -> int:
    known = next((layer.inputs for layer in layers if layer.inputs is not None), None)
    if isinstance(layers[0], Embedding):
        return layers[0]._inputs_for(known)
    if known is None:
        raise ValueError("a network needs a layer that fixes its width, such as Dense, or one that sets its inputs")
    return known


def measure(layers: Sequence[Layer], inputs: int, dtype: DTypeLike, name: str = "layers") -> list[int]:
    """The width of the input, and of each layer's output."""
    widths = [inputs]
    for index, layer in enumerate(layers):
        place, width = f"{name}[{index}]", widths[-1]
        if isinstance(layer, Embedding) and place != "layers[0]":
            raise ValueError(f"{place} is an Embedding, which reads its ids from x and so must be the first layer")
        if layer.inputs not in (None, width):
            raise ValueError(f"{place}, {layer!r}, takes {layer.inputs} inputs but is given {width}")
        if isinstance(layer, Residual) and (end := measure(layer.layers, width, dtype, f"{place}.layers")[-1]) != width:
            raise ValueError(f"{place} adds its layers' output to its input, but they turn {width} columns into {end}")
        if isinstance(layer, BuiltIn) and type(layer).forward in (BuiltIn.forward, Embedding.forward):
            widths.append(layer._output_width(width))
            continue
        try:
            with np.errstate(all="ignore"):
                shape = np.shape(copy.deepcopy(layer).forward(np.ones((2, width), dtype), training=False))
        except ValueError as error:
            error.add_note(f"{place} was given {width} columns. A first layer can set its own inputs.")
            raise
        if len(shape) != 2 or shape[0] != 2:
            raise ValueError(f"{place}, {layer!r}, must return one row for each row, not shape {shape} for 2")
        widths.append(shape[1])
    return widths


def lower(layers: Sequence[Layer], loss: Loss, seed: int, rng: np.random.Generator, dtype: DTypeLike) -> Program:
    widths, tree = measure(layers, _input_width(layers), dtype), family_tree(layers)
    loss.target_width(widths[-1])
    for _, layer, children in tree:
        if isinstance(layer, Residual):
            layer._refuse_shared_layers(children)
    initialise(layers, [child for _, _, children in tree for child in children.values()], seed, rng)
    input_major = isinstance(layers[0], Dense) and is_built_in(layers[0]) and widths[0] > WIDE_INPUTS
    flat = pack([layer for _, layer, _ in tree], dtype, input_major)
    for _, layer, children in tree:
        vars(layer)["_held_layers"] = children
    builder, x = Builder(), Buffer(0, widths[0])
    for position, layer in enumerate(layers):
        builder.position, builder.path = position, f"layers.{position}"
        x = layer._lower_to_ops(builder, x, widths[position + 1])
    trained = (each for op in builder.ops for each in op.tensors.values() if each.offset is not None)
    parameters = Parameters(trained, flat.memory[: flat.gradient.size], flat.gradient)
    heads = loss._heads if type(loss) in LOSSES.values() else {}  # a user's subclass may compute anything
    return Program(tuple(builder.ops), {path: layer for path, layer, _ in tree}, parameters, flat.memory, loss, heads)


def reader_for(engine: Engine, names: InputNames, scales: Scales | None) -> DatasetReader:
    program, first = engine.program, engine.program.ops[0].layer
    reader = DatasetReader(
        inputs=program.widths[0],
        outputs=program.widths[-1],
        dtype=program.dtype,
        loss=program.loss,
        takes_sparse=isinstance(first, Dense),
        ids=first if isinstance(first, Embedding) else None,
        is_finite=engine.is_finite,
        arrange=names.arrange,
        column_map=engine.column_map,
    )
    return reader if scales is None else reader.with_scales(scales)


def refuse_changed_children(program: Program) -> None:
    """A file and an optimizer's state know each array by its place."""
    if not program.calls_python:
        return
    now = {path: layer for path, layer, _ in family_tree([ops[-1].layer for ops in program._ops_by_layer])}
    for path, layer in (*now.items(), *program.layers.items()):
        if now.get(path) is not program.layers.get(path) and (layer.parameters or layer.buffers):
            raise ValueError(
                f"{path}, {layer!r}, has been added, moved or removed since the network was built: create it in its "
                "holder's __init__, or build a new network from these layers"
            )


def refuse_to_train(program: Program) -> None:
    """Unless there is something to train, as it was built."""
    refuse_changed_children(program)
    if all(each.layer.frozen for each in program.parameters):
        raise ValueError("there is nothing to train: every layer with parameters is frozen")


def dense_stack(
    types: Mapping[str, Callable[..., Layer]],
    sizes: Sequence[int],
    activation: str | Layer | Sequence[str | Layer],
    dropout: float,
    init: str | Initializer | None,
) -> list[Layer]:
    if len(sizes) < 2:
        raise ValueError(f"sizes must give the inputs and the outputs at least, not {list(sizes)}")
    check_activation(activation)
    hidden = len(sizes) - 2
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
    return layers
