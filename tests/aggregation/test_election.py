"""Input handling that all aggregators share."""

import numpy as np
import pytest

from langchain_cove.aggregation import (
    BordaRankAggregator,
    KemenyOptimalAggregator,
    RRFRankAggregator,
    sample_random_preferences,
)


@pytest.fixture(params=[KemenyOptimalAggregator, BordaRankAggregator, RRFRankAggregator])
def aggregate(request):
    return lambda *arguments, **options: request.param().aggregate(*arguments, **options).tolist()


@pytest.mark.parametrize(
    ("preferences", "message"),
    [
        ([[0, 1, 2], [0, 1, 1]], "row 1 repeats item 1"),
        ([[0, 1, 2], [2, 2]], "row 1 repeats item 2"),
        ([[0, 1, 2], [0, 7, 1]], "row 1 holds item 7, which is out of range.*n_items"),
        ([[0, 1, 2], [0, -2, 1]], "row 1 holds item -2, which is out of range"),
        ([[0, 1], [0, 10**30]], "row 1 holds 10+, which is out of range"),
        ([[1, 2, 3], [3, 2, 1]], "row 0 .* 1-based"),
        ([[0, 1], [0.5, 1]], "row 1 holds 0.5, which is not an integer"),
        (np.array([[0, 1], [np.nan, 1]]), "row 1 holds nan, which is not an integer"),
        ([[0, 1], ["0", "1"]], "row 1 holds '0', which is not an integer"),
        ([[0, 1], [None, 1]], "row 1 holds None"),
        ([[True, False]], "row 0 holds True"),
        ([[0, 1], 1], "row 1 is 1, not a list"),
        ([0, 1, 2], "one row for each voter"),
        ([[[0, 1]]], "3 dimensions"),
        (None, "not NoneType"),
        ([], "empty"),
        ([[], []], "empty"),
        ([[-1, -1]], "empty"),
    ],
)
def test_malformed_election_names_the_row_and_the_cause(aggregate, preferences, message):
    with pytest.raises(ValueError, match=message):
        aggregate(preferences)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1]}, "each of the 2 rows"),
        ({"weights": [1, -1]}, "row 1 has weight -1"),
        ({"weights": [1, np.nan]}, "row 1 has weight nan"),
        ({"weights": [1, np.inf]}, "row 1 has weight inf"),
        ({"weights": [0, 0]}, "every weight is 0"),
        ({"weights": ["a", "b"]}, "weights must be numbers"),
        ({"n_items": 0}, "n_items must be a positive integer"),
        ({"n_items": 2.5}, "n_items must be a positive integer"),
        ({"n_items": 1}, "row 0 holds item 1"),
        ({"missing": "first"}, "'last' or 'ignore'"),
    ],
)
def test_invalid_option_raises_value_error(aggregate, options, message):
    with pytest.raises(ValueError, match=message):
        aggregate([[0, 1], [1, 0]], **options)


@pytest.mark.parametrize("missing", ["last", "ignore"])
def test_unranked_item_is_ordered_last(aggregate, missing):
    assert aggregate([[1, 2, 3, -1]] * 3, missing=missing) == [1, 2, 3, 0]
    assert aggregate([[2, 1], [0]], n_items=3, weights=[1, 0], missing=missing) == [2, 1, 0]


@pytest.mark.parametrize("missing", ["last", "ignore"])
def test_item_ranked_by_one_voter_is_not_ordered_first(aggregate, missing):
    assert aggregate([[0, 1, 2], [1, 0, 2], [0, 1, 2], [3]], n_items=4, missing=missing)[0] == 0


def test_missing_option_ranks_an_omitted_item_last_or_ignores_it(aggregate):
    preferences = [[2, 0, 1], [2, 1, 0], [0, 1], [1, 0], [0, 1], [1, 0], [0, 1]]
    assert aggregate(preferences)[-1] == 2
    assert aggregate(preferences, missing="ignore")[0] == 2


@pytest.mark.parametrize("missing", ["last", "ignore"])
def test_short_padded_and_gapped_rows_are_equivalent(aggregate, missing):
    for seed in range(20):
        rows = sample_random_preferences(5, 8, seed=seed)
        gapped = np.where(np.random.default_rng(seed).random(rows.shape) < 0.4, -1, rows)
        short = [row[row >= 0].tolist() for row in gapped]
        assert aggregate(gapped, missing=missing) == aggregate([*short, []], n_items=8, missing=missing)


def test_weight_counts_as_repeated_voters(aggregate):
    rows, weights = sample_random_preferences(4, 9, seed=1), [3, 1, 0, 5]
    assert aggregate(rows, weights=weights) == aggregate(np.repeat(rows, weights, axis=0))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64, np.float32, object])
def test_integer_values_of_any_dtype_are_accepted_and_not_mutated(aggregate, dtype):
    rows, weights = sample_random_preferences(5, 12, seed=0), np.arange(5.0)
    frozen = np.asfortranarray(rows.astype(dtype))
    frozen.flags.writeable = weights.flags.writeable = False
    assert aggregate(frozen, weights=weights) == aggregate(rows.tolist(), weights=range(5))
