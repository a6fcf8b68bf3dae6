"""Reading every supported file in a directory tree."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePath

from langchain_cove.evidence.loaders.files import READERS, SUPPORTED_FORMATS, read_file
from langchain_cove.evidence.sources import Source
from langchain_cove.runtime.errors import CoveError, InputError, describe_error, logger

MAX_FILES = 100_000
MAX_BYTES = 500_000_000
_MAX_REPORTED_FILES = 50


def read_directory(root: Path, unread: dict[str, str], uri_prefix: str = "") -> Iterator[tuple[Path, list[Source]]]:
    """Yield each readable file under `root` with its sources, whose URIs are relative paths under `uri_prefix`.

    Hidden files are skipped. Any other file that is not read is added to `unread` with the reason, and logged.

    Raises:
        InputError: If `root` is missing, exceeds the limits, or has no readable file.
    """
    read_count = 0
    for file in _list_files(root, unread):
        relative_path = file.relative_to(root).as_posix()
        try:
            sources = read_file(file, PurePath(uri_prefix, relative_path).as_posix())
        except CoveError as error:
            unread[relative_path] = describe_error(error)
        else:
            read_count += 1
            yield file, sources
    summary = "; ".join(f"{name} ({reason})" for name, reason in list(unread.items())[:_MAX_REPORTED_FILES])
    if not read_count:
        raise InputError(f"{root} has no {SUPPORTED_FORMATS} file that can be read. {summary}".strip())
    if unread:
        logger.warning("%d file(s) in %s were not read: %s", len(unread), root, summary)


def _list_files(root: Path, unread: dict[str, str]) -> list[Path]:
    def record_unread_file(path: str | Path, reason: str | None) -> None:
        unread[Path(path).relative_to(root).as_posix()] = reason or ""

    if not root.is_dir():
        raise InputError(f"the evidence directory {root} does not exist, or is not a directory")
    files, total_bytes = [], 0
    for parent, directories, names in os.walk(
        root, onerror=lambda error: record_unread_file(error.filename, error.strerror)
    ):
        directories[:] = sorted(name for name in directories if not name.startswith("."))
        for path in (Path(parent, name) for name in [*directories, *sorted(names)] if not name.startswith(".")):
            if path.suffix.lower() in READERS and path.is_file():
                files.append(path)
                total_bytes += path.stat().st_size
            elif not path.is_dir():
                record_unread_file(path, f"not a {SUPPORTED_FORMATS} file")
            elif path.is_symlink():
                record_unread_file(path, "a symbolic link to a directory")
            if len(files) + len(unread) > MAX_FILES or total_bytes > MAX_BYTES:
                raise InputError(f"{root} exceeds the limit of {MAX_FILES:,} files or {MAX_BYTES:,} bytes")
    return files
