"""The rows that still need verification, stored on disk so that memory use is constant."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any

from langchain_cove.batch.records import Record
from langchain_cove.batch.rows import Row
from langchain_cove.runtime.errors import SetupError


class PendingRows:
    """A multiset of rows, keyed by id and columns rather than by index. Each duplicate row needs its own record."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # a temporary file, which is deleted even if the process is killed
        self._database.executescript("CREATE TABLE rows (key BLOB, row TEXT); CREATE INDEX by_key ON rows (key)")

    def close(self) -> None:
        self._database.close()

    def add_rows(self, rows: Iterable[Row]) -> None:
        entries = ((compute_row_key(row.id, row.columns), json.dumps(vars(row))) for row in rows)
        try:
            self._database.executemany("INSERT INTO rows VALUES (?, ?)", entries)
        except sqlite3.OperationalError as error:
            raise SetupError(f"cannot store the rows in a temporary file ({error}): set TMPDIR") from error

    def remove_matching_row(self, record: Record) -> bool:
        """Remove one pending row that matches `record`, and return whether there was one."""
        statement = "DELETE FROM rows WHERE rowid = (SELECT rowid FROM rows WHERE key = ? LIMIT 1)"
        return self._database.execute(statement, [compute_row_key(record.id, record.input)]).rowcount == 1

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM rows").fetchone()[0])

    def __iter__(self) -> Iterator[Row]:
        return (Row(**json.loads(row)) for (row,) in self._database.execute("SELECT row FROM rows ORDER BY rowid"))


def compute_row_key(row_id: Any, columns: dict[str, Any]) -> bytes:
    return hashlib.sha256(json.dumps([row_id, columns], sort_keys=True).encode()).digest()
