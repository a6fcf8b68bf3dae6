import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langchain_cove import PermutationSelfConsistency
from langchain_cove.aggregation import BordaRankAggregator
from langchain_cove.ranking.items import Entries
from langchain_cove.ranking.precedence import fit_order
from langchain_cove.ranking.scheduler import Scheduler
from langchain_cove.ranking.state import RankingState
from langchain_cove.ranking.strategy import Strategy
from langchain_cove.ranking.tournament import build_proof_blocks
from langchain_cove.ranking.votes import Sample
from tests.ranking.voters import make_noisy_ranker, make_numbers, make_request, rank_items, rank_perfectly


def iter_round_sizes(size, ranker, **options):
    """Run a scheduler without the chain, and yield the number of calls in each round."""
    items, strategy = make_numbers(size), Strategy(**options)
    state = RankingState(Entries.for_ranker(items, strategy.window), strategy)
    for calls in Scheduler(state, random.Random(0)).iter_rounds():
        for call in calls:
            call.record_reply(ranker(make_request([items[item] for item in call.shown])))
        yield len(calls)


@pytest.mark.parametrize("size", [19, 20, 21, 22, 39, 40, 41, 61])
@pytest.mark.parametrize("top_k", [None, 1, 10, 15])
def test_perfect_ranker_sorts_every_length_around_the_window(size, top_k):
    ranking = PermutationSelfConsistency(ranker=rank_perfectly, top_k=top_k).invoke(make_request(make_numbers(size)))
    assert ranking.items[:top_k] == [str(number) for number in range(size)][:top_k]
    assert sorted(ranking.order) == list(range(size))
    assert ranking.complete
    assert ranking.optimal == (size <= 20)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 30), st.integers(2, 8), st.none() | st.integers(1, 35), st.integers(1, 6), st.integers(0, 99))
def test_no_item_is_lost_and_no_call_exceeds_the_window(size, window, top_k, max_samples, seed):
    def rank_random_subset(input):
        rng = random.Random(repr(input))
        assert 2 <= len(input["items"]) <= window
        return rng.sample(range(len(input["items"])), rng.randint(1, len(input["items"])))

    chain = PermutationSelfConsistency(
        ranker=rank_random_subset, window=window, top_k=top_k, max_samples=max_samples, seed=seed
    )
    items = make_numbers(size)
    ranking = chain.invoke(make_request(items))
    assert sorted(ranking.order) == list(range(size))
    assert ranking.items == [items[position] for position in ranking.order]
    assert len(ranking.samples) == len(ranking.shown) <= ranking.usage.calls


@pytest.mark.parametrize(("size", "calls"), [(20, 2), (21, 5)])
def test_perfect_ranker_takes_few_calls(size, calls):
    assert sum(iter_round_sizes(size, rank_perfectly)) == calls


def test_call_count_for_top_ten_of_a_hundred_grows_with_noise():
    low_noise, high_noise = (
        list(iter_round_sizes(100, make_noisy_ranker(*parameters), top_k=10)) for parameters in [(5, 3), (30, 15)]
    )
    assert (len(low_noise), sum(low_noise)) == (2, 8)
    assert (len(high_noise), sum(high_noise)) == (5, 21)


@pytest.mark.parametrize("window", [2, 3, 5, 8])
@pytest.mark.parametrize("top_k", [None, 1, 4])
def test_perfect_ranker_is_exact_in_a_narrow_window(window, top_k):
    assert (
        rank_items(make_numbers(17), ranker=rank_perfectly, window=window, top_k=top_k).items[:top_k]
        == [*map(str, range(17))][:top_k]
    )


def test_custom_aggregator_orders_the_finalists():
    class ReversingAggregator(BordaRankAggregator):
        def aggregate(self, preferences, **options):
            return super().aggregate(preferences)[::-1]

    ranking = rank_items(make_numbers(50), ranker=make_noisy_ranker(0, 3), top_k=5, aggregator=ReversingAggregator())
    assert int(ranking.items[0]) > 15 and ranking.items.index("0") > 15


def test_partially_ranked_proof_block_is_not_rescheduled():
    assert sum(iter_round_sizes(30, lambda input: rank_perfectly(input)[:2], top_k=5)) <= 10


def test_proof_block_is_padded_to_the_window():
    assert build_proof_blocks(range(9), gaps=[], challengers=[7], top_k=2, window=5) == [[0, 1, 7, 2, 3]]


def test_position_bias_is_fitted_across_blocks():
    rng, ranker = random.Random(0), make_noisy_ranker(bias=60, noise=0)
    orderings = [rng.sample(range(60), 60)[start : start + 20] for start in [0, 20, 40] * 4]
    votes = [
        Sample(shown, [shown[index] for index in ranker(make_request(list(map(str, shown))))]) for shown in orderings
    ]
    order = [item for item in fit_order(60, votes).order if any(item in shown for shown in orderings)]
    assert np.corrcoef(order, sorted(order))[0, 1] > 0.95


@pytest.mark.parametrize("top_k", [10, None])
def test_calls_grow_linearly(top_k):
    small_count, large_count = (
        sum(iter_round_sizes(size, make_noisy_ranker(0, size), window=6, top_k=top_k)) for size in (120, 600)
    )
    assert large_count <= 5.5 * small_count


def test_fit_weights_a_win_by_the_strength_of_the_opponent():
    samples = [Sample(pair, pair) for pair in ([3, 2], [2, 1], [1, 0], [4, 0])]
    order = fit_order(5, samples).order
    assert [item for item in order if item != 4] == [3, 2, 1, 0]
    assert order.index(3) < order.index(4)
