"""Sparse pairwise vote counts. A dense matrix would take 800 MB for 10,000 items (`MAX_ITEMS`)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from langchain_cove.aggregation.arrays import FloatArray
from langchain_cove.ranking.votes import Sample


class PairCounts:
    """Counts the wins in each pair of items, separately for its two prompt orders. Methods broadcast over arrays.

    `echoes`, the replies that copy the prompt order, are evidence of ties: they count in `get_balanced_margins`, but
    not in `count_wins`.
    """

    def __init__(self, size: int, votes: Sequence[Sample], echoes: Sequence[Sample] = ()) -> None:
        self.size = size
        keys, signs = [np.array([size * size])], [np.zeros(1)]  # a sentinel, which exceeds every real key
        samples = [*echoes, *votes]
        indices = {length: np.triu_indices(length, 1) for length in {len(sample.shown) for sample in samples}}
        for sample in samples:
            shown, ranks, (first, second) = np.array(sample.shown), sample.get_ranks(), indices[len(sample.shown)]
            keys.append(shown[first] * size + shown[second])
            signs.append(np.sign(ranks[second] - ranks[first]))
        self._keys, rows = np.unique(np.concatenate(keys), return_inverse=True)
        outcomes = np.concatenate(signs)
        self._mean_outcomes = np.bincount(rows, outcomes) / np.bincount(rows)
        outcomes[: sum(map(len, keys[: 1 + len(echoes)]))] = 0
        self._first_wins = np.bincount(rows, outcomes > 0).astype(np.float64)
        self._second_wins = np.bincount(rows, outcomes < 0).astype(np.float64)

    def count_wins(self, winners: ArrayLike, losers: ArrayLike) -> FloatArray:
        wins_shown_first = self._get_pair_values(self._first_wins, winners, losers, 0)
        return wins_shown_first + self._get_pair_values(self._second_wins, losers, winners, 0)

    def compute_dissent(self, order: ArrayLike) -> float:
        """Return the fraction of votes on adjacent pairs in `order` that are in the minority, from 0 to 0.5."""
        items = np.asarray(order)
        wins, losses = self.count_wins(items[:-1], items[1:]), self.count_wins(items[1:], items[:-1])
        return float(np.minimum(wins, losses).sum() / max(1, (wins + losses).sum()))

    def get_balanced_margins(self, upper: ArrayLike, lower: ArrayLike) -> FloatArray:
        """Return the margin of `upper` over `lower`, with both prompt orders weighted equally.

        The margin is NaN unless the pair was shown in both orders. It is 0 if the prompt order alone decides the pair,
        however often each order was shown.
        """
        outcomes = self._mean_outcomes
        return self._get_pair_values(outcomes, upper, lower, np.nan) - self._get_pair_values(
            outcomes, lower, upper, np.nan
        )

    def get_pairs(self) -> tuple[ArrayLike, ArrayLike]:
        """Return the first and the second item of every pair that was shown."""
        return np.divmod(self._keys[:-1], self.size)

    def _get_pair_values(self, values: FloatArray, first: ArrayLike, second: ArrayLike, default: float) -> FloatArray:
        keys = np.asarray(first, dtype=np.int64) * self.size + np.asarray(second, dtype=np.int64)
        rows = np.searchsorted(self._keys, keys)
        return np.where(self._keys[rows] == keys, values[rows], default)
