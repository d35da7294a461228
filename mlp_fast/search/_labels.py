"""From the user's labels to a network's outputs, and back."""

import numbers
import os
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from .. import BinaryCrossEntropy, CrossEntropy, Loss, Network
from ..utils import Array, Inputs, require

SPARE_OUTPUTS = 100  # fewer cost too little to mention


class Labels(NamedTuple):
    classes: Array | None = None  # sorted; None unless each row has one label
    renumbered: bool = False  # if not, the labels are class indices as they stand

    def indices(self, y: Any) -> Any:
        if self.classes is None or not self.renumbered:
            return y
        place = {label: index for index, label in enumerate(self.classes.tolist())}
        return np.array([place[label] for label in as_labels(y).ravel().tolist()], np.intp)

    def check_outputs(self, network: Network) -> None:
        outputs = network.widths[-1]
        if self.classes is not None and self.renumbered and max(outputs, 2) != len(self.classes):
            raise ValueError(f"y has {len(self.classes)} classes, but build's network has {outputs} outputs")

    def weights(self, class_weight: Any) -> Any:
        """A dict by label, as `Network.fit` takes it."""
        if self.classes is None or not self.renumbered or not hasattr(class_weight, "items"):
            return class_weight
        given = dict(class_weight.items())
        weights = [given.pop(label, 1.0) for label in self.classes]
        if given:
            raise ValueError(f"class_weight names {list(given)}, but the classes are {self.classes.tolist()}")
        return weights


def as_labels(values: Any) -> Array:
    """NumPy alone would turn the NaN and the numbers in a list of text into text."""
    array = np.asanyarray(values)
    if np.ma.is_masked(array):
        return np.where(np.ma.getmaskarray(array), np.array(None), array)
    if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
        array = np.asarray(values, object)
    if array.dtype.kind == "O" and all(issubclass(kind, numbers.Real | np.bool_) for kind in {*map(type, array.flat)}):
        return np.array(array.tolist())
    return array


def _is_present(label: Any) -> bool:
    try:
        return label is not None and bool(label == label)
    except TypeError:  # pandas.NA
        return False


def distinct(name: str, values: Array) -> Array:
    """In order, if they have one. A gap is an error."""
    complaint = "is a gap: fill it or drop its row"
    if values.dtype.kind not in "OT":
        require(name, values, values == values, complaint)
        return np.unique(values)
    labels = list(dict.fromkeys(values.flat))
    if not all(map(_is_present, labels)):
        require(name, values, np.vectorize(_is_present)(values), complaint)
    with suppress(TypeError):
        return np.fromiter(sorted(labels), object)
    if len(kinds := {type(label).__name__ for label in labels}) > 1:
        raise TypeError(f"{name} mixes {' and '.join(sorted(kinds))}: give all its values one type")
    return np.fromiter(labels, object)


def _are_indices(y: Array, loss: Loss) -> bool:
    if y.dtype.kind not in "biuf" or y.min() < 0:
        return False
    if isinstance(loss, BinaryCrossEntropy):
        return bool(y.max() <= 1)
    with suppress(ValueError):
        return bool(loss.outputs_for(y))
    return False


def read(targets: dict[str, Any], loss: Loss) -> Labels:
    """Labels that `Network.fit` takes stay as they are, so that the network itself predicts them."""
    arrays = {}
    if isinstance(loss, CrossEntropy | BinaryCrossEntropy):
        with suppress(ValueError):  # ragged, as the check for numbers will say
            arrays = {name: as_labels(y) for name, y in targets.items()}
    if not arrays or not all(y.size and y.ndim and y.shape[1:] in ((), (1,)) for y in arrays.values()):
        return Labels()
    binary = isinstance(loss, BinaryCrossEntropy)
    numeric = all(y.dtype.kind in "biuf" for y in arrays.values())
    categorical = any("categor" in str(getattr(y, "dtype", "")).lower() for y in targets.values())
    if numeric:
        values = np.concatenate([y.ravel() for y in arrays.values()])
        fractions = bool((values[np.isfinite(values)] % 1).any()) or np.isinf(values).any()
        masked = binary and np.isnan(values).any() and not ((values < 0) | (values > 1)).any()
        if masked or (fractions and not categorical):  # probabilities, or a mistake that the loss will name
            return Labels(np.arange(2) if masked else None)
    found = [distinct(name, y) for name, y in arrays.items()]
    alike = numeric or len({each.dtype.kind for each in found}) == 1
    classes = distinct(" with ".join(arrays), np.concatenate(found, dtype=None if alike else object))
    if numeric and not fractions and _are_indices(values, loss):
        if (outputs := int(classes[-1]) + 1) > 2 * len(classes) + SPARE_OUTPUTS:
            warnings.warn(
                f"y is read as class indices, so its {len(classes)} classes get {outputs:,} outputs, which is slow. "
                "Number them 0, 1, 2, ..., or pass them as text.",
                skip_file_prefixes=(os.path.dirname(__file__),),
            )
        return Labels(np.arange(2).astype(classes.dtype) if binary else classes)
    if len(classes) < 2 or (binary and len(classes) > 2):
        need = '"binary_cross_entropy" takes two: use "cross_entropy"' if len(classes) > 2 else "two are needed"
        raise ValueError(f"the classes of y are {np.array2string(classes, threshold=8)}, but {need}")
    return Labels(classes, renumbered=True)


def probabilities(network: Network, classes: Array, x: Inputs) -> Array:
    """A column for each class, in float64."""
    shares = network.predict_proba(x).astype(np.float64)
    if shares.shape[-1] > len(classes):  # class indices, some of which no row has
        shares = shares[..., classes.astype(np.intp)] + np.finfo(np.float64).tiny
    return shares / shares.sum(axis=-1, keepdims=True)
