"""Parsed replies, and the statistics of those that count as votes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from langchain_cove.aggregation import KemenyOptimalAggregator, RankAggregator
from langchain_cove.aggregation.arrays import FloatArray

_MIN_CERTAIN_ECHO_LENGTH = 6  # a real ranking of 6 items equals the prompt order with probability 1/720


@dataclass(frozen=True)
class Sample:
    """One parsed reply. Items that are in `shown` but not in `ranked` count as ranked below all `ranked` items."""

    shown: list[int]
    ranked: list[int]
    relevant: list[int] | None = None  # None if the reply has no relevance judgement

    @cached_property
    def is_echo(self) -> bool:
        """Whether `ranked` copies the prompt order.

        With fewer than `_MIN_CERTAIN_ECHO_LENGTH` items, it must be a prefix of `shown`. Otherwise it must be a
        subsequence of `shown` or of its reverse.
        """
        if len(self.ranked) < _MIN_CERTAIN_ECHO_LENGTH:
            return bool(self.ranked) and self.ranked == self.shown[: len(self.ranked)] and len(self.shown) > 1
        directions = iter(self.shown), reversed(self.shown)
        return any(all(item in remaining for item in self.ranked) for remaining in directions)

    def get_ranks(self) -> FloatArray:
        """Return the rank of each item of `shown`. Omitted items get the mean of the remaining ranks."""
        ranks = {item: rank for rank, item in enumerate(self.ranked)}
        omitted_rank = (len(self.ranked) + len(self.shown) - 1) / 2
        return np.array([ranks.get(item, omitted_rank) for item in self.shown], dtype=np.float64)

    def get_edges(self) -> list[tuple[int, int]]:
        """Return the (winner, loser) pairs that imply all the others by transitivity."""
        omitted = set(self.shown).difference(self.ranked)
        return [*pairwise(self.ranked), *((last, item) for last in self.ranked[-1:] for item in omitted)]


def select_votes(samples: Sequence[Sample]) -> list[Sample]:
    """Return `samples` without echoes, the replies that copy the prompt order.

    An echo shorter than `_MIN_CERTAIN_ECHO_LENGTH` may be a coincidence, so it is kept unless there are several
    `samples` and all are echoes.
    """
    are_all_echoes = len(samples) > 1 and all(sample.is_echo for sample in samples)
    votes = []
    for sample in samples:
        if not sample.is_echo or (len(sample.ranked) < _MIN_CERTAIN_ECHO_LENGTH and not are_all_echoes):
            votes.append(sample)
        elif sample.relevant == []:  # no item is relevant, so no order was expected
            votes.append(replace(sample, ranked=[]))
    return votes


def aggregate_block(aggregator: RankAggregator, block: list[int], votes: Sequence[Sample]) -> tuple[list[int], bool]:
    """Return the consensus order of `block`, and whether it is proven optimal. Ties keep the order of `block`."""
    indices = {item: index for index, item in enumerate(block)}
    preferences = np.full((len(votes), len(block)), -1)
    for row, vote in zip(preferences, votes, strict=True):
        row[: len(vote.ranked)] = [indices[item] for item in vote.ranked]
    if isinstance(aggregator, KemenyOptimalAggregator):
        consensus = aggregator.solve(preferences)
        order, is_optimal = consensus.order, consensus.optimal
    else:
        order, is_optimal = aggregator.aggregate(preferences), False
    if sorted(order) != list(range(len(block))):
        raise ValueError(f"{type(aggregator).__name__} must return every item once, not {list(map(int, order))}")
    return [block[index] for index in order], is_optimal


def build_rank_matrix(block: Sequence[int], votes: Sequence[Sample]) -> FloatArray:
    """Return the ranks with one row per vote and one column per item. Every vote must cover exactly `block`."""
    columns = np.argsort(np.argsort(block))
    return np.array([vote.get_ranks()[np.argsort(vote.shown)][columns] for vote in votes]).reshape(-1, len(block))


def compute_margins(block: Sequence[int], votes: Sequence[Sample]) -> FloatArray:
    """Return a matrix whose [a, b] is the number of votes for `block[a]` over `block[b]`, minus those against."""
    ranks = build_rank_matrix(block, votes)
    return np.asarray(np.sign(ranks[:, None, :] - ranks[:, :, None]).sum(axis=0))


def compute_agreement(order: Sequence[int], votes: Sequence[Sample]) -> float:
    """Return Kendall's tau between `order` and `votes`, or 0 if it is negative or no pair was ranked.

    A pair counts if a vote ranks both items. A vote that ranks one item counts for all pairs with that item.
    """
    ranks = np.argsort(order)
    net_concordant = pair_count = 0
    for vote in votes:
        if len(vote.ranked) == 1:
            signs = np.sign(ranks[vote.shown] - ranks[vote.ranked])
        else:
            signs = np.triu(np.sign(ranks[vote.ranked] - ranks[vote.ranked][:, None]))
        net_concordant += int(signs.sum())
        pair_count += int(np.count_nonzero(signs))
    return max(net_concordant / pair_count, 0.0) if pair_count else float(len(order) < 2)


def compute_relevance(votes: Sequence[Sample]) -> dict[int, float]:
    """Map each item with a relevance judgement to the fraction of its judgements that are positive."""
    judged_counts = Counter(item for vote in votes if vote.relevant is not None for item in vote.shown)
    relevant_counts = Counter(item for vote in votes for item in vote.relevant or ())
    return {item: relevant_counts[item] / count for item, count in judged_counts.items()}


def find_compared_items(votes: Sequence[Sample]) -> set[int]:
    return {item for vote in votes if vote.ranked for item in vote.shown}


def find_irrelevant_items(votes: Sequence[Sample]) -> set[int]:
    """Return the items whose relevance judgements are all negative. No calls are spent on ordering them."""
    return {item for item, share in compute_relevance(votes).items() if not share}
