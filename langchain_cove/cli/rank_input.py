"""The input of `cove rank` (lines, CSV or JSON Lines), and its serialization in the same format.

The input is CSV given a `.csv` or `.tsv` name, `--column` or a quoted multiline cell, and JSON Lines given a `.jsonl`
or `.ndjson` name or an object on every line. Anything else is read as lines, without blank lines, Markdown fences,
surrounding spaces and colour codes. An invalid row stops the command before any call.
"""

import io
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePath
from typing import IO, Any

from langchain_cove.batch.rows import CODE_FENCE, Row, read_table
from langchain_cove.cli.files import get_filename, read_text
from langchain_cove.cli.terminal import sanitize_text
from langchain_cove.evidence.loaders.encodings import BOM
from langchain_cove.evidence.loaders.sheets import has_multiline_cells, normalize_name
from langchain_cove.ranking.items import get_item_text
from langchain_cove.runtime.errors import InputError

_TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson", ".json"}
_FORMAT_DETECTION_LINES = 1000


@dataclass(frozen=True)
class ItemList:
    """The items of a file (lines, or dicts of columns), with each item's text for the prompt and for the output."""

    items: list[Any]
    prompt_texts: list[str]
    output_texts: list[str]
    description: str
    preamble: str = ""
    newline: str = "\n"

    def serialize_items(self, order: Sequence[int], is_terminal: bool) -> bytes:
        text = self.preamble + "".join(self.output_texts[index] + self.newline for index in order)
        return (sanitize_text(text.removeprefix(BOM)) if is_terminal else text).encode()


def read_item_list(file: IO[bytes], file_format: str | None, columns: Sequence[str]) -> ItemList:
    filename, raw_text = get_filename(file), read_text(file)
    text = raw_text.removeprefix(BOM)
    if file_format == "lines" and columns:
        raise InputError("--column needs CSV or JSON Lines, not --format lines")
    if file_format == "lines" or not (file_format or columns or _is_table(filename, text)):
        lines = [line.strip() for line in text.split("\n") if line.strip() and not CODE_FENCE.fullmatch(line)]
        if not lines:
            raise InputError(f"{filename} has no lines to rank")
        return ItemList(lines, lines, list(map(sanitize_text, lines)), f"{len(lines)} lines")

    preamble, rows = read_table(io.StringIO(text), filename, columns, file_format == "jsonl" if file_format else None)
    if not rows:
        raise InputError(f"{filename} has no rows to rank")
    selected_columns = _select_columns(filename, rows, columns)
    return ItemList(
        items=[row.columns for row in rows],
        prompt_texts=[_format_row(row, selected_columns) for row in rows],
        output_texts=[row.text.removesuffix("\r") for row in rows],
        description=f"{len(rows)} rows, showing the model {', '.join(selected_columns)}",
        preamble=BOM + preamble if raw_text.startswith(BOM) else preamble,  # spreadsheets detect UTF-8 by the BOM
        newline="\r\n" if text.partition("\n")[0].endswith("\r") else "\n",
    )


def _is_table(filename: str, text: str) -> bool:
    if PurePath(filename).suffix.lower() in _TABLE_SUFFIXES:
        return True
    head = list(islice(enumerate(io.StringIO(text), 1), _FORMAT_DETECTION_LINES))
    with suppress(ValueError, RecursionError):
        if {type(json.loads(line)) for _, line in head if line.strip()} == {dict}:
            return True
    return has_multiline_cells(head)


def _select_columns(filename: str, rows: Sequence[Row], requested: Sequence[str]) -> list[str]:
    names = list(dict.fromkeys(name for row in rows for name in row.columns))
    by_normalized_name = {normalize_name(name): name for name in names}
    for name in requested:
        if normalize_name(name) not in by_normalized_name:
            raise InputError(f"{filename} has no column named {name}: it has {', '.join(names)}")
    return [name if name in names else by_normalized_name[normalize_name(name)] for name in requested] or names


def _format_row(row: Row, columns: Sequence[str]) -> str:
    """Format `columns` of `row` for the prompt. A single text column is shown without its name."""
    fields = {column: row.columns[column] for column in columns if column in row.columns}
    single_value = fields.get(columns[0]) if len(columns) == 1 else None
    return single_value if isinstance(single_value, str) else get_item_text(fields)
