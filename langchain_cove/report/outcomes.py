"""Classification of a batch record by its outcome and its kinds of failure."""

from functools import cache
from typing import Literal, NamedTuple, get_args

from langchain_cove.batch.records import Record
from langchain_cove.verification.result import Claim, VerificationResult

ProblemOutcome = Literal["revised", "withheld", "flagged", "not_passed"]  # `not_passed`: no stored `answer_status`
UncheckedOutcome = Literal["incomplete", "failed"]
Outcome = Literal["passed", ProblemOutcome, "no_claims", UncheckedOutcome]
IssueKind = Literal["omission", "unanswered", "conflict"]
FailureKind = Literal["refuted", "unsupported", "partial", "caution", IssueKind]
Metric = Literal["passed", "revised", "withheld", "flagged", "problem", "unchecked", FailureKind]

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
PROBLEM_OUTCOMES: tuple[Outcome, ...] = get_args(ProblemOutcome)
UNCHECKED_OUTCOMES: tuple[Outcome, ...] = get_args(UncheckedOutcome)
FAILURE_KINDS: tuple[FailureKind, ...] = get_args(FailureKind)
ISSUE_KINDS: tuple[FailureKind, ...] = get_args(IssueKind)


class Classification(NamedTuple):
    """The properties of a row that the statistics need. It has few distinct values, so rows are counted by it."""

    outcome: Outcome
    failure_kinds: frozenset[FailureKind] = frozenset()
    is_judged_whole: bool = False
    has_answer_status: bool = False
    has_sources: bool = False
    is_edited: bool = False  # can be true for a draft that passed, if it is a list with too few items

    def evaluate_metric(self, metric: Metric) -> bool | None:
        """Return whether `metric` applies to the row, or None if that was not checked or not stored."""
        is_unchecked = self.outcome in UNCHECKED_OUTCOMES
        if metric == "unchecked":
            return is_unchecked
        if is_unchecked or (metric in ISSUE_KINDS and not self.is_judged_whole):
            return None
        if metric in PROBLEM_OUTCOMES and not self.has_answer_status:
            return None
        if metric == "problem":
            return self.outcome in PROBLEM_OUTCOMES
        return metric == self.outcome or metric in self.failure_kinds


_intern_classification = cache(Classification)


def classify_record(record: Record) -> Classification:
    result = record.result
    if result is None or record.error is not None or not result.complete:
        has_verdict = result is not None and any(claim.verdict != "unchecked" for claim in result.claims)
        return _intern_classification("incomplete" if has_verdict else "failed")
    has_answer_status = "answer_status" in result.model_fields_set
    return _intern_classification(
        _get_outcome(result, has_answer_status),
        frozenset(list_failure_kinds(result)),
        result.issues is not None,
        has_answer_status,
        any(claim.sources for claim in result.claims),
        has_answer_status and result.answer_status != "unchanged",
    )


def _get_outcome(result: VerificationResult, has_answer_status: bool) -> Outcome:
    if has_answer_status and result.answer_status == "withheld":
        return "withheld"
    if result.passed:
        return "no_claims" if result.score is None else "passed"
    if not has_answer_status:
        return "not_passed"
    return "revised" if result.answer_status == "revised" else "flagged"


def get_failure_kind(claim: Claim) -> FailureKind | None:
    """Return the kind of failure of `claim`, or None if it did not fail or is not part of the draft."""
    if claim.span is None or claim.verdict == "supported" or claim.verdict == "unchecked":
        return None
    return "caution" if claim.is_caution else claim.verdict


def list_failure_kinds(result: VerificationResult) -> list[FailureKind]:
    """Return one kind for each failed claim and each issue."""
    return [*filter(None, map(get_failure_kind, result.claims)), *(issue.kind for issue in result.issues or [])]


def compute_severity(result: VerificationResult) -> float:
    """Score 2 for each refuted claim or issue, 1 for any other failure, and 3 for a withheld answer.

    The share of failed claims breaks ties.
    """
    weight = sum(2 if kind == "refuted" or kind in ISSUE_KINDS else 1 for kind in list_failure_kinds(result))
    score = result.score
    return weight + 3 * (result.answer_status == "withheld") + (0 if score is None else 1 - score) / 2
