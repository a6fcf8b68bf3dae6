"""Renders a source with its quotes highlighted."""

import re
from collections import defaultdict
from collections.abc import Sequence
from html import escape

from langchain_cove.evidence.loaders.tables import find_cells, find_line, find_table_header
from langchain_cove.evidence.quotes import merge_sources
from langchain_cove.evidence.sources import Source
from langchain_cove.verification.result import Span

_CONTEXT_CHARS = 200
_PART_FRAGMENT = re.compile(r"#(page|slide|sheet)=")  # as `read_file` names the parts of a file


def render_source(source: Source) -> str:
    """Render the quoted table rows under their header, other quotes in context, and the full passage collapsed."""
    text, quotes = source.text, sorted(merge_sources([source])[0].quote_spans)
    rows_by_header: dict[int, set[int]] = defaultdict(set)
    prose_quotes = []
    for quote in quotes:
        if table := _find_quoted_rows(text, quote):
            rows_by_header[table[0]].update(table[1])
        else:
            prose_quotes.append(quote)
    start, end = (prose_quotes[0][0], max(end for _, end in prose_quotes)) if prose_quotes else (0, 0)
    start = max(find_line(text, start)[0], start - _CONTEXT_CHARS)
    end = min(find_line(text, end)[1], end + _CONTEXT_CHARS)
    html = _render_excerpt(text, quotes, start, end) if prose_quotes or not quotes else ""
    html += "".join(_render_table(text, quotes, header, sorted(rows)) for header, rows in rows_by_header.items())
    if text[:start].strip() or text[end:].strip():
        html += f"<details><summary>Whole passage</summary>{_render_excerpt(text, quotes, 0, len(text))}</details>"
    return f'<div class="cove-source"><cite>{render_source_name(source)}</cite>{html}</div>'


def render_source_name(source: Source) -> str:
    name = escape(_PART_FRAGMENT.sub(r", \1 ", source.source, count=1))
    if source.source.startswith(("https://", "http://")):
        name = f'<a href="{escape(source.source)}" target="_blank" rel="noopener noreferrer">{name}</a>'
    return f"{f'[{source.number}] ' if source.number else ''}<bdi>{name}</bdi>"


def _find_quoted_rows(text: str, quote: Span) -> tuple[int, list[int]] | None:
    """Return the offsets of a table's header and of the rows in `quote`, or None unless those rows fit the header."""
    start, end = quote
    if not (header := find_table_header(text, start)):
        return None
    rows = [find_line(text, start)[0], *(start + match.end() for match in re.finditer("\n", text[start : end - 1]))]
    column_count = len(find_cells(text, header[0]))
    return (header[0], rows) if all(len(find_cells(text, row)) == column_count for row in rows) else None


def _render_table(text: str, quotes: Sequence[Span], header_offset: int, row_offsets: Sequence[int]) -> str:
    def render_row(tag: str, offset: int) -> str:
        cells = (_highlight_quotes(text, quotes, *cell) for cell in find_cells(text, offset))
        return f"<tr>{''.join(f'<{tag}>{cell}</{tag}>' for cell in cells)}</tr>"

    rows = render_row("th", header_offset) + "".join(render_row("td", offset) for offset in row_offsets)
    return f'<div class="cove-table"><table>{rows}</table></div>'


def _render_excerpt(text: str, quotes: Sequence[Span], start: int, end: int) -> str:
    """Render `text[start:end]` as a quotation, with an ellipsis where a line is truncated."""
    prefix, suffix = ("…" if text[index : index + 1].strip("\n") else "" for index in (start - 1, end))
    return f"<blockquote>{prefix}{_highlight_quotes(text, quotes, start, end)}{suffix}</blockquote>"


def _highlight_quotes(text: str, quotes: Sequence[Span], start: int, end: int) -> str:
    """Render `text[start:end]`, marking its intersection with the sorted `quotes`, which can overlap."""
    html, offset = "", start
    for quote_start, quote_end in quotes:
        quote_start, quote_end = max(offset, quote_start), min(end, quote_end)
        if quote_start < quote_end:
            html += f"{escape(text[offset:quote_start])}<mark>{escape(text[quote_start:quote_end])}</mark>"
            offset = quote_end
    return html + escape(text[offset:end])
