import pytest

from langchain_cove.batch.job import Summary
from tests.report.records import build_record


@pytest.mark.parametrize(
    ("outcome", "issues", "expected"),
    [
        ("revised", None, "not checked"),
        ("failed", None, "not checked"),
        ("no_claims", None, "not checked"),
        ("passed", None, "only claims were checked in 1 that passed"),
        ("passed", [], "none in 1 row judged whole"),
    ],
)
def test_summary_reports_no_issue_only_for_rows_that_were_judged_whole(outcome, issues, expected):
    summary = Summary(rows=1)
    summary.add_record(build_record(outcome, result_fields={"issues": issues}))
    assert str(summary).splitlines()[1] == f"Issues:     {expected}"
