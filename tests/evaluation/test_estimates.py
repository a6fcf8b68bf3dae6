import numpy as np
import pytest

from langchain_cove.evaluation.estimates import Estimate


def compute_coverage(estimates, true_value):
    return np.mean([estimate.low <= true_value <= estimate.high for estimate in estimates])


@pytest.mark.parametrize(("row_count", "share"), [(1, 0.1), (5, 0.5), (30, 0.03), (1000, 0.7)])
def test_proportion_interval_covers_the_true_share(row_count, share):
    hit_counts = np.random.default_rng(0).binomial(row_count, share, 2000).tolist()
    assert compute_coverage([Estimate.from_proportion(count, row_count) for count in hit_counts], share) >= 0.94


@pytest.mark.parametrize(("pair_count", "gained", "lost"), [(5, 0.3, 0.1), (30, 0, 0.05), (1000, 0.1, 0.2)])
def test_paired_interval_covers_the_true_change(pair_count, gained, lost):
    samples = np.random.default_rng(0).multinomial(pair_count, [gained, lost, 1 - gained - lost], 2000).tolist()
    estimates = [Estimate.from_paired_counts(*counts[:2], pair_count) for counts in samples]
    assert compute_coverage(estimates, gained - lost) >= 0.94


def test_large_sample_intervals_match_the_normal_approximation():
    assert f"{Estimate.from_proportion(5000, 10_000):.3f}" == "0.500 (0.490 to 0.510)"
    assert f"{Estimate.from_paired_counts(100, 300, 10_000):.3f}" == "-0.020 (-0.024 to -0.016)"


def test_no_rows_give_no_estimate():
    assert (Estimate.from_proportion(0, 0), Estimate.from_paired_counts(0, 0, 0)) == (None, None)
