"""Formatting rows of cells as a Markdown table, and locating a row's header in such a table."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise, zip_longest

Row = Sequence[str]
NUMBER = re.compile(r"\W*(?!(?:19|20)\d\d$)\d[\d\W]*")  # excludes years, which can be column names
_DELIMITER_ROW = re.compile(r"\n[ |]*:?-+:? *\|[-|: ]*\r?(?=\n)")
_CELL_SEPARATOR = re.compile(r"(?<!\\)\|")


def format_table(rows: Iterable[Row]) -> str:
    """Format `rows` as a table with the first row as its header, omitting empty rows and columns."""
    cleaned = (row for row in ([" ".join(cell.split()) for cell in row] for row in rows) if any(row))
    columns = [column for column in zip_longest(*cleaned, fillvalue="") if any(column)]
    if _has_group_header(columns):
        columns = [(": ".join(dict.fromkeys(filter(None, column[:2]))), *column[2:]) for column in columns]
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in zip(*columns, strict=True)]
    return "\n".join([lines[0], "| --- " * len(columns) + "|", *lines[1:]]) if lines else ""


def find_line(text: str, offset: int) -> tuple[int, int]:
    """Return the span of the line that contains `offset`, without its newline."""
    end = text.find("\n", offset)
    return text.rfind("\n", 0, offset) + 1, len(text) if end < 0 else end


def find_table_header(text: str, offset: int) -> tuple[int, int] | None:
    """Return the span of the header and delimiter rows above the table row at `offset`, or None if it is no row."""
    start, end = find_line(text, offset)
    if "|" not in text[start:end]:
        return None
    delimiters = list(_DELIMITER_ROW.finditer(text, text.rfind("\n\n", 0, start) + 1, start))
    return (find_line(text, delimiters[-1].start())[0], delimiters[-1].end()) if delimiters else None


def find_cells(text: str, offset: int) -> list[tuple[int, int]]:
    """Return the span of each cell in the table row at `offset`. The row's outer pipes are optional."""
    start, end = find_line(text, offset)
    pipes = [start - 1, *(match.start() for match in _CELL_SEPARATOR.finditer(text, start, end)), end]
    cells = [(left + 1, right) for left, right in pairwise(pipes)]
    return [cell for cell in cells if text[slice(*cell)].strip() or (start < cell[0] and cell[1] < end)]


def _has_group_header(columns: Sequence[Row]) -> bool:
    """Return whether a cell of the first row spans columns that have their own names in the second row."""
    if not columns or len(columns[0]) < 3 or any(NUMBER.fullmatch(column[1]) for column in columns):
        return False
    return any(left[0] and left[0] == right[0] and left[1] != right[1] for left, right in pairwise(columns))
