"""Validation and conversion of preference arrays and rank arrays."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

IntArray: TypeAlias = NDArray[np.int64]
FloatArray: TypeAlias = NDArray[np.float64]
Row: TypeAlias = Sequence[int] | NDArray[Any]
Rows: TypeAlias = Sequence[Row] | NDArray[Any]

MISSING = -1
_MAX_EXACT_INTEGER = 2**53


def ranks_from_preferences(preferences: Row | Rows, *, n_items: int | None = None) -> IntArray:
    """Convert one or more rows of items, best first, to the rank of each item. An unlisted item gets -1."""
    return _invert_input(preferences, n_items, "item")


def preferences_from_ranks(preferences: Row | Rows) -> IntArray:
    """Convert one or more rows of ranks (named `preferences`, as in permsc) to items. An unused rank gets -1."""
    return _invert_input(preferences, None, "rank")


def sample_random_preferences(m: int, n: int, *, seed: "int | np.random.Generator | None" = None) -> IntArray:
    """Draw `m` uniformly random orders of `n` items. If `seed` is None, use NumPy's global random state."""
    m, n = _read_count("m", m), _read_count("n", n)
    shuffle = np.random.permutation if seed is None else np.random.default_rng(seed).permutation
    return np.array([shuffle(n) for _ in range(m)], dtype=np.int64)


def _read_count(name: str, count: object) -> int:
    if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1:
        raise ValueError(f"{name} must be a positive integer, not {count!r}")
    return int(count)


def read_integers(values: Row | Rows) -> IntArray:
    """Read one row or many as an integer array, padding short rows with -1. May share memory with `values`."""
    try:
        array = np.asarray(values)
    except ValueError:  # rows of unequal length
        return _pad_rows(values)
    if array.ndim not in (1, 2):
        actual = f"an array of {array.ndim} dimensions" if array.ndim else type(values).__name__
        raise ValueError(f"expected a row of integers or a list of such rows, not {actual}")
    if array.dtype.kind == "i":
        return array.astype(np.int64, copy=False)
    if array.ndim == 1 and not (array.size and _is_row(array[0])):
        return _read_row(values, 0)
    return _pad_rows(values)


def read_row(values: Row, name: str) -> IntArray:
    row = read_integers(values)
    if row.ndim != 1:
        raise ValueError(f"{name} must be one row, not an array of shape {row.shape}")
    return row


def read_rows(values: Rows, name: str) -> IntArray:
    rows = read_integers(values)
    if not rows.size:
        raise ValueError(f"the election is empty: {name} has no row with an item in it")
    if rows.ndim != 2:
        raise ValueError(f"{name} must hold one row for each voter; put a single row inside a list")
    return rows


def count_items(rows: IntArray, n_items: int | None) -> int:
    return int(rows.shape[-1]) if n_items is None else _read_count("n_items", n_items)


def invert_rows(rows: IntArray, size: int, kind: str = "item") -> IntArray:
    """Validate `rows`, and return the index of each value from 0 to `size - 1` in each row, or -1 if absent."""
    lowest, highest = get_min_max(rows) if rows.size else (0, MISSING)
    if lowest < MISSING or highest >= size:
        raise _build_row_error(rows, size, kind)
    indices = np.empty((len(rows), size + 1), dtype=np.int32)  # the -1 entries index the extra column
    indices.fill(MISSING)
    indices.put(rows + np.arange(0, indices.size, size + 1)[:, None], np.arange(rows.shape[1], dtype=np.int32))
    indices[:, size] = MISSING
    if np.count_nonzero(indices >= 0) != np.count_nonzero(rows >= 0):
        raise _build_row_error(rows, size, kind)
    return indices[:, :size].astype(np.int64)


def get_min_max(values: NDArray[Any]) -> tuple[Any, Any]:
    """Return the minimum and maximum. On a small array this is five times faster than `min` and `max`."""
    return values.item(values.argmin()), values.item(values.argmax())


def _invert_input(values: Row | Rows, n_items: int | None, kind: str) -> IntArray:
    rows = read_integers(values)
    inverse = invert_rows(np.atleast_2d(rows), count_items(rows, n_items), kind)
    return inverse if rows.ndim == 2 else inverse.ravel()


def _is_row(value: object) -> bool:
    return value.ndim > 0 if isinstance(value, np.ndarray) else isinstance(value, list | tuple | range)


def _pad_rows(values: Any) -> IntArray:
    rows = [_read_row(row, row_index) for row_index, row in enumerate(values)]
    padded = np.full((len(rows), max(map(len, rows), default=0)), MISSING, dtype=np.int64)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return padded


def _read_row(row: Any, row_index: int) -> IntArray:
    if not _is_row(row):
        raise ValueError(f"row {row_index} is {row!r}, not a list of integers")
    values = row.tolist() if isinstance(row, np.ndarray) else row
    for value in values:
        is_number = type(value) is int or (isinstance(value, Real) and not isinstance(value, bool))
        if not is_number or value % 1:
            hint = "; fuse() merges lists of any ids" if isinstance(value, str) else ""
            raise ValueError(f"row {row_index} holds {value!r}, which is not an integer{hint}")
        if abs(value) > _MAX_EXACT_INTEGER:
            raise ValueError(f"row {row_index} holds {value!r}, which is out of range")
    return np.array(values, dtype=np.int64)


def _build_row_error(rows: IntArray, size: int, kind: str) -> ValueError:
    """Build the error for the first out-of-range value or, if there is none, the first repeated value."""
    out_of_range = np.argwhere((rows < MISSING) | (rows >= size))
    if len(out_of_range):
        row_index, value = out_of_range[0, 0], rows[tuple(out_of_range[0])]
        message = f"row {row_index} holds {kind} {value}, which is out of range: {kind}s run from 0 to {size - 1}"
        if rows.max() == size and not (rows == 0).any():
            message += f". The {kind}s look 1-based; subtract 1 from each"
        elif value > 0 and kind == "item":
            message += ". If there are more items than the widest row holds, pass n_items="
        return ValueError(message)
    ordered = np.sort(rows, axis=1)
    row_index, column = np.argwhere((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != MISSING))[0]
    return ValueError(f"row {row_index} repeats {kind} {ordered[row_index, column]}")
