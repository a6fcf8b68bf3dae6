from pathlib import Path

import pytest

from langchain_cove.batch.job import Summary
from langchain_cove.evidence.sources import Source
from langchain_cove.report.labels import format_percent, format_points
from langchain_cove.runtime.usage import StageUsage, Usage
from langchain_cove.verification.result import AnswerIssue, Claim
from tests.report.records import DRAFT, build_numbered_records, build_record, get_texts, render_page

SAMPLES = Path(__file__).parents[1] / "batch/samples"
MARKUP = '"><script>alert(1)</script><img src=x>{{ 7 * 7 }}'


def read_sample(name):
    return (SAMPLES / f"{name}.jsonl").read_text().splitlines(keepends=True)


def test_every_row_has_one_outcome_and_unchecked_rows_never_pass():
    outcomes = ["passed"] * 3 + ["revised", "unanswered", "withheld", "flagged", "no_claims", "incomplete", "failed"]
    page = render_page(build_numbered_records(outcomes))
    assert get_texts(page, ".tile .figure") == ["30.0%", "20.0%", "10.0%", "12.5%"]
    counts = {row["id"].removeprefix("outcome-"): int(row.td.text) for row in page.select(".legend tr")}
    assert counts == {"passed": 3, "revised": 2} | dict.fromkeys(outcomes[5:], 1)
    assert get_texts(page, "#kind-refuted .value") == ["37.5% 3 of 8"]
    assert get_texts(page, "#unchecked td") == ["The call timed out.", "2"]
    assert get_texts(page, "#tokens td") == ["110", "1,000", "400", "100", "10"]


def test_rows_that_were_not_judged_whole_do_not_count_as_free_of_issues():
    claims_only = build_numbered_records(["passed"] * 3, result_fields={"issues": None})
    page = render_page(claims_only)
    assert get_texts(page, "#share-unanswered .figure, #kind-omission .value") == ["Not known"] * 2
    assert "In 3 passed drafts" in get_texts(page, "#claims-only")[0]
    assert get_texts(render_page([*claims_only, build_record("unanswered")]), "#share-unanswered .figure") == ["100%"]


def test_file_without_a_checked_row_shows_no_rate():
    page = render_page([build_record("failed", topic="a")], [build_record("failed", topic="a")], "topic")
    assert get_texts(page, ".tile .figure") == ["0%", *["Not known"] * 3]
    assert set(get_texts(page, "#failures .value")) == {"Not known"}
    assert get_texts(page, "#verdict .figure, #groups .warning") == [
        "Nothing to compare",
        "No draft was checked in 1 group: a",
    ]


@pytest.mark.parametrize("name", ["version-1", "written-by-0.1.0"])
def test_fields_that_a_released_version_lacks_are_not_known(name):
    lines = read_sample(name)
    page = render_page(lines, lines)
    assert get_texts(page, ".tile .figure")[1:] == ["Not known"] * 3
    assert sum(int(row.td.text) for row in page.select(".legend tr")) == len(lines)
    assert get_texts(page, "[data-metric=withheld] .value, #tokens .unknown") == ["Not known"] * 3
    assert get_texts(page, "#worst .draft mark") == ["The capital of Peru is Cusco."]


def test_share_is_a_lower_bound_in_a_file_that_a_later_version_resumed():
    page = render_page([*read_sample("written-by-0.1.0"), build_record("revised")])
    assert get_texts(page, "#share-revised .figure") == ["at least 20.0%"]
    assert "1 draft passed with no source" in get_texts(page, "#sourceless")[0]


def test_report_explains_the_higher_pass_count_of_the_batch_summary():
    records, summary = [build_record(topic="a"), *[build_record("no_claims", topic="b")] * 2], Summary(rows=3)
    for record in records:
        summary.add_record(record)
    page = render_page(records, group_by="topic")
    assert summary.passed == 3 and "says that 3 passed" in get_texts(page, "#batch-count")[0]
    assert get_texts(page, ".lead")[0].startswith("1 of 3 drafts passed")
    assert "0 of 2 drafts; 2 made no claim; too few to rank" in get_texts(page, "#groups .note")
    assert not render_page(records[:1]).select("#batch-count, #passed-but-edited")


def test_passed_draft_whose_answer_was_edited_gets_a_warning():
    page = render_page([build_record(), build_record(result_fields={"answer_status": "revised"})])
    assert get_texts(page, "#passed-but-edited b") == ["1 passed draft still needed an edit,"]


def test_errors_are_counted_by_cause_and_not_by_provider_text():
    errors = [f"the model failed: InternalServerError: request {number}" for number in range(7)]
    page = render_page([build_record("failed").model_copy(update={"error": error}) for error in errors])
    assert get_texts(page, "#unchecked td") == ["The model's provider had an error. Try again.", "7"]


def test_regressions_with_an_identical_draft_are_counted():
    after = [build_record("revised", question="Q0"), build_record("revised", question="Q1", answer="It takes a year.")]
    page = render_page(after, build_numbered_records(["passed"] * 2))
    assert get_texts(page, "#same-draft b") == ["In 1 of these, the draft is the same in both files."]


def test_unreported_tokens_are_not_known():
    page = render_page([build_record(result_fields={"usage": Usage(calls=2)})])
    assert get_texts(page, "#tokens td") == ["Not known"] * 4 + ["2"]


