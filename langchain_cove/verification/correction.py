"""Turning verdicts into final edits. Every rewrite is verified before it is accepted as an edit."""

from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING

from pydantic import RootModel

from langchain_cove.document.edits import fit_replacement
from langchain_cove.document.segments import Segment
from langchain_cove.evidence.sources import Source
from langchain_cove.judges.base import Issue, JudgeResult, Statement
from langchain_cove.judges.parsing import Rewrite
from langchain_cove.runtime.concurrency import gather
from langchain_cove.runtime.parsing import StrictJsonParser
from langchain_cove.verification.cautions import (
    MAX_NEUTRAL_WORDS,
    extract_words,
    is_derived_from,
)
from langchain_cove.verification.context import VerificationContext, build_claim, interleave_sources, split_groups
from langchain_cove.verification.events import (
    Failure,
    Question,
    SegmentResult,
)
from langchain_cove.verification.formatting import format_draft, format_line
from langchain_cove.verification.result import Claim, Span

if TYPE_CHECKING:
    from langchain_cove.verification.verify import SegmentVerifier

_REWRITES_PARSER = StrictJsonParser(pydantic_object=RootModel[dict[int, Rewrite | None]])
_CONTEXT_CHARS = 300
_SEGMENTS_PER_CALL = 20


@dataclass
class Corrector:
    """Accumulates `edits`. A failed segment is removed unless a rewrite of it passes.

    A segment that failed is *corrected*. One that passed is *repaired* if it depends on an edited neighbor.
    """

    verifier: "SegmentVerifier"
    writer: VerificationContext
    results: Mapping[Span, SegmentResult]
    editable: Collection[Span] = ()
    edits: dict[Span, str] = field(default_factory=dict)
    corrections: dict[Span, Claim] = field(default_factory=dict)
    unconfirmed: set[Span] = field(default_factory=set)
    """The spans of the draft's unsupported cautions, which are kept with an "unconfirmed" mark."""
    errors: set[str] = field(default_factory=set)
    reviews_edits: bool = False
    """Whether the call that verifies the rewrites should judge the edited answer too."""
    _failed: set[Span] = field(default_factory=set)
    _issue_spans: set[Span] = field(default_factory=set)

    async def correct_segments(
        self, failed: Collection[Span], correctable: Collection[Span], issues: Sequence[Issue] = ()
    ) -> None:
        """Remove the `failed` segments, rewrite the `correctable` ones, and repair their neighbors and the `issues`."""
        self._failed |= {*failed}
        self.edits |= dict.fromkeys(failed, "")
        fixes = self._collect_fixes(correctable)
        # A fix is stale if it was generated without knowing that a neighboring segment would be removed.
        stale = self._find_unseen_neighbors({span for span in {*self.edits, *fixes} if not fixes.get(span)})
        fixes = {span: fix for span, fix in fixes.items() if not (fix and span in stale)}
        # An issue from a separate review call was found without the verdicts, so its fix must not replace a correction.
        protected = {span for span in failed if len(self.results[span].batch_spans) < len(self.results)}
        protected |= {*failed} - {*correctable}
        issue_fixes = {span: fix for issue in issues for span, fix in issue.fixes.items() if span not in protected}
        self._issue_spans |= issue_fixes.keys()
        proposed = self._propose_edits(fixes | issue_fixes)
        pending = (self.results[span] for span in correctable if span not in proposed)
        notes = {result.segment.span: format_note(result) for result in pending if self._is_worth_rewriting(result)}
        needs_repair = self.writer.profile.needs_repair
        # Repair neighbors in the same call as the corrections. They are repaired again only if a rewrite is rejected.
        if not needs_repair:
            notes = (
                dict.fromkeys(
                    self._find_unseen_neighbors({*self.edits, *fixes} - self._issue_spans) - self.edits.keys(), ""
                )
                | notes
            )
        rejected = await gather([self._verify_edits(proposed, is_last=not notes), self.rewrite_segments(notes)])
        removed = {span for span in failed if not self.edits[span]} if needs_repair else rejected[0] | rejected[1]
        neighbors = {neighbor for span in removed for neighbor in self._find_neighbors(self.results[span].segment)}
        texts = {span: self.edits.get(span, self.results[span].segment.text) for span in neighbors}
        await self.rewrite_segments({span: "" for span, text in texts.items() if text and (needs_repair or bool)(text)})

    def _collect_fixes(self, correctable: Collection[Span]) -> dict[Span, str]:
        """Return the corrections that came with a verdict, and the repairs that came in the same replies."""
        corrected = {span for span in correctable if self.results[span].fix is not None}
        in_same_replies = {other for span in corrected for other in self.results[span].batch_spans}
        repairable = in_same_replies.intersection(self.editable) - self.edits.keys() - self.unconfirmed
        fixes = {span: fix for span in corrected | repairable if (fix := self.results[span].fix) is not None}
        return self._drop_unfounded_removals(fixes)

    def _drop_unfounded_removals(self, texts: Mapping[Span, str]) -> dict[Span, str]:
        """Return `texts` without the empty replacements that would delete a segment which passed.

        A segment with no claims may be deleted if it is a sentence, or if a failed segment is removed too.
        """
        has_removal = any(not texts.get(span, self.edits.get(span, "")).strip() for span in self._failed)

        def may_remove(result: SegmentResult) -> bool:
            return not result.claims and (has_removal or result.segment.kind == "sentence")

        return {
            span: text
            for span, text in texts.items()
            if text.strip() or span in self._failed or may_remove(self.results[span])
        }

    async def repair_issues(self, issues: Sequence[Issue]) -> None:
        """Verify and apply the fixes of `issues`. A segment whose fix fails keeps its earlier edit."""
        earlier_edits, earlier_corrections = dict(self.edits), dict(self.corrections)
        proposed = self._propose_edits({span: fix for issue in issues for span, fix in issue.fixes.items()})
        self._issue_spans |= proposed.keys()
        await self._verify_edits(proposed)
        for span in (span for span, text in proposed.items() if self.edits.get(span) != text and span in earlier_edits):
            self.edits[span] = earlier_edits[span]
            self.corrections |= {span: earlier_corrections[span]} if span in earlier_corrections else {}

    def _find_unseen_neighbors(self, spans: Collection[Span]) -> set[Span]:
        """Return the neighbors of `spans`, except those that were in the same batch as the segment's fix."""
        unseen: set[Span] = set()
        for result in (self.results[span] for span in spans):
            unseen |= self._find_neighbors(result.segment).difference(() if result.fix is None else result.batch_spans)
        return unseen

    def _find_neighbors(self, segment: Segment) -> set[Span]:
        """Return the editable segments that may depend on `segment`: the next few, and the surrounding ones."""
        draft, count = self.writer.draft, self.writer.profile.neighbor_count
        following = draft.find_index(segment.span[0]) + 1
        nearby = draft.segments[following : following + count] + self.find_surrounding_segments(segment)
        return {
            item.span
            for item in nearby
            if item.span in self.editable and not item.is_name_only and item.kind != "value"
        }

    def find_surrounding_segments(self, segment: Segment) -> list[Segment]:
        """Return the previous segment or, for an item, its list's lead-in and the two segments after that list."""
        draft = self.writer.draft
        first = draft.find_index(segment.span[0] if segment.list_start is None else segment.list_start)
        nearby = draft.segments[max(0, first - 1) : first]
        if segment.list_start is not None:
            list_end = bisect_right(draft.segments, segment.block, key=lambda item: item.block)
            nearby += draft.segments[list_end : list_end + 2]
        return [item for item in nearby if item.span in self.editable and self.writer.profile.neighbor_count > 1]

    async def rewrite_segments(self, notes: Mapping[Span, str], extra_questions: Sequence[Question] = ()) -> set[Span]:
        """Rewrite each segment in `notes` according to its note. An empty note requests a repair.

        Return the spans that are removed because their rewrite failed verification.
        """
        segments = [self.results[span].segment for span in sorted(notes)]
        groups = split_groups(segments, self.writer.profile.segments_per_call or _SEGMENTS_PER_CALL)
        rewrites = await gather(self._request_rewrites(group, notes) for group in groups)
        texts = {span: text for batch in rewrites for span, text in batch.items()}
        proposed = self._propose_edits(self._drop_unfounded_removals(texts))
        return await self._verify_edits(proposed, extra_questions)

    def _propose_edits(self, texts: Mapping[Span, str]) -> dict[Span, str]:
        """Add to `self.edits` each of `texts` that fits its segment's structure, and return the added edits."""
        proposed, filter_rewrite = {}, self.writer.profile.filter_rewrite
        for span, text in texts.items():
            segment, is_repair = self.results[span].segment, span not in self._failed
            rewrite = fit_replacement(text, segment) if text.strip() else ""
            if filter_rewrite and rewrite is not None:
                rewrite = filter_rewrite(segment, rewrite, is_repair)
            if is_repair and rewrite == segment.text:  # restoring the original text cancels an earlier repair
                self.edits.pop(span, None)
            elif rewrite is not None and rewrite != (self.edits.get(span) or segment.text):
                proposed[span] = self.edits[span] = rewrite
            if not self.edits.get(span):
                self.corrections.pop(span, None)
        return proposed

    async def _request_rewrites(self, segments: Sequence[Segment], notes: Mapping[Span, str]) -> dict[Span, str]:
        writer = self.writer
        excerpts = await gather(self._select_sources(self.results[item.span]) for item in segments if notes[item.span])
        sources = list(dict.fromkeys(chain(*excerpts)))
        # A segment to be corrected is provisionally removed in `self.edits`, but the prompt must show its original
        # text.
        edits = {span: text for span, text in self.edits.items() if text or not notes.get(span)}

        def get_values(batch: Sequence[Segment]) -> dict[str, str]:
            numbered = ((number, notes[segment.span]) for number, segment in enumerate(batch, 1))
            return {
                "sources": writer.format_sources(sources),
                "conversation": writer.format_conversation(sources),
                "draft": format_draft(writer.draft, batch, _CONTEXT_CHARS, edits, shows_originals=True),
                "notes": "".join(f"{number}: {format_line(note)}\n" for number, note in numbered if note),
            }

        texts: list[object] = await writer.ask_batch(
            "correct", segments, _REWRITES_PARSER, get_values, allows_omission=True
        )
        self._record_failures("made", texts)
        return {segment.span: text for segment, text in zip(segments, texts, strict=True) if isinstance(text, str)}

    def _uses_quotes(self, result: SegmentResult) -> bool:
        return self.writer.profile.corrects_from_quotes and not result.questions

    def _is_worth_rewriting(self, result: SegmentResult) -> bool:
        return not (self._uses_quotes(result) and all(claim.verdict == "unsupported" for claim in result.claims))

    async def _select_sources(self, result: SegmentResult) -> list[Source]:
        """Select the sources for rewriting `result`.

        With `max_passages` set, refuting sources replace retrieved ones.
        """
        refuting = [source for claim in result.claims if claim.verdict == "refuted" for source in claim.sources]
        if refuting and self._uses_quotes(result):
            return [source.model_copy(update={"text": "\n".join(source.quotes) or source.text}) for source in refuting]
        retrieved = interleave_sources([question.retrieved for question in result.questions])
        is_limited = refuting and retrieved and self.writer.profile.max_passages
        return await self.writer.select_excerpts(result.segment.text, refuting if is_limited else retrieved)

    async def _verify_edits(
        self, proposed: Mapping[Span, str], extra_questions: Sequence[Question] = (), is_last: bool = True
    ) -> set[Span]:
        """Judge each `proposed` rewrite in context, with the same questions or sources as its original segment.

        Return the spans that are removed because their rewrite failed.
        """
        judge, edits = self.verifier.judge, dict(self.edits)
        direct, planned = list[Statement](), list[Statement]()
        for span in (span for span in sorted(proposed) if proposed[span]):
            segment, questions = self.results[span].segment, (*self.results[span].questions, *extra_questions)
            flags = {"allows_no_claim": segment.kind != "sentence", "was_skipped": not self.results[span].claims}
            (planned if questions else direct).append(Statement(edits[span], segment, questions, edits=edits, **flags))
        if self.reviews_edits and is_last and not planned and len(direct) <= _SEGMENTS_PER_CALL:
            direct = [replace(statement, is_last_batch=True) for statement in direct]
        batches = [judge.judge_batch(group) for group in split_groups(direct, _SEGMENTS_PER_CALL)]
        outcomes = [*chain(*await gather([*batches, gather(map(judge.judge_statement, planned))]))]
        self._record_failures("checked", outcomes)
        for statement, outcome in zip([*direct, *planned], outcomes, strict=True):
            span, claim = statement.segment.span, build_claim(statement, outcome)
            self.corrections.pop(span, None)
            if isinstance(outcome, JudgeResult) and outcome.verdict == "no_claim":
                if _is_neutral_edit(statement):
                    continue
            elif claim.verdict == "supported" or (claim.is_caution and self._had_caution(statement, claim)):
                self.corrections[span] = claim.model_copy(update={"span": None, "corrects": span})
                continue
            if span in self._failed or self._is_dangling(statement):
                self.edits[span] = ""
            else:
                del self.edits[span]
        return {span for span, text in proposed.items() if text and self.edits.get(span) == ""}

    def _is_dangling(self, statement: Statement) -> bool:
        """Return whether a segment whose repair failed must be removed, because it depends on edited text.

        With `reviews_edits`, a segment that has claims is kept, and the review of the edited answer decides.
        """
        if self.reviews_edits and self.results[statement.segment.span].claims:
            return False
        old, new = extract_words(statement.segment.text), extract_words(statement.text)
        is_repair = statement.segment.span not in self._issue_spans and 2 * len(old & new) > len(old)
        return is_repair and not self.writer.profile.needs_repair

    def _had_caution(self, statement: Statement, claim: Claim) -> bool:
        """Return whether an unsupported caution in a rewrite derives from the original segment or its sources."""
        span = statement.segment.span
        texts = [source.text for item in (claim, *self.results[span].claims) for source in item.sources]
        was_unsupported = span in self._failed or span in self.unconfirmed
        known_words = extract_words(" ".join([statement.segment.text, *texts]))
        return was_unsupported and is_derived_from(statement.text, known_words)

    def _record_failures(self, step: str, outcomes: Sequence[object]) -> None:
        self.errors |= {
            f"a correction could not be {step}: {item.cause}" for item in outcomes if isinstance(item, Failure)
        }


def _is_neutral_edit(statement: Statement) -> bool:
    """Return whether a rewrite that makes no claim only shortens a label, or adjusts a lead-in's count or subject."""
    old, new = extract_words(statement.segment.text), extract_words(statement.text)
    if not statement.was_skipped:
        return statement.segment.kind != "sentence" and new <= old
    adds_number = any(map(str.isdecimal, new - old)) and not any(map(str.isdecimal, old))
    return not adds_number and len(new - old) <= min(MAX_NEUTRAL_WORDS, 2 * len(new & old), 3 * len(old - new))


def format_note(result: SegmentResult) -> str:
    return " ".join(
        f"{claim.verdict}{'.' if claim.text == result.segment.text else f': {claim.text}'}"
        + (" It is a warning: keep it." if claim.is_caution else "")
        + (f" Finding: {claim.finding}" if claim.finding else "")
        + "".join(f' Source: "{quote}"' for source in claim.sources for quote in source.quotes)
        for claim in result.claims
    )
