import numpy as np
import pytest

from langchain_cove.aggregation import (
    compute_preferences_kendall_tau,
    ranks_from_preferences,
    sample_random_preferences,
    small_kendall_tau,
    spearmanr,
    sum_kendall_tau,
    sum_spearmanr,
)


@pytest.mark.parametrize("size", [1, 2, 30, 257, 512, 1000])
@pytest.mark.parametrize("with_ties_and_gaps", [False, True])
def test_kendall_counts_discordant_pairs(size, with_ties_and_gaps):
    a, b = sample_random_preferences(2, size, seed=size)
    if with_ties_and_gaps:
        a, b = a // 7 - 1, b // 5 - 1
    opposite = np.subtract.outer(a, a) * np.subtract.outer(b, b) < 0
    shared = (a >= 0) & (b >= 0)
    assert small_kendall_tau(a, b) == opposite[shared][:, shared].sum() // 2


def test_kendall_handles_sizes_too_large_for_a_pair_matrix():
    ranks = np.arange(300_000)
    assert small_kendall_tau(ranks, ranks[::-1]) == len(ranks) * (len(ranks) - 1) // 2


def test_kendall_sums_are_equal_for_rank_and_preference_arrays():
    rows, order = [[1, 2, 0, 3], [1, 2, 3, 0], [3, 0, 2, 1]], [1, 2, 0, 3]
    assert compute_preferences_kendall_tau(rows, order) == 7
    assert sum_kendall_tau(ranks_from_preferences(rows), ranks_from_preferences(order)) == 7


def test_missing_items_count_only_when_they_rank_last():
    assert compute_preferences_kendall_tau([[3, 2]], [0, 1, 2, 3]) == 1
    assert compute_preferences_kendall_tau([[3, 2]], [0, 1, 2, 3], missing="last") == 5


def test_spearman_is_the_correlation_of_the_ranks():
    preferences = sample_random_preferences(4, 25, seed=0)
    ranks = ranks_from_preferences(preferences)
    expected = np.corrcoef(ranks)[0]
    assert spearmanr(preferences[0], preferences[1]) == pytest.approx(expected[1])
    assert spearmanr(preferences[0], preferences[1], (ranks[0], ranks[1])) == pytest.approx(expected[1])
    assert sum_spearmanr(preferences, preferences[0]) == pytest.approx(expected.sum())
    assert spearmanr([0], [0]) == 1


@pytest.mark.parametrize(
    ("measure", "a", "b", "message"),
    [
        (small_kendall_tau, [0, 1], [0, 1, 2], "differ in length"),
        (small_kendall_tau, [[0, 1]], [0, 1], "a must be one row"),
        (sum_kendall_tau, [[0, 1], [0, -3]], [0, 1], "row 1 of X holds rank -3"),
        (spearmanr, [0, 0], [0, 1], "repeats item 0"),
        (sum_spearmanr, [[0, 1], [0, -1]], [0, 1], "row 1 of X leaves an item out"),
    ],
)
def test_invalid_rankings_raise_value_error(measure, a, b, message):
    with pytest.raises(ValueError, match=message):
        measure(a, b)
