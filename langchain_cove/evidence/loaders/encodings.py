"""Decoding text files: UTF-8, unless a byte order mark (BOM) declares UTF-16."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import webencodings

from langchain_cove.runtime.errors import InputError

BOM = "\ufeff"
_MAX_BOM_BYTES = 3


def decode_text(content: bytes) -> str:
    """Decode `content`, keeping its BOM and line endings. Raise an `InputError` that does not name the file."""
    encoding = _get_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError(f"not {encoding.upper()} text (byte {error.start}): save it as UTF-8") from error
    if "\0" in text:
        raise InputError("not UTF-8 text, because it contains a NUL character: save it as UTF-8 without NULs")
    return text


@contextmanager
def open_text(stream: Any) -> Iterator[IO[str]]:
    """Wrap the binary `stream`, which stays open, as a text stream that keeps the BOM and has universal newlines."""
    buffer = io.BufferedReader(stream)
    file = io.TextIOWrapper(buffer, _get_encoding(buffer.peek(_MAX_BOM_BYTES)))
    try:
        yield file
    finally:
        if not stream.closed:  # the caller may have abandoned a generator that reads the file
            file.detach().detach()


def _get_encoding(content: bytes) -> str:
    return str(webencodings.decode(content[:_MAX_BOM_BYTES], "utf-8")[1].name)
