"""Converting HTML to Markdown with headings, lists and tables. Links and emphasis are dropped, so that quotes match.

A picture in a table is read as its `alt` text.
"""

from collections.abc import Callable
from itertools import groupby
from typing import Any

from bs4 import BeautifulSoup, Tag
from bs4.element import NavigableString
from markdownify import MarkdownConverter

from langchain_cove.evidence.loaders.css import find_styled_elements
from langchain_cove.evidence.loaders.numerals import format_numeral
from langchain_cove.evidence.loaders.runs import Run, format_checkbox, format_runs
from langchain_cove.evidence.loaders.tables import format_table

_NON_TEXT_TAGS = ["head", "script", "style", "template", "svg"]
_INLINE_TAGS = ["a", "img", "b", "strong", "i", "em", "s", "del", "sub", "sup"]
_PHRASE_TAGS = {*_INLINE_TAGS, "strike", "span", "font", "small", "u", "ins", "mark", "abbr", "bdi"}
_UNDISPLAYED_INPUT_TYPES = {"hidden", "password", "file", "image", "submit", "reset", "button"}
_HEADING_TAGS = ["h1", "h2", "h3"]
# markdownify joins the text of these elements to adjacent text without a separator.
_BLOCK_TAGS = ["address", "aside", "caption", "center", "details", "fieldset", "figure", "footer", "form"]
_BLOCK_TAGS += ["header", "legend", "main", "nav", "option", "summary", "td", "th"]
_MAX_COLSPAN = 100


def convert_html(html: bytes | str) -> str:
    """Convert `html` to Markdown without fetching linked resources."""
    page = BeautifulSoup(html, "lxml")
    title_tag = page.head and page.head.title
    title = " ".join(title_tag.text.split()) if title_tag and not page.h1 else ""
    _replace_form_controls(page)
    _mark_styles(page)
    for element in page(_NON_TEXT_TAGS):
        element.extract()
    for ordered_list in page("ol"):
        _write_list_labels(ordered_list)
    converter = MarkdownConverter(
        heading_style="atx",
        strip=[*_INLINE_TAGS, "table", "tr", "td", "th"],
        escape_asterisks=False,
        escape_underscores=False,
    )
    for table in page("table"):
        is_layout = table.table or (table.find(_HEADING_TAGS) and not table.th)
        if not is_layout:
            _replace_with_markdown(table, converter.convert_soup)
    for block in page(_BLOCK_TAGS):
        block.name = "div"
    text = converter.convert_soup(page).strip()
    return f"# {title}\n\n{text}" if title else text


def _replace_form_controls(page: BeautifulSoup) -> None:
    """Write the value or state of each control as text."""
    for control in page(["input", "select"]):
        input_type = str(control.get("type", "")).lower()
        if control.name == "select":
            options = control("option")
            for option in options if any(option.has_attr("selected") for option in options) else ():
                option.insert(0, f"{format_checkbox(option.has_attr('selected'))} ")
        elif input_type in ("checkbox", "radio"):
            control.name, control.string = "span", f" {format_checkbox(control.has_attr('checked'))} "
        elif input_type not in _UNDISPLAYED_INPUT_TYPES and control.get("value"):
            control.name, control.string = "span", f" {control['value']} "


def _mark_styles(page: BeautifulSoup) -> None:
    """Replace each sequence of strikethrough, superscript or subscript text nodes in a line by its formatted text."""
    styles: dict[int, dict[str, Any]] = {}
    for element, style in find_styled_elements(page):
        for node in element.descendants:
            styles.setdefault(id(node), {}).update((name, value) for name, value in style.items() if value)

    def get_block_id(node: Any) -> int | None:
        if node.name or id(node) not in styles:
            return None
        return next(id(parent) for parent in node.parents if parent.name not in _PHRASE_TAGS)

    nodes = (
        [node for node in page.descendants if type(node) is NavigableString or getattr(node, "name", "") == "br"]
        if styles
        else []
    )
    for block_id, group in groupby(nodes, get_block_id):
        if block_id:
            first, *others = strings = list(group)
            runs = (Run(str(node), styles[id(node)].get("script"), "strike" in styles[id(node)]) for node in strings)
            first.replace_with(format_runs(runs))
            for node in others:
                node.extract()


def _write_list_labels(ordered_list: Tag) -> None:
    """Convert a lettered, Roman or non-sequential list to paragraphs: markdownify emits only consecutive integers."""
    items, first_numeral = ordered_list("li", recursive=False), str(ordered_list.get("type", "1"))
    step = -1 if ordered_list.has_attr("reversed") else 1
    if first_numeral == "1" and step == 1 and not any(item.has_attr("value") for item in items):
        return
    ordered_list.name, number = "div", _parse_integer(ordered_list, "start", len(items) if step < 0 else 1)
    for item in items:
        item.name, number = "div", _parse_integer(item, "value", number)
        first_text = next((text for text in item.strings if text.strip()), None)
        (first_text or item).insert_before(f"{format_numeral(number, first_numeral)}. ")
        number += step


def _replace_with_markdown(table: Tag, convert_cell: Callable[[Tag], str]) -> None:
    for element in table([*_HEADING_TAGS, "img"]):
        if element.name == "img":  # an image in a cell is often a check mark or a cross
            element.replace_with(f" {element.get('alt', '')} ")
        else:
            element.name = "p"
    caption = table.caption.text.strip() if table.caption else ""
    table.name, table.string = "p", format_table(_build_grid(table, convert_cell))
    table.insert_before(caption)


def _build_grid(table: Tag, convert_cell: Callable[[Tag], str]) -> list[list[str]]:
    """Repeat a cell in every row and column that it spans. markdownify would shift the adjacent cells instead."""
    rows = table("tr")
    grid: list[dict[int, str]] = [{} for _ in rows]
    for row_index, row in enumerate(rows):
        column = 0
        for cell in row(["td", "th"]):
            while column in grid[row_index]:
                column += 1
            columns = range(column, column + min(_parse_span(cell, "colspan"), _MAX_COLSPAN))
            spanned_cells = dict.fromkeys(columns, convert_cell(cell))
            for covered in grid[row_index : row_index + _parse_span(cell, "rowspan")]:
                covered.update(spanned_cells)
    return [[cells.get(column, "") for column in range(max(cells, default=-1) + 1)] for cells in grid]


def _parse_span(cell: Tag, attribute: str) -> int:
    return max(_parse_integer(cell, attribute, 1), 1)


def _parse_integer(element: Tag, attribute: str, default: int) -> int:
    value = str(element.get(attribute, "")).strip()
    return int(value) if value.isdecimal() else default
