"""The file of a model that is made of networks and arrays of its own."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .._data.arrays import Array
from .._storage import archive, networks
from .compiled import Network


def save_model(
    path: str | os.PathLike[str], description: dict[str, Any], tensors: dict[str, Array], members: Sequence[Network]
) -> None:
    """Write networks, a description and arrays to one safetensors file, atomically.

    Parameters
    ----------
    path : str or path-like
        As for `Network.save`.
    description : dict
        Plain data that JSON can hold, with the model's "kind".
    tensors : dict of str to ndarray
        Its other arrays.
    members : sequence of Network
        Of built-in parts.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> from mlp_fast import utils
    >>> utils.save_model("model", {"kind": "pair"}, {}, [nn.Network.from_sizes([2, 1])] * 2)
    """
    flattened = [networks.flatten(member._contents()) for member in members]
    for index, (_, arrays) in enumerate(flattened):
        tensors = tensors | {f"networks.{index}.{name}": array for name, array in arrays.items()}
    archive.write(path, description | {"networks": [described for described, _ in flattened]}, tensors)


@contextmanager
def open_model(
    path: str | os.PathLike[str], kind: str
) -> Iterator[tuple[dict[str, Any], dict[str, Array], list[Network]]]:
    """Read what `save_model` wrote, in today's format. Errors inside the block are blamed on the file.

    Parameters
    ----------
    path : str or path-like
        The file.
    kind : str
        What it must hold.

    Yields
    ------
    (dict, dict of str to ndarray, list of Network)
        The description, the tensors and the networks.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> from mlp_fast import utils
    >>> utils.save_model("model", {"kind": "pair"}, {}, [nn.Network.from_sizes([2, 1])] * 2)
    >>> with utils.open_model("model", "pair") as (description, tensors, networks):
    ...     len(networks)
    2
    """
    with networks.opened(path, kind) as (description, tensors):
        members = [
            Network._from_stored(described, networks.take_all(tensors, f"networks.{index}."))
            for index, described in enumerate(description["networks"])
        ]
        yield description, tensors, members
