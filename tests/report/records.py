"""Builders of batch records, and of the report on them."""

import io

from bs4 import BeautifulSoup

from langchain_cove.batch.records import Record
from langchain_cove.evidence.sources import Source
from langchain_cove.report.page import render_report
from langchain_cove.report.results_file import ResultsFile
from langchain_cove.runtime.usage import StageUsage, Usage
from langchain_cove.verification.result import AnswerIssue, Claim, VerificationResult

DRAFT = "Returns take 90 days."
SOURCE = Source(text="Policy\nReturns take 30 days.", source="policy.md", quotes=["30 days"], quote_spans=[(20, 27)])
USAGE = Usage.for_stage("verify", StageUsage(calls=1, input_tokens=100, output_tokens=10, cached_input_tokens=40))
VERDICTS = {"passed": ["supported"], "no_claims": [], "incomplete": ["supported", "unchecked"], "failed": ["unchecked"]}


def build_record(outcome="passed", row_number=1, result_fields=None, **columns):
    """Build a record with `outcome`, or a revised one with an issue if `outcome` is "unanswered"."""
    verdicts = [] if outcome == "unanswered" else VERDICTS.get(outcome, ["refuted"])
    draft, is_complete = columns.get("answer", DRAFT), "unchecked" not in verdicts
    status = {"revised": "revised", "unanswered": "revised", "withheld": "withheld"}.get(outcome, "unchanged")
    fields = {
        "query": columns.get("question", ""),
        "draft": draft,
        "answer": draft if status == "unchanged" else "Returns take 30 days.",
        "answer_status": status,
        "claims": [Claim(text=draft, span=(0, len(draft)), verdict=verdict, sources=[SOURCE]) for verdict in verdicts],
        "issues": [AnswerIssue(kind="unanswered", description="It dodges.")] if outcome == "unanswered" else [],
        "complete": is_complete,
        "usage": USAGE,
    }
    result = VerificationResult(**fields | (result_fields or {}))
    row_id, error = columns.get("id", row_number), None if is_complete else "incomplete: the call timed out"
    return Record(format="cove-batch", format_version=1, id=row_id, error=error, result=result, input=columns)


def build_numbered_records(outcomes, **options):
    return [build_record(outcome, question=f"Q{number}", **options) for number, outcome in enumerate(outcomes)]


def open_results(records, group_by=None):
    """Read `records`, each a `Record` or a line."""
    content = "".join(record if isinstance(record, str) else record.to_line() for record in records)
    return ResultsFile(io.BytesIO(content.encode()), "results.jsonl", group_by, needs_pairing=True)


def render_page(records, baseline=None, group_by=None, example_count=10):
    baseline_file = baseline and open_results(baseline, group_by)
    return BeautifulSoup(render_report(open_results(records, group_by), baseline_file, group_by, example_count), "lxml")


def get_texts(page, selector):
    return [" ".join(element.get_text().split()) for element in page.select(selector)]
