"""The gate that all arrays pass. Errors name the argument and the place."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray


class SparseMatrix(Protocol):
    """SciPy's, in any format."""

    def tocsr(self) -> Any: ...


class Frame(Protocol):
    """A pandas, Polars or Arrow table."""

    @property
    def columns(self) -> Any: ...


type Array = NDArray[Any]
type Inputs = ArrayLike | SparseMatrix | Frame
type Rows = Any  # a 2-D array, or a SciPy CSR matrix, whose library has no types

BLOCK_VALUES = 1 << 18


def is_sparse(value: object) -> bool:
    # Whoever holds a sparse matrix has imported SciPy, which we would rather not wait for.
    """Tell whether something is a SciPy sparse matrix, without importing SciPy.

    Parameters
    ----------
    value : object
        Anything.

    Returns
    -------
    bool
        Whether it is.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.is_sparse([[0, 1]])
    False
    """
    module = None if type(value) is np.ndarray else sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(value)


def as_numeric(name: str, value: object) -> Array:
    """Make an array of real numbers, or raise an error that names the first value that is none.

    Parameters
    ----------
    name : str
        What errors call it.
    value : array-like or frame
        Of any shape.

    Returns
    -------
    ndarray
        Of booleans, integers or floats. One that already is that is not copied.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.as_numeric("x", [1, None])
    Traceback (most recent call last):
    ValueError: x[1] is None, which is not a number; encode text and fill gaps first
    """
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    if is_sparse(value):
        raise TypeError(f"{name} cannot be sparse: call .toarray() on it")
    if isinstance(value, np.ndarray) and hasattr(value, "mask") and np.any(value.mask):
        refuse(name, np.asarray(value), np.asarray(value.mask), "is masked; fill it or drop its row")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a table with rows of one length: {error}") from None
    if array.dtype.kind == "O" and array.ndim:
        kinds = {kind for kind in set(map(type, array.flat)) if not _is_real(kind)}
        if kinds:
            wrong = np.array([type(item) in kinds for item in array.flat]).reshape(array.shape)
            refuse(name, array, wrong, "is not a number; encode text and fill gaps first")
        return array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        found = type(value).__name__ if array.ndim == 0 else f"values of dtype {array.dtype}"
        raise TypeError(f"{name} must hold real numbers, not {found}")
    return array


def _is_real(kind: type) -> bool:
    return hasattr(kind, "__float__") and not issubclass(
        kind, np.flexible | np.complexfloating | np.datetime64 | np.timedelta64
    )


def refuse(name: str, values: Array, wrong: Array, complaint: str, first_row: int = 0) -> NoReturn:
    """Raise for the first wrong value."""
    place = np.unravel_index(np.argmax(wrong), wrong.shape)
    where = ", ".join(str(index + (first_row if axis == 0 else 0)) for axis, index in enumerate(place))
    value = values[place]
    shown = repr(value) if isinstance(value, str) else str(value)
    raise ValueError(f"{name}[{where}] is {shown}, which {complaint}")


def require(name: str, values: Array, right: Array, complaint: str) -> None:
    """Raise a ValueError that names the first wrong value, if there is one.

    Parameters
    ----------
    name : str
        What errors call it.
    values : ndarray
        Of any shape.
    right : ndarray of bool
        Of the same shape.
    complaint : str
        What is said of a wrong value.

    Examples
    --------
    >>> import numpy as np
    >>> from mlp_fast import utils
    >>> y = np.array([1, -2])
    >>> utils.require("y", y, y > 0, "is not positive")
    Traceback (most recent call last):
    ValueError: y[1] is -2, which is not positive
    """
    if not right.all():
        refuse(name, values, ~right, complaint)


def column_positions(name: str, present: Sequence[str | int], wanted: Sequence[str | int]) -> list[int]:
    """Find the columns that training had, or raise an error that names those missing.

    Parameters
    ----------
    name : str
        What errors call it.
    present, wanted : sequence of str or int
        A frame's columns, and those of training.

    Returns
    -------
    list of int
        Where the frame has each wanted one.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.column_positions("x", ["a", "b", "c"], ["c", "a"])
    [2, 0]
    """
    place = {column: index for index, column in enumerate(present)}
    if missing := [column for column in wanted if column not in place]:
        raise ValueError(f"{name} lacks columns that training had: {', '.join(map(repr, missing))}")
    return [place[column] for column in wanted]


def check_same_order(arguments: Mapping[str, Any]) -> None:
    """Refuse pandas objects whose indexes say that their rows are in different orders.

    Parameters
    ----------
    arguments : dict of str to object
        By the names that errors call them. Whatever is not from pandas passes.

    Examples
    --------
    >>> import pandas as pd
    >>> from mlp_fast import utils
    >>> y = pd.Series([1, 2])
    >>> utils.check_same_order({"x": y.to_frame(), "y": y})
    """
    indexes = [(name, value.index) for name, value in arguments.items() if hasattr(value, "iloc")]
    for (one, first), (other, index) in pairwise(indexes):
        if len(first) == len(index) and not first.equals(index) and first.isin(index).all() and index.isin(first).all():
            raise ValueError(
                f"the indexes of {one} and {other} hold the same labels in another order. Match them by label with "
                f"{other}.loc[{one}.index], or by position with {other}.to_numpy()"
            )


