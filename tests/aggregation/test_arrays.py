import numpy as np
import pytest

from langchain_cove.aggregation import preferences_from_ranks, ranks_from_preferences, sample_random_preferences


@pytest.mark.parametrize(
    ("preferences", "ranks"),
    [
        ([2, 0, 1, 3], [1, 2, 0, 3]),
        ([[2, 0, 1], [0, 1, 2]], [[1, 2, 0], [0, 1, 2]]),
        ([2, 0, -1, -1], [1, -1, 0, -1]),
        ([2, -1, 0], [2, -1, 0]),
        ([2.0, 0.0, 1.0], [1, 2, 0]),
        ([], []),
    ],
)
def test_conversions_are_inverses(preferences, ranks):
    assert ranks_from_preferences(preferences).tolist() == ranks
    assert preferences_from_ranks(ranks).tolist() == preferences


def test_short_rows_are_padded_to_the_item_count():
    assert ranks_from_preferences([[3], [1, 0]], n_items=4).tolist() == [[-1, -1, -1, 0], [1, 0, -1, -1]]


def test_rank_array_errors_refer_to_ranks():
    with pytest.raises(ValueError, match="row 0 repeats rank 0"):
        preferences_from_ranks([0, 0, 1])
    with pytest.raises(ValueError, match="ranks look 1-based"):
        preferences_from_ranks([1, 2, 3])


def test_samples_are_permutations_and_reproducible_by_seed():
    sample = sample_random_preferences(4, 9, seed=3)
    assert np.sort(sample).tolist() == [list(range(9))] * 4
    assert np.array_equal(sample, sample_random_preferences(4, 9, seed=3))
    assert not np.array_equal(sample, sample_random_preferences(4, 9, seed=4))


def test_unseeded_samples_follow_numpys_global_seed():
    np.random.seed(0)
    first = sample_random_preferences(3, 9)
    np.random.seed(0)
    assert np.array_equal(first, sample_random_preferences(3, 9))
