"""The errors for what cannot be converted."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import mlp_fast

from .. import Layer, reference
from ..program import Op


class Unconvertible(TypeError):
    """A refusal that names its place already."""


@contextmanager
def blame(where: str, cause: str = "") -> Iterator[None]:
    """Turn whatever goes wrong into a refusal that names the innermost place."""
    try:
        yield
    except Unconvertible, MemoryError:
        raise
    except Exception as error:
        raise Unconvertible(f"{where} cannot be converted: {cause}{error}") from error


def indexed(path: str) -> str:
    """Spell "layers.1" as "layers[1]"."""
    return re.sub(r"\.(\d+)\b", r"[\1]", path)


def require_network(given: object, function: str) -> None:
    if isinstance(given, reference.Network):
        return
    fix = ""
    if hasattr(type(given), "network_"):
        fix = ": pass its network_"
    elif hasattr(given, "best_network"):
        fix = ": pass its best_network"
    elif hasattr(type(given), "columns_"):
        fix = ": a tabular estimator cannot be converted, but it can be saved"
    elif type(given).__module__.startswith("sklearn.neural_network"):
        fix = ": convert it with from_sklearn first"
    elif hasattr(given, "state_dict"):
        fix = ": convert it with from_pytorch first"
    elif hasattr(given, "steps") or hasattr(given, "best_estimator_"):
        fix = ": pass the network_ of the MLP inside, or convert the whole with skl2onnx"
    raise TypeError(f"{function} takes a Network, not {type(given).__name__}{fix or ': build or load one first'}")


def _foreign_layers(path: str, layer: Layer) -> Iterator[tuple[str, Layer]]:
    name = type(layer).__name__
    if type(layer) not in (getattr(mlp_fast, name, None), getattr(reference, name, None)):
        yield path, layer
    elif isinstance(layer, reference.Residual):
        for index, child in enumerate(layer.layers):
            yield from _foreign_layers(f"{path}.layers.{index}", child)


def refuse(op: Op, library: str) -> NoReturn:
    # A block that holds a layer of the user's own is one op, but the fault is that layer's.
    path, layer = next(_foreign_layers(op.path, op.layer), (op.path, op.layer))
    raise TypeError(f"{indexed(path)}, {type(layer).__name__}, cannot be converted to {library}")
