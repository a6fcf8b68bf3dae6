"""Kendall and Spearman measures. As in permsc, Kendall takes rank arrays and Spearman takes preference arrays."""

import numpy as np

from .arrays import MISSING, IntArray, Row, Rows, invert_rows, ranks_from_preferences, read_row, read_rows
from .election import Missing, check_missing

_MAX_QUADRATIC_SIZE = 256


def small_kendall_tau(a: Row, b: Row, *, missing: Missing = "ignore") -> int:
    """Count the discordant pairs of the rank arrays `a` and `b`, in O(n log n) time and O(n) memory, for any size.

    A tied pair does not count. A pair with a missing item counts only if `missing="last"`.
    """
    return sum_kendall_tau(read_row(a, "a")[None], read_row(b, "b"), missing=missing)


def sum_kendall_tau(X: Rows, y: Row, *, missing: Missing = "ignore") -> int:
    """Sum the Kendall distances from the rank array `y` to each rank array in `X`."""
    check_missing(missing)
    rows, target = _read_operands(X, y)
    _check_min_rank(rows, target, MISSING, "holds rank {rank}, which is out of range")
    if missing == "last":
        rows, target = (np.where(ranks == MISSING, ranks.max() + 1, ranks) for ranks in (rows, target))
    return sum(_count_discordant_pairs(row, target) for row in rows)


def compute_preferences_kendall_tau(X_prefs: Rows, y_prefs: Row, *, missing: Missing = "ignore") -> int:
    """Sum the Kendall distances from the preference array `y_prefs` to each preference array in `X_prefs`."""
    rows, target = read_rows(X_prefs, "X_prefs"), read_row(y_prefs, "y_prefs")
    size = max(rows.shape[1], len(target))
    return sum_kendall_tau(invert_rows(rows, size), ranks_from_preferences(target, n_items=size), missing=missing)


def spearmanr(a: Row, b: Row, cached_ranks: tuple[Row, Row] | None = None) -> float:
    """Return Spearman's rho of two full preference arrays, or of their rank arrays if `cached_ranks` is given."""
    cached = None if cached_ranks is None else (read_row(cached_ranks[0], "cached_ranks[0]")[None], cached_ranks[1])
    return sum_spearmanr(read_row(a, "a")[None], read_row(b, "b"), cached)


def sum_spearmanr(X: Rows, y: Row, cached_ranks: tuple[Rows, Row] | None = None) -> float:
    """Sum Spearman's rho from the full preference array `y` to each full preference array in `X`."""
    rows, target = _read_operands(*(cached_ranks or (X, y)))
    if cached_ranks is None:
        rows, target = ranks_from_preferences(rows), ranks_from_preferences(target)
    _check_min_rank(rows, target, 0, "leaves an item out, and Spearman's rho needs full rankings")
    size = len(target)
    squares = float(np.square(rows - target, dtype=np.float64).sum())
    return len(rows) - 6 * squares / max(size * (size**2 - 1), 1)


def _read_operands(X: Rows, y: Row) -> tuple[IntArray, IntArray]:
    rows, target = read_rows(X, "X"), read_row(y, "y")
    if rows.shape[1] != len(target):
        raise ValueError(f"the rankings differ in length: {rows.shape[1]} and {len(target)} items")
    return rows, target


def _check_min_rank(rows: IntArray, target: IntArray, min_rank: int, message: str) -> None:
    for name, ranks in (("X", rows), ("y", target[None])):
        if ranks.min() < min_rank:
            raise ValueError(f"row {ranks.min(axis=1).argmin()} of {name} {message.format(rank=ranks.min())}")


def _count_discordant_pairs(a: IntArray, b: IntArray) -> int:
    shared = (a != MISSING) & (b != MISSING)
    a, b = a[shared], b[shared]
    if len(a) <= _MAX_QUADRATIC_SIZE:
        return int(np.count_nonzero((a[:, None] < a) & (b[:, None] > b)))
    return _count_inversions(b[np.lexsort((b, a))].argsort(kind="stable"))


def _count_inversions(permutation: IntArray) -> int:
    """Count inversions by bottom-up merge sort (Knight, 1966), with one array operation per level: O(n log n).

    A merge moves each value of the right run forward by the number of larger values in the left run.
    """
    size = 1 << (len(permutation) - 1).bit_length()
    keys = 2 * np.concatenate([permutation, np.arange(len(permutation), size)])  # the low bit marks the right run
    inversions, run_length = 0, 1
    while run_length < size:
        pairs = keys.reshape(-1, 2 * run_length)
        pairs[:, run_length:] |= 1
        pairs.sort(axis=1, kind="stable")
        initial_index_sum = len(pairs) * int(np.arange(run_length, 2 * run_length).sum())
        inversions += initial_index_sum - int((pairs & 1).sum(axis=0) @ np.arange(2 * run_length))
        keys &= ~1
        run_length *= 2
    return inversions
