"""Ordering right-to-left text, whose order in PDFium's output depends on the program that wrote the PDF."""

import re
from dataclasses import replace
from itertools import groupby, pairwise
from unicodedata import bidirectional

from langchain_cove.evidence.loaders.pdf.glyphs import (
    Line,
    infer_separator,
)

# Maps Unicode bidirectional classes to letters for regex matching: r (right-to-left), l (left-to-right), d (digit), s
# (number separator) and t (number terminator). Any other class becomes n (neutral).
_BIDI_KINDS = {"R": "r", "AL": "r", "L": "l", "EN": "d", "AN": "d", "CS": "s", "ES": "s", "ET": "t"}
_LTR_SPAN, _RTL_SPAN = re.compile(r"l(?:[^r]*l)?[dt]*|t*d(?:s?d)*t*"), re.compile(r"r(?:[^l]*r)?")
# In ems. It exceeds `MIN_WORD_GAP` because the boxes of joined Arabic letters can be narrower than their advances.
_MIN_RTL_WORD_GAP = 0.22
_MIRRORED = str.maketrans("()[]{}", ")(][}{")


def has_rtl_text(line: Line) -> bool:
    text = "".join(glyph.text for glyph in line)
    return not text.isascii() and any(_BIDI_KINDS.get(bidirectional(character)) == "r" for character in text)


def sort_in_visual_order(line: Line) -> None:
    line.sort(key=lambda glyph: glyph.left + glyph.right)
    for previous, glyph in pairwise(line):
        glyph.separator = infer_separator(previous, glyph, _MIN_RTL_WORD_GAP)


def sort_in_logical_order(cell: Line) -> Line:
    """Convert `cell` from visual to reading order, by a simplified inverse of the Unicode bidirectional algorithm."""
    clusters: list[Line] = []  # the characters of a ligature share a box, and are already in reading order
    for _, group in groupby(cell, lambda glyph: (glyph.left, glyph.right)):
        cluster = list(group)
        clusters += [[replace(cluster[0], text=" ", separator="")]] if cluster[0].separator and clusters else []
        clusters.append([replace(glyph, separator="") for glyph in cluster])
    kinds = "".join(_BIDI_KINDS.get(bidirectional(cluster[0].text[0]), "n") for cluster in clusters)
    is_rtl = kinds.count("r") >= kinds.count("l")
    # A number in a right-to-left phrase of a left-to-right line is reversed twice.
    spans = [match.span() for match in (_LTR_SPAN if is_rtl else _RTL_SPAN).finditer(kinds)]
    inner = [] if is_rtl else [match.span() for span in spans for match in _LTR_SPAN.finditer(kinds, *span)]
    in_span = {index for span in spans for index in range(*span)}
    # Undo PDFium's mirroring of brackets in right-to-left text, which the PDF stores unmirrored.
    for index, cluster in enumerate(clusters):
        if is_rtl != (index in in_span) and len(cluster[0].text) == 1:
            cluster[0].text = cluster[0].text.translate(_MIRRORED)
    for start, end in inner + spans:
        clusters[start:end] = clusters[start:end][::-1]
    return [glyph for cluster in (clusters[::-1] if is_rtl else clusters) for glyph in cluster]
