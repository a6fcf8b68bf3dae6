"""A validated election, and its pairwise counts."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .arrays import MISSING, FloatArray, IntArray, Rows, count_items, get_min_max, invert_rows, read_rows

Missing: TypeAlias = Literal["last", "ignore"]
Weights: TypeAlias = Sequence[float] | NDArray[Any]

MAX_KEMENY_ITEMS = 2000
"""The maximum item count of the Kemeny aggregator and refiner, which both store a matrix of all pairs."""

_PAIRS_PER_CHUNK = 1 << 25
_MAX_DOT_PAIRS = 8192
_MAX_UINT8 = 255
_MAX_WEIGHT = 1e100
_MAX_INTEGER_WEIGHT_SUM = 2**32  # keeps the sum over all pairs exact in float64


class Election:
    """Validated votes. `ranks` has one row per voter with a non-zero weight, and -1 for a missing item."""

    def __init__(
        self, preferences: Rows, weights: Weights | None, n_items: int | None, missing: Missing, pairwise: bool = False
    ) -> None:
        """Validate the arguments of `aggregate`. With `pairwise`, reject more than `MAX_KEMENY_ITEMS` items."""
        check_missing(missing)
        rows = read_rows(preferences, "preferences")
        size = count_items(rows, n_items)
        if pairwise and size > MAX_KEMENY_ITEMS:
            hint = "use BordaRankAggregator or RRFRankAggregator"
            raise ValueError(f"Kemeny accepts at most {MAX_KEMENY_ITEMS} items, and this election has {size}; {hint}")
        self.missing = missing
        self.is_complete = size == rows.shape[1] and _are_permutations(rows)  # every voter ranks every item
        ranks = rows.argsort() if self.is_complete else invert_rows(rows, size)  # a -1 inside a row skips a rank
        self.weights: FloatArray | None
        self.ranks, self.weights = (ranks, None) if weights is None else _apply_weights(ranks, weights)
        if not self.is_complete and self.ranks.item(self.ranks.argmax()) == MISSING:
            raise ValueError("the election is empty: no row with a non-zero weight has an item")

    def count_pairwise_wins(self) -> FloatArray:
        """Return a matrix whose [a, b] is the weight of the voters who rank a before b, in O(voters * items^2)."""
        voter_count, size = self.ranks.shape
        winner = loser = self.ranks.astype(np.int16)
        if not self.is_complete:
            winner = loser & 0x7FFF  # maps -1 to the worst rank
            if self.missing == "last":
                loser = winner
        chunk_size = _PAIRS_PER_CHUNK // size**2 + 1
        if voter_count <= chunk_size:
            return _count_wins(winner, loser, self.weights)
        wins = np.zeros((size, size))
        for start in range(0, voter_count, chunk_size):
            chunk = slice(start, start + chunk_size)
            wins += _count_wins(winner[chunk], loser[chunk], None if self.weights is None else self.weights[chunk])
        return wins

    def compute_margin_step(self) -> float:
        """Return a common divisor of all pairwise margins, or 0 if the weights are not integers."""
        if self.weights is None:
            divisor, voter_count = 1, len(self.ranks)
        elif self.weights.sum() < _MAX_INTEGER_WEIGHT_SUM and not (self.weights % 1).any():
            divisor = int(np.gcd.reduce(self.weights.astype(np.int64)))
            voter_count = int(self.weights.sum()) // divisor
        else:
            return 0
        return 2 * divisor if self.is_complete and voter_count % 2 == 0 else divisor

    def sort_by_score(self, scores: FloatArray) -> IntArray:
        """Sort the items by descending score, then by id. Unranked items come last, as `missing="last"` implies."""
        if self.missing == "ignore" and not self.is_complete:
            scores = np.where(self.get_unranked_mask(), -np.inf, scores)
        return (-scores).argsort(kind="stable")

    def get_unranked_mask(self) -> NDArray[np.bool_]:
        return np.asarray(self.ranks.max(axis=0) == MISSING)


def check_missing(missing: object) -> None:
    if missing not in ("last", "ignore"):
        raise ValueError(f"missing must be 'last' or 'ignore', not {missing!r}")


def _are_permutations(rows: IntArray) -> bool:
    if rows.item(rows.argmin()) != 0:  # faster than `min`, as in `get_min_max`
        return False
    ordered = rows.copy()
    ordered.sort()
    return ordered.tobytes() == np.arange(rows.shape[1], dtype=np.int64).tobytes() * len(rows)


def _apply_weights(ranks: IntArray, weights: Weights) -> tuple[IntArray, FloatArray]:
    """Validate `weights`, and drop the rows of `ranks` whose weight is 0."""
    try:
        values = np.asarray(weights, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"weights must be numbers: {error}") from error
    if values.shape != (len(ranks),):
        raise ValueError(f"weights must hold one number for each of the {len(ranks)} rows, not shape {values.shape}")
    min_weight, max_weight = get_min_max(values)
    if not 0 <= min_weight <= max_weight <= _MAX_WEIGHT:
        row_index = values.argmax() if min_weight >= 0 else values.argmin()
        raise ValueError(f"row {row_index} has weight {values[row_index]}; weights must be 0 to {_MAX_WEIGHT}")
    if not max_weight:
        raise ValueError("the election is empty: every weight is 0")
    return (ranks, values) if min_weight else (ranks[values > 0], values[values > 0])


def _count_wins(winner: NDArray[np.int16], loser: NDArray[np.int16], weights: FloatArray | None) -> FloatArray:
    """Compare every pair for every voter. NumPy is fastest with the long axis innermost and a narrow dtype."""
    voter_count, size = winner.shape
    wins: Any
    if voter_count > _MAX_UINT8:
        beats = winner.T.copy()[:, None] < loser.T.copy()
        if weights is None:
            wins = np.bitwise_count(np.packbits(beats, axis=2)).sum(axis=2)
        else:
            wins = np.einsum("abv,v->ab", beats, weights)
    else:
        beats = winner[:, :, None] < loser[:, None, :]
        if weights is None:
            wins = np.add.reduce(beats.view(np.uint8), 0, np.uint8)
        elif beats.size < _MAX_DOT_PAIRS:  # `dot` has less overhead, but would copy a large matrix as floats
            wins = weights.dot(beats.reshape(voter_count, -1)).reshape(size, size)
        else:
            wins = np.einsum("vab,v->ab", beats, weights)
    return np.asarray(wins, np.float64)
