"""The output file, which never holds more than one line per row.

A run leaves the file unchanged, and fails, if a line is not a record, if a finished record matches no input row, or if
another run holds the lock.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from langchain_cove.batch.records import Record, is_truncated_line
from langchain_cove.evidence.loaders.sheets import MAX_LINE_CHARS
from langchain_cove.runtime.errors import InputError

MAX_LINE_BYTES = 20 * MAX_LINE_CHARS


class OutputFile:
    """A JSON Lines file of records that can be locked, read and appended to."""

    def __init__(self, path: Path) -> None:
        self.path, self._real_path = path, path.resolve()
        if str(path) == "-" or (self._real_path.exists() and not self._real_path.is_file()):
            raise InputError(f"the output must be a file, so that a run can resume, and {path} is not one")
        if not self._real_path.parent.is_dir():
            raise InputError(f"the directory of {path} does not exist")
        self._needs_compaction = False

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        lock_path = self._real_path.with_name(f".{self._real_path.name}.cove-lock")
        try:
            lock = FileLock(lock_path).acquire(blocking=False)
        except Timeout as error:
            raise InputError(f"another cove batch is writing {self.path}") from error
        with lock:
            try:
                yield
            finally:
                with suppress(OSError):  # Windows cannot remove an open file
                    lock_path.unlink()

    def read_records(self) -> Iterator[tuple[int, Record, bytes]]:
        """Yield (line number, record, line), skipping blank lines and a last line that a killed run truncated."""
        if not self._real_path.exists():
            return
        with self._real_path.open("rb") as file:
            for line_number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
                try:
                    record = Record.from_line(line)
                except InputError as error:
                    if line.strip() and not is_truncated_line(line):
                        raise InputError(f"{self.path} was not modified. Line {line_number}: {error}") from error
                    self._needs_compaction = True
                else:
                    self._needs_compaction |= record.error is not None or not line.endswith(b"\n")
                    yield line_number, record, line

    def open_for_append(self) -> IO[bytes]:
        """Atomically drop any failed or truncated lines that `read_records` saw, since those rows are retried."""
        if self._needs_compaction:
            temp_path = self._real_path.with_name(f".{self._real_path.name}.cove-rewrite")
            temp_path.unlink(missing_ok=True)  # a killed run may have left this file
            with temp_path.open("xb") as file:
                shutil.copymode(self._real_path, temp_path)
                finished_lines = (line for _, record, line in self.read_records() if record.error is None)
                file.writelines(line.rstrip() + b"\n" for line in finished_lines)
                file.flush()
                os.fsync(file.fileno())
            temp_path.replace(self._real_path)
        return self._real_path.open("ab")
