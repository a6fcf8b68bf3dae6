"""Resolving the citation markers of a segment, and adding markers for the sources that support it."""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate

from langchain_cove.document.markers import find_markers, parse_marker_numbers
from langchain_cove.document.segments import Segment, accepts_markers
from langchain_cove.evidence.quotes import merge_sources
from langchain_cove.evidence.sources import Source, set_quote_spans
from langchain_cove.language import SENTENCE_ENDS

_NUMBERED_LINE = re.compile(r"^\W{0,4}[\[【]\d{1,3}[\]】]", re.MULTILINE)
_SENTENCE_SUFFIX = re.compile(rf"[{SENTENCE_ENDS}:]*$")
_ROW_SUFFIX = re.compile(r"\s*\|?$")


def get_cited_numbers(text: str, draft: str, context: Sequence[Source]) -> set[int] | None:
    """Return the 1-based indexes into `context` that the markers in `text` refer to.

    Return None if there are no markers, or if `draft` or a source has its own numbering, which only a model can
    resolve. Footnotes and 0-based markers count as such numbering.
    """
    markers = [marker for marker in find_markers(text) if not marker.startswith("[^")]
    numbers = {number for marker in markers for number in parse_marker_numbers(marker)}
    if not numbers or 0 in numbers or not any(source.number for source in context) or _NUMBERED_LINE.search(draft):
        return None
    spellings = {*markers, *(f"[{number}]" for number in numbers)}
    return None if any(spelling in source.text for source in context for spelling in spellings) else numbers


def restore_markers(rewrite: str, segment: Segment) -> str:
    """Add the markers of `segment` to `rewrite` if `rewrite` has none."""
    markers = "".join(dict.fromkeys(find_markers(segment.text)))
    is_missing = markers and not find_markers(rewrite)
    return insert_markers(rewrite, segment, markers) if is_missing else rewrite


def insert_markers(text: str, segment: Segment, markers: str) -> str:
    if not accepts_markers(text, segment):
        return text
    suffix = _ROW_SUFFIX if segment.kind == "row" else _SENTENCE_SUFFIX
    return suffix.sub(lambda match: f" {markers}{match[0]}", text, count=1)


class ReferenceList:
    """Assigns citation numbers. A source in `context` keeps its 1-based index, and other sources follow those."""

    def __init__(self, context: Iterable[Source]) -> None:
        self._last_context_number = max((source.number or 0 for source in context), default=0)
        self._numbers: dict[object, int] = {}
        self._cited: list[Source] = []

    def add_markers(self, text: str, segment: Segment, sources: Iterable[Source]) -> str:
        """Record `sources` as cited, and return `text` with a marker for each, unless it already has markers."""
        numbered = [source.model_copy(update={"number": self._assign_number(source)}) for source in sources]
        self._cited += numbered
        if not numbered or find_markers(text):
            return text
        markers = "".join(f"[{number}]" for number in sorted({source.number or 0 for source in numbered}))
        return insert_markers(text, segment, markers)

    def _assign_number(self, source: Source) -> int:
        # Passages with the same URL or file name share a number. A tool name alone does not identify a result.
        key = source.source if re.search(r"[./]", source.source) else source.text
        return source.number or self._numbers.setdefault(key, self._last_context_number + len(self._numbers) + 1)

    def get_sources(self) -> list[Source]:
        """Return one source per citation number, joining its cited passages and quotes.

        If several pages of one file share a number, the source gets the file's URI without the fragment.
        """
        by_number: dict[int, list[Source]] = {}
        for source in merge_sources(self._cited):
            by_number.setdefault(source.number or 0, []).append(source)
        references = []
        for number, parts in sorted(by_number.items()):
            uri = parts[0].source if len({part.source for part in parts}) == 1 else parts[0].source.partition("#")[0]
            offsets = accumulate((len(part.text) + 1 for part in parts[:-1]), initial=0)
            spans = [
                (offset + start, offset + end)
                for part, offset in zip(parts, offsets, strict=True)
                for start, end in part.quote_spans
            ]
            joined = Source(text="\n".join(part.text for part in parts), source=uri, number=number, date=parts[0].date)
            references.append(set_quote_spans(joined, spans))
        return references
