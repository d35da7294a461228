"""The labels of classes: reading them, and keeping them in a file."""

import datetime
import decimal
import uuid
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ..utils import Array, as_finite, require
from ._reading import levels
from ._reading.frames import Cells, as_array


def _distinct(name: str, y: Any) -> tuple[Array, Array]:
    given = as_array(y)
    given = given if given.ndim == 1 else column_or_1d(given, warn=True)
    require(name, given, ~pd.isna(given), "is a gap (NaN): drop its row")
    if isinstance(y, list | tuple):
        given = np.asarray(y).ravel()
    if given.dtype.kind == "f":
        check_classification_targets(as_finite(name, given, np.float64))
    try:
        if given.dtype.kind != "O":
            return np.unique(given, return_inverse=True)
        values, index = Cells.of(given).distinct()
        classes, places = np.unique(np.fromiter(values, object), return_inverse=True)
    except TypeError as error:
        raise ValueError(f"Unknown label type: {name} mixes labels that cannot be sorted: {error}") from None
    return classes, places[index]


def read(y: Any) -> tuple[Array, Array]:
    """The classes, and each row's index among them. Labels that differ by spaces alone are one class."""
    classes, index = _distinct("y", y)
    if not all(isinstance(label, str) for label in classes):
        return classes, index
    spellings = [levels.spelling_of(label) for label in classes.tolist()]
    if None in spellings:
        raise ValueError(f"y[{np.argmax(index == spellings.index(None))}] is blank, which is a gap: drop its row")
    words = {spelling.casefold(): spelling for spelling in spellings if spelling}
    for spelling in spellings if "categor" not in str(getattr(y, "dtype", "")).lower() else ():
        if spelling and len(spelling) > 2 and (other := words[spelling.casefold()]) != spelling:
            raise ValueError(
                f"y has both {spelling!r} and {other!r}: spell them alike, or give y a categorical dtype if they differ"
            )
    commonest = {spellings[place]: place for place in np.argsort(np.bincount(index), kind="stable")}
    kept, merged = np.unique([commonest[spelling] for spelling in spellings], return_inverse=True)
    return classes[kept], merged[index]


def find(name: str, y: Any, classes: Array) -> Array:
    """Each row's index among the classes, or -1."""
    labels, index = _distinct(name, y)
    known = levels.Levels([levels.name_of(label) for label in classes])
    return np.array([known.code(label) for label in labels], np.intp)[index]


# The labels that JSON lacks: their type, the arguments that are kept, and what rebuilds one from those.
_TYPES: dict[str, tuple[type, Any, Any]] = {
    "interval": (pd.Interval, lambda label: [label.left, label.right, label.closed], pd.Interval),
    "period": (pd.Period, lambda label: [str(label), label.freqstr], pd.Period),
    "timestamp": (pd.Timestamp, lambda label: [label.isoformat()], pd.Timestamp),
    "datetime": (datetime.datetime, lambda label: [label.isoformat()], datetime.datetime.fromisoformat),
    "date": (datetime.date, lambda label: [label.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda label: [label.isoformat()], datetime.time.fromisoformat),
    "duration": (datetime.timedelta, lambda label: [str(pd.Timedelta(label))], pd.Timedelta),
    "decimal": (decimal.Decimal, lambda label: [str(label)], decimal.Decimal),
    "uuid": (uuid.UUID, lambda label: [str(label)], uuid.UUID),
    "bytes": (bytes, lambda label: [label.hex()], bytes.fromhex),
    "tuple": (tuple, list, lambda *parts: parts),
}


def to_plain(label: Any) -> Any:
    for name, (kind, arguments, _) in _TYPES.items():
        if isinstance(label, kind):
            return {"type": name, "arguments": list(map(to_plain, arguments(label)))}
    return label


def from_plain(plain: Any) -> Any:
    return _TYPES[plain["type"]][2](*map(from_plain, plain["arguments"])) if isinstance(plain, dict) else plain
