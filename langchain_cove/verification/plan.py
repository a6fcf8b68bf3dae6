"""Step 2: split the draft into segments as it arrives, group them, and plan each group's questions."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from typing import Unpack, get_args

from langchain_cove.document.segments import Segment, Segmenter
from langchain_cove.evidence.cited_pages import CitedPages
from langchain_cove.evidence.sources import Evidence, validate_evidence
from langchain_cove.language import SENTENCE_ENDS
from langchain_cove.models import Model
from langchain_cove.runtime.concurrency import Fanout, gather, run_in_thread
from langchain_cove.runtime.context import RunContext
from langchain_cove.runtime.errors import InputError
from langchain_cove.runtime.parsing import find_reasoning_end
from langchain_cove.verification.cited_urls import fetch_cited_pages
from langchain_cove.verification.context import Draft, SourcePool, VerificationContext, build_failure, read_first_chunk
from langchain_cove.verification.events import DraftChunk, Failure, Method, PlanChunk, SegmentPlan
from langchain_cove.verification.inputs import Request
from langchain_cove.verification.prompts import Prompt
from langchain_cove.verification.questions import MAX_GROUP_CHARS, MAX_GROUP_SIZE, get_list_request, plan_segments
from langchain_cove.verification.search import search_for_segments
from langchain_cove.verification.stage import Stage, StageOptions

MAX_SEGMENTS = 10_000
_SMALL_GROUP_SIZE, _LARGE_GROUP_SIZE = 3, 90
_LIST_OPENING = re.compile(r"\s*(?:1|[-*+|])\W*$")
_MAX_CHARS_ON_EVENT_LOOP = 4000


class Plan(Stage[DraftChunk, PlanChunk]):
    """Splits the draft into segments, and plans the questions that test their claims.

    Every word of the draft lies in one segment. The output's `groups` hold up to 30 segments each, or 90 if the sources
    are long, or 3 under `factor_revise`. The paper's four methods draft without `evidence`, and search it once per
    claim. `quoted` plans up to 12 queries per group.

    Args:
        llm: The model that plans.
        prompt: A replacement for the `plan` prompt.
        method: The verification method, for the later stages too.
        evidence: A retriever, which `quoted` and `joint` search in this stage.
        **options: `prompts`, `max_concurrency`, `max_calls` and `timeout`.
    """

    stage = "plan"
    main_prompts = ("plan",)

    def __init__(
        self,
        llm: Model | str | None = None,
        prompt: Prompt | None = None,
        *,
        method: Method = "auto",
        evidence: Evidence | None = None,
        **options: Unpack[StageOptions],
    ) -> None:
        if method not in get_args(Method):
            raise InputError(f"method must be one of {', '.join(get_args(Method))}, not {method!r}")
        super().__init__(llm, prompt, **options)
        self.method, self.evidence = method, validate_evidence(evidence)

    def produce_chunks(self, inputs: AsyncIterator[DraftChunk], run: RunContext) -> AsyncGenerator[PlanChunk, None]:
        return Fanout.stream(lambda output: self._plan_draft(inputs, run, output))

    async def _plan_draft(self, inputs: AsyncIterator[DraftChunk], run: RunContext, output: Fanout[PlanChunk]) -> None:
        first = await read_first_chunk(inputs, DraftChunk, "Plan", "Baseline")
        request, method = first.request or Request(), self.method
        sources = SourcePool(request, self.evidence, run)
        cited_pages = self.evidence if isinstance(self.evidence, CitedPages) else None
        if method == "auto":
            has_sources = (
                request.context is not None or request.retrieved is not None or sources.provided or cited_pages
            )
            method = (
                "quoted"
                if has_sources or (sources.can_search and self.profile.reads_whole_answers)
                else "factor_revise"
            )
        draft = Draft(request, method, retrieved=list(request.retrieved or []), list_request=request.list_request)
        planner = _Planner(VerificationContext(self, self.llm, run, draft, sources), output, cited_pages)
        await planner.add_chunk(first)
        async for chunk in inputs:
            await planner.add_chunk(chunk)
        await planner.finish()


class _Planner:
    """Builds the shared `Draft`, and starts planning each group of segments as soon as it is full."""

    def __init__(self, context: VerificationContext, output: Fanout[PlanChunk], cited_pages: CitedPages | None) -> None:
        self._context, self._draft, self._output = context, context.draft, output
        self._segmenter, self._cited_pages = Segmenter(context.draft.request.schema), cited_pages
        # With `cited_pages` the draft is split whole, because its list of sources comes last.
        self._is_streamed = context.draft.request.draft is None and not cited_pages
        self._pending: list[Segment] = []
        self._grouped_count = self._final_count = 0
        self._has_tag = False
        self._tasks: list[asyncio.Task[object]] = []

    async def add_chunk(self, chunk: DraftChunk) -> None:
        draft, delta = self._draft, chunk.draft
        draft.text += delta
        draft.truncation_error = draft.truncation_error or chunk.truncation_error
        if draft.method != "quoted" and not (self._tasks or draft.segments) and _LIST_OPENING.match(delta):
            self._tasks.append(self._output.spawn(get_list_request(self._context)))  # early, to save a round trip
        if not draft.start and (self._has_tag or ">" in delta):
            end = find_reasoning_end(draft.text)
            self._has_tag = bool(end)
            if end and any(map(str.isalnum, draft.text[end:])):  # text that no answer follows is not reasoning
                draft.start, draft.segments = end, []
                self._segmenter, self._pending, delta = Segmenter(draft.request.schema), [], draft.markdown
        self._output.emit(PlanChunk(draft, draft=chunk.draft, usage=chunk.usage))
        if self._is_streamed:  # a given draft is split whole, so that one past `MAX_SEGMENTS` costs no call
            self._add_segments(await self._split_text(delta))

    async def finish(self) -> None:
        draft = self._draft
        segments = await self._split_text("" if self._is_streamed else draft.markdown, is_last=True)
        if self._cited_pages:
            await fetch_cited_pages(self._cited_pages, draft, segments, self._context.sources)
        self._final_count = len(draft.segments) + len(segments)
        self._add_segments(segments[:-1])
        if self._is_streamed and draft.method == "factor_revise":  # the last segment is on the critical path
            self._start_group()
        if segments and draft.truncation_error and not re.search(rf"[{SENTENCE_ENDS}]\W*$", segments[-1].text):
            draft.segments.append(segments[-1])
            self._output.emit(
                PlanChunk(draft, ((SegmentPlan(segments[-1], failure=Failure(draft.truncation_error)),),))
            )
        else:
            self._add_segments(segments[-1:])
        draft.is_complete = True
        self._start_group()
        await gather(self._tasks)
        self._output.emit(PlanChunk(draft, usage=self._context.run.usage))

    async def _split_text(self, delta: str, is_last: bool = False) -> list[Segment]:
        if len(self._draft.text if is_last else delta) > _MAX_CHARS_ON_EVENT_LOOP:
            segments = await run_in_thread(lambda: self._segmenter.feed(delta, last=is_last))
        else:
            segments = self._segmenter.feed(delta, last=is_last)
        if len(self._draft.segments) + len(segments) > MAX_SEGMENTS:
            raise InputError(f"the draft is past the limit of {MAX_SEGMENTS:,} sentences: check it in parts")
        return segments

    def _add_segments(self, segments: Sequence[Segment]) -> None:
        self._draft.segments += segments
        self._context.ensure_call_budget()
        for segment in segments:
            self._pending.append(segment)
            char_count = sum(len(pending.text) for pending in self._pending)
            size = self._get_group_size()
            if len(self._pending) >= size or char_count > MAX_GROUP_CHARS * max(1, size // MAX_GROUP_SIZE):
                self._start_group()

    def _get_group_size(self) -> int:
        """Trade latency for tokens: a draft that is being written starts with small groups, and later ones grow."""
        if size := self._context.profile.segments_per_call:
            return size
        if self._draft.method == "factor_revise":
            return _SMALL_GROUP_SIZE if self._grouped_count or not self._is_streamed else 1
        limit = _LARGE_GROUP_SIZE if self._context.has_large_sources else MAX_GROUP_SIZE
        # A `quoted` call sends all sources, so it waits for a full group unless the reader is waiting for text.
        if self._is_streamed and (self._draft.method != "quoted" or self._context.run.is_incremental):
            return min(self._grouped_count + _SMALL_GROUP_SIZE, limit)
        warms_cache = self._context.has_large_sources and self._final_count > limit and not self._grouped_count
        return _SMALL_GROUP_SIZE if warms_cache else limit  # the other groups wait for the first

    def _start_group(self) -> None:
        if self._pending:
            self._tasks.append(self._output.spawn(self._emit_group(self._pending)))
        self._grouped_count, self._pending = self._grouped_count + len(self._pending), []

    async def _emit_group(self, segments: Sequence[Segment]) -> None:
        is_quoted = self._draft.method == "quoted"
        plans = await (self._search_evidence(segments) if is_quoted else plan_segments(self._context, segments))
        self._output.emit(PlanChunk(self._draft, (tuple(plans),)))

    async def _search_evidence(self, segments: Sequence[Segment]) -> list[SegmentPlan]:
        """Plan `quoted`, which has no questions. A draft that came without its sources gets them from the retriever."""
        context, request, failure = self._context, self._draft.request, None
        has_sources = request.context or request.retrieved is not None
        if context.sources.can_search and context.profile.reads_whole_answers and not has_sources:
            try:
                self._draft.retrieved.extend(await search_for_segments(context, segments))
            except Exception as error:
                failure = build_failure(error)
        return [SegmentPlan(segment, failure=failure) for segment in segments]
