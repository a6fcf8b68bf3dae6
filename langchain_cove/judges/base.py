"""The interface between the chain and a judge, and the types that a user's own judge takes and returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NotRequired, Protocol, Self

from pydantic import BaseModel
from typing_extensions import TypedDict

if TYPE_CHECKING:
    from langchain_cove.document.edits import Edits
    from langchain_cove.document.segments import Segment
    from langchain_cove.evidence.sources import Source
    from langchain_cove.verification.context import Draft
    from langchain_cove.verification.events import Failure, Question, SegmentPlan
    from langchain_cove.verification.result import Span

RawVerdict = Literal["supported", "partial", "refuted", "unsupported", "unconfirmed", "admits_gap", "no_claim"]


class Case(TypedDict):
    """The input of a judge. Only `sources` can support the claim; if there are none, `finding` decides.

    Attributes:
        claim: A segment of the draft as written, with its markup, or one of several claims planned from it.
        sources: The texts to judge by.
        titles: For a source that is a tool result, the names that the user gave in its call. They support nothing.
        finding: The answer to `question`.
        question: The planned question. Absent for a segment that is checked directly against provided sources.
        query: The request that the draft answers.
        label: The segment's table header, JSON path or heading.
        before: The sentence before the segment, to resolve its pronouns.
        earlier: Up to five sentences before the segment that have the same label, in order.
    """

    claim: str
    sources: list[str]
    titles: NotRequired[dict[str, str]]
    finding: NotRequired[str | None]
    question: NotRequired[str]
    query: NotRequired[str]
    label: NotRequired[str]
    before: NotRequired[str]
    earlier: NotRequired[list[str]]


class Judgement(BaseModel):
    """The output of a judge.

    Attributes:
        verdict: Whether the claim holds, or `no_claim` for text that asserts nothing.
        sources: The sources that decided the verdict, or the deciding words exactly as they stand there. A `supported`
            verdict needs them if the case has sources.
        confidence: The probability that the claim is supported.
        makes_claim: For `unsupported`, that the text is certainly a claim. Otherwise the chain asks its LLM.
        holds: For `partial`, the part that holds, as a sentence. It is verified before it is used.
        correction: For `refuted`, the corrected claim. It is verified before it is used.
    """

    verdict: Literal["supported", "partial", "refuted", "unsupported", "no_claim"]
    sources: list[str] = []
    confidence: float | None = None
    makes_claim: bool = False
    holds: str | None = None
    correction: str | None = None


@dataclass(frozen=True)
class Statement:
    """A planned claim, or an original or rewritten segment, with the answered `questions` that test it."""

    text: str
    segment: "Segment"
    questions: "tuple[Question, ...]" = ()
    is_standalone: bool = False
    """Whether `text` is a planned claim, which needs no surrounding text."""
    requests_fix: bool = False
    allows_no_claim: bool = False
    edits: "Edits | None" = None
    """For a rewrite, the edits of the draft that it is part of."""
    was_skipped: bool = False
    """For a rewrite, whether the original segment made no claim."""
    is_last_batch: bool = False
    """For a rewrite, whether no other edit is pending, so that the edited answer can be judged in the same call."""


@dataclass(frozen=True)
class JudgeResult:
    """A statement's verdict, with the `sources` in which the judge's quotes were located."""

    verdict: RawVerdict
    sources: "tuple[Source, ...]" = ()
    confidence: float | None = None
    fix: str | None = None
    questions: tuple[str, ...] = ()
    """Follow-up questions for the facts that the provided sources neither support nor refute."""
    makes_claim: bool = False
    is_from_batch: bool = False
    """Whether the same reply could also rewrite the other segments of the batch."""
    reason: str | None = None


@dataclass(frozen=True)
class Issue:
    """A fault of the whole answer, with unverified `fixes` by span. `misleading` applies only to an edited answer."""

    kind: Literal["omission", "unanswered", "conflict", "misleading"]
    description: str
    sources: "tuple[Source, ...]"
    fixes: "Mapping[Span, str]"


class Judge(Protocol):
    """What the chain calls for verdicts. `ModelJudge` and `RunnableJudge` implement it."""

    async def judge_segments(self, statements: Sequence[Statement]) -> "Sequence[JudgeResult | Failure | SegmentPlan]":
        """Judge segments by the provided sources. A `SegmentPlan` asks the chain to verify its questions instead."""

    async def judge_batch(self, statements: Sequence[Statement]) -> "Sequence[JudgeResult | Failure]":
        """Judge planned claims by their findings, or rewrites by the provided sources, in as few calls as possible."""

    async def judge_statement(self, statement: Statement) -> "JudgeResult | Failure":
        """Judge one statement by its own findings and sources."""

    @property
    def can_review(self) -> bool:
        """Whether `review_answer` can judge this draft as a whole."""

    async def review_answer(
        self, editable: "Sequence[Segment]", edits: "Edits | None" = None
    ) -> "list[Issue] | Failure | None":
        """Review the whole draft, with `edits` applied if given. Fixes may change only the `editable` segments.

        Returns None if there is no source. Makes no call if an earlier reply has already judged the same text.
        """

    def restrict(self, sources: "Sequence[Source]", draft: "Draft | None" = None) -> Self:
        """Return a judge that reads only `sources`, and judges `draft` if that is given."""
