"""Converts a record to an example of bounded size: its draft, its failures and excerpts of its sources."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from langchain_cove.batch.columns import build_request
from langchain_cove.batch.records import Record
from langchain_cove.evidence.quotes import merge_sources
from langchain_cove.evidence.sources import Source
from langchain_cove.report.outcomes import Classification, FailureKind, get_failure_kind
from langchain_cove.report.results_file import RowSummary, format_cell
from langchain_cove.runtime.errors import InputError
from langchain_cove.text_format import truncate_line
from langchain_cove.verification.inputs import read_context
from langchain_cove.verification.result import Span, VerificationResult

_MAX_ANSWER_CHARS, _MAX_SOURCE_CHARS, _MAX_LINE_CHARS = 1500, 450, 400
_MAX_FAILURES, _MAX_SOURCES, _MAX_HIGHLIGHTS = 5, 3, 8
_ELLIPSIS = ("…", False)

Excerpt = list[tuple[str, bool]]  # consecutive fragments of a text, each with whether it is highlighted


class SourceExcerpt(NamedTuple):
    """A source's name, with its number and date, and its text around the quotes."""

    name: str
    excerpt: Excerpt


class Failure(NamedTuple):
    """A failed claim, or an issue, whose `claim` is empty."""

    kind: FailureKind
    claim: str
    reason: str
    sources: list[SourceExcerpt]


class Example(NamedTuple):
    """One row as the page shows it. The counts include omitted items.

    `answer` is None if it equals the draft. `other_sources` is empty if every failure has a source of its own.
    """

    id: str
    group: str
    classification: Classification
    query: str
    draft: Excerpt
    answer: Excerpt | None
    failures: list[Failure]
    failure_count: int
    other_sources: list[SourceExcerpt]
    other_source_count: int


def build_example(row: RowSummary, record: Record) -> Example:
    result = record.result or VerificationResult()
    claims = [(kind, claim) for claim in result.claims if (kind := get_failure_kind(claim))]
    entries = [(kind, claim.text, claim.reason or claim.finding or "", claim.sources) for kind, claim in claims]
    entries += [(issue.kind, "", issue.description, issue.sources) for issue in result.issues or []]
    entries.sort(key=lambda entry: entry[0] in ("unsupported", "partial", "caution"))
    failures = [
        Failure(
            kind,
            truncate_line(claim, _MAX_LINE_CHARS),
            truncate_line(reason, _MAX_LINE_CHARS),
            _excerpt_sources(sources),
        )
        for kind, claim, reason, sources in entries[:_MAX_FAILURES]
    ]
    shown_texts = {source.text for *_, sources in entries[:_MAX_FAILURES] for source in sources[:_MAX_SOURCES]}
    is_explained = bool(failures) and all(failure.sources for failure in failures)
    all_sources = [] if is_explained else _collect_sources(record, result)
    other_sources = [source for source in all_sources if source.text not in shown_texts]
    return Example(
        id=format_cell(record.id),
        group=row.group,
        classification=row.classification,
        query=truncate_line(result.query, _MAX_LINE_CHARS),
        draft=build_excerpt(result.draft, [claim.span for _, claim in claims if claim.span], _MAX_ANSWER_CHARS),
        answer=None if result.answer == result.draft else build_excerpt(result.answer, [], _MAX_ANSWER_CHARS),
        failures=failures,
        failure_count=len(entries),
        other_sources=_excerpt_sources(other_sources),
        other_source_count=len(other_sources),
    )


def _collect_sources(record: Record, result: VerificationResult) -> list[Source]:
    """Return the distinct sources of the claims, and then those of the row's `context` column, without quotes."""
    sources = [source for claim in result.claims for source in claim.sources]
    with suppress(InputError):  # the run may have used `--column`, which is not stored
        sources += read_context(build_request(record.input, {}).get("context")) or []
    no_quotes = {"quotes": list[str](), "quote_spans": list[Span]()}
    return list({source.text: source.model_copy(update=no_quotes) for source in sources}.values())


def _excerpt_sources(sources: Sequence[Source]) -> list[SourceExcerpt]:
    return [
        SourceExcerpt(_format_source_name(source), build_excerpt(source.text, source.quote_spans, _MAX_SOURCE_CHARS))
        for source in merge_sources(sources[:_MAX_SOURCES])  # locates quotes that were stored without spans
    ]


def _format_source_name(source: Source) -> str:
    name = f"Source {source.number or ''}" if source.source == "context" else source.source
    return ", ".join(truncate_line(part, _MAX_LINE_CHARS // 2) for part in (name, source.date) if part)


def build_excerpt(text: str, spans: Iterable[Span], max_chars: int) -> Excerpt:
    """Highlight `spans` in `text`. Above `max_chars`, keep only the first spans and the text next to them."""
    highlights = _merge_spans(spans)[: _MAX_HIGHLIGHTS if len(text) > max_chars else max_chars]
    offsets = [0, *(offset for span in highlights for offset in span), len(text)]
    fragments = [text[offsets[index] : offsets[index + 1]] for index in range(len(offsets) - 1)]
    fragment_chars = max_chars if len(text) <= max_chars else max_chars // (len(highlights) + 1)
    excerpt: Excerpt = []
    for index, fragment in enumerate(fragments):
        is_highlighted = index % 2 == 1
        if len(fragment) <= fragment_chars:
            excerpt.append((fragment, is_highlighted))
        elif is_highlighted or not highlights:
            excerpt += [(fragment[:fragment_chars], is_highlighted), _ELLIPSIS]
        else:
            head = fragment[: fragment_chars // 2] if index > 0 else ""
            tail = fragment[-(fragment_chars // 2) :] if index < len(fragments) - 1 else ""
            excerpt += [(head, False), _ELLIPSIS, (tail, False)]
    return [item for item in excerpt if item[0]]


def _merge_spans(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged
