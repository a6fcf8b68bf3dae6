"""Reading a file as Markdown, with one source per page, slide or sheet."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from itertools import groupby
from pathlib import Path
from statistics import mode
from typing import Any

from langchain_cove.evidence.loaders.encodings import BOM, decode_text
from langchain_cove.evidence.loaders.grids import format_grid
from langchain_cove.evidence.loaders.sheets import CsvRecord, detect_separator, read_records, split_malformed_record
from langchain_cove.evidence.sources import Source
from langchain_cove.runtime.errors import CoveError, InputError, describe_error, require_extra

MAX_FILE_BYTES = 500_000_000
_SEPARATOR_SAMPLE_LINES = 50
_MAX_RECORD_NAME_CHARS = 60

Reader = Callable[[bytes], str | Iterable[tuple[str, str]]]
"""Returns the text of a file, or `(URI fragment, text)` pairs such as `("page=2", ...)`."""


def read_file(file: Path, name: str) -> list[Source]:
    """Return the non-empty parts of `file`, with `name` in their URIs. An unknown extension is read as plain text.

    Raise a `CoveError` whose message gives the cause but not the file name, which the caller adds.
    """
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(error.strerror or describe_error(error)) from error
    return read_content(content, file.suffix, name)


def read_content(content: bytes, suffix: str, name: str) -> list[Source]:
    """Like `read_file`, but read `content` from memory."""
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"the file is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        with require_extra("files"):
            output = READERS.get(suffix.lower(), _read_text)(content)
            parts = [(name, output)] if isinstance(output, str) else [(f"{name}#{key}", text) for key, text in output]
    except CoveError:
        raise
    except Exception as error:  # parsers raise many exception types for a corrupt file
        raise InputError(f"it is damaged, or not what its name says ({describe_error(error)})") from error
    if not (parts := [(uri, text) for uri, text in parts if text.strip()]):
        raise InputError("it holds no text")
    return [Source(text=_replace_surrogates(text), source=_replace_surrogates(uri)) for uri, text in parts]


def _replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which PDF, JSON and file names can contain but a prompt cannot encode."""
    return text.encode(errors="replace").decode()


def _build_lazy_reader(module: str, function: str) -> Reader:
    """Return a reader that imports its module on first use, because its libraries are optional."""
    return lambda content: getattr(import_module(f"{__package__}.{module}"), function)(content)


def _read_text(content: bytes) -> str:
    return io.StringIO(decode_text(content).removeprefix(BOM), newline=None).read()


def _read_csv(content: bytes) -> str:
    lines = list(enumerate(io.StringIO(_read_text(content)), 1))
    separator = detect_separator(lines[:_SEPARATOR_SAMPLE_LINES])
    records = (record for record in read_records(lines, separator) if not record.text.startswith("sep="))
    blocks = (list(block) for _, block in groupby(records, lambda record: bool(record.cells)))
    return format_grid([row for block in blocks for row in _split_records(block, separator)])


def _split_records(block: list[CsvRecord], separator: str) -> list[list[str]]:
    """Return the cells of each record in `block`.

    A record with more cells than the header stays one cell, so the number in `Tent,1,200` is not split.
    """
    rows = [split_malformed_record(record, separator) if record.error else record.cells for record in block]
    modal_length = mode(map(len, rows))
    width = next((len(row) for row in rows if len(row) >= max(modal_length, 2)), 1)
    return [[record.text] if any(row[width:]) else row for record, row in zip(block, rows, strict=True)]


def _read_json(content: bytes) -> str:
    return "\n\n".join(_iter_sections(_parse_json(_read_text(content), 1), ()))


def _read_json_lines(content: bytes) -> str:
    lines = enumerate(_read_text(content).split("\n"), 1)
    records = [_parse_json(line, number) for number, line in lines if line.strip()]
    return "\n\n".join(_iter_sections(records, ())) if records else ""


def _parse_json(text: str, first_line: int) -> Any:
    """Parse `text`, keeping numbers as their source text. `first_line` is its line number in the file."""
    try:
        return json.loads(text, parse_float=_Number, parse_int=_Number, parse_constant=_Number)
    except json.JSONDecodeError as error:
        raise InputError(f"line {first_line + error.lineno - 1} is not JSON ({error.msg})") from error


class _Number(str):
    """The source text of a JSON number. Unlike a `str`, it is never used as a record name."""


def _iter_sections(data: Any, path: tuple[str, ...]) -> Iterator[str]:
    """Yield a Markdown section per object in `data`, with the key `path` as the heading that its passages repeat."""
    if _is_flat_value(data):
        yield _format_flat_value(data)
        return
    if isinstance(data, dict):
        members = list(data.items())
    else:
        members = [(_get_record_name(item) or str(number), item) for number, item in enumerate(data, 1)]
    if lines := [f"- {key}: {_format_flat_value(value)}" for key, value in members if _is_flat_value(value)]:
        heading = " ".join(" > ".join(path).split())
        yield "\n".join([f"## {heading}", *lines] if path else lines)
    for key, value in members:
        if not _is_flat_value(value):
            yield from _iter_sections(value, (*path, key))


def _is_flat_value(value: Any) -> bool:
    return not any(isinstance(item, dict | list) for item in (value if isinstance(value, list) else [value]))


def _format_flat_value(value: Any) -> str:
    if isinstance(value, list):
        return "; ".join(map(_format_flat_value, value)) or "[]"
    return value if isinstance(value, str) else json.dumps(value)


def _get_record_name(record: Any) -> str | None:
    """Return the `name` or `title` of `record`, or else its first short string value."""
    values = (record.get("name"), record.get("title"), *record.values()) if isinstance(record, dict) else ()
    return next((value for value in values if type(value) is str and 0 < len(value) <= _MAX_RECORD_NAME_CHARS), None)


READERS: dict[str, Reader] = {
    **dict.fromkeys((".md", ".markdown", ".txt", ".text", ".rst"), _read_text),
    **dict.fromkeys((".html", ".htm"), _build_lazy_reader("webpages", "convert_html")),
    **dict.fromkeys((".csv", ".tsv"), _read_csv),
    **dict.fromkeys((".jsonl", ".ndjson"), _read_json_lines),
    ".json": _read_json,
    ".pdf": _build_lazy_reader("pdf.reader", "read_pdf"),
    ".docx": _build_lazy_reader("word", "read_word"),
    ".pptx": _build_lazy_reader("slides", "read_slides"),
    ".xlsx": _build_lazy_reader("workbooks", "read_workbook"),
}
SUPPORTED_FORMATS = "Markdown, text, PDF, HTML, DOCX, PPTX, XLSX, CSV or JSON"
