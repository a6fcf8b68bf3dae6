"""The positioned characters of a PDF page."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from langchain_cove.evidence.loaders.runs import Script

MIN_WORD_GAP = 0.15


class Box(NamedTuple):
    """A rectangle in page coordinates, where y increases upward."""

    left: float
    bottom: float
    right: float
    top: float

    @property
    def center_y(self) -> float:
        return (self.bottom + self.top) / 2

    def rotate(self, quarter_turns: int) -> "Box":
        """Return the box after rotating the page clockwise by `quarter_turns`."""
        return Box(self.bottom, -self.right, self.top, -self.left).rotate(quarter_turns - 1) if quarter_turns else self


@dataclass(slots=True)
class Glyph:
    """A character or a form field's value, with coordinates in the page rotated clockwise by `quarter_turns`."""

    text: str
    left: float
    right: float
    baseline: float
    size: float
    quarter_turns: int = 0
    separator: str = ""  # the whitespace before the glyph: "", " " or "\n"
    script: Script = None
    is_struck: bool = False


Line = list[Glyph]


def get_gap(first: Glyph, second: Glyph) -> float:
    """Return the horizontal distance between two glyphs, in either writing direction."""
    return max(second.left - first.right, first.left - second.right)


def infer_separator(previous: Glyph, glyph: Glyph, min_gap: float = MIN_WORD_GAP) -> str:
    return " " if get_gap(previous, glyph) > min_gap * max(previous.size, glyph.size) else ""


def split_at_gaps(line: Line, min_gap: float) -> list[Line]:
    cells = [[line[0]]]
    for previous, glyph in pairwise(line):
        if get_gap(previous, glyph) > min_gap * max(previous.size, glyph.size):
            cells.append([])
        cells[-1].append(glyph)
    return cells
