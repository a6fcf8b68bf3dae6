"""Classification metrics of flags against labels. The positive class is a wrong answer or a wrong sentence."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from pydantic import BaseModel
from sentencex import get_sentence_boundaries

from langchain_cove.evaluation.estimates import Estimate
from langchain_cove.verification.result import Span, VerificationResult

Outcome = tuple[bool, bool]  # (is labelled wrong, is flagged)
_CONFUSION_CELLS: tuple[Outcome, ...] = ((True, True), (True, False), (False, True), (False, False))


class Accuracy(BaseModel):
    """Metrics and confusion-matrix counts. A metric is None if its denominator is 0."""

    precision: Estimate | None
    recall: Estimate | None
    f1: Estimate | None
    clean_kept: Estimate | None  # specificity, or the true negative rate
    caught: int
    missed: int
    false_alarms: int
    kept: int


def compute_accuracy(answers: Iterable[Sequence[Outcome]]) -> Accuracy:
    """Compute the metrics of `answers`, each of which has one outcome, or one outcome per sentence."""
    counts = [[outcomes.count(cell) for cell in _CONFUSION_CELLS] for outcomes in answers]
    caught, missed, false_alarms, kept = np.array(counts, dtype=int).reshape(-1, len(_CONFUSION_CELLS)).T
    return Accuracy(
        precision=Estimate.from_counts(caught, caught + false_alarms),
        recall=Estimate.from_counts(caught, caught + missed),
        f1=Estimate.from_counts(2 * caught, 2 * caught + missed + false_alarms),
        clean_kept=Estimate.from_counts(kept, kept + false_alarms),
        caught=caught.sum(),
        missed=missed.sum(),
        false_alarms=false_alarms.sum(),
        kept=kept.sum(),
    )


def get_flagged_spans(result: VerificationResult) -> list[Span]:
    return [claim.span for claim in result.claims if claim.span and claim.verdict != "supported"]


def mark_sentences(draft: str, wrong: Sequence[Span], flagged: Sequence[Span]) -> list[Outcome]:
    return [(has_overlap(span, wrong), has_overlap(span, flagged)) for span in find_sentence_spans(draft)]


def find_sentence_spans(text: str) -> list[Span]:
    """Split each line of `text` with sentencex, so that scores do not depend on the chain's own segmentation."""
    return [
        (start := line.start() + sentence["start_index"], start + len(sentence["text"].rstrip()))
        for line in re.finditer(r"[^\n]+", text)
        for sentence in get_sentence_boundaries("en", line[0])
        if any(map(str.isalpha, sentence["text"]))
    ]


def has_overlap(span: Span, others: Iterable[Span]) -> bool:
    return any(span[0] < end and start < span[1] for start, end in others)
