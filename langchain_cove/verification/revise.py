"""Step 4: apply the verified edits. Text that passed is never regenerated."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from functools import cached_property, partial
from typing import Unpack

from langchain_cove.document.edits import apply_edits, apply_edits_and_extend
from langchain_cove.document.json_schema import SchemaViolation, apply_edits_within_schema
from langchain_cove.document.segments import Segment
from langchain_cove.evidence.citations import ReferenceList
from langchain_cove.evidence.sources import Source
from langchain_cove.models import Model
from langchain_cove.runtime.concurrency import run_in_thread
from langchain_cove.runtime.context import RunContext
from langchain_cove.runtime.errors import ProviderUnavailable
from langchain_cove.runtime.runnable import concat_chunks
from langchain_cove.runtime.usage import Usage
from langchain_cove.verification.cautions import mark_unconfirmed
from langchain_cove.verification.context import Draft, read_first_chunk
from langchain_cove.verification.events import Rewritten, SegmentResult, VerifyChunk
from langchain_cove.verification.notices import format_notice
from langchain_cove.verification.result import (
    AnswerIssue,
    AnswerStatus,
    Span,
    VerificationError,
    VerificationResult,
    VerificationStopped,
    sort_claims,
)
from langchain_cove.verification.stage import Stage, StageOptions


class Revise(Stage[VerifyChunk, VerificationResult]):
    """Applies the verified edits to the draft, in code.

    Text that passed is not regenerated, and nothing moves under another heading or parent item. A removed heading,
    parent item or divider that other text depends on is replaced by "…". Only a list that counted from 1 is renumbered.
    A link whose text is corrected loses its target. Closing sentences and the mark on a caution are fixed texts in 18
    languages, and in English for any other. A withheld answer reads "I could not verify an answer to this."

    Args:
        llm: The model, as for the other stages. This one makes no call.
        cite: Whether to mark each kept sentence with the number of its source.
        **options: `prompts`, `max_concurrency`, `max_calls` and `timeout`.
    """

    stage = "revise"
    reports_outcome = True
    main_prompts = ()
    OutputType = VerificationResult

    def __init__(self, llm: Model | str | None = None, *, cite: bool = False, **options: Unpack[StageOptions]) -> None:
        super().__init__(llm, **options)
        self.cite = cite

    async def produce_chunks(
        self, inputs: AsyncIterator[VerifyChunk], run: RunContext
    ) -> AsyncGenerator[VerificationResult, None]:
        first = await read_first_chunk(inputs, VerifyChunk, "Revise", "Verify")
        draft, builder = first.document, _AnswerBuilder(first.document, self.cite)
        outputs = [VerificationResult(query=draft.request.query)]
        chunk: VerifyChunk | None = first
        yield outputs[0]
        try:
            while chunk:
                finalized = builder.add_chunk(chunk)
                if chunk.draft or chunk.claims or chunk.skipped:
                    skipped = sorted(chunk.skipped, key=lambda item: item.span)
                    outputs.append(
                        VerificationResult(draft=chunk.draft, claims=sort_claims(chunk.claims), skipped=skipped)
                    )
                    yield outputs[-1]
                if finalized and (
                    delta := builder.take_delta(await run_in_thread(partial(builder.build_prefix, finalized)))
                ):
                    yield VerificationResult(answer=delta)
                chunk = await anext(inputs, None)
        except ProviderUnavailable as error:
            stopped = VerificationStopped(
                str(error), concat_chunks([*outputs, VerificationResult(issues=builder.issues, errors=[str(error)])])
            )
            stopped.kind = error.kind
            raise stopped from error

        claims = [claim for output in outputs for claim in output.claims]
        causes = [claim.error for claim in claims if claim.verdict == "unchecked"]
        errors = sorted({*filter(None, [draft.truncation_error, *causes]), *builder.errors})
        failure = f"no claim could be checked: {causes[0]}" if causes and len(causes) == len(claims) else None
        try:
            answer = await run_in_thread(builder.build_answer)
        except SchemaViolation as violation:
            answer, failure = "", failure or str(violation)
        is_withheld = False
        if not any(segment.kind == "value" for segment in draft.segments):  # a notice would make the JSON invalid
            is_withheld = builder.is_edited and not any(map(str.isalnum, answer))
            notices = [format_notice("withheld", draft.markdown)] if is_withheld else []
            if notice := " ".join([*notices, *builder.notices]):
                answer = notice if is_withheld else f"{answer.rstrip()}\n\n{notice}"
        references, usage = builder.references.get_sources() if builder.references else [], builder.usage + run.usage
        status: AnswerStatus = "withheld" if is_withheld or failure else "revised" if builder.is_edited else "unchanged"
        last = VerificationResult(
            issues=builder.issues,
            answer_status=status,
            references=references,
            complete=not errors,
            errors=errors,
            usage=usage,
        )
        if failure:
            raise VerificationError(failure, concat_chunks([*outputs, VerificationResult(answer=answer), last]))
        yield VerificationResult(answer=builder.take_delta(answer)) + last


class _AnswerBuilder:
    """Accumulates revisions, and builds the edited draft: either all of it or its finalized prefix."""

    def __init__(self, draft: Draft, cite: bool) -> None:
        self._draft, self._emitted, self._reasoning = draft, "", ""
        self._added: list[SegmentResult] = []
        self._supporting: dict[Span, list[Source]] = {}
        self._cites = cite
        self._unconfirmed: set[Span] = set()
        self._rewritten: Rewritten | None = None
        self.edits: dict[Span, str] = {}
        self.is_edited = False
        """Whether the answer differs from the draft by more than citation markers."""
        self.issues: list[AnswerIssue] | None = None
        """The draft's issues. They go in the last chunk, because `is_repaired` is not known earlier."""
        self.notices, self.errors, self.usage = list[str](), list[str](), Usage()

    @cached_property
    def references(self) -> ReferenceList | None:
        """The reference list if `cite` is true. It is created lazily, after the cited pages have been numbered."""
        return ReferenceList(self._draft.request.context or self._draft.retrieved) if self._cites else None

    def add_chunk(self, chunk: VerifyChunk) -> list[Segment]:
        """Record `chunk`, and return the segments that it finalizes."""
        self.usage = self.usage + chunk.usage if chunk.usage else self.usage
        for claim in chunk.claims:
            if claim.verdict == "supported" and (span := claim.span or claim.corrects):
                self._supporting[span] = claim.sources + ([] if claim.corrects else self._supporting.get(span, []))
        if chunk.issues is not None:
            self.issues = [*(self.issues or []), *chunk.issues]
        for revision in chunk.revisions:
            if revision.repairs_issues and self.issues:
                self.issues = [issue.model_copy(update={"is_repaired": True}) for issue in self.issues]
            self.edits |= revision.edits
            self._added += revision.added
            self._unconfirmed.update(revision.unconfirmed)
            self._rewritten = revision.rewritten or self._rewritten
            changes = revision.edits, revision.added, revision.unconfirmed, revision.rewritten, revision.notices
            self.is_edited = self.is_edited or any(changes)
            self.notices += revision.notices
            self.errors += revision.errors
            self._reasoning = self._draft.text[: self._draft.start] if revision.keeps_reasoning else self._reasoning
        finalized = (segment for revision in chunk.revisions for segment in revision.finalized)
        return [segment for segment in finalized if segment.span[0] >= self._draft.start]

    def build_prefix(self, finalized: Sequence[Segment]) -> str:
        """Build the answer up to the last kept `finalized` segment.

        Trailing headings and table headers are excluded, because whether they are kept depends on later segments.
        """
        self._apply_support(finalized)
        kept = [
            item for item in finalized if self.edits.get(item.span) != "" and item.kind not in ("heading", "header")
        ]
        if not kept:
            return self._emitted
        segments = self._draft.segments[: self._draft.find_index(kept[-1].span[1])]
        return self._restore_opening(apply_edits(self._draft.markdown[: kept[-1].span[1]], segments, self.edits))

    def build_answer(self) -> str:
        text, segments, schema = self._draft.markdown, self._draft.segments, self._draft.request.schema
        if rewritten := self._rewritten:
            claims = [claim for result in rewritten.results for claim in result.claims]
            self.edits = dict.fromkeys(rewritten.removed, "")
            self._unconfirmed = {claim.span for claim in claims if claim.span and claim.is_caution}
            self._supporting = {claim.span: claim.sources for claim in claims if claim.span and not claim.is_caution}
            text, segments = rewritten.text, list(rewritten.segments)
        self._apply_support(segments)
        if schema:
            return apply_edits_within_schema(schema, text, self.edits)
        if not self._added:
            return self._restore_opening(apply_edits(text, segments, self.edits))
        entries = [self._cite(item.segment.text, item.segment, item.claims[0].sources) for item in self._added]
        return self._restore_opening(
            apply_edits_and_extend(text, segments, self.edits, self._added[0].segment.block, entries)
        )

    def take_delta(self, text: str) -> str:
        """Return the part of `text` after the emitted prefix, and record `text` as emitted.

        If the prefix has changed, its end is located by its last 40 characters.
        """
        emitted, self._emitted = self._emitted, text
        return text[len(emitted) :] if text.startswith(emitted) else text.rpartition(emitted[-40:])[2]

    def _apply_support(self, segments: Sequence[Segment]) -> None:
        for segment in segments:
            sources, text = self._supporting.pop(segment.span, None), self.edits.get(segment.span, segment.text)
            if segment.span in self._unconfirmed and text:
                self._unconfirmed.remove(segment.span)
                self.edits[segment.span], sources = mark_unconfirmed(text, segment, self._draft.markdown), None
            # An edit keeps a supported heading even if its whole section is removed.
            if sources is not None and segment.kind == "heading":
                self.edits[segment.span] = text
            if self.references and sources and text and segment.kind in ("sentence", "row"):
                self.edits[segment.span] = self._cite(text, segment, sources)

    def _cite(self, text: str, segment: Segment, sources: Sequence[Source]) -> str:
        return self.references.add_markers(text, segment, sources) if self.references else text

    def _restore_opening(self, text: str) -> str:
        """Replace the newline padding of `Draft.markdown` with the reasoning if that is kept, or else strip it."""
        if self._reasoning:
            return self._reasoning + text[self._draft.start :]
        return text.lstrip() if self._draft.start else text
