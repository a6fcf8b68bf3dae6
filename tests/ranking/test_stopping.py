from langchain_cove.ranking.stopping import count_required_samples, estimate_noise_ratio
from langchain_cove.ranking.votes import Sample

ASCENDING, DESCENDING = [0, 1, 2, 3], [3, 2, 1, 0]


def test_opposite_votes_require_max_samples():
    votes = [Sample(ASCENDING, [1, 3, 0, 2]), Sample(DESCENDING, [2, 0, 3, 1])]
    assert count_required_samples(votes, None, max_samples=16) == 16


def test_block_with_nothing_relevant_needs_no_more_samples():
    assert count_required_samples([Sample(ASCENDING, [], []), Sample(DESCENDING, [], [])], None, max_samples=16) == 2


def test_noise_ratio_is_none_for_a_single_vote():
    assert estimate_noise_ratio([[Sample(ASCENDING, DESCENDING)]], None) is None
