"""Parsing CSV records, and detecting the separator and the header."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from langchain_cove.runtime.errors import InputError

MAX_LINE_CHARS = 20_000_000
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"

Line = tuple[int, str]
"""A 1-based line number and the text of that line."""


@dataclass(frozen=True)
class CsvRecord:
    """A parsed record that starts at `line_number`. `text` is its source text."""

    line_number: int
    cells: list[str]
    text: str
    error: str | None = None


def normalize_name(name: str) -> str:
    """Convert a column name to lowercase, with underscores for whitespace."""
    return "_".join(name.lower().split())


def read_records(lines: Iterable[Line], separator: str) -> Iterator[CsvRecord]:
    """Parse `lines` as CSV. A record with a misplaced quote has one cell, and `error` set.

    Raise `InputError` if such a record spans several lines.
    """
    buffer: list[Line] = []

    def buffer_lines() -> Iterator[str]:
        for line in lines:
            buffer.append(line)
            yield line[1]

    csv.field_size_limit(MAX_LINE_CHARS)
    reader = csv.reader(buffer_lines(), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        buffer.clear()
        try:
            cells, message = [cell.strip() for cell in next(reader)], None
        except StopIteration:
            return
        except csv.Error as error:
            if len(buffer) > 1:  # the rows inside the unclosed quote would be lost
                raise _build_unclosed_quote_error(buffer[0][0]) from error
            cells = [buffer[0][1].rstrip("\n")]
            message = 'a quote is out of place: quote the whole cell, and write " as ""'
        yield CsvRecord(buffer[0][0], cells, "".join(line for _, line in buffer).rstrip("\n"), message)


def split_malformed_record(record: CsvRecord, separator: str) -> list[str]:
    """Split a record that has text after a closing quote, such as `"Big" tent,2m`, as spreadsheets do."""
    cells = next(csv.reader([record.text + "\n"], delimiter=separator, skipinitialspace=True))
    if cells[-1].endswith("\n"):
        raise _build_unclosed_quote_error(record.line_number)
    return [cell.strip() for cell in cells]


def _build_unclosed_quote_error(line_number: int) -> InputError:
    return InputError(f"the quote that opens on line {line_number} has no valid closing quote")


def find_header_by_names(head: Sequence[Line], names: Collection[str]) -> tuple[CsvRecord, str]:
    """Return the first line of `head` with a cell in `names`, ignoring case, and the separator of that line."""
    expected = set(map(normalize_name, names))
    for line in head:
        for separator in _NO_SEPARATOR + _SEPARATORS:  # in a single-column file, a comma is not a separator
            record = next(read_records([line], separator))
            if expected & set(map(normalize_name, record.cells)):
                return record, separator
    raise InputError(f"found no header with a column named {' or '.join(names)}" if head else "the file is empty")


def find_header_by_shape(head: Sequence[Line]) -> tuple[CsvRecord, str]:
    """Return the first record with over half the maximum count of non-empty cells, and the separator."""
    separator = detect_separator(head)
    if not (records := _read_data_records(head, separator)):
        raise InputError("the file is empty")
    if separator == _NO_SEPARATOR:
        return records[0], separator
    if len(records[0].cells) == 1 and records[1].line_number == records[0].line_number + 1:
        raise InputError(f"line {records[0].line_number} could be a title or the header: name a column with --column")
    _, width = _find_modal_width(records)
    max_count = max(sum(map(bool, record.cells)) for record in records if len(record.cells) == width)
    return next(record for record in records if sum(map(bool, record.cells)) > max_count / 2), separator


def detect_separator(head: Sequence[Line]) -> str:
    """Return the separator that gives the most records of equal width, or `_NO_SEPARATOR` for a single column."""
    candidates = ((separator, _read_data_records(head, separator)) for separator in _SEPARATORS)
    separator, records = max(candidates, key=lambda candidate: _find_modal_width(candidate[1]))
    row_count, _ = _find_modal_width(records)
    is_single_column = not row_count or (len(records[0].cells) == 1 and 2 * row_count <= len(records))
    return _NO_SEPARATOR if is_single_column else separator


def has_multiline_cells(head: Sequence[Line]) -> bool:
    """Return whether `head` is a rectangular table with a multiline cell, which a plain list of lines cannot be."""
    records = _read_data_records(head, detect_separator(head))
    return _find_modal_width(records)[0] == len(records) and any("\n" in record.text for record in records)


def _find_modal_width(records: Sequence[CsvRecord]) -> tuple[int, int]:
    """Return `(record count, width)` for the most common width above 1, or `(0, 1)` if there is none."""
    widths = Counter(len(record.cells) for record in records if len(record.cells) > 1)
    return next(((count, width) for width, count in widths.most_common(1)), (0, 1))


def _read_data_records(head: Sequence[Line], separator: str) -> list[CsvRecord]:
    records = []
    with suppress(InputError):  # `head` may end inside a quoted cell
        for record in read_records(head, separator):
            if any(record.cells) and not record.text.startswith("sep="):
                records.append(record)
    return records
