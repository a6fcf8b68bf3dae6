"""The default judge: the chain's model gives verdicts with quotes, and each quote is located in the sources."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

from langchain_core.exceptions import OutputParserException
from langchain_core.messages import BaseMessage

from langchain_cove.document.edits import Edits
from langchain_cove.document.segments import Segment
from langchain_cove.evidence.quotes import merge_sources
from langchain_cove.evidence.sources import Source
from langchain_cove.judges.base import Case, Issue, JudgeResult, Statement
from langchain_cove.judges.entries import EntryVerifier
from langchain_cove.judges.outcomes import Outcome, discard_unreliable_verdicts, scan_sources
from langchain_cove.judges.parsing import BATCH_PARSER, BatchReply, VerdictEntry, build_issues, parse_entry
from langchain_cove.runtime.context_window import estimate_tokens
from langchain_cove.runtime.parsing import Reply
from langchain_cove.verification import prompts
from langchain_cove.verification.context import (
    Draft,
    SourcePool,
    VerificationContext,
    build_failure,
    interleave_sources,
)
from langchain_cove.verification.events import Failure, SegmentPlan
from langchain_cove.verification.formatting import (
    escape_tags,
    format_conversation,
    format_draft,
    format_line,
    format_prompt,
    format_sources,
)
from langchain_cove.verification.inputs import Request

MAX_CONVERSATION_TOKENS = 2000
_WIDE_CONTEXT_CHARS, _NARROW_CONTEXT_CHARS = 4000, 400
_MAX_EARLIER_SEGMENTS, _MAX_REVIEW_TOPICS = 5, 30
_RESERVED_DRAFT_TOKENS = 4000  # a draft up to this size fits in the tokens reserved outside `budget.tokens`
_MIN_CACHED_TOKENS = 1024  # the minimum prefix length that providers cache


@dataclass
class ModelJudge:
    """Implements `Judge` with the prompts `quoted`, `review` and `judge`."""

    context: VerificationContext
    repairs_issues: bool = False
    reviews_answer: bool = True
    _reviews: dict[frozenset[Any] | int, list[Issue]] = field(default_factory=dict, init=False)
    """Cached issues, keyed by `_get_review_key`."""
    _cache_warm: asyncio.Event | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._entries = EntryVerifier(self.context.draft)

    @property
    def can_review(self) -> bool:
        context, pool = self.context, self.context.sources
        has_basis = context.draft.request.query.strip() and (pool.provided or pool.can_search or pool.retrieved)
        fits = estimate_tokens(context.draft.text) <= context.budget.tokens // 2
        return bool(self.reviews_answer and context.profile.reads_whole_answers and has_basis and fits)

    def restrict(self, sources: Sequence[Source], draft: Draft | None = None) -> Self:
        pool = SourcePool(Request(context=list(sources)), None, self.context.run)
        context = replace(self.context, sources=pool, draft=draft or self.context.draft)
        return replace(self, context=context, repairs_issues=False, reviews_answer=self.reviews_answer and bool(draft))

    async def judge_segments(self, statements: Sequence[Statement]) -> Sequence[Outcome | SegmentPlan]:
        """Request each segment's verdict, quotes, fix and follow-up questions, and the draft's issues, in one batch."""
        pool, draft, segments = self.context.sources, self.context.draft, [item.segment for item in statements]
        task = prompts.TASK_FIX_EACH * any(statement.requests_fix for statement in statements)
        if pool.can_look_up:
            task += prompts.TASK_ASK.format(**prompts.ASK_OF_MEMORY if pool.allows_memory else prompts.ASK_OF_SEARCH)
        task += prompts.TASK_JSON * any(segment.kind == "value" for segment in segments)
        has_items = any(segment.list_start is not None for segment in segments)
        task += prompts.TASK_LIST * bool(has_items and draft.request.query.strip())
        return await self._judge_in_draft(statements, task, draft.is_complete and len(segments) == len(draft.segments))

    async def review_answer(
        self, editable: Sequence[Segment], edits: Edits | None = None
    ) -> list[Issue] | Failure | None:
        context, draft, key = self.context, self.context.draft, self._get_review_key(edits)
        if key in self._reviews or not (self.can_review and editable):
            return self._reviews.get(key)
        task = prompts.TASK_NO_VERDICTS + self._format_review_task(edits, self.repairs_issues)
        task += prompts.TASK_SENT * (editable[0] != draft.segments[0])
        sources: list[Source] = []

        async def build_prompt() -> list[BaseMessage]:
            draft_tokens = estimate_tokens(draft.text)
            tokens = context.budget.tokens - (draft_tokens if draft_tokens > _RESERVED_DRAFT_TOKENS else 0)
            topics = [draft.request.query, *(segment.text for segment in editable[:_MAX_REVIEW_TOPICS])]
            sources[:] = await context.sources.select_passages(topics, retrieved, tokens)
            text = format_draft(draft, editable, len(draft.text), edits or {}, shows_originals=True)
            return format_prompt(context.stage.prompts, "quoted", **self._format_prefix(sources), draft=text, task=task)

        def parse(reply: Reply) -> list[Issue]:
            return build_issues(BATCH_PARSER.parse_reply(reply), sources, editable, edits is not None)

        try:
            retrieved = [] if draft.method == "quoted" else await context.sources.search(draft.request.query)
            if not (retrieved or context.sources.token_count):
                return None
            async with self._warm_cache():
                issues = await context.send(
                    build_prompt, lambda prompt: context.run.request_parsed_reply(context.llm, prompt, parse, "review")
                )
        except Exception as error:
            return build_failure(error)
        return self._reviews.setdefault(key, issues)

    def _get_review_key(self, edits: Edits | None) -> frozenset[Any] | int:
        return self.context.sources.support_version if edits is None else frozenset(edits.items())

    def _format_review_task(self, edits: Edits | None, requests_fixes: bool) -> str:
        issues = self._reviews.get(self._get_review_key(None), [])
        descriptions = "; ".join(format_line(issue.description).rstrip(".") for issue in issues)
        unresolved = prompts.NOTE_UNRESOLVED.format(descriptions=descriptions) * bool(
            descriptions and self.repairs_issues
        )
        task = prompts.TASK_ISSUES if edits is None else prompts.TASK_REVIEW_EDITS.format(unresolved=unresolved)
        return task + prompts.TASK_FIX_ISSUES * requests_fixes

    @asynccontextmanager
    async def _warm_cache(self) -> AsyncIterator[None]:
        """Let the first call over large sources finish alone, since concurrent calls all miss the provider's cache."""
        if self._cache_warm or not self.context.has_large_sources:
            if self._cache_warm:
                await self._cache_warm.wait()
            yield
            return
        self._cache_warm = asyncio.Event()
        try:
            yield
        finally:
            self._cache_warm.set()

    async def judge_batch(self, statements: Sequence[Statement]) -> Sequence[Outcome]:
        """Judge `statements` in one batch: by their findings if any has questions, or else by the sources."""
        if not any(statement.questions for statement in statements):
            return await self._judge_in_draft(statements, "", all(item.is_last_batch for item in statements))
        has_sources = self.context.sources.has_sources
        asked = [item for item in statements if not _get_failure(item) and (has_sources or get_finding(item))]
        retrieved = list(dict.fromkeys(source for item in asked for source in get_retrieved(item)))
        outcomes = iter(
            await scan_sources(self.context, asked, [item.text for item in asked], retrieved, self._review_findings)
        )
        default = JudgeResult("unsupported")
        return [next(outcomes) if item in asked else _get_failure(item) or default for item in statements]

    async def judge_statement(self, statement: Statement) -> Outcome:
        """Judge `statement` by its finding and the sources in turn, while it is `unsupported` or `partial`."""
        pool, outcome = self.context.sources, _get_failure(statement) or JudgeResult("unsupported")
        if _is_open(outcome) and (cited := self.context.draft.get_cited_numbers(statement.text)):
            named = [source for source in pool.provided if source.number in cited]
            if {source.number for source in named} != cited:
                return outcome
            return await self.restrict(named)._judge_by_sources(statement, [])
        finding, prefers_finding = get_finding(statement), self._prefers_finding(statement)
        if _is_open(outcome) and finding and prefers_finding:
            outcome = await self._judge_by_finding(statement)
        if _is_open(outcome) and self._can_judge_by_sources(statement):
            outcome = await self._judge_by_sources(statement, get_retrieved(statement))
        if _is_open(outcome) and finding and pool.allows_memory and not prefers_finding:
            from_memory = await self._judge_by_finding(statement)
            outcome = outcome if pool.has_sources and _is_open(from_memory) else from_memory
        return outcome

    def _prefers_finding(self, statement: Statement) -> bool:
        """Return whether every finding quotes a source, so that the cheaper check by finding can safely run first."""
        return all(question.quoted for question in statement.questions)

    def _can_judge_by_sources(self, statement: Statement) -> bool:
        """Return `has_sources`, which holds even if a search found nothing: `statement` may correctly report that."""
        return self.context.sources.has_sources

    async def _judge_by_finding(self, statement: Statement) -> Outcome:
        quoted = merge_sources(source for question in statement.questions for source in question.quoted)
        quotes = "".join(f' "{quote}"' for source in quoted for quote in source.quotes)
        outcome = await self._judge_or_get_failure(
            statement, None, get_finding(statement) + (quotes and f" Quoted:{quotes}")
        )
        if isinstance(outcome, Failure):
            return outcome
        return JudgeResult("unsupported") if outcome.verdict == "admits_gap" else replace(outcome, sources=quoted)

    async def _judge_by_sources(self, statement: Statement, retrieved: Sequence[Source]) -> Outcome:
        async def judge_window(_: object, sources: list[Source]) -> list[Outcome]:
            return [await self._judge_or_get_failure(statement, sources, get_finding(statement) if sources else "")]

        topic = " ".join([statement.text, *(question.text for question in statement.questions)])
        return (await scan_sources(self.context, [statement], [topic], retrieved, judge_window))[0]

    async def _judge_or_get_failure(self, statement: Statement, sources: list[Source] | None, finding: str) -> Outcome:
        """Judge by `sources`, or by `finding` if `sources` is None. A recoverable error is returned as a `Failure`."""
        draft, segment = self.context.draft, statement.segment
        case = Case(claim=statement.text, sources=[source.text for source in sources or []], finding=finding or None)
        case["query"] = draft.request.query
        if statement.questions:
            case["question"] = " ".join(question.text for question in statement.questions)
        if not statement.is_standalone:
            index, edits = draft.find_index(segment.span[0]), statement.edits or {}
            previous = draft.segments[max(0, index - _MAX_EARLIER_SEGMENTS) : index]
            earlier = [(item.label, edits.get(item.span, item.text)) for item in previous if item.kind == "sentence"]
            earlier = [(label, text) for label, text in earlier if text]
            case |= {"label": segment.label, "before": earlier[-1][1] if earlier else ""}
            case["earlier"] = [text for label, text in earlier if label == segment.label]
        try:
            return await self._judge_case(case, statement, sources)
        except Exception as error:
            return build_failure(error)

    async def _judge_case(self, case: Case, statement: Statement, sources: list[Source] | None) -> JudgeResult:
        context, tokens = self.context, min(MAX_CONVERSATION_TOKENS, self.context.budget.tokens // 4)
        conversation = (
            "" if statement.is_standalone else format_conversation(context.draft.request, tokens, sources or [])
        )
        task = prompts.TASK_FIX * statement.requests_fix + prompts.TASK_NO_CLAIM * statement.allows_no_claim
        values = format_case(case, sources, conversation, task)

        def parse(reply: Reply) -> JudgeResult:
            entry = parse_single_entry(reply, statement.allows_no_claim)
            return self._entries.verify_entry(statement, entry, sources or [], needs_quotes=sources is not None)

        return await context.ask("judge", parse, lambda: values)

    async def _judge_in_draft(self, statements: Sequence[Statement], task: str, is_whole: bool) -> list[Outcome]:
        """Judge segments or their rewrites in the context of the surrounding draft.

        If `is_whole` is true, the first call also reviews the whole answer.
        """
        context, draft, edits = self.context, self.context.draft, statements[0].edits if statements else None
        key, is_first_window = self._get_review_key(edits), True

        async def judge_window(subset: Sequence[Statement], sources: list[Source]) -> list[Outcome]:
            nonlocal is_first_window
            may_review, is_first_window = is_whole and is_first_window and sources and self.can_review, False

            def is_reviewing(batch: Sequence[Statement]) -> bool:
                return bool(may_review) and len(batch) == len(statements) and key not in self._reviews

            def get_values(batch: Sequence[Statement]) -> dict[str, str]:
                segments, is_review = [statement.segment for statement in batch], is_reviewing(batch)
                chars = _NARROW_CONTEXT_CHARS if edits else min(_WIDE_CONTEXT_CHARS, context.budget.tokens // 2)
                text = format_draft(
                    draft, segments, len(draft.text) if is_review else chars, edits, shows_originals=is_review
                )
                review_task = self._format_review_task(edits, self.repairs_issues and edits is None) * is_review
                is_only_call = is_whole and not self.repairs_issues
                return self._format_prefix(sources, not is_only_call) | {"draft": text, "task": task + review_task}

            def record_reply(batch: Sequence[Statement], reply: BatchReply) -> None:
                if prompts.TASK_LIST in task and (is_whole or reply.list_status == "not_requested"):
                    draft.list_status = draft.list_status or reply.list_status
                # If the issues are invalid, `review_answer` makes a separate call.
                with suppress(OutputParserException):
                    issues = build_issues(reply, sources, [item.segment for item in batch], edits is not None)
                    # Issues of an edited answer are not cached, because only the `review_answer` call requests their
                    # fixes.
                    if is_reviewing(batch) and not (edits is not None and issues):
                        self._reviews[key] = issues

            def convert(statement: Statement, entry: VerdictEntry) -> JudgeResult:
                return replace(self._entries.verify_segment_entry(statement, entry, sources), is_from_batch=True)

            async with self._warm_cache():
                outcomes = await context.ask_batch(
                    "quoted", subset, BATCH_PARSER, get_values, convert, False, record_reply
                )
            return discard_unreliable_verdicts(outcomes)

        topics = [f"{statement.segment.label} {statement.text}" for statement in statements]
        return await scan_sources(context, statements, [*topics, *[draft.request.query] * is_whole], [], judge_window)

    async def _review_findings(self, statements: Sequence[Statement], sources: list[Source]) -> list[Outcome]:
        context, pool = self.context, self.context.sources

        def get_values(batch: Sequence[Statement]) -> dict[str, str]:
            segments = sorted({statement.segment for statement in batch}, key=lambda segment: segment.span)
            claims = (
                f"{number}. Claim: {format_line(item.text)}\nFinding: {format_line(get_finding(item) or 'none')}\n"
                for number, item in enumerate(batch, 1)
            )
            draft = format_draft(context.draft, segments, _NARROW_CONTEXT_CHARS, is_numbered=False)
            return self._format_prefix(sources) | {"draft": draft, "claims": "".join(claims)}

        def convert(statement: Statement, entry: VerdictEntry) -> JudgeResult:
            if entry.verdict == "no_claim" or (entry.verdict == "admits_gap" and not pool.has_sources):
                return JudgeResult("unsupported")
            is_from_memory = pool.allows_memory and get_finding(statement) and not (sources and entry.quotes)
            return replace(self._entries.verify_entry(statement, entry, sources, not is_from_memory), fix=None)

        return await context.ask_batch("review", statements, BATCH_PARSER, get_values, convert)

    def _format_prefix(self, sources: Sequence[Source], may_repeat: bool = True) -> dict[str, str]:
        """Format the sources and the conversation. Sources that a later call may send again are marked cacheable."""
        context = self.context
        text = format_sources(sources) or "There are no sources.\n" * context.sources.has_sources
        is_cacheable = may_repeat and _MIN_CACHED_TOKENS <= context.sources.token_count <= context.budget.tokens
        return {"sources": text, "conversation": context.format_conversation(sources), "cacheable": text * is_cacheable}


def get_retrieved(statement: Statement) -> list[Source]:
    return interleave_sources([question.retrieved for question in statement.questions])


def get_finding(statement: Statement) -> str:
    """Join the distinct findings of `statement`, omitting empty and "unknown" ones."""
    findings = dict.fromkeys(question.finding or "unknown" for question in statement.questions)
    return " ".join(finding for finding in findings if finding.strip(' ."*').lower() != "unknown")


def format_case(case: Case, sources: Sequence[Source] | None, conversation: str, task: str) -> dict[str, str]:
    """Return the variables of the `judge` prompt. If `sources` is None, the claim is judged by its finding."""
    position = {"The claim's heading": case.get("label"), "The sentence before it": case.get("before")}
    return {
        "sources": format_sources(sources or []),
        "surroundings": conversation
        + "".join(f"{key}: {format_line(text)}\n" for key, text in position.items() if text),
        "finding": format_line(case.get("finding") or "none"),
        "claim": escape_tags(case["claim"]).replace("\n", "\n  "),
        "task": task if sources is None else prompts.TASK_QUOTE + prompts.TASK_GAP + task,
    }


def parse_single_entry(reply: Reply, allows_no_claim: bool = False) -> VerdictEntry:
    """Parse a reply to the `judge` prompt."""
    entry = parse_entry(reply)
    if entry.verdict == "no_claim" and not allows_no_claim:
        raise OutputParserException(f"the reply holds no verdict: {reply.text[:80]!r}")
    return entry


def _get_failure(statement: Statement) -> Failure | None:
    return next(filter(None, (question.failure for question in statement.questions)), None)


def _is_open(outcome: Outcome) -> bool:
    return isinstance(outcome, JudgeResult) and outcome.verdict in ("unsupported", "partial")
