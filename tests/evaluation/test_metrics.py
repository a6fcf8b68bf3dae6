import random

import pytest

from langchain_cove import Claim, VerificationResult
from langchain_cove.evaluation.estimates import Estimate
from langchain_cove.evaluation.scoring import compute_accuracy, find_sentence_spans
from langchain_cove.evaluation.threshold import get_min_confidence, select_threshold


def compute_f1(labels, confidences, threshold):
    flagged = [confidence < threshold for confidence in confidences]
    return 2 * sum(map(min, labels, flagged)) / (sum(labels) + sum(flagged))


def test_bootstrap_interval_matches_the_normal_approximation():
    estimate = Estimate.from_counts([1] * 300 + [0] * 700, [1] * 1000)
    margin = 1.96 * (0.3 * 0.7 / 1000) ** 0.5
    assert (estimate.low, estimate.high) == pytest.approx((0.3 - margin, 0.3 + margin), abs=0.003)


def test_sentences_of_one_answer_do_not_narrow_the_interval():
    outcomes = [(True, True)] * 6 + [(True, False)] * 4
    assert (
        compute_accuracy([outcome] * 20 for outcome in outcomes).recall
        == compute_accuracy([outcome] for outcome in outcomes).recall
    )


def test_unanimous_small_sample_uses_the_binomial_bound():
    assert str(compute_accuracy([[(True, True)]] * 3).recall) == "1.00 (0.29 to 1.00)"
    missed = compute_accuracy([[(True, False)]] * 3)
    assert (str(missed.recall), missed.precision) == ("0.00 (0.00 to 0.71)", None)


@pytest.mark.parametrize("seed", range(10))
def test_selected_threshold_maximizes_f1(seed):
    rng = random.Random(seed)
    labels = [True, False] * 15
    confidences = [round(min(1, max(0, rng.gauss(0.7 - 0.3 * is_wrong, 0.3))), 2) for is_wrong in labels]
    best = max(compute_f1(labels, confidences, (step + 0.5) / 100) for step in range(100))
    assert compute_f1(labels, confidences, select_threshold(labels, confidences).value) == best


def test_threshold_metrics_are_cross_validated():
    labels, confidences = [True] * 5 + [False] * 5, [0.1] * 4 + [0.8] + [0.9] * 5
    threshold = select_threshold(labels, confidences)
    assert (threshold.value, compute_f1(labels, confidences, threshold.value), threshold.answers.missed) == (0.85, 1, 1)
    assert select_threshold(labels[1:], confidences[1:]) is None


def test_threshold_has_enough_digits_to_separate_close_confidences():
    assert 0.9991 < select_threshold([True] * 5 + [False] * 5, [0.9991] * 5 + [0.9993] * 5).value < 0.9993


def test_min_confidence_excludes_corrections():
    claims = [Claim(text="a", span=(0, 1), confidence=0.9), Claim(text="b", corrects=(0, 1), confidence=0.8)]
    assert get_min_confidence(VerificationResult(claims=claims)) == 0.9


def test_line_without_a_letter_is_not_a_sentence():
    assert find_sentence_spans("Yes.\n---\nNo.") == [(0, 4), (9, 12)]