def as_rows(name: str, value: object, width: int | None) -> tuple[Rows, bool]:
    """Give an array one sample to a row, and check its width.

    Parameters
    ----------
    name : str
        What errors call it.
    value : array-like, frame or sparse matrix
        A 1-D one is a lone sample, unless `width` is 1.
    width : int or None
        The columns that it must have.

    Returns
    -------
    rows : ndarray or sparse matrix of shape (rows, width)
        Not copied if it can be helped.
    lone : bool
        Whether it was a lone sample.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.as_rows("x", [1, 2], 2)
    (array([[1, 2]]), True)
    """
    rows: Rows = value if is_sparse(value) else as_numeric(name, value)
    lone = rows.ndim == 1 and width != 1
    if rows.ndim == 1:
        rows = rows.reshape((1, rows.shape[0]) if lone else (rows.shape[0], 1))
    if rows.ndim != 2:
        raise ValueError(f"{name} must have one sample to a row, but its shape is {rows.shape}")
    if width is not None and rows.shape[1] != width:
        raise ValueError(f"{name} has {rows.shape[1]} columns (features), but {width} are expected")
    return rows, lone


def as_contiguous(values: Array, dtype: DTypeLike) -> Array:
    """Give an array a dtype and C order. Overflow gives infinity.

    Parameters
    ----------
    values : ndarray
        Of any shape.
    dtype : dtype
        The one wanted.

    Returns
    -------
    ndarray
        Copied only if need be.

    Examples
    --------
    >>> import numpy as np
    >>> from mlp_fast import utils
    >>> utils.as_contiguous(np.eye(2).T, "float32").flags.c_contiguous
    True
    """
    if values.dtype == dtype and values.flags.c_contiguous and values.flags.aligned:
        return values
    with np.errstate(over="ignore"):
        return values.astype(dtype, order="C")


def as_finite(name: str, values: Array, dtype: DTypeLike, first_row: int = 0) -> Array:
    """Do as `as_contiguous`, and raise an error that names the first value that is then not finite.

    Parameters
    ----------
    name : str
        What errors call it.
    values : ndarray
        With one axis at least.
    dtype : dtype
        The one wanted.
    first_row : int, default 0
        What errors call the first row, if these are part of more.

    Returns
    -------
    ndarray
        Copied only if need be.

    Examples
    --------
    >>> import numpy as np
    >>> from mlp_fast import utils
    >>> utils.as_finite("x", np.array([1, 2]), "float32")
    array([1., 2.], dtype=float32)
    """
    clean = as_contiguous(values, dtype)
    if clean.size <= BLOCK_VALUES and np.isfinite(clean).all():  # a short fit would notice the loop
        return clean
    for start, stop in row_blocks(len(clean), clean.size // max(len(clean), 1)):
        right = np.isfinite(clean[start:stop])
        if not right.all():
            refuse(name, values[start:stop], ~right, _not_finite(dtype), first_row + start)
    return clean


def _not_finite(dtype: DTypeLike) -> str:
    return f"is not a finite {np.dtype(dtype)} (NaN, infinity or too large)"


def row_blocks(rows: int, width: int) -> Iterator[tuple[int, int]]:
    """Cut rows into runs of bounded size, which suit the kernels.

    Parameters
    ----------
    rows, width : int
        The shape of a matrix.

    Returns
    -------
    iterator of (int, int)
        Each run's start and stop.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> list(utils.row_blocks(100, 4096))
    [(0, 64), (64, 100)]
    """
    length = 64 * max(1, BLOCK_VALUES // (64 * max(width, 1)))
    return ((start, min(start + length, rows)) for start in range(0, rows, length))


def as_csr(name: str, matrix: Rows, dtype: DTypeLike) -> Rows:
    """Make a valid, finite CSR matrix with sorted columns. The caller's is never changed.

    Parameters
    ----------
    name : str
        What errors call it.
    matrix : sparse matrix
        In any format.
    dtype : dtype
        The one wanted.

    Returns
    -------
    sparse matrix
        Copied only if need be.

    Examples
    --------
    >>> from scipy import sparse
    >>> from mlp_fast import utils
    >>> utils.as_csr("x", sparse.eye_array(3), "float32").format
    'csr'
    """
    from scipy.sparse import csr_array

    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not values of dtype {matrix.dtype}")
    try:
        if matrix.format in ("csr", "csc"):
            _check_compressed(matrix)
        else:
            matrix = matrix.tocoo(copy=True).copy()  # the constructor checks the indices
        rows = matrix.tocsr()
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}") from None
    if rows.dtype != dtype or not rows.has_canonical_format:
        rows = csr_array((as_contiguous(rows.data, dtype), rows.indices, rows.indptr), shape=rows.shape, copy=True)
        rows.sum_duplicates()
    right = np.isfinite(rows.data)
    if not right.all():
        entry = np.argmin(right)
        row = np.searchsorted(rows.indptr, entry, side="right") - 1
        raise ValueError(f"{name}[{row}, {rows.indices[entry]}] is {rows.data[entry]}, which {_not_finite(dtype)}")
    return rows


def _check_compressed(matrix: Any) -> None:
    # SciPy's check_format would do, but it edits the matrix, which another thread may be reading.
    lines, length = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
    starts, indices = matrix.indptr, matrix.indices
    if len(starts) != lines + 1 or starts[0] != 0 or (starts[1:] < starts[:-1]).any():
        raise ValueError("indptr must rise from 0")
    if starts[-1] > min(len(indices), len(matrix.data)):
        raise ValueError("indptr points past the data")
    if len(indices) and not 0 <= indices.min() <= indices.max() < length:
        raise ValueError(f"indices must lie in 0..{length - 1}")
