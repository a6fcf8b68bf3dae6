import tracemalloc

import numpy as np
import pytest

from langchain_cove.aggregation import (
    BordaRankAggregator,
    RRFRankAggregator,
    ranks_from_preferences,
    sample_random_preferences,
)


def test_borda_orders_by_mean_rank():
    preferences = sample_random_preferences(7, 30, seed=0)
    expected = ranks_from_preferences(preferences).mean(axis=0).argsort(kind="stable")
    assert BordaRankAggregator().aggregate(preferences).tolist() == expected.tolist()


def test_borda_gives_missing_items_the_mean_of_the_remaining_ranks():
    # Mean ranks: item 0 has (0 + 2) / 2, item 1 has (2 + 1) / 2, and item 3 has (2 + 0) / 2.
    assert BordaRankAggregator().aggregate([[0], [3, 1, 0, 2]]).tolist() == [0, 3, 1, 2]


@pytest.mark.parametrize("k", [0.5, 1, 60])
def test_rrf_orders_by_summed_reciprocal_rank(k):
    preferences = sample_random_preferences(7, 30, seed=0)
    scores = (1 / (k + ranks_from_preferences(preferences))).sum(axis=0)
    assert RRFRankAggregator(k).aggregate(preferences).tolist() == (-scores).argsort().tolist()


@pytest.mark.parametrize("k", [0, -1, np.inf, "60"])
def test_rrf_rejects_invalid_k(k):
    with pytest.raises(ValueError, match="k must be a positive number"):
        RRFRankAggregator(k)


@pytest.mark.parametrize("aggregator", [BordaRankAggregator(), RRFRankAggregator()])
def test_ties_are_broken_by_the_lower_id(aggregator):
    rotations = [np.roll(np.arange(9), shift) for shift in range(9)]
    assert aggregator.aggregate(rotations).tolist() == list(range(9))


@pytest.mark.parametrize("aggregator", [BordaRankAggregator(), RRFRankAggregator()])
def test_memory_is_linear(aggregator):
    preferences = sample_random_preferences(10, 10_000, seed=0)
    tracemalloc.start()
    aggregator.aggregate(preferences)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10 * preferences.nbytes
