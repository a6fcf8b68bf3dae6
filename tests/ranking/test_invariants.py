"""Seeded property tests for 2 to 300 items, with ties, noise, position bias and failed calls."""

import random
from collections import Counter
from itertools import combinations, groupby, pairwise

import pytest

from langchain_cove import RankingError
from tests.ranking.voters import get_item_value, make_noisy_ranker, make_numbers, rank_items, rank_perfectly

SIZES = [2, 3, 5, 12, 20, 21, 22, 41, 60, 100, 300]


def make_grouped_items(size, group_size, seed):
    """Make distinct items, of which `group_size` share each value."""
    return [f"{int(number) // group_size} #{number}" for number in make_numbers(size, seed)]


def group_positions_by_value(items):
    order = sorted(range(len(items)), key=lambda position: get_item_value(items[position]))
    return [set(group) for _, group in groupby(order, lambda position: get_item_value(items[position]))]


def rank_with_reversed_ties(input):
    return sorted(range(len(input["items"]) - 1, -1, -1), key=lambda index: get_item_value(input["items"][index]))


def rank_with_random_ties(input):
    indices = random.Random(repr(input)).sample(range(len(input["items"])), len(input["items"]))
    return sorted(indices, key=lambda index: get_item_value(input["items"][index]))


def add_faults(ranker, rate):
    """In the fraction `rate` of calls, raise, echo the prompt, omit items, or misplace one item."""

    def rank_with_faults(input):
        rng, order = random.Random(f"fault {input}"), ranker(input)
        match rng.choice(["error", "echo", "omit", "misplace"]) if rng.random() < rate else None:
            case "error":
                raise ValueError("the call failed")
            case "echo":
                return sorted(order)
            case "omit":
                return order[: rng.randint(1, len(order))]
            case "misplace":
                order.insert(rng.randrange(len(order)), order.pop(rng.randrange(len(order))))
        return order

    return rank_with_faults


def assert_invariants(ranking, size):
    assert sorted(ranking.order) == list(range(size))
    wins = Counter()
    for ranked, shown in zip(ranking.samples, ranking.shown, strict=True):
        wins.update(combinations(ranked, 2))
        wins.update((winner, loser) for loser in set(shown).difference(ranked) for winner in ranked)
    assert [pair for pair in pairwise(ranking.order) if wins[pair[::-1]] and not wins[pair]] == []
    starts = [ranking.order.index(tie[0]) for tie in ranking.ties]
    assert ranking.ties == [ranking.order[start:][: len(tie)] for start, tie in zip(starts, ranking.ties, strict=True)]
    tied = [position for tie in ranking.ties for position in tie]
    assert starts == sorted(starts) and len(tied) == len(set(tied))
    assert ranking.complete or ranking.errors


def run_random_case(seed, size):
    rng = random.Random(f"{seed} {size}")
    items = make_grouped_items(size, rng.choice([1, 1, 2, 7]), seed)
    ranker = make_noisy_ranker(size * rng.choice([0, 0.05, 0.5]), size * rng.choice([0, 0.01, 0.1, 1]))
    options = {
        "window": rng.choice([2, 3, 7, 20] if size <= 21 else [12, 20]),
        "top_k": rng.choice([None, None, 1, 10, 25]),
        "max_samples": rng.choice([1, 3, 16, 16]),
        "orderings": rng.choice(["balanced", "balanced", "random"]),
    }
    try:
        return rank_items(items, ranker=add_faults(ranker, rng.choice([0, 0.1, 0.5])), seed=seed, **options)
    except RankingError as error:
        return error.ranking


@pytest.mark.parametrize("size", SIZES)
def test_order_follows_the_votes_and_ties_are_adjacent(size):
    for seed in range(2 if size > 100 else 6):
        assert_invariants(run_random_case(seed, size), size)


@pytest.mark.parametrize("ranker", [rank_perfectly, rank_with_reversed_ties, rank_with_random_ties])
@pytest.mark.parametrize("size", SIZES[1:])
def test_ranker_without_mistakes_sorts_a_list_with_equal_items(size, ranker):
    for seed, group_size in enumerate([2, max(2, size // 10), max(2, size // 3)]):
        top_k = [None, 10][(seed + size) % 2]
        ranking = rank_items(make_grouped_items(size, group_size, seed), ranker=ranker, top_k=top_k, seed=seed)
        values = list(map(get_item_value, ranking.items))
        assert values[:top_k] == sorted(values)[:top_k]
        assert_invariants(ranking, size)


@pytest.mark.parametrize("seed", range(20))
def test_one_equal_pair_does_not_disturb_the_other_items(seed):
    items = random.Random(seed).sample([*(f"x {number}" for number in range(1, 60)), "y 4"], 60)
    ranking = rank_items(items, ranker=rank_perfectly)
    assert list(map(get_item_value, ranking.items)) == sorted(map(get_item_value, items))
    assert ranking.complete


@pytest.mark.parametrize("ranker", [rank_perfectly, rank_with_reversed_ties])
@pytest.mark.parametrize(("size", "group_size"), [(60, 15), (60, 2), (60, 30), (21, 3), (100, 5)])
def test_ties_are_exactly_the_groups_of_equal_items(size, group_size, ranker):
    for seed in range(3):
        items = make_grouped_items(size, group_size, seed)
        ranking = rank_items(items, ranker=ranker, seed=seed)
        assert list(map(set, ranking.ties)) == group_positions_by_value(items)
        assert ranking.complete


@pytest.mark.parametrize(("size", "window"), [(3, 20), (12, 20), (21, 20), (60, 20), (21, 4)])
def test_ranker_that_only_reverses_ties_all_items(size, window):
    ranking = rank_items(make_numbers(size), ranker=lambda input: range(len(input["items"]))[::-1], window=window)
    assert ranking.ties == [ranking.order]


def test_noise_does_not_merge_a_long_list_into_large_ties():
    ranking = rank_items(make_numbers(100), ranker=make_noisy_ranker(bias=25, noise=8))
    assert 2 <= max(map(len, ranking.ties)) <= 12


def test_occasional_misplaced_items_are_outvoted_or_reported_as_tied():
    for seed in range(10):
        items = make_numbers(100, seed)
        ranking = rank_items(items, ranker=add_faults(rank_perfectly, 0.2), seed=seed)
        misplaced = {position for rank, position in enumerate(ranking.order) if int(items[position]) != rank}
        assert len(misplaced) <= 2 and misplaced <= {position for tie in ranking.ties for position in tie}
