"""Reads an output file of `cove batch` in one pass, keeping a fixed-size summary of each row instead of its result."""

import json
import re
import sys
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any, NamedTuple

from langchain_cove.batch.columns import is_blank
from langchain_cove.batch.output import MAX_LINE_BYTES
from langchain_cove.batch.records import Record, is_truncated_line
from langchain_cove.batch.rows import prefix_errors, read_lines
from langchain_cove.display.errors import format_error_message
from langchain_cove.evidence.loaders.encodings import open_text
from langchain_cove.evidence.loaders.sheets import Line, normalize_name
from langchain_cove.report.outcomes import (
    PROBLEM_OUTCOMES,
    UNCHECKED_OUTCOMES,
    Classification,
    classify_record,
    compute_severity,
)
from langchain_cove.report.pairing import PairingKeys, compute_pairing_keys
from langchain_cove.report.tokens import TokenTotals
from langchain_cove.runtime.errors import InputError
from langchain_cove.text_format import truncate_line

_MAX_LABEL_CHARS, _MAX_CAUSE_CHARS, _MAX_LISTED_COLUMNS = 100, 240, 50
_CAUSE_PREFIX = re.compile(r"^(?:incomplete|line \d+): ")


class RowSummary(NamedTuple):
    """One row. `group` is empty if the row has no value, and `content_hash` covers its query and draft."""

    line_number: int
    classification: Classification
    group: str
    severity: float
    content_hash: int


class ResultsFile:
    """The rows of `stream`, which must stay open for `load_records`. `group_by` names an input column."""

    def __init__(self, stream: IO[bytes], name: str, group_by: str | None, needs_pairing: bool) -> None:
        if not stream.seekable():
            raise InputError(f"{name} is a pipe, and the report reads its input twice: save it to a file")
        self.name, self._stream, self._group_by = name, stream, group_by
        self.rows: list[RowSummary] = []
        self.pairing_keys: list[PairingKeys] = []
        self.tokens = TokenTotals()
        self.error_counts = Counter[str]()
        self.has_truncated_line = False
        self._column_names: dict[str, None] = {}
        self._has_group_column = False
        with self._open_lines() as lines:
            for line_number, line in lines:
                if record := self._parse_line(line_number, line):
                    self._add_record(line_number, record)
                    if needs_pairing:
                        self.pairing_keys.append(compute_pairing_keys(record))
        if not self.rows:
            cause = "its only line is truncated" if self.has_truncated_line else "it is empty"
            raise InputError(f"{name} has no results: {cause}")

    def require_group_column(self) -> None:
        if self._group_by is not None and not self._has_group_column:
            names = [truncate_line(name, _MAX_LABEL_CHARS) for name in self._column_names]
            listed = ", ".join(names[:_MAX_LISTED_COLUMNS] + ["…"] * (len(names) > _MAX_LISTED_COLUMNS))
            raise InputError(f"--group-by: {self.name} has no column named {self._group_by!r}: it has {listed}")

    def load_records(self, line_numbers: Collection[int]) -> dict[int, Record]:
        with self._open_lines() as lines:
            return {number: Record.from_line(line) for number, line in lines if number in line_numbers}

    @contextmanager
    def _open_lines(self) -> Iterator[Iterator[Line]]:
        self._stream.seek(0)
        with prefix_errors(self.name), open_text(self._stream) as text:
            yield read_lines(text, MAX_LINE_BYTES)

    def _parse_line(self, line_number: int, line: str) -> Record | None:
        """Return None for a blank line, and for a last line that a killed or running batch has not finished."""
        if not line.strip():
            return None
        try:
            return Record.from_line(line)
        except InputError as error:
            if not is_truncated_line(line.encode()):
                raise InputError(f"line {line_number}: {error}") from error
            self.has_truncated_line = True
            return None

    def _add_record(self, line_number: int, record: Record) -> None:
        classification, result, severity, content_hash = classify_record(record), record.result, 0.0, 0
        if result:
            self.tokens.add_usage(result.usage)
        if result and classification.outcome in PROBLEM_OUTCOMES:
            severity = compute_severity(result)
        if classification.outcome in UNCHECKED_OUTCOMES:
            cause = _CAUSE_PREFIX.sub("", record.error or "the result is incomplete")
            self.error_counts[truncate_line(format_error_message(cause), _MAX_CAUSE_CHARS)] += 1
        elif result:
            content_hash = hash((result.query, result.draft))
        self.rows.append(
            RowSummary(line_number, classification, self._read_group(record.input), severity, content_hash)
        )

    def _read_group(self, columns: dict[str, Any]) -> str:
        if self._group_by is None:
            return ""
        if name := _find_column(tuple(columns), self._group_by):
            self._has_group_column = True
            return sys.intern(format_cell(columns[name]))
        if len(self._column_names) <= _MAX_LISTED_COLUMNS and columns.keys() != {"unread"}:
            self._column_names |= dict.fromkeys(columns)
        return ""


@lru_cache(maxsize=64)
def _find_column(names: tuple[str, ...], expected: str) -> str | None:
    if expected in names:
        return expected
    return next((name for name in names if normalize_name(name) == normalize_name(expected)), None)


def format_cell(cell: Any) -> str:
    """Format `cell` as one short line. A truncated value ends with a checksum, to keep it distinct."""
    if is_blank(cell):
        return ""
    text = truncate_line(cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False, sort_keys=True))
    if len(text) <= _MAX_LABEL_CHARS:
        return text
    return f"{truncate_line(text, _MAX_LABEL_CHARS)} #{zlib.crc32(text.encode(errors='replace')):08x}"
