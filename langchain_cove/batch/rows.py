"""Streaming readers for the rows of a JSON Lines or CSV file.

Files are UTF-8, or UTF-16 with a byte order mark. A CSV file may use commas, semicolons, tabs or `|`, and may have
empty rows and a title above its header. Its cells are stripped. In JSON, `NaN` and `Infinity` are read as null, and a
number too large for a float as text. The text of a malformed row is stored in its record's `input.unread`. An unclosed
quote, or a Markdown fence around a CSV table, stops the command before any model call.
"""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import PurePath
from typing import IO, Any

from langchain_cove.batch.columns import TEXT_FIELDS, ColumnOverrides, Columns, build_request
from langchain_cove.evidence.loaders import sheets
from langchain_cove.evidence.loaders.encodings import BOM
from langchain_cove.evidence.loaders.sheets import MAX_LINE_CHARS, CsvRecord, Line
from langchain_cove.runtime.errors import InputError
from langchain_cove.verification.inputs import FIELD_ALIASES

_RESERVED_COLUMNS = ("id", "query", "draft")
_HEADER_SEARCH_LINES = 50
_MAX_NESTING = 500
CODE_FENCE = re.compile(r"\s*(?:`{3,}|~~~) *\w*\s*")

HeaderFinder = Callable[[Sequence[Line]], tuple[CsvRecord, str]]
ParsedRow = tuple[Columns, str | None, str]  # the `columns`, `error` and `text` of a `Row`


@dataclass(frozen=True)
class Row:
    """One input row. Its `id` is the `id` column, or else the 1-based row number."""

    id: Any
    columns: Columns
    error: str | None = None  # the parse error, in which case `columns["unread"]` holds the raw text
    text: str = field(default="", compare=False)  # the source text, which `read_rows` discards
    overrides: ColumnOverrides = field(default_factory=dict, compare=False)

    @classmethod
    def from_columns(cls, row_number: int, columns: Columns, error: str | None = None, text: str = "") -> "Row":
        return cls(row_number if columns.get("id") in (None, "") else columns["id"], columns, error, text)

    def to_request(self) -> dict[str, Any]:
        if self.error:
            raise InputError(self.error)
        return build_request(self.columns, self.overrides)


def read_rows(file: IO[str], name: str, overrides: ColumnOverrides | None = None) -> Iterator[Row]:
    """Yield the rows of `file`. A malformed row has its `error` set; ambiguous row boundaries raise `InputError`."""
    overrides = overrides or {}
    with prefix_errors(name):
        _, rows = _parse_file(file, name, partial(_find_batch_header, overrides=overrides))
        yield from (replace(row, text="", overrides=overrides) for row in rows)


def _find_batch_header(head: Sequence[Line], overrides: ColumnOverrides) -> tuple[CsvRecord, str]:
    """Return the first line with a query or draft alias, unless a line with more cells has `query` or `draft`."""
    names = [*filter(None, overrides.values()), *(name for field in TEXT_FIELDS for name in FIELD_ALIASES[field])]
    first, separator = sheets.find_header_by_names(head, names)
    with suppress(InputError):  # a title above the header can also match an alias, such as "Input"
        canonical, canonical_separator = sheets.find_header_by_names(head, TEXT_FIELDS)
        is_title = sum(map(bool, first.cells)) == 1 and sum(map(bool, canonical.cells)) > 1
        if is_title or len(canonical.cells) > len(first.cells):
            return canonical, canonical_separator
    return first, separator


def read_table(file: IO[str], name: str, columns: Sequence[str], is_json: bool | None) -> tuple[str, list[Row]]:
    """Return the text before the first row, and the rows, which must all be valid. `columns` locates the header."""
    find_header = partial(sheets.find_header_by_names, names=columns) if columns else sheets.find_header_by_shape
    with prefix_errors(name):
        preamble, rows = _parse_file(file, name, find_header, is_json)
        table = list(rows)
        if error := next((row.error for row in table if row.error), None):
            raise InputError(error)
    return preamble, table


