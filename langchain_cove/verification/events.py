"""The data that flows forward: `DraftChunk` from Baseline, `PlanChunk` from Plan, `VerifyChunk` from Verify."""

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Literal, Self

from langchain_cove.document.segments import Segment
from langchain_cove.evidence.sources import Source
from langchain_cove.runtime.usage import Usage
from langchain_cove.verification.inputs import Request
from langchain_cove.verification.result import AnswerIssue, Claim, Skipped, Span

if TYPE_CHECKING:
    from langchain_cove.verification.context import Draft

Method = Literal["auto", "quoted", "joint", "two_step", "factored", "factor_revise"]
ListStatus = Literal["not_requested", "complete", "short"]
EditMode = Literal["correct", "remove", "none"]


@dataclass(frozen=True)
class Failure:
    """The outcome of a call that returned nothing usable. Claims that depend on it stay unchecked."""

    cause: str
    error: Exception | None = None


@dataclass(frozen=True)
class Question:
    """A claim, the open-ended question that tests it and, once the question is answered, the finding."""

    claim: str
    text: str
    is_about_code: bool = False
    is_caution: bool = False
    retrieved: tuple[Source, ...] = ()
    finding: str | None = None
    quoted: tuple[Source, ...] = ()
    """The sources that `finding` quotes."""
    failure: Failure | None = None


@dataclass(frozen=True)
class SegmentPlan:
    """The questions for one segment: none if it makes no claim, or under the `quoted` method."""

    segment: Segment
    questions: tuple[Question, ...] = ()
    failure: Failure | None = None


@dataclass(frozen=True)
class SegmentResult:
    """The verdicts for one segment. `claims` is empty if the segment is skipped."""

    segment: Segment
    claims: tuple[Claim, ...] = ()
    questions: tuple[Question, ...] = ()
    fix: str | None = None
    """An unverified rewrite that came with the verdict. An empty string removes the segment."""
    batch_spans: frozenset[Span] = frozenset()
    """The spans of the segments that were judged in the same batch, and so could be rewritten along with `fix`."""


@dataclass(frozen=True)
class Rewritten:
    """A verified answer that replaces the whole draft. The spans of its segments and claims refer to `text`."""

    text: str
    segments: tuple[Segment, ...] = ()
    results: tuple[SegmentResult, ...] = ()
    removed: tuple[Span, ...] = ()


@dataclass(frozen=True)
class Revision:
    """Verified changes to the draft, for Revise to apply."""

    edits: tuple[tuple[Span, str], ...] = ()
    finalized: tuple[Segment, ...] = ()
    """Segments whose edits are final, so that their part of the answer can be streamed."""
    added: tuple[SegmentResult, ...] = ()
    """New list items or table rows."""
    notices: tuple[str, ...] = ()
    """Sentences to append to the answer."""
    unconfirmed: tuple[Span, ...] = ()
    """The spans of the segments that are kept with an "unconfirmed" mark."""
    rewritten: Rewritten | None = None
    """A replacement for the whole answer. If its text is empty, the answer is withheld."""
    errors: tuple[str, ...] = ()
    repairs_issues: bool = False
    """Whether a review of the final answer found none of the draft's issues."""
    keeps_reasoning: bool = False
    """Whether the draft's leading reasoning was verified and stays in the answer."""


@dataclass(frozen=True, kw_only=True)
class StageChunk:
    """A part of a stage's streamed output. Chunks of one stage concatenate with `+`."""

    draft: str = ""
    """The draft text that arrived since the previous chunk."""
    usage: Usage | None = None

    def __add__(self, other: Self) -> Self:
        """Accumulate tuples, `draft` and `usage`. Any other field keeps its first value."""
        sums = {}
        for name in (field.name for field in fields(self)):
            left, right = getattr(self, name), getattr(other, name)
            accumulates = isinstance(left, tuple) or name in ("draft", "usage")
            if left is None or right is None:
                sums[name] = right if left is None else left
            else:
                sums[name] = left + right if accumulates and left and right else left or right
        return replace(self, **sums)


@dataclass(frozen=True)
class DraftChunk(StageChunk):
    """Baseline's output. The first chunk carries the `request`."""

    request: Request | None = None
    truncation_error: str | None = None


@dataclass(frozen=True)
class PlanChunk(StageChunk):
    """Plan's output: groups of segment plans, in the shared `document`."""

    document: "Draft"
    groups: tuple[tuple[SegmentPlan, ...], ...] = ()


@dataclass(frozen=True)
class VerifyChunk(StageChunk):
    """Verify's output: verdicts, and the revisions that follow from them."""

    document: "Draft"
    claims: tuple[Claim, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    revisions: tuple[Revision, ...] = ()
    issues: list[AnswerIssue] | None = None
