import math
import random
from itertools import combinations, islice

import pytest

from langchain_cove.ranking.blocks import iter_balanced_orderings


def take_orderings(count, size):
    return list(islice(iter_balanced_orderings(range(size), random.Random(0)), count))


@pytest.mark.parametrize("size", [2, 3, 4, 7, 20])
@pytest.mark.parametrize("count", [2, 4, 16])
def test_every_pair_appears_in_both_orders_equally_often(size, count):
    orderings = take_orderings(count, size)
    for a, b in combinations(range(size), 2):
        assert 2 * sum(shown.index(a) < shown.index(b) for shown in orderings) == len(orderings)


@pytest.mark.parametrize("count", [8, 16])
def test_every_item_visits_each_quarter_of_the_prompt_equally_often(count):
    for item in range(20):
        quarters = sorted(shown.index(item) // 5 for shown in take_orderings(count, 20))
        assert quarters == sorted([0, 1, 2, 3] * (count // 4))


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_short_list_is_shown_in_each_order_once(size):
    orderings = take_orderings(1000, size)
    assert len(orderings) == len(set(map(tuple, orderings))) == math.factorial(size)
