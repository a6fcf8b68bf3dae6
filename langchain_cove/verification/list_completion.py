"""Adding verified items to a list until it has as many as the request asks for."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, model_validator

from langchain_cove.document.edits import apply_edits, fit_replacement, format_entry
from langchain_cove.document.segments import Segment
from langchain_cove.evidence.sources import Source, pack_sources
from langchain_cove.runtime.concurrency import gather
from langchain_cove.runtime.context import describe_recoverable_error
from langchain_cove.runtime.parsing import StrictJsonParser
from langchain_cove.verification import prompts
from langchain_cove.verification.events import Question, Revision, SegmentPlan, SegmentResult, VerifyChunk
from langchain_cove.verification.formatting import escape_tags, format_line
from langchain_cove.verification.notices import format_notice
from langchain_cove.verification.questions import MAX_REQUEST_CHARS, ListRequest

if TYPE_CHECKING:
    from langchain_cove.verification.correction import Corrector

MAX_ROUNDS, MAX_ITEMS = 4, 40
_NO_SPAN = (-1, -1)
_MAX_ANSWER_CHARS, _MAX_NAME_CHARS = 6000, 100


class Candidate(BaseModel):
    """An item that the model proposes for the list."""

    name: str
    text: str = ""
    question: str = ""

    @model_validator(mode="before")
    @classmethod
    def _parse_bare_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class CandidateReply(BaseModel):
    """A reply to the `refill` prompt. `have` is the model's count of correct items already in the answer."""

    items: list[Candidate]
    have: int | None = None


_PARSER = StrictJsonParser(pydantic_object=CandidateReply)


