"""The result of each tool: a compact view of a chain's result. Field descriptions are written for the calling model."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from pydantic import BaseModel, Field

from langchain_cove.display.outcome import decide_outcome
from langchain_cove.evidence.sources import Source
from langchain_cove.ranking.result import Ranking
from langchain_cove.text_format import truncate_line
from langchain_cove.verification.cited_urls import NOT_FETCHED_ERROR
from langchain_cove.verification.result import Verdict, VerificationResult

_VerifyStatus = Literal["passed", "failed", "incomplete", "no_claims"]
_AnswerStatus = Literal["verified", "unconfirmed", "withheld", "incomplete", "no_claims"]

MAX_ENTRIES = 40
_MAX_EXCERPT_CHARS, _MAX_PREVIEW_CHARS = 400, 80
_MAX_QUOTES_PER_FINDING = 3
_LOW_AGREEMENT = 0.5
_VERDICT_ORDER = ("refuted", "partial", "unsupported", "unchecked", "supported")
# The chain's message advises an option that this server does not have.
_REPLACED_ERRORS = {
    NOT_FETCHED_ERROR: "a cited page was not read: pass its content as a source, with the URL as its name"
}

_ANSWER_STATUSES: dict[str, _AnswerStatus] = {
    "supported": "verified",
    "unchecked": "incomplete",
    "skipped": "no_claims",
}
_VERIFY_SUMMARIES = {
    "passed": "The sources support every claim.",
    "failed": "Do not use the text as it is.",
    "incomplete": "Some checks did not run, so the text is not verified: see errors.",
    "no_claims": "No factual claim was found, so nothing was verified.",
}
_ANSWER_SUMMARIES = {
    "verified": "The answer was checked against the documents. It may say that they do not cover the question.",
    "unconfirmed": "The documents do not confirm all of the answer. Keep any warning that it contains.",
    "withheld": "No answer could be verified against the documents.",
    "incomplete": "Some checks did not run, so the answer is not verified and may lack parts: see errors.",
    "no_claims": "The answer makes no factual claim, so nothing was verified.",
}


class Quote(BaseModel):
    """Words that were found in a source."""

    source: str
    text: str


class ClaimFinding(BaseModel):
    """A claim of the text, with its verdict."""

    verdict: Verdict = Field(description="unsupported: no source states it. unchecked: its check did not run.")
    text: str
    reason: str | None = None
    quotes: list[Quote] = []


class IssueFinding(BaseModel):
    """A fault of the text as a whole: an omission, an unanswered question, or a conflict between sources."""

    kind: str
    description: str
    quotes: list[Quote] = []


class VerifyReport(BaseModel):
    """The result of `verify_text`."""

    status: _VerifyStatus = Field(description="Only `passed` means that the text is verified.")
    summary: str
    claims: list[ClaimFinding] = Field(default=[], description=f"At most {MAX_ENTRIES}, failures first.")
    issues: list[IssueFinding] = []
    skipped: list[str] = Field(default=[], description="Parts of the text that were not checked: code, or no claim.")
    corrected_text: str | None = Field(default=None, description="The text with its failures corrected or removed.")
    errors: list[str] = Field(default=[], description="Why checks did not run.")


class AnswerReport(BaseModel):
    """The result of `ask_documents`."""

    status: _AnswerStatus = Field(description="Only `verified` means that the documents support the whole answer.")
    summary: str
    answer: str
    quotes: list[Quote] = Field(default=[], description=f"At most {MAX_ENTRIES} passages that support the answer.")
    errors: list[str] = Field(default=[], description="Why checks did not run.")


class RankedItem(BaseModel):
    """An item with its rank."""

    rank: int = Field(description="1 is first. Tied items have the same rank.")
    index: int = Field(description="The 0-based index in `items`.")
    preview: str = Field(description="The start of the item.")


class RankReport(BaseModel):
    """The result of `rank_items`."""

    status: Literal["complete", "incomplete"] = Field(description="If `incomplete`, the order is not reliable.")
    agreement: float = Field(description="How consistent the model's rankings were, from 0 to 1.")
    warnings: list[str] = []
    errors: list[str] = Field(default=[], description="Why the ranking is incomplete.")
    ranking: list[RankedItem]


def build_verify_report(result: VerificationResult, short_names: Mapping[str, str]) -> VerifyReport:
    """Report on the caller's text, which is the draft of `result`. `short_names` renames sources."""
    status: _VerifyStatus = "failed" if result.complete else "incomplete"
    if result.passed:
        status = "no_claims" if result.score is None else "passed"
    claims = sorted((item for item in result.claims if item.span), key=lambda item: _VERDICT_ORDER.index(item.verdict))
    counts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(claim.verdict for claim in claims).items())
    # The answer of an incomplete run lacks the unchecked claims, which may be true.
    is_corrected = result.complete and result.answer_status == "revised"
    is_verified = is_corrected and decide_outcome(result).state == "supported"
    notes = {
        f"Claims: {counts}.": bool(claims),
        f"Only {MAX_ENTRIES} are listed.": len(claims) > MAX_ENTRIES,
        f"Issues: {len(result.issues or [])}.": bool(result.issues),
        f"Parts not checked: {len(result.skipped)}.": bool(result.skipped),
        "Omissions and conflicts were not checked.": result.issues is None and bool(claims),
        "corrected_text can replace it.": is_verified,
        "corrected_text is not fully verified.": is_corrected and not is_verified,
    }
    return VerifyReport(
        status=status,
        summary=" ".join([_VERIFY_SUMMARIES[status], *(note for note, applies in notes.items() if applies)]),
        claims=[
            ClaimFinding(
                verdict=claim.verdict,
                text=truncate_line(claim.text, _MAX_EXCERPT_CHARS),
                reason=claim.reason or _REPLACED_ERRORS.get(claim.error or "", claim.error),
                quotes=_build_quotes(claim.sources, short_names)[:_MAX_QUOTES_PER_FINDING],
            )
            for claim in claims[:MAX_ENTRIES]
        ],
        issues=[
            IssueFinding(
                kind=issue.kind,
                description=issue.description,
                quotes=_build_quotes(issue.sources, short_names)[:_MAX_QUOTES_PER_FINDING],
            )
            for issue in (result.issues or [])[:MAX_ENTRIES]
        ],
        skipped=[
            truncate_line(result.draft[slice(*item.span)], _MAX_PREVIEW_CHARS) for item in result.skipped[:MAX_ENTRIES]
        ],
        corrected_text=result.answer if is_corrected else None,
        errors=_format_errors(result.errors),
    )


