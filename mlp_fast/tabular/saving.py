"""A tabular estimator in the file format of docs/saving.md."""

import os
from typing import Any

import numpy as np

from .. import archive, storage
from ..checks import Array
from ..compiled_network import Network
from .categories import Categories
from .encoding import Encoder

_ENCODER_ARRAYS = ("used", "centres", "scales", "gappy")


def _kind(estimator_type: type) -> str:
    return "TabularClassifier" if hasattr(estimator_type, "predict_proba") else "TabularRegressor"


def _within(tensors: dict[str, Array], prefix: str) -> dict[str, Array]:
    return {name.removeprefix(prefix): array for name, array in tensors.items() if name.startswith(prefix)}


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    encoder, parameters = estimator._encoder, estimator.get_params()
    if isinstance(parameters["random_state"], np.random.RandomState):
        parameters["random_state"] = None
    if isinstance(parameters.get("class_weight"), dict):  # JSON would turn its keys into text
        parameters["class_weight"] = list(parameters["class_weight"].items())
    tensors = {f"encoder.{name}": getattr(encoder, name) for name in _ENCODER_ARRAYS}
    tensors |= {f"categories.{index}": each.statistics for index, each in encoder.categories.items()}
    tensors |= {f"output.{name}": array for name, array in estimator._arrays.items()}
    description = {
        "kind": _kind(type(estimator)),
        "parameters": parameters,
        "names": encoder.names,
        "kinds": encoder.kinds,
        "categories": [[index, each.levels, each.flags] for index, each in encoder.categories.items()],
        "networks": [],
    }
    if (classes := getattr(estimator, "classes_", None)) is not None:
        plain = classes.view(np.int64) if classes.dtype.kind in "mM" else classes
        description["classes"] = [
            (plain.astype(str) if classes.dtype.kind == "S" else plain).tolist(),
            classes.dtype.str,
        ]
    for index, network in enumerate(estimator.networks_):
        described, arrays = storage.flatten(network._contents())
        description["networks"].append(described)
        tensors |= {f"networks.{index}.{name}": array for name, array in arrays.items()}
    archive.write(path, description, {name: np.ascontiguousarray(array) for name, array in tensors.items()})


def load(estimator_type: type, path: str | os.PathLike[str]) -> Any:
    with storage.opened(path, _kind(estimator_type)) as (description, tensors):
        parameters = description["parameters"]
        if isinstance(parameters.get("class_weight"), list):
            parameters["class_weight"] = dict(parameters["class_weight"])
        categories = {
            index: Categories(levels, flags, tensors[f"categories.{index}"])
            for index, levels, flags in description["categories"]
        }
        encoder = Encoder(description["names"], description["kinds"], categories)
        vars(encoder).update({name: tensors[f"encoder.{name}"] for name in _ENCODER_ARRAYS})
        networks = [Network.__new__(Network) for _ in description["networks"]]
        for index, described in enumerate(description["networks"]):
            contents = storage.rebuild(described, _within(tensors, f"networks.{index}."), Network._layer_types)
            networks[index]._restore(contents)
        fitted: dict[str, Any] = {"_arrays": _within(tensors, "output.")}
        if "classes" in description:
            fitted["classes_"] = np.array(*description["classes"])
        estimator = estimator_type(**parameters)
        estimator._adopt(encoder, networks, fitted)
        return estimator
