"""Splits an order into tiers: runs of consecutive items that the votes do not separate."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from langchain_cove.aggregation.arrays import IntArray
from langchain_cove.ranking.precedence import FittedOrder
from langchain_cove.ranking.votes import Sample, compute_margins

# The maximum standard deviation of the strengths in one tier, in logits. Tied items in random order stay below it.
_MAX_TIER_DEVIATION = 0.75


def split_into_tiers(order: Sequence[int], votes: Sequence[Sample]) -> list[list[int]]:
    """Split a block's `order` wherever every earlier item has a majority over every later item."""
    return _split_between_pairs(order, *np.nonzero(np.triu(compute_margins(order, votes) <= 0)))


def split_fitted_order(order: Sequence[int], fit: FittedOrder) -> list[list[int]]:
    """Split an `order` longer than one block into tiers, using the pairs that were shown in both prompt orders.

    A pair is undecided if its higher-ranked item has no positive margin. With a noisy ranker, overlapping undecided
    pairs can merge all ranks into one tier. A tier whose strengths exceed `_MAX_TIER_DEVIATION` is therefore split
    again, at every adjacent pair that is not undecided.
    """
    ranks = np.argsort(order)
    upper, lower = np.sort(ranks[np.array(fit.pairs.get_pairs())], axis=0)
    is_undecided = fit.pairs.get_balanced_margins(np.take(order, upper), np.take(order, lower)) <= 0
    upper, lower = upper[is_undecided], lower[is_undecided]
    is_ordered = np.zeros(len(order), dtype=np.bool_)
    for tier in _split_between_pairs(order, upper, lower):
        if len(tier) > 2 and fit.strengths[tier].std() > _MAX_TIER_DEVIATION:
            is_ordered[ranks[tier]] = True
    is_tied = ~is_ordered[upper] | (lower == upper + 1)
    return _split_between_pairs(order, upper[is_tied], lower[is_tied])


def _split_between_pairs(order: Sequence[int], upper: IntArray, lower: IntArray) -> list[list[int]]:
    """Split `order` at every index that separates no pair of ranks `(upper[i], lower[i])`."""
    last_ranks = np.arange(len(order))
    np.maximum.at(last_ranks, upper, lower)
    ends = np.flatnonzero(np.maximum.accumulate(last_ranks) == np.arange(len(order))) + 1
    return [list(order[start:end]) for start, end in pairwise([0, *ends.tolist()])]
