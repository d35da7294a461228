"""A file holds only the arguments of a user's own class. Before one is written, they must prove to be enough."""

from collections.abc import Callable

import numpy as np

from .._data.arrays import Array

type Forward = Callable[[Array], Array]

ADVICE = (
    "Each class of your own must be rebuilt by its named arguments, kept as attributes, with all else that it has "
    "learned or drawn in parameters or buffers. pickle has no such limit"
)


def require_same_scores(original: Forward, load: Callable[[], Forward], x: Array) -> None:
    with np.errstate(all="ignore"):
        expected = original(x).copy()
        try:
            scores = load()(x)
        except Exception as error:  # of the user's constructor, perhaps
            raise TypeError(f"this network's file would not load: {error!r}. {ADVICE}") from error
        repeatable, margin = np.array_equal(original(x), expected), 1e-4 * np.abs(expected).max()
        if repeatable and not (scores.shape == expected.shape and np.allclose(scores, expected, 0, margin)):
            raise TypeError(f"this network's file would predict something else. {ADVICE}")
