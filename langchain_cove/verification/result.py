"""What a verification returns."""

from collections.abc import Iterable
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, computed_field, model_validator

from langchain_cove.document.markers import strip_markers
from langchain_cove.evidence.sources import Source
from langchain_cove.runtime.errors import CoveError, ProviderUnavailable
from langchain_cove.runtime.stored import StoredModel
from langchain_cove.runtime.usage import Usage

Verdict = Literal["supported", "partial", "refuted", "unsupported", "unchecked"]
AnswerStatus = Literal["unchanged", "revised", "withheld"]
Span = tuple[int, int]


class Claim(StoredModel):
    """A segment of the draft, or one of its facts as a standalone sentence, with its verdict.

    Instructions, doses, promises, reports of actions, facts in headings and "the documents do not say" are all claims.
    Corrections and added list items do not count toward `score`.

    Attributes:
        text: The claim.
        span: Its segment's start and end in the draft, in code points. None for a correction or an added list item.
        question: The planned question, if the method has one.
        finding: The answer to `question`.
        verdict: `unchecked` until a judge gives another.
        sources: The sources that decided the verdict, with their quotes.
        confidence: The probability of support, if the judge gives one.
        error: Why the claim is `unchecked`.
        corrects: For a correction, the span that it replaces. For a claim of an answer that was written again, the span
            of the whole draft.
        reason: For a claim that failed, one sentence on why.
        is_caution: Whether it is an unsupported warning, exception or safety step, which stays with a mark. If a repair
            drops it, it is appended to the answer. A caution that a correction invents is not used, and a JSON number
            or boolean, which cannot carry the mark, is removed.
    """

    text: str
    span: Span | None = None
    question: str | None = None
    finding: str | None = None
    verdict: Verdict = "unchecked"
    sources: list[Source] = []
    confidence: float | None = None
    error: str | None = None
    corrects: Span | None = None
    reason: str | None = None
    is_caution: bool = False


class AnswerIssue(StoredModel):
    """A fault of the draft as a whole, which can exist even if every claim is supported.

    Attributes:
        kind: The draft leaves out what would change what this user does (`omission`), dodges a question that the
            sources answer (`unanswered`), or states what another source disputes or supersedes (`conflict`).
        description: One sentence on the fault.
        sources: The sources that show it, with their quotes.
        is_repaired: Whether a review of the edited answer found the fault gone. If False, `answer` may still have it.
    """

    kind: Literal["omission", "unanswered", "conflict"]
    description: str
    sources: list[Source] = []
    is_repaired: bool = False


class Skipped(BaseModel):
    """The `span` of a segment that has no verdict, and the `reason`: it makes no claim, or is code.

    `no_claim` covers greetings, lead-ins, titles, matters of taste, advice with nothing to check, requested fiction,
    and a JSON value that is the writer's own label or rating. `code` is a code block that no source contradicts; it is
    not run. A draft with only skipped segments has a `score` of None, and passes unless it has an issue.
    """

    span: Span
    reason: Literal["no_claim", "code"]


class VerificationResult(StoredModel):
    """The revised answer and the checks behind it. Stream chunks have this type too, and concatenate with `+`.

    It can be stored as JSON or pickled, and `str()` gives the answer.

    Attributes:
        answer: The revised text.
        query: The request.
        draft: The text that was checked.
        claims: The claims, in draft order.
        skipped: The segments that have no verdict.
        issues: The faults of the draft as a whole. None if only its claims were checked. That is the case without a
            query or a source, with the embedded model or a custom judge, and for a draft that fills over about half of
            the context window. JSON answers and completed lists get issues, but their edits are not reviewed.
        answer_status: Whether `answer` is the draft, a revision of it, or only a notice that it was withheld. Markers
            that `cite` adds are not a revision.
        references: With `cite=True`, the sources that the answer's markers name.
        complete: Whether every check ran. In a stream, only the last chunk can be true. It is also false if the draft
            was cut off, or a call for a correction, a review or new list items failed.
        errors: The distinct causes of an incomplete run.
        usage: Model calls and tokens.
    """

    answer: str = ""
    query: str = ""
    draft: str = ""
    claims: list[Claim] = []
    skipped: list[Skipped] = []
    issues: list[AnswerIssue] | None = None
    answer_status: AnswerStatus = "unchanged"
    references: list[Source] = []
    complete: bool = False
    errors: list[str] = []
    usage: Usage = Usage()

    @model_validator(mode="after")
    def _infer_answer_status(self) -> Self:
        """Infer `answer_status` from `answer` and `draft` for a finished result that was stored without it."""
        if "answer_status" not in self.model_fields_set and self.draft and self.answer and self.is_last:
            is_edited = self.score not in (None, 1) or any(claim.span is None for claim in self.claims)
            if is_edited and strip_markers(self.answer) != strip_markers(self.draft):
                spans = [claim.span for claim in self.claims if claim.span] + [item.span for item in self.skipped]
                has_kept_text = any(self.draft[slice(*span)] in self.answer for span in spans)
                has_support = any(claim.verdict == "supported" for claim in self.claims)
                self.answer_status = "revised" if has_kept_text or has_support else "withheld"
        return self

    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(state)
        if "answer_status" not in state["__dict__"]:
            self._infer_answer_status()  # type: ignore[operator]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def score(self) -> float | None:
        """The fraction of the draft's claims that are supported, or None if it has none."""
        passes = [claim.verdict == "supported" for claim in self.claims if claim.span]
        return sum(passes) / len(passes) if passes else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        """Whether the run is complete, every claim of the draft is supported, and there is no issue."""
        return self.complete and self.score in (None, 1) and not self.issues

    @property
    def is_last(self) -> bool:
        """Whether this chunk ends its stream."""
        return self.complete or bool(self.errors)

    def __str__(self) -> str:
        return self.answer

    def _repr_html_(self) -> str:
        from langchain_cove.display import wrap_standalone
        from langchain_cove.display.verification import render_verification

        return wrap_standalone(render_verification(self))

    def __add__(self, other: "VerificationResult") -> "VerificationResult":
        return VerificationResult.model_construct(
            answer=self.answer + other.answer,
            query=self.query + other.query,
            draft=self.draft + other.draft,
            claims=sort_claims(self.claims + other.claims) if other.claims else self.claims,
            skipped=sorted(self.skipped + other.skipped, key=lambda item: item.span) if other.skipped else self.skipped,
            issues=None if self.issues is other.issues is None else [*(self.issues or []), *(other.issues or [])],
            answer_status=max(self.answer_status, other.answer_status, key=get_args(AnswerStatus).index),
            references=self.references + other.references,
            complete=other.complete,
            errors=self.errors + other.errors,
            usage=self.usage + other.usage if other.usage.calls else self.usage,
        )


def sort_claims(claims: Iterable[Claim]) -> list[Claim]:
    """Sort into draft order: a correction follows the claim that it corrects, and added items come last."""
    return sorted(claims, key=_get_sort_key)


def _get_sort_key(claim: Claim) -> tuple[Any, ...]:
    span = claim.span or claim.corrects
    return span is None, span, claim.span is None, claim.text


class VerificationError(CoveError):
    """Nothing could be checked. `result` holds the draft, if there is one, and its unchecked claims.

    It is also raised if no draft could be written, or if a JSON schema requires a value that failed.
    """

    def __init__(self, message: str, result: VerificationResult) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.result), {"kind": self.kind}


class VerificationStopped(VerificationError, ProviderUnavailable):
    """No further call could succeed. `result` holds the draft and the verdicts so far."""
