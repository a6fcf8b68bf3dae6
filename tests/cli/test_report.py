import json
import random
from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from click.testing import CliRunner

from langchain_cove.cli import main
from tests.fakes.loopback import Fault, LoopbackModel
from tests.fakes.support_log import SupportJudge, generate_support_rows
from tests.report.records import build_numbered_records, build_record, get_texts

CONTENT = "".join(record.to_line() for record in build_numbered_records(["passed", "revised"], topic="Łódź"))


@pytest.fixture(autouse=True)
def results_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("results.jsonl").write_text(CONTENT)
    return Path("results.jsonl")


def invoke_report(*arguments):
    return CliRunner().invoke(main, ["report", "results.jsonl", *arguments], catch_exceptions=False)


def read_page_texts(selector):
    return get_texts(BeautifulSoup(Path("report.html").read_text("utf-8"), "lxml"), selector)


def test_report_agrees_with_the_summary_of_a_resumed_batch(results_path):
    rows = generate_support_rows(12, {"Refunds": 1}, random.Random(0))
    Path("log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    results_path.unlink()
    with LoopbackModel(lambda messages: Fault("status", 400)) as model:
        flags = ["--model", "openai:loopback", "--base-url", model.url, "--json"]
        CliRunner().invoke(main, ["batch", "log.jsonl", "-o", "results.jsonl", *flags])
        Path("first.jsonl").write_bytes(results_path.read_bytes())
        model.respond = SupportJudge()
        summary = json.loads(CliRunner().invoke(main, ["batch", "log.jsonl", "-o", "results.jsonl", *flags]).stdout)
    assert invoke_report("--group-by", "topic").exit_code == 0
    passed_count = summary["passed"] - summary["without_claims"]
    assert 0 < passed_count < 12
    assert read_page_texts(".lead")[0].startswith(
        f"{passed_count} of 12 drafts passed, and {summary['not_passed']} had"
    )
    assert read_page_texts("#tokens td")[1] == f"{summary['usage']['input_tokens']:,}"
    assert invoke_report("first.jsonl").exit_code == 0
    assert read_page_texts("#pairing")[0].startswith("12 rows paired")


@pytest.mark.parametrize(
    "content",
    [
        CONTENT.encode("utf-16"),
        CONTENT.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        CONTENT.rstrip().encode(),
        b"".join(line.encode("utf-8-sig") for line in CONTENT.splitlines(keepends=True)),
    ],
    ids=["utf-16", "crlf", "no final newline", "concatenated"],
)
def test_saved_variants_give_the_same_page(results_path, content):
    invoke_report("--group-by", "topic", "-o", "expected.html")
    results_path.write_bytes(content)
    assert invoke_report("--group-by", "topic").exit_code == 0
    assert Path("report.html").read_bytes() == Path("expected.html").read_bytes()


def test_truncated_last_line_is_left_out_with_a_warning(results_path):
    results_path.write_text(CONTENT + CONTENT[:100])
    assert "Read 2 rows of results.jsonl, without its truncated last line" in invoke_report().stderr
    assert "truncated line" in read_page_texts("header .warning")[0]


@pytest.mark.parametrize(
    ("content", "arguments", "expected"),
    [
        ("\n", [], "it is empty"),
        (CONTENT[:100], [], "its only line is truncated"),
        ("query,draft\na,b\n", [], "line 1: it is not output of cove batch"),
        (f"{CONTENT}{CONTENT[:100]}\n{CONTENT}", [], "line 3"),
        (CONTENT.replace('"format_version": 1', '"format_version": 2'), [], "upgrade"),
        (CONTENT.replace('"refuted"', '"Refuted"'), [], "result.claims.0.verdict is missing or invalid"),
        (CONTENT, ["--group-by", "team"], "no column named 'team': it has question, topic"),
        (CONTENT, ["-o", "missing/report.html"], "does not exist"),
    ],
    ids=["empty", "truncated", "csv", "corrupt", "newer", "field", "column", "directory"],
)
def test_bad_input_names_its_cause_and_writes_nothing(results_path, content, arguments, expected):
    results_path.write_text(content)
    result = invoke_report(*arguments)
    assert (result.exit_code, expected in result.stderr, Path("report.html").exists()) == (2, True, False)


@pytest.mark.parametrize("output", ["results.jsonl", "link.html", "another.jsonl"])
def test_output_never_overwrites_results(results_path, output):
    results_path.write_text(f"\n{CONTENT}")
    Path("link.html").hardlink_to(results_path)
    Path("another.jsonl").write_text(CONTENT)
    assert (invoke_report("-o", output).exit_code, Path(output).read_text().lstrip()) == (2, CONTENT)


def test_control_characters_reach_neither_the_terminal_nor_the_page(results_path):
    text = "a\x1b[2J\ud83d"
    results_path.write_text(build_record("revised", **{text: 1, "topic": text}).to_line())
    assert "a�[2J�" in invoke_report("--group-by", "team").stderr
    assert invoke_report("--group-by", "topic").exit_code == 0
    assert read_page_texts("#groups b bdi") == ["a�[2J�"]