def _parse_file(
    file: IO[str], name: str, find_header: HeaderFinder, is_json: bool | None = None
) -> tuple[str, Iterator[Row]]:
    lines = read_lines(file, MAX_LINE_CHARS)
    head = list(islice(lines, _HEADER_SEARCH_LINES))
    parsed_rows: Iterator[ParsedRow]
    if _is_json_lines(name, head) if is_json is None else is_json:
        preamble, parsed_rows = "", (_parse_json_row(*line) for line in chain(head, lines) if line[1].strip())
    else:
        header, separator = find_header(head)
        header_end = header.line_number + header.text.count("\n")
        if line_number := next((number for number, line in head[:header_end] if CODE_FENCE.fullmatch(line)), None):
            raise InputError(f"line {line_number} opens a Markdown code fence: keep only the table inside it")
        preamble = "".join(line for _, line in head[:header_end])
        parsed_rows = _parse_csv_rows(header, separator, chain(head[header_end:], lines))
    return preamble, (Row.from_columns(number, *parsed_row) for number, parsed_row in enumerate(parsed_rows, 1))


@contextmanager
def prefix_errors(filename: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{filename} is not {error.encoding.upper()} text: save it as UTF-8") from error
    except InputError as error:
        raise InputError(f"{filename}: {error}") from error


def read_lines(file: IO[str], max_chars: int) -> Iterator[Line]:
    for line_number, line in enumerate(iter(partial(file.readline, max_chars + 1), ""), 1):
        if len(line) > max_chars:
            raise InputError(f"line {line_number} exceeds the limit of {max_chars:,} characters")
        yield line_number, line.removeprefix(BOM)  # concatenated files each start with a BOM


def _is_json_lines(filename: str, head: list[Line]) -> bool:
    first_line = next((line.strip() for _, line in head if line.strip()), "")
    suffix = PurePath(filename).suffix.lower()
    if suffix in (".csv", ".tsv"):
        return False
    if first_line in ("[", "{") or first_line.startswith("[{"):
        raise InputError("it is one JSON document, not JSON Lines: put one object on each line")
    return suffix in (".jsonl", ".ndjson") or first_line.startswith("{")


def _parse_json_row(line_number: int, line: str) -> ParsedRow:
    """Parse `line` as an object, which must be unchanged by a JSON round trip through the output file."""
    text = line.rstrip("\n")
    try:
        # Data frames write an empty cell as NaN.
        fields = json.loads(line, parse_constant=lambda _: None, parse_float=_parse_finite_float)
        if not isinstance(fields, dict):
            raise InputError("it must be a JSON object")
        _check_nesting(fields)
        return dict(zip(_normalize_column_names(list(fields)), fields.values(), strict=True)), None, text
    except RecursionError:
        cause = f"it is nested past the limit of {_MAX_NESTING} levels"
    except ValueError as error:
        cause = f"it is not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else str(error)
    return {"unread": text}, f"line {line_number}: {cause}", text


def _parse_finite_float(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


def _check_nesting(fields: dict[str, Any]) -> None:
    containers: list[Any] = [fields]
    for _ in range(_MAX_NESTING):
        children = chain.from_iterable(node.values() if isinstance(node, dict) else node for node in containers)
        if not (containers := [child for child in children if isinstance(child, dict | list)]):
            return
    raise RecursionError


def _normalize_column_names(raw_names: list[str]) -> list[str]:
    names = [name.strip().lower() if name.strip().lower() in _RESERVED_COLUMNS else name for name in raw_names]
    if len(set(names)) < len(names):
        raise InputError(f"the column {next(name for name in names if names.count(name) > 1)!r} is duplicated")
    return names


def _parse_csv_rows(header: CsvRecord, separator: str, lines: Iterator[Line]) -> Iterator[ParsedRow]:
    names = _normalize_column_names([name or f"column {number}" for number, name in enumerate(header.cells, 1)])
    generated_names = {name for name, header_cell in zip(names, header.cells, strict=True) if not header_cell}
    for record in sheets.read_records(lines, separator):
        cells, error = record.cells, record.error
        if not error and any(cells[len(names) :]):
            error = f"it has {len(cells)} cells for {len(names)} columns: quote text that contains a {separator!r}"
        if error:
            yield {"unread": separator.join(cells)}, f"line {record.line_number}: {error}", record.text
        elif any(cells) and cells != header.cells:  # concatenated files repeat their header
            pairs = zip_longest(names, cells[: len(names)], fillvalue="")
            yield {name: cell for name, cell in pairs if cell or name not in generated_names}, None, record.text
