"""Pairs the rows of two files by their content.

Line order is completion order, and a default `id` is only a row number, so neither identifies a row in another file.
Each pass joins the rows that are still unpaired on one key, from the most specific key to the least. The cost is
O(n log n) in the row count.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from langchain_cove.batch.columns import is_blank, match_columns
from langchain_cove.batch.records import Record


class PairingKeys(NamedTuple):
    """Hashes of parts of a row's input, which are valid in this process only. A key is None if the row lacks it."""

    row_number: int  # 0 if the row has an `id` column
    id: int | None
    columns: int
    id_and_query: int | None
    columns_except_draft: int | None
    query_and_context: int | None
    query_and_draft: int | None
    query: int | None


def compute_pairing_keys(record: Record) -> PairingKeys:
    columns, result = record.input, record.result
    names = match_columns(tuple(columns), ())
    cells = {field: [columns[name] for name in names[field]] for field in names}
    query = " ".join((result.query if result else "".join(map(str, cells["query"][:1]))).split())
    query_hash = _hash_json([query, [cell for cell in cells["chat_history"] if cell]])
    context_hash, excluded_names = _hash_json(cells["context"]), names["draft"] + names["context"]
    other_columns_hash = _hash_json([context_hash, {name: columns[name] for name in columns.keys() - excluded_names}])
    id_hash = None if is_blank(columns.get("id")) else hash(str(record.id))  # CSV has "7" where JSON has 7
    return PairingKeys(
        row_number=record.id if id_hash is None and isinstance(record.id, int) else 0,
        id=id_hash,
        columns=hash((other_columns_hash, _hash_json(cells["draft"]))),
        id_and_query=None if id_hash is None else hash((id_hash, query_hash)),
        columns_except_draft=other_columns_hash if query else None,
        query_and_context=hash((query_hash, context_hash)) if query and any(cells["context"]) else None,
        query_and_draft=hash((query_hash, result.draft)) if result and result.draft else None,
        query=query_hash if query else None,
    )


def _hash_json(value: Any) -> int:
    return hash(json.dumps(value, sort_keys=True))


def pair_rows(before: Sequence[PairingKeys], after: Sequence[PairingKeys]) -> list[tuple[int, int]]:
    """Return pairs of an index in `before` and an index in `after`. A row with an ambiguous match stays unpaired."""
    files, pairs = (before, after), dict[int, int]()
    # Duplicates pair in input order, because completion order correlates with the outcome.
    unpaired = [sorted(range(len(rows)), key=[row.row_number for row in rows].__getitem__) for rows in files]

    def join_on_key(key_name: str, allows_duplicates: bool) -> None:
        left, right = (_index_by_key(rows, indexes, key_name) for rows, indexes in zip(files, unpaired, strict=True))
        pairs.update(_match_indexes(left, right, allows_duplicates))
        for side, paired in enumerate((pairs.keys(), set(pairs.values()))):
            unpaired[side] = [index for index in unpaired[side] if index not in paired]

    join_on_key("columns", allows_duplicates=True)
    join_on_key("id_and_query", allows_duplicates=False)
    join_on_key("columns_except_draft", allows_duplicates=True)
    # If most shared ids paired, a different id means a different row. Otherwise ids are per run, like trace ids.
    shared_ids = ({row.id for row in before} & {row.id for row in after}) - {None}
    if 2 * len(shared_ids & {before[index].id for index in pairs}) > len(shared_ids):
        for side, rows in enumerate(files):
            unpaired[side] = [index for index in unpaired[side] if rows[index].id is None]
    join_on_key("query_and_draft", allows_duplicates=False)
    join_on_key("query_and_context", allows_duplicates=True)
    join_on_key("query", allows_duplicates=False)
    return sorted(pairs.items())


def _index_by_key(rows: Sequence[PairingKeys], indexes: list[int], key_name: str) -> dict[int, list[int]]:
    indexes_by_key = defaultdict(list)
    for index in indexes:
        if (key := getattr(rows[index], key_name)) is not None:
            indexes_by_key[key].append(index)
    return indexes_by_key


def _match_indexes(
    left: dict[int, list[int]], right: dict[int, list[int]], allows_duplicates: bool
) -> Iterator[tuple[int, int]]:
    for key, indexes in left.items():
        if key in right and (allows_duplicates or len(indexes) == len(right[key]) == 1):
            yield from zip(indexes, right[key], strict=False)
