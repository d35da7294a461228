"""A tabular estimator in the file format of docs/saving.md."""

import os
from typing import Any

import numpy as np

from .. import archive, storage
from ..checks import Array
from ..compiled_network import Network
from . import labels
from .encoding import Encoder


def _kind(estimator_type: type) -> str:
    return "TabularClassifier" if hasattr(estimator_type, "predict_proba") else "TabularRegressor"


def _within(tensors: dict[str, Array], prefix: str) -> dict[str, Array]:
    return {name.removeprefix(prefix): array for name, array in tensors.items() if name.startswith(prefix)}


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    parameters = estimator.get_params(deep=False)
    if isinstance(parameters["random_state"], np.random.RandomState):
        parameters["random_state"] = None
    if not isinstance(parameters["cv"], int | np.integer):  # a splitter is code, and splits are of one table
        parameters["cv"] = None
    if isinstance(weights := parameters.get("class_weight"), dict):  # JSON would turn its keys into text
        parameters["class_weight"] = [[labels.to_plain(label), weight] for label, weight in weights.items()]
    description, tensors = estimator._encoder.flatten()
    description |= {"kind": _kind(type(estimator)), "parameters": parameters, "networks": []}
    tensors |= {f"output.{name}": array for name, array in estimator._arrays.items()}
    if (classes := getattr(estimator, "classes_", None)) is not None:
        plain = classes.view(np.int64) if classes.dtype.kind in "mM" else classes
        dtype = "T" if classes.dtype.kind == "T" else classes.dtype.str
        description["classes"] = [list(map(labels.to_plain, plain.tolist())), dtype]
    for index, network in enumerate(estimator.networks_):
        described, arrays = storage.flatten(network._contents())
        description["networks"].append(described)
        tensors |= {f"networks.{index}.{name}": array for name, array in arrays.items()}
    archive.write(path, description, {name: np.ascontiguousarray(array) for name, array in tensors.items()})


def load(estimator_type: type, path: str | os.PathLike[str]) -> Any:
    with storage.opened(path, _kind(estimator_type)) as (description, tensors):
        parameters = description["parameters"]
        if isinstance(weights := parameters.get("class_weight"), list):
            parameters["class_weight"] = {labels.from_plain(label): weight for label, weight in weights}
        encoder = Encoder.rebuild(description, tensors)
        networks = [Network.__new__(Network) for _ in description["networks"]]
        for index, described in enumerate(description["networks"]):
            contents = storage.rebuild(described, _within(tensors, f"networks.{index}."), Network._layer_types)
            networks[index]._restore(contents)
        fitted: dict[str, Any] = {"_arrays": _within(tensors, "output.")}
        if "classes" in description:
            plain, dtype = description["classes"]
            fitted["classes_"] = np.fromiter(map(labels.from_plain, plain), object).astype(dtype)
        estimator = estimator_type(**parameters)
        estimator._adopt(encoder, networks, fitted)
        return estimator
