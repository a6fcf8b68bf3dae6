"""Positional aggregators, which score items by rank. Both take O(voters * items) memory, plus a sort in time."""

import math
from numbers import Real

import numpy as np

from .arrays import MISSING, FloatArray, IntArray, Rows
from .base import RankAggregator
from .election import Election, Missing, Weights


class BordaRankAggregator(RankAggregator):
    """Borda count: orders items by pairwise wins minus losses, which for full rankings is by mean rank."""

    def aggregate(
        self,
        preferences: Rows,
        *,
        weights: Weights | None = None,
        n_items: int | None = None,
        missing: Missing = "last",
    ) -> IntArray:
        election = Election(preferences, weights, n_items, missing)
        return election.sort_by_score(compute_borda_scores(election))


class RRFRankAggregator(RankAggregator):
    """Reciprocal rank fusion (Cormack, Clarke and Büttcher, 2009): each voter gives an item 1 / (k + rank).

    A missing item scores 0 or, with `missing="ignore"`, the mean of that voter's scores.

    Args:
        k: A positive offset for the ranks, which are 0-based as in permsc.
    """

    def __init__(self, k: float = 60) -> None:
        if not isinstance(k, Real) or not 0 < k < math.inf:
            raise ValueError(f"k must be a positive number, not {k!r}")
        self.k: float = k

    def aggregate(
        self,
        preferences: Rows,
        *,
        weights: Weights | None = None,
        n_items: int | None = None,
        missing: Missing = "last",
    ) -> IntArray:
        election = Election(preferences, weights, n_items, missing)
        is_ranked = election.ranks != MISSING
        points = is_ranked / (_get_dense_ranks(election) + float(self.k))
        if missing == "ignore":
            mean = points.sum(axis=1, keepdims=True) / is_ranked.sum(axis=1, keepdims=True).clip(min=1)
            points = np.where(is_ranked, points, mean)
        return election.sort_by_score(_sum_points(points, election.weights))


def compute_borda_scores(election: Election) -> FloatArray:
    """Return each item's pairwise wins minus its losses, without building the pair matrix."""
    is_ranked = election.ranks != MISSING
    ranked_count = is_ranked.sum(axis=1, keepdims=True)
    if election.missing == "ignore":
        points = np.where(is_ranked, ranked_count - 1 - 2 * _get_dense_ranks(election), 0)
    else:
        points = np.where(is_ranked, is_ranked.shape[1] - 1 - 2 * _get_dense_ranks(election), -ranked_count)
    return _sum_points(points.astype(np.float64), election.weights)


def _get_dense_ranks(election: Election) -> IntArray:
    """Renumber the ranks without gaps. A missing item gets an arbitrary non-negative rank."""
    if election.is_complete:
        return election.ranks
    ranks = election.ranks
    is_used = np.zeros((len(ranks), ranks.max() + 2), dtype=np.bool_)  # the -1 entries index the extra column
    np.put_along_axis(is_used, ranks, True, axis=1)
    return np.take_along_axis(is_used.cumsum(axis=1) - 1, ranks, axis=1)


def _sum_points(points: FloatArray, weights: FloatArray | None) -> FloatArray:
    if weights is not None:
        points = points * weights[:, None]
    # Summing in sorted order makes rounding errors, and so ties, independent of the voter order.
    return np.asarray(np.sort(points, axis=0).sum(axis=0))
