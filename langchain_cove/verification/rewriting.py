"""Regenerating a mostly wrong draft from the sources, as in the paper's fourth step, and verifying the result once."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from langchain_cove.document.segments import Segment, split_segments
from langchain_cove.evidence.sources import Source
from langchain_cove.judges.base import Judge, JudgeResult, Statement
from langchain_cove.runtime.concurrency import gather
from langchain_cove.runtime.parsing import get_complete_text
from langchain_cove.verification.cautions import extract_words, is_derived_from
from langchain_cove.verification.context import VerificationContext, build_claim, build_failure, split_groups
from langchain_cove.verification.events import Failure, Rewritten, SegmentResult
from langchain_cove.verification.formatting import escape_tags, format_line
from langchain_cove.verification.questions import MAX_GROUP_SIZE


async def rewrite_answer(
    writer: VerificationContext,
    judge: Judge,
    findings: Sequence[str],
    retrieved: Sequence[Source],
    skipped: Collection[str],
) -> Rewritten | Failure | None:
    """Return a new answer whose segments all pass and which has no issue, or None if the new answer fails too.

    Text that makes no claim stays only if it is among the draft's `skipped` texts, or introduces what follows.
    """
    draft = writer.draft
    topics = [draft.request.query, *(segment.text for segment in draft.segments)]
    sources = await writer.sources.select_passages(topics, retrieved, writer.budget.tokens // 2)

    def get_values() -> dict[str, str]:
        return {
            "sources": writer.format_sources(sources),
            "conversation": writer.format_conversation(sources),
            "draft": f"<draft>\n{escape_tags(draft.markdown.strip())}\n</draft>\n",
            "notes": "".join(f"- {format_line(finding)}\n" for finding in findings),
        }

    try:
        text = await writer.ask("rewrite", get_complete_text, get_values)
    except Exception as error:
        return build_failure(error)
    segments = split_segments(text)
    document = replace(draft, request=replace(draft.request, draft=text), text=text, segments=segments, start=0)
    judge = judge.restrict(sources, document)
    statements = [Statement(segment.text, segment) for segment in segments]
    batches = await gather(judge.judge_segments(group) for group in split_groups(statements, MAX_GROUP_SIZE))
    results, removed = [], []
    known_words = extract_words(" ".join([draft.markdown, *(source.text for source in sources)]))
    for statement, outcome in zip(statements, (outcome for batch in batches for outcome in batch), strict=True):
        if isinstance(outcome, Failure):
            return outcome
        if not isinstance(outcome, JudgeResult) or outcome.verdict in ("partial", "refuted", "unsupported"):
            return None
        if outcome.verdict == "unconfirmed" and not is_derived_from(statement.text, known_words):
            removed.append(statement.segment.span)
        elif outcome.verdict != "no_claim":
            results.append(SegmentResult(statement.segment, (build_claim(statement, outcome),)))
        elif statement.text not in skipped and not _is_structural(statement.segment):
            if statement.segment.kind != "sentence":  # for example new code, which the surrounding text depends on
                return None
            removed.append(statement.segment.span)
    if isinstance(issues := await judge.review_answer(segments), Failure):
        return issues
    return Rewritten(text, tuple(segments), tuple(results), tuple(removed)) if results and not issues else None


def _is_structural(segment: Segment) -> bool:
    is_lead_in = segment.text.rstrip("*_").endswith((":", "：")) and not any(map(str.isdigit, segment.text))
    return segment.kind in ("heading", "header") or is_lead_in
