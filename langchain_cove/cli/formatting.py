"""Terminal formatting of a `VerificationResult`."""

from collections import Counter
from collections.abc import Iterator, Sequence

import click

from langchain_cove.cli.terminal import sanitize_text
from langchain_cove.display.outcome import decide_outcome
from langchain_cove.evidence.sources import Source
from langchain_cove.text_format import format_share, truncate_line
from langchain_cove.verification.result import AnswerIssue, Claim, VerificationResult

_COLORS = {"supported": "green", "partial": "yellow", "refuted": "red", "unsupported": "yellow", "unchecked": "magenta"}
_INDENT = " " * 12


def format_report(result: VerificationResult, include_answer: bool) -> str:
    sections = {
        "Draft": [sanitize_text(result.draft).strip()],
        "Claims": [line for claim in result.claims for line in _format_claim(claim)],
        "Issues": [line for issue in result.issues or [] for line in _format_issue(issue)],
        "Skipped": [
            f"{skipped.reason.replace('_', ' '):11} {format_line(result.draft[slice(*skipped.span)], 200)}"
            for skipped in result.skipped
        ],
        "Answer": [sanitize_text(result.answer).strip()] if include_answer else [],
        "References": format_references(result),
    }
    blocks = ([click.style(title, bold=True), *lines, ""] for title, lines in sections.items() if lines)
    return "\n".join(line for block in blocks for line in block)


def format_outcome(result: VerificationResult) -> str:
    """Format the answer's edit status and the draft's verdict counts as one line. Corrections are not counted."""
    counts = Counter(claim.verdict for claim in result.claims if claim.span)
    label, color = ("PASSED", "green") if result.passed else ("FAILED", "red")
    prefix = ""
    if not result.complete:
        label, color = "INCOMPLETE", "magenta"
    elif result.answer_status == "withheld":
        label, color, prefix = "WITHHELD", "red", "no answer could be verified. The draft: "
    elif result.answer_status == "revised":
        label, outcome = "PASSED" if result.passed else "REVISED", decide_outcome(result)
        if outcome.state == "supported":
            color, prefix = "green", "the answer is verified. The draft: "
        else:
            warning = "the answer was edited" if result.passed else "the answer is not fully verified"
            color, prefix = "yellow", f"{warning}. {outcome.description} The draft: "
    if result.score is None:
        details = [
            "the draft makes no claim" + ", so nothing was checked" * (result.issues is None)
            if result.complete
            else "no claim was checked"
        ]
    else:
        details = [f"score {format_share(result.score)}", f"{counts['supported']} of {counts.total()} claims supported"]
        details += [f"{count} {verdict}" for verdict, count in counts.items() if verdict != "supported"]
    if result.skipped:
        details.append(f"{len(result.skipped)} skipped")
    details += [f"{count} {kind}" for kind, count in Counter(issue.kind for issue in result.issues or []).items()]
    scope = "; only claims were checked" if result.issues is None and counts.keys() - {"unchecked"} else ""
    return f"{click.style(label, fg=color, bold=True)}: {prefix}{', '.join(details)}{scope}"


def format_references(result: VerificationResult) -> list[str]:
    return [f"[{source.number}] {format_line(source.source)}" for source in result.references]


def format_verdict(claim: Claim) -> str:
    return click.style(f"{claim.verdict:11}", fg=_COLORS[claim.verdict])


def format_line(text: str, width: int | None = None) -> str:
    return sanitize_text(truncate_line(text, width))


def _format_claim(claim: Claim) -> Iterator[str]:
    suffix = " (correction)" if claim.corrects else "" if claim.span else " (added)"
    yield f"{format_verdict(claim)} {format_line(claim.text)}{suffix}"
    yield from _format_details({"why": claim.reason, "found": claim.finding if claim.verdict != "supported" else None})
    yield from _format_sources(claim.sources)
    confidence = None if claim.confidence is None else format_share(claim.confidence)
    yield from _format_details({"confidence": confidence, "error": claim.error})


def _format_issue(issue: AnswerIssue) -> Iterator[str]:
    yield f"{click.style(f'{issue.kind:11}', fg='red')} {format_line(issue.description)}"
    yield from _format_sources(issue.sources)


def _format_sources(sources: Sequence[Source]) -> Iterator[str]:
    for name in dict.fromkeys(source.source for source in sources):
        yield from _format_details({"source": name})
        for quote in dict.fromkeys(quote for source in sources if source.source == name for quote in source.quotes):
            yield from _format_details({"quote": f'"{quote}"'})


def _format_details(details: dict[str, str | None]) -> Iterator[str]:
    return (f"{_INDENT}{name}: {format_line(value)}" for name, value in details.items() if value)
