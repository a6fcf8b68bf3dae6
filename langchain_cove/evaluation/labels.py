"""Parsing of a row's label: whether its answer is wrong, and at which spans."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from langchain_cove.batch.columns import Columns, is_blank, parse_cell
from langchain_cove.evidence.loaders.sheets import normalize_name
from langchain_cove.runtime.errors import InputError
from langchain_cove.text_format import truncate_line
from langchain_cove.verification.result import Span

_CLEAN = ("supported", "faithful", "grounded", "correct", "right", "clean", "pass", "passed", "ok")
_WRONG = ("unsupported", "hallucinated", "hallucination", "unfaithful", "incorrect", "wrong", "fail", "failed")
_IS_WRONG = dict.fromkeys(_CLEAN, False) | dict.fromkeys((*_WRONG, "refuted", "partial", "not_supported"), True)
_TRUE, _FALSE = ("true", "yes", "y", "1", "1.0"), ("false", "no", "n", "0", "0.0")
_BOOLEAN_COLUMNS = ("supported", "faithful", "hallucinated", "hallucination")
_SPAN_COLUMNS = ("wrong_spans", "labels")  # RAGTruth uses `labels`


class Label(NamedTuple):
    """The ground truth of one answer. `spans` is None if the answer is wrong and the row gives no spans."""

    is_wrong: bool
    spans: list[Span] | None


def read_label(columns: Columns, draft: str) -> Label:
    cells = {normalize_name(name): cell for name, cell in columns.items() if not is_blank(cell)}
    labels = {name: _parse_label_cell(name, cells[name]) for name in ("label", *_BOOLEAN_COLUMNS) if name in cells}
    spans = None
    if column := next((name for name in _SPAN_COLUMNS if name in cells), None):
        value = parse_cell(cells[column], column)
        entries = value if isinstance(value, list) and not _is_offset_pair(value) else [value]
        spans = [_parse_span(entry, draft, column) for entry in entries]
        if spans or not labels:  # next to a label column, [] means only that no spans are given
            labels[column] = bool(spans)
    if not labels:
        raise InputError("it has no label: give label (supported or unsupported), or wrong_spans ([] for none)")
    if len(set(labels.values())) > 1:
        raise InputError(f"{' and '.join(labels)} disagree on whether the answer is wrong")
    return Label(True, spans or None) if any(labels.values()) else Label(False, [])


def _parse_label_cell(column: str, cell: Any) -> bool:
    value = normalize_name(str(cell))
    if value in _IS_WRONG:
        return _IS_WRONG[value]
    if value not in _TRUE + _FALSE:
        expected = "supported or unsupported" if column == "label" else "true or false"
        raise InputError(f"{column} must be {expected}, not {truncate_line(repr(cell), 60)}")
    if column == "label":  # data sets use 1 for either class
        raise InputError(f"label {cell!r} is ambiguous: name the column supported or hallucinated")
    return (value in _TRUE) == _IS_WRONG[column]


def _is_offset_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and all(type(offset) is int for offset in value)


def _parse_span(entry: Any, draft: str, column: str) -> Span:
    """Locate `entry` in `draft`. Its text overrides its offsets, which shift when whitespace or line endings change."""
    text, offsets = entry, entry
    if isinstance(entry, Mapping):
        text, offsets = entry.get("text"), [entry.get("start"), entry.get("end")]
    if isinstance(text, str) and (text := text.strip()):
        if _is_offset_pair(offsets) and offsets[0] >= 0 and draft[slice(*offsets)].strip() == text:
            return offsets[0], offsets[1]
        if (count := draft.count(text)) == 1:
            return draft.index(text), draft.index(text) + len(text)
        cause = f"{count} times in the answer: give more words, or [start, end]" if count else "not in the answer"
        raise InputError(f"{column} has {truncate_line(text, 60)!r}, which is {cause}")
    if _is_offset_pair(offsets) and 0 <= offsets[0] < offsets[1] <= len(draft):
        return offsets[0], offsets[1]
    excerpt = truncate_line(repr(entry), 60)
    raise InputError(f"{column} has {excerpt}: give words, or [start, end] within the answer's {len(draft)} characters")
