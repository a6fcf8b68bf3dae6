"""Shared handling of DOCX, PPTX and XLSX files: the ZIP archive and `mc:AlternateContent`."""

import io
from typing import Any
from zipfile import ZipFile, is_zipfile

from langchain_cove.runtime.errors import InputError

MAX_XML_BYTES = 100_000_000
MAX_UNPACKED_BYTES = 1_000_000_000


def resolve_alternate_content(root: Any, preferred_branch: str) -> None:
    """Replace each `mc:AlternateContent` under `root` with the children of one of its branches.

    `preferred_branch` is "Choice" or "Fallback". If an element lacks that branch, its first branch is used.
    """
    for element in reversed(list(root.iter("{*}AlternateContent"))):
        branches = element.findall(f"{{*}}{preferred_branch}") or list(element)
        for child in list(branches[0]) if branches else ():
            element.addprevious(child)
        element.getparent().remove(element)


def open_archive(content: bytes) -> io.BytesIO:
    """Return `content` as a stream, after checking that it is a ZIP archive within the uncompressed size limits."""
    if not is_zipfile(stream := io.BytesIO(content)):
        raise InputError("the file is corrupt, password-protected, or in an older Office format")
    with ZipFile(stream) as archive:
        entries = archive.infolist()
    if sum(entry.file_size for entry in entries if "/media/" not in entry.filename) > MAX_XML_BYTES:
        raise InputError(f"the file decompresses to more than the limit of {MAX_XML_BYTES:,} bytes")
    if sum(entry.file_size for entry in entries) > MAX_UNPACKED_BYTES:  # python-pptx loads every image
        raise InputError(f"with images, the file decompresses to more than the limit of {MAX_UNPACKED_BYTES:,} bytes")
    return stream
