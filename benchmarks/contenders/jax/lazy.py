"""A table of vectors under lazy Adam, whose step costs the same however many rows the table has."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ...cases import ID_COLUMNS, ID_DEVIATION, Case
from ..bags import Bags
from .layers import weighted_sums
from .optimizers import adam


class Table(NamedTuple):
    rows: Any  # (ids, 3, width): each vector beside its two moments, for one gather and one scatter
    places: Any  # (ids,): scratch, a place in the batch for each of its ids


def initial_table(case: Case, rng: np.random.Generator) -> Table:
    ids, width = case.sizes[0], case.sizes[1] // (ID_COLUMNS if case.feature == "embedding" else 1)
    rows = np.zeros((ids, 3, width), case.dtype)
    rows[:, 0] = ID_DEVIATION * rng.standard_normal((ids, width), case.dtype)
    return Table(rows, np.zeros(ids, np.int32))


def combined(x: Bags, vectors: Any) -> Any:
    """A row's vectors: summed if its ids have values, and otherwise side by side."""
    return vectors.reshape(len(vectors), -1) if x.values is None else weighted_sums(vectors, x.values)


def updated(table: Table, ids: Any, rows: Any, gradients: Any, count: Any) -> Table:
    """`rows` is `table.rows[ids]`, and `gradients` has a vector for each of `ids`, repeats included."""
    ids, own = ids.ravel(), jnp.arange(ids.size, dtype=np.int32)
    rows, gradients = rows.reshape(len(ids), 3, -1), gradients.reshape(len(ids), -1)
    # Whichever repeat writes last gathers the id's gradients. This saves the sort in jnp.unique.
    places = table.places.at[ids].set(own)
    chosen = places[ids]
    summed = jnp.zeros_like(gradients).at[chosen].add(gradients)
    rows = jnp.stack(adam(rows[:, 0], summed, count, rows[:, 1], rows[:, 2]), axis=1)
    return Table(table.rows.at[jnp.where(chosen == own, ids, len(places))].set(rows, mode="drop"), places)
