"""The route that extracts the text of a file which is added on the web page. Nothing is stored."""

import asyncio
from pathlib import PurePath

from fastapi import Request, Response

from langchain_cove.evidence.loaders.files import READERS, SUPPORTED_FORMATS, read_content
from langchain_cove.evidence.sources import Source
from langchain_cove.runtime.concurrency import run_in_thread
from langchain_cove.runtime.errors import CoveError, InputError
from langchain_cove.server.errors import build_json_response
from langchain_cove.server.limits import ServerLimits

_BINARY_SUFFIXES = (".pdf", ".docx", ".pptx", ".xlsx")  # pictures and fonts make these much larger than their text


async def extract_upload_text(limits: ServerLimits, request: Request) -> Response:
    """Return the pages, slides or sheets of the file in the body. The query parameter `name` selects the format."""
    content, suffix = await request.body(), PurePath(request.query_params.get("name", "")).suffix.lower()
    parsing = asyncio.ensure_future(run_in_thread(lambda: _read_parts(content, suffix, limits.max_body_bytes)))
    try:
        parts = await asyncio.shield(parsing)
    finally:
        # A thread cannot be cancelled, so after a disconnect the upload stays in flight until its parser returns.
        await asyncio.gather(parsing, return_exceptions=True)
    return build_json_response({"parts": [{"fragment": part.source, "text": part.text} for part in parts]})


def _read_parts(content: bytes, suffix: str, max_text_bytes: int) -> list[Source]:
    """Parse `content`. Text above `max_text_bytes` is refused, because the page could not send it as a source."""
    size_error = InputError(f"its text is over this server's limit of {max_text_bytes / 1e6:g} MB. Use a part of it")
    format_error = InputError(f"it is not {SUPPORTED_FORMATS}")
    if len(content) > max_text_bytes and suffix not in _BINARY_SUFFIXES:
        raise size_error if suffix in READERS else format_error
    try:
        parts = read_content(content, suffix, "")
    except CoveError as error:
        cause = str(error).partition(" (")[0]  # omits the parser's own message, which follows in parentheses
        raise (InputError(cause) if suffix in READERS else format_error) from error
    if sum(len(part.text.encode()) for part in parts) > max_text_bytes:
        raise size_error
    return parts
