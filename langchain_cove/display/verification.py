"""Renders a verification result: the outcome, the answer, the issues, then one row per draft segment."""

from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape

from langchain_cove.display.diff import render_changes, render_notices
from langchain_cove.display.draft import render_added_claim, render_badge, render_draft, render_issue
from langchain_cove.display.errors import render_errors
from langchain_cove.display.outcome import decide_outcome
from langchain_cove.display.sources import render_source_name
from langchain_cove.display.status import FAILED_VERDICTS, SegmentStatus, State, is_rewritten, iterate_statuses
from langchain_cove.display.summary import render_banner, render_heading, render_note, render_usage
from langchain_cove.text_format import truncate_line
from langchain_cove.verification.result import VerificationResult

_COUNTED_STATES: tuple[State, ...] = ("supported", "refuted", "unchecked", "pending", "skipped")
_MAX_SOURCE_NAMES, _MAX_QUERY_CHARS = 5, 300
_MAX_UNFILTERED_ROWS = 12


def render_verification(result: VerificationResult, checked_against: str | None = None) -> list[str]:
    """Render a final or partial result. If `checked_against` is None, list the quoted sources instead."""
    statuses = list(iterate_statuses(result))
    is_new_answer = is_rewritten(result)
    added = [claim for claim in result.claims if not claim.span and (is_new_answer or not claim.corrects)]
    blocks = [_render_outcome(result, statuses, _render_inputs(result, checked_against))]
    if result.answer and result.answer_status != "withheld":
        blocks += _render_answer(result, statuses, len(added))
    elif result.answer and result.complete:  # the notice of a withheld answer, which may include the draft's cautions
        blocks.append(f'<p class="cove-text cove-withheld">{escape(result.answer)}</p>')
    if result.issues:
        blocks += [render_heading("Issues in the draft"), *map(render_issue, range(len(result.issues)), result.issues)]
    if statuses:
        blocks.append(render_heading("Draft", _render_score(result) + _render_state_counts(statuses)))
        blocks += [*(_render_filter(statuses) if result.is_last else []), *render_draft(result.draft, statuses)]
    if added:
        blocks.append(render_heading("The new answer" if is_new_answer else "Added to the answer"))
        blocks += map(render_added_claim, range(len(added)), added)
    return blocks + render_usage(result.usage)


def format_answer(result: VerificationResult) -> str:
    """Return the answer for the clipboard, after a warning if it is incomplete or did not pass."""
    outcome = decide_outcome(result)
    needs_warning = outcome.state in ("unchecked", "refuted")
    return f"{outcome.title}. {outcome.description}\n\n{result.answer}" if needs_warning else result.answer


def _render_outcome(result: VerificationResult, statuses: Sequence[SegmentStatus], footer: str) -> str:
    if not result.is_last:
        done_count = sum(status.state != "pending" for status in statuses)
        body = f'<progress max="{len(statuses)}" value="{done_count}" aria-label="Progress"></progress>'
        body = (body if statuses else "") + '<p data-if-stopped="The run ended early, so this is not a pass."></p>'
        return render_banner("pending", "Checking" if result.draft else "Starting", body + footer)
    state, title, description = decide_outcome(result)
    return render_banner(
        state, title, f"<p>{description}</p>{render_errors(result.errors)}{_render_scope(result)}{footer}"
    )


def _render_scope(result: VerificationResult) -> str:
    """Render whether the draft was judged as a whole. If nothing at all was checked, the outcome says so already."""
    if result.issues is None:
        has_verdict = any(claim.verdict != "unchecked" for claim in result.claims)
        return "<p>Only claims were checked, not the answer as a whole.</p>" if has_verdict else ""
    return "" if result.issues else render_note("The draft was also checked as a whole, and has no issue.")


def _render_inputs(result: VerificationResult, checked_against: str | None) -> str:
    names = list(dict.fromkeys(render_source_name(source) for claim in result.claims for source in claim.sources))
    overflow = f" and {len(names) - _MAX_SOURCE_NAMES:,} more" if names[_MAX_SOURCE_NAMES:] else ""
    quoted = f"Sources quoted: {'; '.join(names[:_MAX_SOURCE_NAMES])}{overflow}." if names else "No source was quoted."
    lines = [f"Against {escape(checked_against)}." if checked_against else quoted]
    if result.query.strip():
        lines.append(f"As an answer to “<bdi>{escape(truncate_line(result.query, _MAX_QUERY_CHARS))}</bdi>”")
    return "".join(map(render_note, lines))


def _render_answer(result: VerificationResult, statuses: Sequence[SegmentStatus], added_count: int) -> Iterator[str]:
    tag_counts = Counter(status.tag for status in statuses if status.tag)
    edits = [f"{count:,} {tag}" for tag, count in tag_counts.items()] + ["with items added"] * bool(added_count)
    if not result.is_last:
        note, html = "so far", escape(result.answer)
    elif is_rewritten(result):
        note, html = "written again", render_notices(result.answer)
    elif result.answer_status == "revised":
        note, html = ", ".join(edits), render_changes(result.draft, result.answer)
    else:
        note, html = "the draft, unchanged", escape(result.answer)
    yield render_heading("Answer", note, is_copyable=result.is_last)
    attributes = 'class="cove-text cove-answer" data-key="answer" tabindex="0" role="region" aria-label="Answer"'
    yield f"<div {attributes}>{html}</div>"
    if result.references:
        yield render_note("; ".join(map(render_source_name, result.references)))


def _render_score(result: VerificationResult) -> str:
    """Render the score of a complete run, rounded down so that only a draft with no failed claim shows 100%."""
    passes = [claim.verdict == "supported" for claim in result.claims if claim.span]
    return f"Score {100 * sum(passes) // len(passes)}% " if passes and result.complete else ""


def _render_state_counts(statuses: Sequence[SegmentStatus]) -> str:
    """Render one badge per state. All of `FAILED_VERDICTS` share one badge, styled as "refuted"."""
    counts = Counter("refuted" if status.state in FAILED_VERDICTS else status.state for status in statuses)
    labels = {state: "failed" if state == "refuted" else state for state in _COUNTED_STATES if counts[state]}
    return " ".join(render_badge(state, f"{counts[state]:,} {label}") for state, label in labels.items())


def _render_filter(statuses: Sequence[SegmentStatus]) -> Iterator[str]:
    """Yield a checkbox that hides the other rows of a long draft. CSS applies it, because notebooks run no script."""
    count = sum(status.needs_attention for status in statuses)
    if len(statuses) > _MAX_UNFILTERED_ROWS and 0 < count < len(statuses):
        label = f"Show only what failed or changed ({count:,} of {len(statuses):,})"
        yield f'<label class="cove-filter"><input type="checkbox" checked> {label}</label>'