def build_answer_report(result: VerificationResult, short_names: Mapping[str, str]) -> AnswerReport:
    """Report the answer of `result` without its draft, whose wrong claims the caller might repeat."""
    status = _ANSWER_STATUSES.get(decide_outcome(result).state, "unconfirmed")
    if result.complete and result.answer_status == "withheld":
        status = "withheld"
    sources = (source for claim in result.claims if claim.verdict == "supported" for source in claim.sources)
    return AnswerReport(
        status=status,
        summary=_ANSWER_SUMMARIES[status],
        answer=result.answer,
        quotes=[] if status == "withheld" else _build_quotes(sources, short_names)[:MAX_ENTRIES],
        errors=_format_errors(result.errors),
    )


def build_rank_report(ranking: Ranking, items: Sequence[str], top_k: int | None) -> RankReport:
    ranks = {index: rank for rank, index in enumerate(ranking.order, 1)}
    ranks |= {index: min(map(ranks.__getitem__, tie)) for tie in ranking.ties for index in tie}
    listed = ranking.order[:top_k]
    tied_count = sum(ranks[index] == ranks[listed[-1]] for index in ranking.order[len(listed) :])
    shortened = ranking.shortened[:MAX_ENTRIES]
    warnings = {
        "The agreement is low, so the order is uncertain. Try a clearer instruction.": (
            ranking.agreement < _LOW_AGREEMENT
        ),
        f"Further items that tie with the last one listed: {tied_count}.": bool(tied_count),
        f"The items at these indices were too long, and were read only in part: {shortened}.": bool(shortened),
    }
    return RankReport(
        status="complete" if ranking.complete else "incomplete",
        agreement=round(ranking.agreement, 2),
        warnings=[warning for warning, applies in warnings.items() if applies],
        errors=[] if ranking.complete else _format_errors(ranking.errors),
        ranking=[
            RankedItem(rank=ranks[index], index=index, preview=truncate_line(items[index], _MAX_PREVIEW_CHARS))
            for index in listed
        ],
    )


def _build_quotes(sources: Iterable[Source], short_names: Mapping[str, str]) -> list[Quote]:
    # A source without quotes, as a custom judge may return, is the evidence as a whole.
    pairs = dict.fromkeys((source.source, text) for source in sources for text in source.quotes or [source.text])
    return [
        Quote(source=short_names.get(name, name), text=truncate_line(text, _MAX_EXCERPT_CHARS)) for name, text in pairs
    ]


def _format_errors(errors: Iterable[str]) -> list[str]:
    return [_REPLACED_ERRORS.get(error, error) for error in dict.fromkeys(errors)][:MAX_ENTRIES]
