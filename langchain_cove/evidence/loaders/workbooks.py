"""Converting the visible sheets of an XLSX file to Markdown."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.cell.rich_text import CellRichText
from openpyxl.worksheet.cell_range import CellRange

from langchain_cove.evidence.loaders.grids import BoldCell, HeaderCell, format_grid
from langchain_cove.evidence.loaders.number_formats import format_cell
from langchain_cove.evidence.loaders.office import open_archive
from langchain_cove.evidence.loaders.runs import Run, format_runs
from langchain_cove.runtime.errors import InputError

MAX_CELLS = 5_000_000
_MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")

Cells = dict[tuple[int, int], str]
"""The text of each non-empty cell, by `(row, column)`."""


def read_workbook(content: bytes) -> Iterator[tuple[str, str]]:
    """Yield `(fragment, text)` for each visible sheet. A formula is read as its cached value."""
    _validate_cell_count(_count_merged_cells(package := open_archive(content)))
    with warnings.catch_warnings(action="ignore"):  # openpyxl warns about features that it cannot write back
        workbook = load_workbook(package, data_only=True, keep_links=False, rich_text=True)
    cell_count = 0
    for sheet in workbook.worksheets:
        if sheet.sheet_state == "visible" and (cells := _read_cells(sheet)):
            rows, columns = (_compress_indexes(key[axis] for key in cells) for axis in (0, 1))
            _validate_cell_count(cell_count := cell_count + len(rows) * len(columns))
            grid = [[cells.get((row, column), "") for column in columns] for row in rows]
            yield f"sheet={sheet.title}", f"## {sheet.title}\n\n{format_grid(grid)}"


def _count_merged_cells(package: io.BytesIO) -> int:
    """Count the cells in merged ranges before loading, because openpyxl creates an object for each."""
    with ZipFile(package) as archive:
        sheets = (archive.read(name) for name in archive.namelist() if "/worksheets/" in name)
        sizes = (CellRange(match.decode()).size for sheet in sheets for match in _MERGED_RANGE.findall(sheet))
        return sum(size["rows"] * size["columns"] for size in sizes)


def _validate_cell_count(cell_count: int) -> None:
    if cell_count > MAX_CELLS:
        raise InputError(f"the workbook exceeds the limit of {MAX_CELLS:,} cells")


def _compress_indexes(indexes: Iterable[int]) -> list[int]:
    """Return the used `indexes` in order, with one unused index for each gap between them."""
    used = set(indexes)
    return sorted(used | {index + 1 for index in used})[:-1]


def _read_cells(sheet: Any) -> Cells:
    # `iter_rows` would create every cell up to the last styled one, which can be a million rows down.
    cells = {key: text for key, cell in sheet._cells.items() if cell.value is not None and (text := _read_cell(cell))}
    for merged in sheet.merged_cells.ranges:
        if (origin := (merged.min_row, merged.min_col)) in cells:
            cells.update(dict.fromkeys(merged.cells, cells[origin]))
    for table in sheet.tables.values():
        for key in CellRange(table.ref).top if table.headerRowCount else ():
            cells[key] = HeaderCell(cells.get(key, ""))
    return cells


def _read_cell(cell: Any) -> str:
    if isinstance(cell.value, CellRichText):
        text = format_runs(_build_run(str(block), getattr(block, "font", cell.font)) for block in cell.value).strip()
    elif cell.has_style:
        text = format_runs([_build_run(format_cell(cell.value, cell.number_format), cell.font)])
    else:
        return format_cell(cell.value, "General")
    return BoldCell(text) if cell.font.b else text


def _build_run(text: str, font: Any) -> Run:
    return Run(text, None if font.vertAlign == "baseline" else font.vertAlign, bool(font.strike))
