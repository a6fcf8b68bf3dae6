"""Converting the visible slides of a PPTX file to Markdown."""

from collections.abc import Iterable, Iterator
from typing import Any

from lxml import etree
from pptx import Presentation

from langchain_cove.evidence.loaders.charts import iter_chart_tables
from langchain_cove.evidence.loaders.equations import format_equation
from langchain_cove.evidence.loaders.numerals import format_numeral
from langchain_cove.evidence.loaders.office import open_archive, resolve_alternate_content
from langchain_cove.evidence.loaders.runs import Run, Script, format_runs
from langchain_cove.evidence.loaders.tables import format_table

# An automatic numbering scheme, such as "alphaLcParenR", is a numeral system followed by a punctuation style.
_FIRST_NUMERALS = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}
_LABEL_TEMPLATES = {"ParenBoth": "({}) ", "ParenR": "{}) "}


def read_slides(content: bytes) -> Iterator[tuple[str, str]]:
    for number, slide in enumerate(Presentation(open_archive(content)).slides, 1):
        if slide.element.get("show") in ("0", "false"):
            continue
        resolve_alternate_content(slide.element, "Choice")  # the fallback is usually a picture of the shape
        # Remove ink drawings, because python-pptx cannot read their position.
        etree.strip_elements(slide.element, "{*}contentPart")
        title = slide.shapes.title
        heading = " ".join(_read_text(title.element).split()) if title is not None else ""
        notes = slide.notes_slide.notes_placeholder if slide.has_notes_slide else None
        texts = _iter_shape_texts(shape for shape in slide.shapes if shape != title)
        parts = [heading and f"## {heading}", *texts, _read_text(notes.element) if notes else ""]
        yield f"slide={number}", "\n\n".join(filter(str.strip, parts))


def _iter_shape_texts(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in sorted(shapes, key=lambda shape: (shape.top or 0, shape.left or 0)):
        if shape.element.find("*/{*}cNvPr").get("hidden") in ("1", "true"):
            continue
        if shape.has_text_frame:
            yield _read_text(shape.element)
        elif getattr(shape, "has_table", False):
            yield format_table(_read_table(shape))
        elif getattr(shape, "has_chart", False):
            if shape.chart.has_title:
                yield _read_text(shape.chart.chart_title.element)
            yield from iter_chart_tables(shape.chart)
        else:
            yield from _iter_shape_texts(getattr(shape, "shapes", ()))


def _read_table(shape: Any) -> list[list[str]]:
    rows = [[_read_text(cell) for cell in row.iterfind("{*}tc")] for row in shape.element.iter("{*}tr")]
    for top, row in enumerate(shape.table.rows):
        for left, cell in enumerate(row.cells):
            for covered in rows[top : top + cell.span_height] if cell.is_merge_origin else ():
                covered[left : left + cell.span_width] = [rows[top][left]] * cell.span_width
    return rows


def _read_text(element: Any) -> str:
    """Return the paragraphs under `element`, one per line, with the list number before each numbered paragraph."""
    lines, counters = [], dict[int, tuple[dict[str, str], int]]()  # level -> (numbering attributes, item count)
    for paragraph in element.iter("{*}p"):
        if (text := format_runs(_iter_runs(paragraph))).strip():
            level = next((int(properties.get("lvl", 0)) for properties in paragraph.iterfind("{*}pPr")), 0)
            numbering = next((dict(node.attrib) for node in paragraph.iterfind("{*}pPr/{*}buAutoNum")), {})
            previous_numbering, count = counters.get(level, ({}, 0))
            count = count if numbering == previous_numbering else 0
            counters = {depth: value for depth, value in counters.items() if depth < level}
            counters[level] = numbering, count + 1
            text = _format_label(numbering, count) + text if numbering else text
        lines.append(text)
    return "\n".join(lines)


def _format_label(numbering: dict[str, str], index: int) -> str:
    scheme = numbering.get("type", "")
    template = next((template for suffix, template in _LABEL_TEMPLATES.items() if scheme.endswith(suffix)), "{}. ")
    return template.format(
        format_numeral(int(numbering.get("startAt", 1)) + index, _FIRST_NUMERALS.get(scheme[:7], "1"))
    )


def _iter_runs(paragraph: Any) -> Iterator[Run]:
    for child in paragraph.iterchildren("{*}r", "{*}fld", "{*}br", "{*}m"):
        if child.tag.endswith("}br"):
            yield Run("\n")
        elif child.tag.endswith("}m"):
            yield Run("".join(map(format_equation, child)))
        else:
            style: Any = next((properties.attrib for properties in child.iterfind("{*}rPr")), {})
            offset = float(style.get("baseline", "0").rstrip("%"))
            script: Script = "superscript" if offset > 0 else "subscript" if offset < 0 else None
            yield Run(child.findtext("{*}t", ""), script, style.get("strike", "noStrike") != "noStrike")
