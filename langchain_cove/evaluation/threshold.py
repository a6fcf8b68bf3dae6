"""Selection of the confidence threshold below which a judge should fail a claim."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from langchain_cove.evaluation.scoring import Accuracy, compute_accuracy
from langchain_cove.verification.result import VerificationResult

_FOLD_COUNT = 5


class Threshold(BaseModel):
    """The threshold with the best F1 over all answers, and its metrics under 5-fold cross-validation."""

    value: float
    answers: Accuracy


def get_min_confidence(result: VerificationResult) -> float:
    """Return the highest threshold that the draft passes. A claim with no confidence ignores the threshold."""
    confidences = (
        float(claim.verdict == "supported") if claim.confidence is None else claim.confidence
        for claim in result.claims
        if claim.span
    )
    return min(confidences, default=1)


def select_threshold(labels: Sequence[bool], confidences: Sequence[float]) -> Threshold | None:
    """Return the best threshold, or None unless every fold can have both a wrong and a clean answer."""
    is_wrong, scores = np.array(labels, dtype=bool), np.array(confidences, dtype=float)
    if min(is_wrong.sum(), (~is_wrong).sum()) < _FOLD_COUNT:
        return None
    folds = np.argsort(np.argsort(is_wrong, kind="stable")) % _FOLD_COUNT  # round-robin, stratified by label
    fitted = np.array([_fit_threshold(is_wrong[folds != fold], scores[folds != fold]) for fold in range(_FOLD_COUNT)])
    outcomes = zip(is_wrong.tolist(), (scores < fitted[folds]).tolist(), strict=True)
    return Threshold(value=_fit_threshold(is_wrong, scores), answers=compute_accuracy([pair] for pair in outcomes))


def _fit_threshold(is_wrong: NDArray[np.bool_], scores: NDArray[np.float64]) -> float:
    """Return the midpoint of the interval between `scores` that maximizes F1, rounded to the fewest digits."""
    edges = np.unique([0, *scores.clip(0, 1), 1])
    flagged, caught = (np.searchsorted(np.sort(subset), edges[:-1], "right") for subset in (scores, scores[is_wrong]))
    best_index = int(np.argmax(caught / (flagged + is_wrong.sum())))  # this ratio equals F1 / 2
    low, high = edges[best_index : best_index + 2].tolist()
    candidates = (round((low + high) / 2, digits) for digits in range(2, 17))
    return float(next((value for value in candidates if low < value < high), high))
