"""Detecting superscripts and subscripts from glyph positions, and strikethrough from lines drawn across them."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, pairwise

from langchain_cove.evidence.loaders.pdf.glyphs import (
    MIN_WORD_GAP,
    Box,
    Glyph,
    Line,
    get_gap,
    infer_separator,
    split_at_gaps,
)
from langchain_cove.evidence.loaders.runs import Script

MAX_SCRIPT_OFFSET = 0.7
MAX_SCRIPT_SIZE = 0.9
_MAX_SCRIPT_GAP = 0.5
_MAX_HOST_LINES = 50
# The minimum and maximum height of a strikethrough above the baseline, in ems. This range excludes underlines.
_STRIKE_HEIGHTS = (0.15, 0.55)
# How far a strikethrough may extend past the text, in ems: the limits for the smaller and the larger of its two
# overhangs. The second is higher because a word processor also strikes through an adjacent tab.
_MAX_STRIKE_OVERHANGS = (1.5, 5.0)


def attach_detached_scripts(lines: list[Line]) -> list[Line]:
    """Move each superscript or subscript that was extracted as a separate line into the line that it belongs to.

    Browsers draw CSS-positioned superscripts after all other text, so they are out of reading order.
    """
    hosts = sorted(
        ((max(line, key=lambda glyph: glyph.size), line) for line in lines), key=lambda host: host[0].baseline
    )
    baselines = [largest.baseline for largest, _ in hosts]
    for largest, line in hosts:
        start, end = (bisect_left(baselines, largest.baseline + sign * largest.size) for sign in (-1.5, 1))
        for host_glyph, host in hosts[start : min(end, start + _MAX_HOST_LINES)]:
            if largest.size < MAX_SCRIPT_SIZE * host_glyph.size and largest.quarter_turns == host_glyph.quarter_turns:
                words = split_at_gaps(line, 0.3) if line else []
                line[:] = [glyph for word in words if not _insert_script(word, host) for glyph in word]
    return list(filter(None, lines))


def _insert_script(word: Line, line: Line) -> bool:
    """Insert `word` into `line` and return `True`, if it fills a gap there as a superscript or subscript."""
    index = next((index for index, glyph in enumerate(line) if glyph.left + glyph.right > 2 * word[0].left), len(line))
    before, after = line[max(index - 1, 0) : index], line[index : index + 1]
    if any(glyph.left < word[-1].right - glyph.size / 4 for glyph in after):
        return False
    edges = [(word[0], glyph) for glyph in before] + [(word[-1], glyph) for glyph in after]
    if not any(_get_script(edge, glyph, line_neighbor=glyph) for edge, glyph in edges):
        return False
    line[index:index] = word
    for previous, glyph in pairwise([*before, *word, *after]):
        glyph.separator = infer_separator(previous, glyph)
    return True


def mark_scripts(line: Line) -> None:
    """Set `script` on the glyphs of `line` that are raised or lowered relative to the adjacent text."""
    spans = [list(group) for _, group in groupby(line, lambda glyph: (round(glyph.baseline, 1), round(glyph.size, 1)))]
    base = None
    for index, span in enumerate(spans):
        script = _get_script(span[0], base, line_neighbor=spans[index - 1][-1]) if base else None
        if not script and index + 1 < len(spans) and span[-1].size < MAX_SCRIPT_SIZE * spans[index + 1][0].size:
            script = _get_script(span[-1], spans[index + 1][0], line_neighbor=spans[index + 1][0])
            # Only a superscript can precede its base text, as a footnote number or an isotope's mass number does.
            script = script if script == "superscript" else None
        for glyph in span:
            glyph.script = script
        base = base if script else span[-1]


def _get_script(glyph: Glyph, base: Glyph, line_neighbor: Glyph) -> Script:
    offset, relative_size = (glyph.baseline - base.baseline) / base.size, glyph.size / base.size
    gap = get_gap(glyph, line_neighbor) / base.size
    if abs(offset) > MAX_SCRIPT_OFFSET or gap > _MAX_SCRIPT_GAP or relative_size > 1.05:
        return None
    # Normal text next to a drop cap is not a superscript.
    if relative_size < 0.45 and base.text.isalpha() and glyph.text.isalpha():
        return None
    # OCR baselines vary between words, so an offset across a space must meet stricter conditions.
    is_smaller, is_touching = relative_size < MAX_SCRIPT_SIZE, gap < MIN_WORD_GAP
    if not is_smaller and not is_touching:
        return None
    if offset > (0.12 if is_smaller and is_touching else 0.2):
        return "superscript"
    return "subscript" if is_touching and offset < (-0.04 if is_smaller else -0.2) else None


def mark_struck_glyphs(lines: Sequence[Line], rules: Sequence[Box]) -> None:
    """Set `is_struck` on the glyphs in `lines` that one of `rules`, the lines drawn on the page, crosses.

    A rule that extends past the text by more than `_MAX_STRIKE_OVERHANGS` is a table border, and is ignored.
    """
    for quarter_turns in {line[0].quarter_turns for line in lines}:
        upright_rules = sorted((rule.rotate(quarter_turns) for rule in rules), key=lambda rule: rule.center_y)
        heights = [rule.center_y for rule in upright_rules]
        for line in (line for line in lines if line[0].quarter_turns == quarter_turns):
            for (baseline, size), span in groupby(line, lambda glyph: (glyph.baseline, glyph.size)):
                low, high = (baseline + height * size for height in _STRIKE_HEIGHTS)
                if candidates := upright_rules[bisect_left(heights, low) : bisect_right(heights, high)]:
                    _strike_span(list(span), line, candidates)


def _strike_span(span: Line, line: Line, rules: Iterable[Box]) -> None:
    size = span[0].size
    for rule in (rule for rule in rules if rule.top - rule.bottom < 0.3 * size < rule.right - rule.left):
        if crossed := list(filter(is_crossed := _build_crossing_test(rule), span)):
            extent = [x for glyph in filter(is_crossed, line) for x in (glyph.left, glyph.right)]
            overhangs = sorted([min(extent) - rule.left, rule.right - max(extent)])
            if all(overhang < limit * size for overhang, limit in zip(overhangs, _MAX_STRIKE_OVERHANGS, strict=True)):
                for glyph in crossed:
                    glyph.is_struck = True


def _build_crossing_test(rule: Box) -> Callable[[Glyph], bool]:
    return lambda glyph: rule.left <= (glyph.left + glyph.right) / 2 <= rule.right
