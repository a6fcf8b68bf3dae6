import pytest

from langchain_cove.report.comparison import get_direction
from langchain_cove.report.pairing import compute_pairing_keys, pair_rows
from tests.report.records import build_record


def pair_records(before, after):
    return pair_rows(*([compute_pairing_keys(record) for record in records] for records in (before, after)))


def build_rows(**columns):
    """Build numbered records from one sequence of cells per column."""
    rows = enumerate(zip(*columns.values(), strict=True), 1)
    return [build_record("passed", number, **dict(zip(columns, cells, strict=True))) for number, cells in rows]


CASES = {
    "row numbers are not ids": ({"question": "abc"}, {"question": "cxa"}, [(0, 2), (2, 0)]),
    "new drafts": ({"question": "ab", "answer": "12"}, {"question": "ba", "answer": "34"}, [(0, 1), (1, 0)]),
    "drafts without a query": ({"answer": "ab", "run": "11"}, {"answer": "ca", "run": "22"}, [(0, 1)]),
    "ids of CSV and JSON": ({"id": "12", "answer": "ab"}, {"id": [2, 1], "answer": "cd"}, [(0, 1), (1, 0)]),
    "an id reused for another query": ({"id": "1", "question": "a"}, {"id": "1", "question": "b"}, []),
    "stable ids that differ": ({"id": "12", "question": "ab"}, {"id": "13", "question": "ab"}, [(0, 0)]),
    "trace ids": ({"id": "12", "question": "ab"}, {"id": "34", "question": "ba"}, [(0, 1), (1, 0)]),
    "renumbered ids": ({"id": "123", "question": "abc"}, {"id": "123", "question": "acb"}, [(0, 0), (1, 2), (2, 1)]),
    "one query with different sources": (
        {"question": "aa", "context": "xy", "run": "11"},
        {"question": "aa", "context": "yx", "run": "22"},
        [(0, 1), (1, 0)],
    ),
    "one query in different conversations": (
        {"question": "a", "chat_history": "x"},
        {"question": "a", "chat_history": "y"},
        [],
    ),
    "an ambiguous query": ({"question": "aa", "user": "xy"}, {"question": "a", "user": "z"}, []),
    "a surplus duplicate": ({"question": "aa"}, {"question": "aaa"}, [(0, 0), (1, 1)]),
}


@pytest.mark.parametrize(("before", "after", "expected"), CASES.values(), ids=CASES)
def test_rows_pair_by_content(before, after, expected):
    assert pair_records(build_rows(**before), build_rows(**after)) == expected


def test_duplicates_pair_in_input_order_rather_than_completion_order():
    rows = build_rows(question="aa")
    assert pair_records(rows, rows[::-1]) == [(0, 1), (1, 0)]


def test_row_without_a_result_pairs_by_its_query_column():
    failed = build_record("failed", question="a ", run=1).model_copy(update={"result": None})
    assert pair_records([failed], [build_record(question="a", run=2)]) == [(0, 0)]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("passed", "no_claims", "worse"),
        ("no_claims", "revised", "worse"),
        ("revised", "withheld", "worse"),
        ("flagged", "revised", "better"),
        ("not_passed", "passed", "better"),
        ("revised", "no_claims", "neutral"),
        ("not_passed", "withheld", "neutral"),
        ("revised", "failed", "unchecked"),
        ("incomplete", "passed", "unchecked"),
    ],
)
def test_only_a_verified_improvement_is_better(before, after, expected):
    assert get_direction(before, after) == expected
