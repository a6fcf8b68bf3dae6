"""Deciding when edits are final, and whether the edited answer is returned, regenerated or withheld."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

from langchain_cove.document.edits import get_entry_segments
from langchain_cove.document.release import find_last_break
from langchain_cove.document.segments import Segment
from langchain_cove.judges.base import Issue
from langchain_cove.runtime.concurrency import gather
from langchain_cove.verification.cautions import can_mark, format_lost_cautions
from langchain_cove.verification.context import interleave_sources
from langchain_cove.verification.correction import Corrector, format_note
from langchain_cove.verification.events import (
    EditMode,
    Failure,
    Revision,
    Rewritten,
    SegmentResult,
    VerifyChunk,
)
from langchain_cove.verification.list_completion import ListCompleter
from langchain_cove.verification.notices import Notice, format_notice
from langchain_cove.verification.questions import ListRequest, get_list_request
from langchain_cove.verification.result import AnswerIssue, Claim
from langchain_cove.verification.rewriting import rewrite_answer

_ReviewOutcome = Literal["accepted", "stopped", "rejected"]
"""The edited answer is returned as it is, is returned with a notice that it stops early, or must be regenerated."""

_MAX_PROSE_LIST_SEGMENTS = 2
# Three or more short items in a series. A match only causes the model to be asked whether a list was requested.
_SERIES = re.compile(r"[,、](?:\s*[^\s,、]+){1,3}[,、]|[^\Wa-z\d]\w+, (?:[^\Wa-z\d]\w+ ){1,3}\w+ [^\Wa-z\d]")


@dataclass
class EditFinalizer:
    """Decides when edits are final: all at the end or, when verified text is streamed, one prefix at a time."""

    corrector: Corrector
    mode: EditMode
    keep: Collection[str]
    emit: Callable[[VerifyChunk], None]
    has_new_result: asyncio.Event = field(default_factory=asyncio.Event)
    has_all_results: bool = False
    _finalized_offset: int = 0
    _issues: Sequence[Issue] = ()
    _has_passed_review: bool = False

    def __post_init__(self) -> None:
        self._draft, self._results = self.corrector.writer.draft, self.corrector.results
        self._judge = self.corrector.verifier.judge

    async def finalize_prefixes(self) -> None:
        """Finalize each prefix of the draft that no later result can change, those without failures first."""
        is_last_pass = False
        while not is_last_pass:
            await self.has_new_result.wait()
            self.has_new_result.clear()
            is_last_pass = self.has_all_results
            while len(self._draft.segments) > _MAX_PROSE_LIST_SEGMENTS and not self._awaits_review:
                list_request = await self._get_list_request()
                if not (prefix := self._find_final_prefix(list_request)):
                    break
                await self._correct_segments(prefix, list_request)
                self._emit_edits(prefix)
            is_last_pass = is_last_pass or self._awaits_review

    @property
    def _awaits_review(self) -> bool:
        return self._draft.is_complete and self._judge.can_review

    @property
    def _remaining(self) -> list[Segment]:
        return self._draft.segments[self._draft.find_index(self._finalized_offset) :]

    async def review_draft(self, verdict_tasks: Sequence[Awaitable[None]]) -> None:
        """Review the whole draft and emit its issues. Review it again if `verdict_tasks` change `support_version`."""
        if len(self._results) == len(self._draft.segments) and self._is_all_unchecked():
            return
        pool = self.corrector.writer.sources
        version, issues = pool.support_version, await self._judge.review_answer(self._remaining)
        await gather(verdict_tasks)
        if pool.support_version != version:
            issues = await self._judge.review_answer(self._remaining)
        if isinstance(issues, Failure):
            self._emit_revision(Revision(errors=(f"the answer could not be checked as a whole: {issues.cause}",)))
        elif issues is not None:
            self._issues = issues if self.mode == "correct" else ()
            public = [AnswerIssue.model_validate(issue, from_attributes=True) for issue in issues]
            self.emit(VerifyChunk(self._draft, issues=public))

    def _find_final_prefix(self, list_request: ListRequest | None) -> Sequence[Segment]:
        segments, start = self._draft.segments, self._draft.find_index(self._finalized_offset)
        checked = list(takewhile(lambda segment: segment.span in self._results, segments[start:]))
        passed = list(takewhile(lambda segment: not self._has_failed(segment), checked))
        # Once a caller-supplied draft is fully checked, `finalize_remaining` corrects its failures in one batch.
        defers_failures = self._draft.request.draft and checked[-1:] == segments[-1:]
        for ready in [passed] if defers_failures else [passed, checked]:
            stop = start + len(ready) - 1  # exclude the last segment, since it may introduce the next one
            if prefix := segments[start : find_last_break(segments, start, stop, may_grow=bool(list_request))]:
                return prefix
        return []

    async def finalize_remaining(self) -> None:
        """Correct the rest of the draft, complete a requested list or review the result, and emit the notices."""
        draft, corrector, list_request = self._draft, self.corrector, await self._get_list_request()
        completes_list = bool(list_request and list_request.count)
        is_json = any(segment.kind == "value" for segment in draft.segments)
        corrector.reviews_edits = self._judge.can_review and not (completes_list or is_json or self._is_all_unchecked())
        await self._correct_segments(self._remaining, list_request)
        if list_request:
            self.emit(await ListCompleter(list_request, corrector).complete_list(self.mode == "correct"))
        outcome = await self._repair_answer() if corrector.reviews_edits else "accepted"
        rewritten = await self._regenerate_answer() if outcome == "rejected" else None
        if rewritten is None:
            self._emit_edits([])
        update = {"span": None, "corrects": (0, len(draft.text))}
        results = rewritten.results if rewritten else ()
        claims = tuple(claim.model_copy(update=update) for result in results for claim in result.claims)
        notices = tuple(self._format_notices(outcome, rewritten, is_json))
        # Only in this mode is the reviewer told of the draft's issues.
        is_repaired = self.mode == "correct" and bool(rewritten.text if rewritten else self._has_passed_review)
        errors = tuple(corrector.errors)
        self._emit_revision(
            Revision(rewritten=rewritten, notices=notices, errors=errors, repairs_issues=is_repaired), claims
        )

    def _format_notices(self, outcome: _ReviewOutcome, rewritten: Rewritten | None, is_json: bool) -> list[str]:
        """Return the notices that follow the answer, which is `rewritten` or, if that is None, the edited draft."""
        draft, corrector = self._draft, self.corrector
        cautions = [] if is_json else [self._results[span].segment for span in sorted(corrector.unconfirmed)]
        if rewritten:
            kept_texts = (result.segment.text for result in rewritten.results)
            return format_lost_cautions(cautions, kept_texts, draft.markdown) if rewritten.text else []
        failed = (self._results[segment.span] for segment in draft.segments if self._has_failed(segment))
        count = sum(claim.verdict == "unchecked" for result in failed for claim in result.claims)
        conditions: dict[Notice, object] = {
            "truncated": draft.truncation_error and self.mode != "none",
            "unchecked": count,
            "missing_text": corrector.errors,
            "stopped": outcome == "stopped",
        }
        kept_texts = (corrector.edits.get(segment.span, segment.text) for segment in draft.segments)
        notices = format_lost_cautions(cautions, kept_texts, draft.markdown) if cautions else []
        return notices + [format_notice(name, draft.markdown, count) for name, holds in conditions.items() if holds]

    async def _repair_answer(self) -> _ReviewOutcome:
        """Review the edited answer, with at most one round of repairs. A failed review call only records an error."""
        corrector = self.corrector
        if not (corrector.edits or self._issues):
            return "accepted"
        for may_repair in (self.mode == "correct", False):
            is_mostly_removed = self.mode == "correct" and self._is_mostly_removed()
            if is_mostly_removed and may_repair and not self._finalized_offset:
                break
            issues = await self._judge.review_answer(self._remaining, dict(corrector.edits))
            if isinstance(issues, Failure):
                corrector.errors.add(f"the edited answer could not be checked: {issues.cause}")
            if isinstance(issues, Failure) or not issues:
                self._has_passed_review = issues == [] and bool(corrector.edits)
                return "stopped" if is_mostly_removed else "accepted"
            self._issues = [*self._issues, *issues]
            if not may_repair:
                break
            await corrector.repair_issues(issues)
        if not self._finalized_offset:
            return "rejected"
        # Streamed text cannot be retracted, so only the rest is removed.
        corrector.edits |= dict.fromkeys(corrector.editable, "")
        corrector.corrections.clear()
        return "stopped"

    async def _regenerate_answer(self) -> Rewritten:
        """Return a new answer that replaces the draft. Its text is empty if none passes verification."""
        corrector, results = self.corrector, [self._results[item.span] for item in self._remaining]
        rewritten = None
        if self.mode == "correct":
            failed = (result for result in results if self._has_failed(result.segment))
            findings = [f'"{result.segment.text}": {format_note(result)}' for result in failed]
            findings += [issue.description for issue in self._issues]
            retrieved = interleave_sources([question.retrieved for result in results for question in result.questions])
            skipped = {result.segment.text for result in results if not result.claims}
            rewritten = await rewrite_answer(corrector.writer, self._judge, findings, retrieved, skipped)
        if isinstance(rewritten, Failure):
            corrector.errors.add(f"the answer could not be written again: {rewritten.cause}")
        return rewritten if isinstance(rewritten, Rewritten) else Rewritten("")

    def _is_mostly_removed(self) -> bool:
        """Return whether more than half of the segments with a verdict are removed, after corrections."""
        results = (self._results[segment.span] for segment in self._draft.segments)
        judged = [result for result in results if any(claim.verdict != "unchecked" for claim in result.claims)]
        return 2 * sum(self.corrector.edits.get(result.segment.span) == "" for result in judged) > len(judged)

    def _is_all_unchecked(self) -> bool:
        return {claim.verdict for result in self._results.values() for claim in result.claims} == {"unchecked"}

    def _has_failed(self, segment: Segment) -> bool:
        return self.mode != "none" and any(
            claim.verdict not in self.keep for claim in self._results[segment.span].claims
        )

    async def _correct_segments(self, segments: Sequence[Segment], list_request: ListRequest | None) -> None:
        corrector = self.corrector
        corrector.editable = {segment.span for segment in segments}
        failed = {segment.span: self._results[segment.span] for segment in segments if self._has_failed(segment)}
        for span, result in list(failed.items()):
            is_caution = all(claim.is_caution or claim.verdict in self.keep for claim in result.claims)
            if is_caution and can_mark(result.segment) and not (list_request and _fails_list_condition(result)):
                corrector.unconfirmed.add(span)
                del failed[span]
        if excluded := [result.segment for result in failed.values() if list_request and _fails_list_condition(result)]:
            details = get_entry_segments(self._draft.markdown, segments, excluded)
            corrector.edits |= {segment.span: "" for segment in excluded + details}
        judged = {
            span for span, result in failed.items() if all(claim.verdict != "unchecked" for claim in result.claims)
        }
        correctable = judged - corrector.edits.keys() if self.mode == "correct" else ()
        await corrector.correct_segments(failed, correctable, self._issues)

    def _emit_edits(self, finalized: Sequence[Segment]) -> None:
        corrector = self.corrector
        edits = tuple((span, corrector.edits[span]) for span in corrector.editable if span in corrector.edits)
        is_caution = dict.fromkeys(corrector.unconfirmed.intersection(corrector.editable), True)
        is_caution |= {span: claim.is_caution for span, claim in corrector.corrections.items()}
        unconfirmed = tuple(sorted(filter(is_caution.get, is_caution)))
        self._finalized_offset = finalized[-1].span[1] if finalized else self._finalized_offset
        self._emit_revision(
            Revision(edits, tuple(finalized), unconfirmed=unconfirmed), tuple(corrector.corrections.values())
        )
        corrector.corrections.clear()

    def _emit_revision(self, revision: Revision, claims: tuple[Claim, ...] = ()) -> None:
        self.emit(VerifyChunk(self._draft, claims, revisions=(revision,)))

    async def _get_list_request(self) -> ListRequest | None:
        """Return the parsed list request, or None if there is none or it could not change the answer."""
        draft = self._draft
        entries = [item for item in draft.segments if item.list_start is not None and item.span in self._results]
        has_claims = any(result.claims for result in self._results.values())
        if (
            self.mode == "none"
            or not has_claims
            or self._is_all_unchecked()
            or not (entries or self._may_be_prose_list())
        ):
            return None
        if draft.list_status == "not_requested" or (
            draft.list_status == "complete" and not any(map(self._has_failed, entries))
        ):
            return None
        if isinstance(request := await get_list_request(self.corrector.verifier.context), Failure):
            self._emit_revision(Revision(errors=(f"the request could not be read for a list: {request.cause}",)))
            return None
        return request if request.claim else None

    def _may_be_prose_list(self) -> bool:
        """Return whether the draft is a short comma-separated list that may be incomplete.

        It may be incomplete if a segment failed, or if it was generated without the sources.
        """
        draft, pool = self._draft, self.corrector.writer.sources
        if len(draft.segments) > _MAX_PROSE_LIST_SEGMENTS or not _SERIES.search(draft.markdown):
            return False
        if draft.method == "quoted" and self._judge.can_review:  # the whole-answer review reports missing items
            return False
        is_ungrounded = draft.request.draft is None and pool.can_look_up and pool.has_sources
        return is_ungrounded or any(map(self._has_failed, draft.segments))


def _fails_list_condition(result: SegmentResult) -> bool:
    """Return whether `result` is a list item that fails the request's condition, which is the item's first claim."""
    first = result.claims[0]
    is_condition = result.segment.is_name_only or result.fix == "" or first.text != result.segment.text
    return result.segment.list_start is not None and is_condition and first.verdict != "supported"
