"""Finding the prefix of a draft that can be streamed, because no later verdict can change it."""

import re
from collections.abc import Sequence
from itertools import pairwise

from langchain_cove.document.pairs import find_enclosed_indexes
from langchain_cove.document.segments import Segment
from langchain_cove.language import detect_language

_COUNT = re.compile(
    r"\d|\b(?:one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|twenty|both|couple|pair|dozen)\b",
    re.I,
)


def find_last_break(segments: Sequence[Segment], start: int, stop: int, *, may_grow: bool) -> int:
    """Return the last index in `(start, stop]` before which `segments` can be split, or `start` if there is none.

    A split is not allowed inside a list item or an HTML element, after a heading or a list's introduction, or inside
    a list whose introduction may state its length. If `may_grow` is true, it is not allowed after a list either.
    """
    last_break, enclosed = start, find_enclosed_indexes(segments)
    introductions = {after.block: before for before, after in pairwise(segments) if before.block != after.block}
    list_blocks = {segment.block for segment in segments if segment.list_start is not None}
    for index in range(start + 1, stop + 1):
        before, after = segments[index - 1], segments[index]
        if after.kind == "value" or (may_grow and (not list_blocks or after.block > min(list_blocks))):
            break
        intro = introductions.get(after.block) if after.block in list_blocks else None
        is_inside = after.block in list_blocks and (after.list_start is None or after.block != before.block)
        is_inside = is_inside or index in enclosed
        if not (is_inside or before.kind in ("heading", "header") or (intro and _may_state_count(intro.text))):
            last_break = index
    return last_break


def _may_state_count(text: str) -> bool:
    """Return True if `text` has a number or is not English. A false positive only delays output."""
    return bool(_COUNT.search(text)) or detect_language(text) != "en"
