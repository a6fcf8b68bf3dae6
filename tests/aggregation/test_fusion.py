import pytest

from langchain_cove.aggregation import BordaRankAggregator, KemenyOptimalAggregator, RRFRankAggregator, fuse


@pytest.mark.parametrize("aggregator", [None, BordaRankAggregator(), KemenyOptimalAggregator(), RRFRankAggregator(1)])
def test_fuse_merges_lists_of_hashable_ids(aggregator):
    assert fuse([["b", ("c", 1), 7], ["b", 7, ("c", 1)], ["b", 7, None]], aggregator) == ["b", 7, ("c", 1), None]


def test_weights_apply_and_ties_are_broken_by_first_occurrence():
    assert fuse([["x", "y"], ["y", "x"]]) == ["x", "y"]
    assert fuse([["x", "y"], ["y", "x"]], weights=[1, 2]) == ["y", "x"]


def test_integers_are_ids_and_not_positions():
    assert fuse([[-1, 900], iter([900, 5, -1]), [900]]) == [900, -1, 5]


def test_repeated_id_counts_at_its_first_index():
    assert fuse([["a", "b", "b", "b", "a"]]) == ["a", "b"]


def test_empty_rankings_are_accepted():
    assert (fuse([[], ["a"]]), fuse([[], []]), fuse([])) == (["a"], [], [])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((["a", "b"],), "ranking 0 must be a list"),
        (([["a"], {"a", "b"}],), "ranking 1 must be a list"),
        (([[{"id": 1}]],), "cannot be an id"),
        (([["a"]], BordaRankAggregator), "must be an instance"),
        (([["a"]], None, [1, 2]), "one number for each"),
    ],
)
def test_invalid_input_raises_value_error_with_the_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        fuse(*arguments)


def test_aggregator_error_for_string_ids_suggests_fuse():
    with pytest.raises(ValueError, match=r"fuse\(\)"):
        BordaRankAggregator().aggregate([["a", "b"]])
