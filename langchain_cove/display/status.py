"""Computes the status of each draft segment from a final or partial result."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Literal

from langchain_cove.document.markers import strip_markers
from langchain_cove.document.segments import Segment, split_segments
from langchain_cove.verification.result import Claim, Span, Verdict, VerificationResult

State = Verdict | Literal["pending", "skipped"]

FAILED_VERDICTS: tuple[Verdict, ...] = ("refuted", "unsupported", "partial")
_VERDICTS_BY_SEVERITY: tuple[Verdict, ...] = (*FAILED_VERDICTS, "unchecked", "supported")
_PASSING_STATES: tuple[State, ...] = ("supported", "skipped")

split_cached = lru_cache(maxsize=8)(split_segments)  # a streamed run renders the same draft many times


@dataclass(frozen=True)
class SegmentStatus:
    """A segment with its most severe verdict. `is_omitted` means that the answer has neither it nor a correction."""

    segment: Segment
    state: State
    claims: list[Claim]
    correction: Claim | None
    is_omitted: bool
    is_marked: bool
    """Whether it, or its correction, is a caution that stays in the answer, marked as not confirmed."""

    @property
    def tag(self) -> str:
        """What editing did to the segment, or an empty string if nothing."""
        tags = {"not confirmed": self.is_marked, "corrected": self.correction, "left out": self.is_omitted}
        return next((tag for tag, applies in tags.items() if applies), "")

    @property
    def needs_attention(self) -> bool:
        return bool(self.tag) or self.state not in _PASSING_STATES


def iterate_statuses(result: VerificationResult) -> Iterator[SegmentStatus]:
    """Yield statuses in draft order. A segment with no verdict is pending, or unchecked once the run has ended."""
    claims: dict[Span, list[Claim]] = defaultdict(list)
    for claim in result.claims:
        if claim.span:
            claims[claim.span].append(claim)
    corrections = {} if is_rewritten(result) else {claim.corrects: claim for claim in result.claims if claim.corrects}
    skipped_spans = {skipped.span for skipped in result.skipped}
    states: dict[Segment, State] = {}
    for segment in _get_segments(result.draft, sorted(claims.keys() | skipped_spans)):
        default: State = "skipped" if segment.span in skipped_spans else "unchecked" if result.is_last else "pending"
        verdicts = (claim.verdict for claim in claims[segment.span])
        states[segment] = min(verdicts, key=_VERDICTS_BY_SEVERITY.index, default=default)

    is_edited = result.is_last and result.answer_status != "unchanged" and result.answer not in ("", result.draft)
    answer_words = _normalize_text(result.answer) if is_edited else ""
    uncorrected = {segment: state for segment, state in states.items() if segment.span not in corrections}
    omitted = _find_omitted(result, uncorrected, answer_words) if is_edited else set()
    for segment, state in states.items():
        if correction := corrections.get(segment.span):
            is_marked = correction.is_caution
        else:
            is_caution = is_edited and any(claim.is_caution for claim in claims[segment.span])
            is_marked = is_caution and _normalize_text(segment.text) in answer_words
        is_omitted = segment in omitted and not is_marked
        yield SegmentStatus(segment, state, claims[segment.span], correction, is_omitted, is_marked)


def _find_omitted(result: VerificationResult, states: Mapping[Segment, State], answer_words: str) -> set[Segment]:
    """Return the segments in `states` that are not in the answer.

    Each segment of the answer accounts for one text with the same words: new text first, then a segment that passed,
    then an exact match. So a removed "-12%" is not mistaken for a kept "12%", nor a removed duplicate for a kept one.
    """
    answer_texts = [strip_markers(segment.text) for segment in split_cached(result.answer)]
    exact_texts, unmatched = set(answer_texts), Counter(map(_normalize_text, answer_texts))
    unmatched.subtract(_normalize_text(claim.text) for claim in result.claims if not claim.span)
    omitted = set()
    for segment in sorted(
        states, key=lambda item: (states[item] not in _PASSING_STATES, strip_markers(item.text) not in exact_texts)
    ):
        words = _normalize_text(segment.text)
        # A segment that passed may match a substring, because an edit can merge it with an adjacent segment.
        # A failed segment must match a whole segment, or a removed "Niger" would match "Nigeria".
        if unmatched[words] <= 0 and not (states[segment] in _PASSING_STATES and words in answer_words):
            omitted.add(segment)
        unmatched[words] -= 1
    return omitted


def is_rewritten(result: VerificationResult) -> bool:
    """Return whether the answer was regenerated, in which case several claims correct the whole draft."""
    replacements = [claim for claim in result.claims if claim.corrects == (0, len(result.draft))]
    return len(replacements) > 1 or (bool(replacements) and len(split_cached(result.draft)) > 1)


def _get_segments(draft: str, spans: list[Span]) -> list[Segment]:
    """Return segments for `spans`, which may come from another splitter, and for the rest of `draft`."""
    starts, max_ends = [start for start, _ in spans], [0, *accumulate((end for _, end in spans), max)]
    by_span = {segment.span: segment for segment in split_cached(draft)}
    uncovered = [(start, end) for start, end in by_span if max_ends[bisect_left(starts, end)] <= start]
    return [by_span.get(span) or Segment(span, draft[slice(*span)]) for span in sorted(spans + uncovered)]


def _normalize_text(text: str) -> str:
    return " ".join(re.findall(r"\w+", strip_markers(text)))
