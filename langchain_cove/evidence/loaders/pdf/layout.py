"""Arranging glyphs and form fields into lines of text."""

from collections.abc import Iterable, Iterator, Sequence

from langchain_cove.evidence.loaders.pdf.bidi import has_rtl_text, sort_in_logical_order, sort_in_visual_order
from langchain_cove.evidence.loaders.pdf.glyphs import Box, Glyph, Line, infer_separator, split_at_gaps
from langchain_cove.evidence.loaders.pdf.styles import MAX_SCRIPT_OFFSET, MAX_SCRIPT_SIZE, attach_detached_scripts
from langchain_cove.evidence.loaders.runs import Run, format_runs

_MIN_COLUMN_GAP = 1.0


def split_lines(glyphs: Iterable[Glyph]) -> list[Line]:
    """Split `glyphs` at PDFium's line breaks, except those that it puts before or after a superscript or subscript."""
    lines: list[Line] = []
    for glyph in glyphs:
        if lines and glyph.separator == "\n" and _continues_line(lines[-1][-1], glyph):
            glyph.separator = infer_separator(lines[-1][-1], glyph)
        if not lines or glyph.separator == "\n" or _starts_line(lines[-1][-1], glyph):
            lines.append([])
        lines[-1].append(glyph)
    for line in filter(has_rtl_text, lines):
        sort_in_visual_order(line)
    return attach_detached_scripts(lines)


def _starts_line(previous: Glyph, glyph: Glyph) -> bool:
    """Return whether `glyph` starts a line although PDFium reports no line break after `previous`.

    This is the case if `glyph` has a different rotation, or is smaller and over one em to the left of `previous`.
    """
    is_backward_jump = glyph.size < MAX_SCRIPT_SIZE * previous.size and glyph.right < previous.left - glyph.size
    return is_backward_jump or glyph.quarter_turns != previous.quarter_turns


def _continues_line(previous: Glyph, glyph: Glyph) -> bool:
    size = max(previous.size, glyph.size)
    is_level = abs(glyph.baseline - previous.baseline) < MAX_SCRIPT_OFFSET * size
    return is_level and glyph.left > previous.right - size and glyph.quarter_turns == previous.quarter_turns


def insert_field(lines: list[Line], box: Box, value: str, label: str) -> None:
    """Insert a form field's `value` into the nearest line at the height of `box`.

    If there is no such line, `value` becomes a new line after the nearest line above `box`.
    """
    field = Glyph(value, box.left, box.right, box.bottom, box.top - box.bottom, separator=" ")

    def get_distance(line: Line) -> float:
        return max(line[0].left - box.right, box.left - line[-1].right, 0)

    upright = [line for line in lines if not line[0].quarter_turns]
    level = [line for line in upright if box.bottom < line[0].baseline + line[0].size / 3 < box.top]
    field.text = f"{value} ({label})" if label else value
    if line := min(level, key=get_distance, default=None):
        index = next((index for index, glyph in enumerate(line) if glyph.left >= box.left), len(line))
        field.baseline, field.size = line[0].baseline, line[0].size
        for following in line[index : index + 1]:
            following.separator = " "
        line.insert(index, field)
    else:
        above = (line for line in upright if line[0].baseline >= box.center_y)
        nearest = min(above, key=lambda line: line[0].baseline - box.top + get_distance(line), default=None)
        lines.insert(next((index + 1 for index, line in enumerate(lines) if line is nearest), 0), [field])


def format_lines(lines: Iterable[Line]) -> str:
    """Format `lines`, with a tab for each wide gap, so that numbers in adjacent columns are not merged.

    A line that fills only some columns of the table above it has a pipe for each column, to show its empty cells.
    """
    texts, columns = [], list[Line]()
    for cells in (split_at_gaps(line, _MIN_COLUMN_GAP) for line in lines):
        cell_texts = [
            format_runs(_iter_runs(sort_in_logical_order(cell) if has_rtl_text(cell) else cell)) for cell in cells
        ]
        if len(cells) < len(columns) and (indexes := _match_columns(cells, columns)):
            text_by_index = dict(zip(indexes, cell_texts, strict=True))
            texts.append(f"| {' | '.join(text_by_index.get(index, '') for index in range(len(columns)))} |")
        else:
            texts.append("\t".join(cell_texts))
            columns = cells
    return "\n".join(texts)


def _match_columns(cells: Sequence[Line], columns: Sequence[Line]) -> list[int] | None:
    """Return the index in `columns` of each of `cells`.

    Return `None` unless there are several cells and each overlaps exactly one column that no other cell overlaps.
    """
    matches = [
        [
            index
            for index, column in enumerate(columns)
            if cell[0].left < column[-1].right and column[0].left < cell[-1].right
        ]
        for cell in cells
    ]
    indexes = [match[0] for match in matches if len(match) == 1]
    return indexes if len(set(indexes)) == len(cells) > 1 else None


def _iter_runs(cell: Line) -> Iterator[Run]:
    """Yield a `Run` per sequence of equally styled glyphs in `cell`. A space between runs joins the earlier run."""
    parts, style = [cell[0].text], (cell[0].script, cell[0].is_struck)
    for glyph in cell[1:]:
        parts.append(glyph.separator)
        if (glyph.script, glyph.is_struck) != style:
            yield Run("".join(parts), *style)
            parts, style = [], (glyph.script, glyph.is_struck)
        parts.append(glyph.text)
    yield Run("".join(parts), *style)