class ListCompleter:
    """Removes duplicate items from the requested list, and adds items that are verified like the draft's own."""

    def __init__(self, request: ListRequest, corrector: "Corrector") -> None:
        self._request, self._corrector, self._context = request, corrector, corrector.verifier.context
        self._claimed = [segment for segment in self._context.draft.segments if corrector.results[segment.span].claims]
        self._entries = [segment for segment in self._claimed if segment.list_start is not None]
        kept: dict[tuple[int, str], Segment] = {}
        for entry in (entry for entry in self._entries if corrector.edits.get(entry.span) != ""):
            is_duplicate = kept.setdefault((entry.block, corrector.edits.get(entry.span, entry.text)), entry) != entry
            if is_duplicate and self._is_whole_entry(entry) and entry.span in corrector.editable:
                corrector.edits[entry.span] = ""
                corrector.corrections.pop(entry.span, None)
        # `_kept_count` is None if the model must count the items: they are in a sentence, or the draft has several
        # lists.
        self._has_several_lists = len({entry.block for entry in self._entries}) > 1
        self._kept_count = len(kept) if self._entries and not self._has_several_lists else None
        self._target_count = request.count if isinstance(request.count, int) else None
        self._edited_count = sum(segment.span in corrector.edits for segment in self._entries or self._claimed)
        # If there are several lists, new items are appended to the first list that had an item removed.
        self._template = next((item for item in self._entries if corrector.edits.get(item.span) == ""), None)
        self._template = self._template or next(iter(self._entries), None)
        self._added: list[SegmentResult] = []
        self._is_uncounted = False
        self._errors: set[str] = set()

    def _is_whole_entry(self, entry: Segment) -> bool:
        """Return whether `entry` is the only segment of its item or row."""
        index = self._context.draft.find_index(entry.span[0]) + 1
        following = self._context.draft.segments[index : index + 1]
        return all(segment.list_start is not None or segment.block != entry.block for segment in following)

    async def complete_list(self, may_add: bool) -> VerifyChunk:
        """Return the added items with their claims, and a notice if the list is still too short."""
        try:
            if may_add and self._needs_items():
                await self._find_items(await self._select_sources_by_round())
        except Exception as error:
            self._errors.add(f"the list could not be refilled: {describe_recoverable_error(error)}")
        entries = await self._insert_items() if self._added else []
        total = (self._kept_count or 0) + len(self._added)
        is_short = self._kept_count is not None and 0 < total < (self._target_count or 0)
        # Names alone are too little to detect the language.
        sample = self._context.draft.request.query + self._context.draft.markdown
        notices = (format_notice("short_list", sample, total, self._target_count or 0),) if is_short else ()
        claims = tuple(claim.model_copy(update={"span": None}) for result in self._added for claim in result.claims)
        revision = Revision(added=tuple(entries), notices=notices, errors=tuple(self._errors))
        return VerifyChunk(self._context.draft, claims, revisions=(revision,))

    def _needs_items(self) -> bool:
        if self._target_count is None:  # without a target count, completeness can be judged only from sources
            return self._context.sources.has_sources and self._request.count == "all"
        return self._edited_count > 0 if self._kept_count is None else self._kept_count < self._target_count

    @property
    def _missing_count(self) -> int:
        if self._target_count and self._is_uncounted:  # adding more items than were edited could exceed `_target_count`
            return min(self._target_count, self._edited_count) - len(self._added)
        return (self._target_count - (self._kept_count or 0) if self._target_count else MAX_ITEMS) - len(self._added)

    async def _select_sources_by_round(self) -> list[list[Source]]:
        context, pool = self._context, self._context.sources
        query, topic = context.draft.request.query[-MAX_REQUEST_CHARS:], self._request.build_question("").claim
        sources = await pool.select_passages(
            [f"{query} {topic}"], await pool.search(query, topic), context.budget.tokens
        )
        if sources and (tokens := context.profile.list_round_tokens):
            # The top passage often has the whole list, which a small model garbles if other passages are shown too.
            top = [] if self._target_count else sources[:1]
            return list(islice(chain(pack_sources(top, tokens), pack_sources(sources[len(top) :], tokens)), MAX_ROUNDS))
        return [sources] * MAX_ROUNDS if sources or pool.allows_memory else []

    async def _find_items(self, sources_by_round: Sequence[list[Source]]) -> None:
        considered = [entry.text for entry in self._entries]
        pending: list[Candidate] = []
        for round_number, sources in enumerate(sources_by_round, 1):
            for item in (
                await self._request_candidates(sources, considered) if len(pending) < self._missing_count else []
            ):
                if self._is_new(item.name, considered):
                    considered.append(item.name)
                    pending.append(item)
            # One extra candidate may avoid another round.
            count = self._missing_count + 1 if self._missing_count > 0 else 0
            results, pending = await gather(map(self._verify_candidate, pending[:count])), pending[count:]
            passed = list(filter(_is_supported, results))
            self._added += passed[: self._missing_count]
            if self._missing_count <= 0:
                return
            causes = {claim.error for result in results for claim in result.claims if claim.error}
            self._errors |= {f"an item for the list could not be checked: {cause}" for cause in causes}
            has_unread_sources = self._context.profile.list_round_tokens and (self._target_count or round_number == 1)
            if not (has_unread_sources or (results if self._target_count else passed)):
                return

    def _is_new(self, name: str, considered: Sequence[str]) -> bool:
        """Return whether `name` differs from each `considered` name, and occurs in no sentence or detailed item."""
        name, segments = name.strip("*_` ").casefold(), self._entries or self._claimed
        texts = (self._corrector.edits.get(item.span, item.text) for item in segments if not item.is_name_only)
        is_mentioned = any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text.casefold()) for text in texts)
        return bool(name) and not is_mentioned and name not in (text.strip("*_` ").casefold() for text in considered)

    async def _request_candidates(self, sources: Sequence[Source], considered: Sequence[str]) -> list[Candidate]:
        context, draft = self._context, self._context.draft
        answer = apply_edits(draft.markdown, draft.segments, self._corrector.edits)
        values = {
            "answer": escape_tags(answer.strip()[:_MAX_ANSWER_CHARS]),
            "considered": format_line("; ".join(text[:_MAX_NAME_CHARS] for text in considered)) or "none",
            "query": escape_tags(draft.request.query[-MAX_REQUEST_CHARS:]),
            "task": f"\nName up to {self._missing_count + 1}." if self._target_count else "",
        }
        if self._has_several_lists and self._template:
            values["task"] += prompts.TASK_SECTION.format(label=format_line(self._get_section_label(self._template)))
        reply = await context.ask(
            "refill", _PARSER.parse_reply, lambda: values | {"sources": context.format_sources(sources)}
        )
        self._kept_count = reply.have if self._kept_count is None else self._kept_count
        self._is_uncounted = self._kept_count is None
        return reply.items[:MAX_ITEMS]

    def _get_section_label(self, entry: Segment) -> str:
        """Return the heading or lead-in directly before the list of `entry`."""
        index = self._context.draft.find_index(entry.block)
        return self._context.draft.segments[index - 1].text if index else entry.label

    async def _verify_candidate(self, candidate: Candidate) -> SegmentResult:
        """Verify `candidate` with its details. If that fails, verify its name alone."""
        name, verify_plan = " ".join(candidate.name.split()), self._corrector.verifier.verify_plan
        questions = (self._request.build_question(name),)
        template = self._template
        if template and not template.is_name_only and name in (text := fit_replacement(candidate.text, template) or ""):
            detailed = (*questions, Question(text, candidate.question)) if candidate.question else questions
            result = await verify_plan(SegmentPlan(Segment(_NO_SPAN, text, template.kind, template.label), detailed))
            if _is_supported(result):
                return result
        return await verify_plan(SegmentPlan(Segment(_NO_SPAN, name, is_name_only=True), questions))

    async def _insert_items(self) -> list[SegmentResult]:
        """Return the new entries of a list or table. A list that is a sentence is rewritten instead."""
        corrector, added = self._corrector, [result.segment for result in self._added]
        names = "; ".join(segment.text for segment in added)
        if first := self._template:
            note = prompts.NOTE_RECOUNT.format(names=names, count=(self._kept_count or 0) + len(added))
            await corrector.rewrite_segments(
                {segment.span: note for segment in corrector.find_surrounding_segments(first)}
            )
            texts = (format_entry(segment.text, first) if segment.is_name_only else segment.text for segment in added)
            return [replace(result, segment=replace(first, text=next(texts))) for result in self._added]
        span = next((item.span for item in self._claimed if item.span in corrector.edits), self._claimed[0].span)
        edits, corrections = dict(corrector.edits), dict(corrector.corrections)
        note = prompts.NOTE_NAME_TOO.format(names=names)
        await corrector.rewrite_segments({span: note}, [result.questions[0] for result in self._added])
        if corrector.edits.get(span) in ("", edits.get(span)):  # the rewrite failed or changed nothing: roll back
            corrector.edits, corrector.corrections, self._added = edits, corrections, []
        return []


def _is_supported(result: SegmentResult) -> bool:
    return bool(result.claims) and all(claim.verdict == "supported" for claim in result.claims)
