"""Marking a draft's unsupported warnings as unconfirmed, and detecting warnings that a rewrite invented."""

import re
from collections.abc import Iterable

from langchain_cove.document.segments import Segment, accepts_markers
from langchain_cove.evidence.citations import insert_markers
from langchain_cove.language import SENTENCE_ENDS
from langchain_cove.verification.notices import format_notice

MAX_NEUTRAL_WORDS = 3
"""How many words a rewrite may add without a verdict that supports them."""
_SENTENCE_ENDING = re.compile(rf"[{SENTENCE_ENDS}:]+[*_]*$")


def extract_words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def can_mark(segment: Segment) -> bool:
    """Return whether `segment` can take the "unconfirmed" mark. A JSON number or a link definition cannot."""
    is_string = segment.kind == "value" and segment.text.endswith('"')
    return is_string or segment.kind in ("heading", "code") or accepts_markers(segment.text, segment)


def mark_unconfirmed(text: str, segment: Segment, language_sample: str) -> str:
    """Add the mark to `text`, the content of `segment`, at an offset that keeps its markup valid."""
    mark = format_notice("unconfirmed", language_sample)
    if segment.kind == "value":
        return f'{text[:-1]} {mark}"'
    if segment.kind == "row":
        return insert_markers(text, segment, mark)
    if segment.kind == "code":
        return f"{text}\n\n{mark}"
    offset = ending.start() if (ending := _SENTENCE_ENDING.search(text)) else len(text)
    return f"{text[:offset]} {mark}{text[offset:]}"


def is_derived_from(text: str, known_words: set[str]) -> bool:
    """Return whether all but at most `MAX_NEUTRAL_WORDS` words of `text`, and at least half, are `known_words`."""
    words = extract_words(text)
    return len(words - known_words) <= min(MAX_NEUTRAL_WORDS, len(words) // 2)


def format_lost_cautions(cautions: Iterable[Segment], kept_texts: Iterable[str], language_sample: str) -> list[str]:
    """Return the `cautions` that editing removed, each marked as unconfirmed.

    A caution counts as removed if no text in `kept_texts` contains more than half of its words.
    """
    kept = [extract_words(text) for text in kept_texts]

    def is_lost(words: set[str]) -> bool:
        return all(2 * len(words & other) <= len(words) for other in kept)

    lost = (segment for segment in cautions if segment.kind != "code" and is_lost(extract_words(segment.text)))
    return [mark_unconfirmed(segment.text, segment, language_sample) for segment in lost]
