"""A tabular estimator in the file format of docs/saving.md."""

import os
from typing import Any

import numpy as np

from ..utils import open_model, save_model
from . import _labels
from ._encoding import Encoder


def _kind(estimator_type: type) -> str:
    return "TabularClassifier" if hasattr(estimator_type, "predict_proba") else "TabularRegressor"


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    parameters = estimator.get_params(deep=False)
    if isinstance(parameters["random_state"], np.random.RandomState):
        parameters["random_state"] = None
    if not isinstance(parameters["cv"], int | np.integer):  # a splitter is code, and splits are of one table
        parameters["cv"] = None
    if isinstance(weights := parameters.get("class_weight"), dict):  # JSON would turn its keys into text
        parameters["class_weight"] = [[_labels.to_plain(label), weight] for label, weight in weights.items()]
    description, tensors = estimator._encoder.flatten()
    description |= {"kind": _kind(type(estimator)), "parameters": parameters}
    tensors |= {f"output.{name}": array for name, array in estimator._arrays.items()}
    if (classes := getattr(estimator, "classes_", None)) is not None:
        plain = classes.view(np.int64) if classes.dtype.kind in "mM" else classes
        dtype = "T" if classes.dtype.kind == "T" else classes.dtype.str
        description["classes"] = [list(map(_labels.to_plain, plain.tolist())), dtype]
    save_model(path, description, tensors, estimator.networks_)


def load(estimator_type: type, path: str | os.PathLike[str]) -> Any:
    with open_model(path, _kind(estimator_type)) as (description, tensors, networks):
        parameters = description["parameters"]
        if isinstance(weights := parameters.get("class_weight"), list):
            parameters["class_weight"] = {_labels.from_plain(label): weight for label, weight in weights}
        encoder = Encoder.rebuild(description, tensors)
        output = {name.removeprefix("output."): each for name, each in tensors.items() if name.startswith("output.")}
        fitted: dict[str, Any] = {"_arrays": output}
        if "classes" in description:
            plain, dtype = description["classes"]
            fitted["classes_"] = np.fromiter(map(_labels.from_plain, plain), object).astype(dtype)
        estimator = estimator_type(**parameters)
        estimator._adopt(encoder, networks, fitted)
        return estimator
