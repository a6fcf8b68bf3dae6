"""Parsing citation markers: [2], [1, 3], [1-3], 【2】, a footnote's [^note], and OpenAI's 【4:0†source】."""

import re

_NUMBERS = r"\d{1,2}(?: ?[-–,，、] ?\d{1,2})+|\d{1,3}"  # [100, 200] is more likely an interval
MARKER = rf"\[(?:{_NUMBERS}|\^[^][\s]+)\](?!\()|【(?:{_NUMBERS}|[^【】†]*†[^【】]*)】"

INLINE_CODE = r"(?<!`)`+[^`]+`+"
_INDEXING = r"(?<![\w'’])(?<!\d )[a-z]{1,2}(?:\[\d+\])+"  # as in a[1] or xs[0][2], but not in "5 mg[1]"
_MARKER_OUTSIDE_CODE = re.compile(rf"(?P<code>{INLINE_CODE}|{_INDEXING})| ?(?P<marker>{MARKER})")
_NUMBER_OR_RANGE = re.compile(r"(\d{1,3})(?: ?[-–] ?(\d{1,2}))?")


def find_markers(text: str) -> list[str]:
    return [match["marker"] for match in _MARKER_OUTSIDE_CODE.finditer(text) if match["marker"]]


def strip_markers(text: str) -> str:
    """Remove the citation markers from `text`, each with its preceding space."""
    return _MARKER_OUTSIDE_CODE.sub(r"\g<code>", text)


def parse_marker_numbers(marker: str) -> set[int]:
    """Return the source numbers in `marker`, with ranges expanded.

    Return an empty set for an OpenAI marker such as 【4:0†source】, which holds message and search result indexes.
    """
    if "†" in marker:
        return set()
    ranges = (sorted([int(first), int(last or first)]) for first, last in _NUMBER_OR_RANGE.findall(marker))
    return {number for low, high in ranges for number in range(low, high + 1)}