def test_groups_are_ranked_by_lower_bound_and_small_groups_come_last():
    groups = {"one": (1, 0), "uncertain": (3, 3), "certain": (24, 36), "clean": (0, 9), "": (2, 8)}
    records = [
        build_record(outcome, Topic=name)
        for name, (problem_count, passed_count) in groups.items()
        for outcome in ["revised"] * problem_count + ["passed"] * passed_count
    ]
    page = render_page(records, group_by="topic")
    assert get_texts(page, "#groups .chart-row > :first-child b") == [
        "certain",
        "uncertain",
        "(no value)",
        "clean",
        "one",
    ]


def test_group_values_of_any_type_and_length_stay_distinct():
    values = [0, "0", False, None, " ", ["a"], "x" * 200 + "a", "x" * 200 + "b"]
    assert len(render_page([build_record(tag=value) for value in values], group_by="tag").select("#groups .dot")) == 6


def test_worst_answers_are_distinct_and_stand_beside_their_sources():
    unsupported = {"claims": [Claim(text=DRAFT, span=(0, len(DRAFT)), verdict="unsupported")]}
    records = [build_record("flagged", result_fields=unsupported, question="Mild", contexts=["A given passage."])]
    page = render_page([*records, build_record(question="Fine"), *[build_record("withheld", question="Grave")] * 2])
    assert get_texts(page, "#worst h3") == ["Grave", "Mild"]
    assert get_texts(page, "#worst blockquote .text") == ["Policy Returns take 30 days.", "A given passage."]
    assert get_texts(page, "#worst blockquote mark") == ["30 days"]
    assert DRAFT not in render_page(records, example_count=0).text


def test_comparison_counts_only_pairs_and_shows_regressions():
    before = build_numbered_records(["passed"] * 30 + ["revised", "passed", "passed"], topic="a")
    after = build_numbered_records(["revised"] * 15 + ["passed"] * 16 + ["failed"], topic="a")
    page = render_page([*after[::-1], *[build_record(question="New")] * 2], before, "topic", example_count=3)
    assert get_texts(page, "#verdict .figure, #verdict b") == ["Fewer drafts pass", "96.8%", "51.6%"]
    assert get_texts(page, "#pairing b") == ["Not paired: 1 before, 2 after."]
    assert get_texts(page, "#transitions th.number") == ["15", "1", "1"]
    assert get_texts(page, "#group-changes .value b") == ["−45.2 points"]
    assert get_texts(page, "#regressions .badge") == ["Passed", "Revised"] * 3


def test_comparison_warns_of_different_checks_and_of_more_unchecked_rows():
    before = build_numbered_records(["passed"] * 20, result_fields={"issues": None})
    page = render_page(build_numbered_records(["unanswered"] + ["failed"] * 19), before)
    assert get_texts(page, "#verdict .figure") == ["No clear change in passes"]
    assert "More rows could not be checked" in get_texts(page, "#verdict")[0]
    assert "In 1 pair," in get_texts(page, "#scope-mismatch")[0]
    assert get_texts(page, "[data-metric=unanswered] .value") == ["Not known"]


def test_stored_text_is_never_markup_and_the_page_loads_nothing():
    source = Source(text=MARKUP, source=f"javascript:{MARKUP}", quotes=[MARKUP[2:10]], date=MARKUP)
    fields = {
        "answer": f"{MARKUP}!",
        "claims": [Claim(text=MARKUP, span=(3, 9), verdict="refuted", reason=MARKUP, sources=[source])],
        "issues": [AnswerIssue(kind="conflict", description=MARKUP)],
        "usage": Usage.for_stage(MARKUP, StageUsage(calls=1, input_tokens=1)),
    }
    columns = {"id": MARKUP, "question": MARKUP, "answer": MARKUP, MARKUP: MARKUP}
    failed = build_record("failed", **{MARKUP: f"{MARKUP}2"}).model_copy(update={"error": MARKUP})
    page = render_page([build_record("revised", 1, fields, **columns), failed], [build_record(**columns)], MARKUP)
    assert page.select("script, img, link, [src], [href]:not([href^='#'])") == []
    assert "url(" not in page.style.text
    assert get_texts(page, "article h3, #groups h2 bdi, #worst .draft .text") == [MARKUP] * 4
    assert get_texts(page, "#unchecked td bdi") == [f"{MARKUP}."]


def test_page_size_is_bounded_for_long_texts_and_many_groups():
    text = "word " * 4000
    sources = [Source(text=f"{number} {text}", source=text, quote_spans=[(9000, 19_000)]) for number in range(5)]
    claims = [
        Claim(text=text, span=(start, start + 50), verdict="refuted", reason=text, sources=sources[: 5 * (start < 600)])
        for start in range(0, 3000, 100)
    ]
    records = [build_record("revised", 1, {"claims": claims}, question=text, answer=text, topic=text, id=text)]
    page = render_page(records + [build_record(topic=number) for number in range(500)], group_by="topic")
    assert len(str(page)) < 70_000
    assert "Showing 20 of 501 groups." in get_texts(page, "#groups .note")


def test_rounding_never_hides_a_nonzero_value():
    assert list(map(format_percent, [0, 1e-5, 0.5, 1 - 1e-5, 1])) == ["0%", "<0.1%", "50.0%", ">99.9%", "100%"]
    assert list(map(format_points, [0, -0.0002, 0.25])) == ["0", "−0.02", "+25.0"]
