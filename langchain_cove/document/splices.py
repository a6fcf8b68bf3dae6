"""Replacing ranges of a text."""

import re
from collections.abc import Iterable, Iterator, Sequence

Splice = tuple[int, int, str]
"""A start offset, an end offset, and the text that replaces that range."""


def apply_splices(text: str, splices: Iterable[Splice]) -> str:
    """Apply `splices` to `text`, ignoring those inside the range of another. An insertion precedes a replacement."""
    pieces, offset = [], 0
    for start, end, replacement in sorted(splices, key=lambda splice: (splice[0], splice[0] < splice[1], -splice[1])):
        if start >= offset or end > offset:
            pieces += [text[offset:start], replacement]
            offset = end
    return "".join([*pieces, text[offset:]])


def find_runs(flags: Sequence[bool]) -> Iterator[tuple[int, int]]:
    """Return the first and last index of each run of true values in `flags`."""
    return ((run.start(), run.end() - 1) for run in re.finditer(b"\x01+", bytes(flags)))
