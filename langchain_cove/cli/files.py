"""Reading and decoding of input files that a command loads in full."""

import re
from typing import IO, Any

import click

from langchain_cove.evidence.loaders.encodings import decode_text
from langchain_cove.runtime.errors import InputError

MAX_FILE_BYTES = 20_000_000


def get_filename(file: IO[Any]) -> str:
    return getattr(file, "name", "<stdin>")


def read_text(file: IO[bytes]) -> str:
    """Read `file` as UTF-8 or UTF-16, keeping any BOM. ANSI style codes are removed, and a lone CR becomes LF."""
    filename, content = get_filename(file), file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{filename} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        text = decode_text(content)
    except InputError as error:
        raise InputError(f"{filename} is {error}") from error
    return re.sub(r"\r(?!\n)", "\n", click.unstyle(text))
