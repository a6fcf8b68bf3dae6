"""Renders each draft segment as a row that expands to its claims, sources and correction."""

from collections.abc import Iterator, Sequence
from html import escape

from langchain_cove.display.diff import render_diff
from langchain_cove.display.errors import format_error_message
from langchain_cove.display.sources import render_source
from langchain_cove.display.status import SegmentStatus, State
from langchain_cove.display.summary import render_note, render_tag
from langchain_cove.document.segments import Segment
from langchain_cove.text_format import format_share
from langchain_cove.verification.result import AnswerIssue, Claim

_STATE_DESCRIPTIONS: dict[State, str] = {
    "supported": "The check agreed with it.",
    "partial": "Only part of it was confirmed.",
    "refuted": "The check contradicted it.",
    "unsupported": "Nothing was found to confirm it.",
    "unchecked": "Its check did not finish.",
    "pending": "Its check has not finished.",
    "skipped": "The model found nothing in it to check.",
}


def render_draft(draft: str, statuses: Sequence[SegmentStatus]) -> Iterator[str]:
    """Yield one row per segment. Text between segments, such as a list number, prefixes the next row."""
    offset = 0
    for status in statuses:
        start, end = status.segment.span
        text, offset = _render_segment(status.segment, draft[offset:start]), max(offset, end)
        text, tags = text + _render_reasons(status.claims), _render_tags(status.state, status.tag)
        yield _render_row(
            f"segment-{start}", status.state, text, tags, _render_details(status), not status.needs_attention
        )


def render_added_claim(index: int, claim: Claim) -> str:
    text = f'<span class="cove-text">{escape(claim.text)}</span>{_render_reasons([claim])}'
    tags = _render_tags(claim.verdict, "not confirmed" if claim.is_caution else "added")
    return _render_row(f"added-{index}", claim.verdict, text, tags, _render_claim(claim))


def render_issue(index: int, issue: AnswerIssue) -> str:
    text = f'<span class="cove-text">{escape(issue.description)}</span>'
    sources = f'<div class="cove-claim">{"".join(map(render_source, issue.sources))}</div>'
    tags = render_badge("refuted", issue.kind) + (render_tag("repaired") if issue.is_repaired else "")
    return _render_row(f"issue-{index}", "refuted", text, tags, sources)


def render_badge(state: State, label: str = "") -> str:
    """Render a state label. If a run ends early, the page replaces the text with `data-if-stopped`."""
    label = label or state
    if_stopped = f' data-if-stopped="{label.replace("pending", "unchecked")}"' if state == "pending" else ""
    return f'<span class="cove-badge cove-{state}"{if_stopped}>{label}</span>'


def _render_row(key: str, state: State, text: str, tags: str, details: str, is_filterable: bool = False) -> str:
    return (
        f'<details class="cove-row cove-segment cove-{state}{" cove-filterable" * is_filterable}" data-key="{key}">'
        f'<summary><span>{text}</span><span class="cove-tags">{tags}</span></summary>'
        f'<div class="cove-details">{details}</div></details>'
    )


def _render_tags(state: State, tag: str) -> str:
    return render_badge(state) + (tag and render_tag(tag))


def _render_reasons(claims: Sequence[Claim]) -> str:
    reasons = " ".join(dict.fromkeys(claim.reason for claim in claims if claim.reason))
    return reasons and f'<span class="cove-text cove-note cove-reason">{escape(reasons)}</span>'


def _render_segment(segment: Segment, prefix: str) -> str:
    if segment.kind == "value":
        prefix = segment.label
    elif not any(map(str.isalpha, prefix)):  # only markup: keep the bullet or number on the segment's own line
        prefix = prefix.rpartition("\n")[2]
    prefix = f'<span class="cove-note">{escape(prefix.rstrip())} </span>' if prefix.strip() else ""
    return f'<span class="cove-text cove-kind-{segment.kind}">{prefix}{escape(segment.text)}</span>'


def _render_details(status: SegmentStatus) -> str:
    text, claims = status.segment.text, status.claims
    html = "".join(_render_claim(claim, show_text=len(claims) > 1 or claim.text != text) for claim in claims)
    html = html or render_note(_STATE_DESCRIPTIONS[status.state])
    if not status.correction:
        return html + (render_note("These words are not in the answer.") if status.is_omitted else "")
    sides = zip(("Original", "Correction"), render_diff(text, status.correction.text), strict=True)
    diff = "".join(f'<div><h4>{title}</h4><p class="cove-text">{side}</p></div>' for title, side in sides)
    title = (
        "The correction is a caution that was not confirmed"
        if status.is_marked
        else "The correction passed a check of its own"
    )
    recheck = f"<summary>{title}</summary>{_render_claim(status.correction)}"
    return f'<div class="cove-diff">{diff}</div>{html}<details>{recheck}</details>'


def _render_claim(claim: Claim, show_text: bool = False) -> str:
    title = f"<p>{render_badge(claim.verdict)} <bdi>{escape(claim.text)}</bdi></p>" if show_text else ""
    fields = {
        "Reason": escape(claim.reason or "") if show_text else "",  # otherwise the row's summary suffices
        "Question": escape(claim.question or ""),
        "Finding": escape(claim.finding or ""),
        "Probability": "" if claim.confidence is None else f"{format_share(claim.confidence)} that it is supported",
        "Cause": claim.error and escape(format_error_message(claim.error)),
    }
    entries = "".join(f'<dt>{label}</dt><dd class="cove-text">{html}</dd>' for label, html in fields.items() if html)
    fallback = _STATE_DESCRIPTIONS[claim.verdict] + ("" if claim.verdict == "unchecked" else " No source was quoted.")
    sources = "".join(map(render_source, claim.sources)) or render_note(fallback)
    return f'<div class="cove-claim">{title}{entries and f"<dl>{entries}</dl>"}{sources}</div>'
