import csv
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from langchain_cove.batch.output import OutputFile
from langchain_cove.cli import main
from tests.entry_points import VERIFIED, wait_until
from tests.fakes.loopback import Fault, Limit, LoopbackModel
from tests.fakes.oracle import DRAFT, Oracle, get_request, get_stage

SAMPLES = Path(__file__).parents[1] / "batch/samples"
ROWS = f"id,query,draft,team\na,Name two capitals,,red\nb,,{DRAFT},blue\nc,Greet me,Hello!,\n"


@pytest.fixture
def model():
    """Serve a model that returns `model.faults[key]` for any request that contains `key`."""

    def generate_reply(messages):
        prompt = "" if get_stage(messages) == "plan" else get_request(messages).rpartition("Claim:")[2]
        return next((fault for trigger, fault in model.faults.items() if trigger in prompt), None) or Oracle()(messages)

    with LoopbackModel(generate_reply) as model:
        model.faults = {}
        yield model


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text(ROWS)


def build_arguments(model, source="in.csv", output="out.jsonl"):
    return ["batch", source, "--output", output, "--model", "openai:loopback", "--base-url", model.url]


def invoke_batch(model, *paths, **options):
    return CliRunner().invoke(main, build_arguments(model, *paths), catch_exceptions=False, **options)


def read_records():
    return sorted(map(json.loads, Path("out.jsonl").read_text().splitlines()), key=lambda record: str(record["id"]))


def test_writes_one_record_per_row_with_its_columns(model):
    result = invoke_batch(model)
    assert (result.exit_code, result.stdout, sorted(map(str, Path().iterdir()))) == (0, "", ["in.csv", "out.jsonl"])
    assert f"3 of 3 rows done, 0 failed; {model.requests} calls, {model.input_tokens:,} tokens in" in result.stderr
    assert [
        (record["id"], record["input"]["team"], record["result"]["answer"], record["error"])
        for record in read_records()
    ] == [
        ("a", "red", VERIFIED, None),
        ("b", "blue", VERIFIED, None),
        ("c", "", "Hello!", None),
    ]


@pytest.mark.parametrize("source", ["in.txt", "-"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-8"])
def test_bom_selects_the_input_encoding(model, source, encoding):
    Path("in.txt").write_bytes(content := "\ufeffid\tdraft\r\nŁódź\tHello!\r\n".encode(encoding))
    assert invoke_batch(model, source, input=content).exit_code == 0
    assert [(record["id"], record["result"]["answer"]) for record in read_records()] == [("Łódź", "Hello!")]


def test_invalid_rows_are_recorded_and_other_rows_run(model):
    lines = [
        '{"query": "Hi", "tags": [1]}',
        "{oops",
        '{"query": 7}',
        '{"text": "Hi"}',
        '{"query": "Hi", "tags": [1]}',
    ]
    assert invoke_batch(model, "-", input="\ufeff" + "\n".join(lines)).exit_code == 3
    first, *invalid, last = read_records()
    assert (first["id"], last["id"], last["input"]["tags"], last["error"]) == (1, 5, [1], None)
    assert [record["error"][:18] for record in invalid] == [
        "line 2: it is not ",
        "query must be text",
        "the row has no fie",
    ]


def test_invalid_first_row_does_not_abort_the_batch(model):
    assert invoke_batch(model, "-", input='{oops\n{"draft": "Hello!"}').exit_code == 3
    assert [record["error"] is None for record in read_records()] == [False, True]


def test_blank_output_line_is_skipped(model):
    invoke_batch(model)
    Path("out.jsonl").write_text(Path("out.jsonl").read_text() + "\n")
    assert sorted(record.id for _, record, _ in OutputFile(Path("out.jsonl")).read_records()) == list("abc")


def test_full_temp_directory_error_names_tmpdir(model, monkeypatch):
    database = sqlite3.connect("")
    database.execute("PRAGMA max_page_count = 3")
    monkeypatch.setattr(sqlite3, "connect", lambda _: database)
    write_drafts(100)
    assert "set TMPDIR" in invoke_batch(model).stderr


def test_lock_is_released_when_its_file_cannot_be_removed():
    for _ in range(2):
        with OutputFile(Path("out.jsonl")).hold_lock():
            Path(".out.jsonl.cove-lock").unlink()


def test_rerun_of_finished_batch_makes_no_call_and_no_change(model):
    invoke_batch(model)
    calls, content = model.requests, Path("out.jsonl").read_bytes()
    assert "3 of 3 rows done (3 earlier)" in invoke_batch(model).stderr
    assert (model.requests, Path("out.jsonl").read_bytes()) == (calls, content)


def test_retry_replaces_the_records_of_failed_and_incomplete_rows(model):
    model.faults = {"two capitals": Fault("status", 400, "busy"), "Cusco": Fault("status", 400, "busy")}
    assert invoke_batch(model).exit_code == 3
    failed, incomplete, finished = read_records()
    assert "busy" in failed["error"]
    assert (incomplete["error"].split(":")[0], incomplete["result"]["draft"]) == ("incomplete", DRAFT)

    Path("out.jsonl").chmod(0o600)
    model.faults = {"Greet": Fault("status", 400)}
    assert invoke_batch(model).exit_code == 0
    assert ([record["error"] for record in read_records()], read_records()[2]) == ([None] * 3, finished)
    assert Path("out.jsonl").stat().st_mode & 0o777 == 0o600


def test_failed_compaction_leaves_the_output_unchanged(model, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    model.faults = {"Cusco": Fault("status", 400)}
    invoke_batch(model)
    content = Path("out.jsonl").read_bytes()
    monkeypatch.setattr("os.fsync", raise_disk_full)
    assert "cannot write out.jsonl: No space left" in invoke_batch(model).stderr
    assert Path("out.jsonl").read_bytes() == content


@pytest.mark.parametrize("prefix_length", [0, 5, 200, -1])
def test_row_with_truncated_record_is_retried(model, prefix_length):
    invoke_batch(model)
    expected, (*lines, last) = read_records(), Path("out.jsonl").read_bytes().splitlines(keepends=True)
    Path("out.jsonl").write_bytes(b"".join(lines) + last[:prefix_length])
    assert (invoke_batch(model).exit_code, read_records()) == (0, expected)


def test_rows_may_be_added_reordered_and_repeated(model):
    invoke_batch(model)
    header, *rows = ROWS.splitlines()
    Path("in.csv").write_text("\n".join([header, "d,Hi,,", *reversed(rows), rows[0]]))
    assert "5 of 5 rows done (3 earlier)" in invoke_batch(model).stderr
    assert [record["id"] for record in read_records()] == list("aabcd")


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_interrupted_run_resumes_without_missing_or_duplicate_rows(model, signal_number, status):
    Path("in.csv").write_text("query\n" + "".join(f"{'Slow' if n % 4 else 'Quick'} {n}\n" for n in range(12)))
    model.faults = {"Slow": Fault("hang")}
    with subprocess.Popen([sys.executable, "-m", "langchain_cove.cli", *build_arguments(model)]) as process:
        try:
            wait_until(lambda: Path("out.jsonl").exists() and Path("out.jsonl").read_text().count("\n") == 3)
        finally:
            process.send_signal(signal_number)
    assert process.returncode == status

    model.faults = {"Quick": Fault("status", 400)}
    assert invoke_batch(model).exit_code == 0, read_records()
    assert sorted(record["id"] for record in read_records()) == list(range(1, 13))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ROWS, "not output of cove batch"),
        ("notes", "not output of cove batch"),
        ('{"id": "a", "error": "mine"}', "not output of cove batch"),
        ('{"format": "cove-batch", "format_version": 99}\n', "newer"),
        ('{"format": "cove-batch", "format_version": 99}', "newer"),
        ((SAMPLES / "version-1.jsonl").read_text(), "that the input does not have"),
    ],
    ids=["input", "text", "json", "newer", "newer, no newline", "of another input"],
)
def test_unrecognized_output_file_is_not_modified(model, content, cause):
    Path("out.jsonl").write_text(content)
    result = invoke_batch(model)
    assert (result.exit_code, model.requests, Path("out.jsonl").read_text()) == (2, 0, content)
    assert cause in result.stderr


def test_changed_row_does_not_match_its_old_record(model):
    invoke_batch(model)
    Path("in.csv").write_text(ROWS.replace("Hello!", "Goodbye!"))
    assert "(id 'c') that the input does not have, or that has changed" in invoke_batch(model).stderr


def test_concurrent_run_on_the_same_output_is_rejected(model):
    with OutputFile(Path("out.jsonl")).hold_lock():
        assert "another cove batch is writing" in invoke_batch(model).stderr


@pytest.mark.parametrize(
    ("rows", "output", "cause"),
    [
        ("query\n", "out.jsonl", "no rows"),
        ('{"text": "Hi"}', "out.jsonl", "no field named query or draft"),
        (ROWS, "missing/out.jsonl", "does not exist"),
        (ROWS, ".", "must be a file"),
    ],
)
def test_usage_error_creates_no_file(model, rows, output, cause):
    result = invoke_batch(model, "-", output, input=rows)
    assert (result.exit_code, [path.name for path in Path().iterdir()]) == (2, ["in.csv"])
    assert cause in result.stderr


def test_unusual_values_round_trip_and_resume(model):
    row = {"id": ["\x1b[2J", 1], "query": "Hi \ud800", "draft": "Enjoy!", "deep": json.loads("[" * 300 + "]" * 300)}
    rows = [row, row | {"query": 7}, {"\ud800": 1e300, "query": "Hi"}]
    for _ in range(2):
        result = invoke_batch(model, "-", input="\n".join(map(json.dumps, rows)))
        assert (result.exit_code, "\x1b" in result.stderr, len(read_records())) == (3, False, 3)
        assert all(record["input"] in rows for record in read_records())


def write_drafts(count):
    Path("in.csv").write_text("draft\n" + "".join(f"The capital of Peru is Lima. Trip {n}!\n" for n in range(count)))


@pytest.mark.parametrize("fault", [Fault("status", 401, "wrong key"), Fault("status", 429, code="insufficient_quota")])
def test_fatal_provider_error_aborts_the_batch_and_keeps_finished_rows(fault):
    write_drafts(60)
    with LoopbackModel(
        lambda messages: fault if model.requests in range(60, broken_until) else Oracle()(messages)
    ) as model:
        broken_until = 10**6
        stopped = CliRunner().invoke(main, [*build_arguments(model), "--max-concurrency", "4"])
        done = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
        assert (stopped.exit_code, stopped.stderr.count("\nError:"), stopped.stderr.count("Row")) == (3, 1, 0)
        assert done and not any(record["error"] for record in done) and model.requests < 70
        broken_until = 0
        assert invoke_batch(model).exit_code == 0 and Path("out.jsonl").read_text().count("\n") == 60


def test_rate_limited_batch_finishes_every_row_and_logs_the_wait(monkeypatch):
    monkeypatch.setattr("langchain_cove.runtime.retry._SECONDS_BETWEEN_NOTICES", 0.1)
    write_drafts(12)
    with LoopbackModel(Oracle(), 0.02, limit=Limit(slots=1, sends_retry_after=False)) as model:
        finished = invoke_batch(model)
    assert (
        finished.exit_code == 0
        and model.throttled_count
        and finished.stderr.count("Waiting: the model is limiting") == 1
    )


def write_rag_log():
    rows = [
        ("Capitals?", DRAFT, ["The capital of France is Paris.", "The capital of Peru is Lima."]),
        ("Peru?", "The capital of Peru is Lima.", ["The capital of Peru is Lima."]),
        ("Kenya?", "The capital of Kenya is Nairobi.", []),
        ("Hi", "Hello!", ""),
    ]
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows([("user_input", "response", "retrieved_contexts"), *rows])


def test_rag_log_is_checked_against_row_sources_and_summarized(model):
    write_rag_log()
    result = CliRunner().invoke(main, [*build_arguments(model), "--edit", "remove", "--cite"])
    assert [record["result"]["answer"] for record in read_records()][:2] == [
        "The capital of France is Paris [1]. Enjoy the trip!",
        "The capital of Peru is Lima [1].",
    ]
    first, *_, passed, issues, score, usage = result.stderr.splitlines()
    assert first == "Reading user_input as query, response as draft, retrieved_contexts as context (3 of 4 rows)"
    assert passed == "Passed:     2 of 4 rows (0.50), 1 of them with no claim to check, 2 did not pass"
    assert issues == "Issues:     none in 2 rows judged whole"
    assert (score, usage.split()[1], result.exit_code) == ("Mean score: 0.50", str(model.requests), 0)


def test_summary_includes_earlier_runs_and_excludes_incomplete_rows(model):
    def read_summary():
        return json.loads(CliRunner().invoke(main, [*build_arguments(model), "--json"]).stdout)

    write_rag_log()
    model.faults = {"Peru?": Fault("status", 400)}
    assert read_summary().items() >= {"passed": 1, "errors": 1, "share_passed": 0.25, "mean_score": 0.25}.items()
    model.faults = {}
    resumed = read_summary()
    assert resumed.items() >= {"passed": 2, "errors": 0, "share_passed": 0.5, "mean_score": 0.5}.items()
    assert resumed["usage"]["calls"] == sum(record["result"]["usage"]["calls"] for record in read_records())
    assert read_summary() == resumed


def test_output_of_the_first_release_resumes_with_the_same_column_mapping(model):
    shutil.copy(SAMPLES / "written-by-0.1.0.csv", "in.csv")
    shutil.copy(SAMPLES / "written-by-0.1.0.jsonl", "out.jsonl")
    *finished, failed = read_records()
    result = invoke_batch(model)
    *unchanged, retried = read_records()
    assert (result.exit_code, unchanged, retried["input"]) == (0, finished, failed["input"])
    assert (retried["result"]["draft"], retried["result"]["answer"]) == (DRAFT, VERIFIED)
    assert "4 of 4 rows done (3 earlier)" in result.stderr and "Passed:     2 of 4 rows" in result.stderr


def test_answer_column_next_to_query_is_ignored_unless_overridden(model):
    Path("in.csv").write_text("query,answer\nCapitals?,Hello!\n")
    assert (
        "answer is only carried through. To read it as the draft, pass --column draft=answer"
        in invoke_batch(model).stderr
    )
    assert read_records()[0]["result"]["draft"] == DRAFT
    Path("out.jsonl").unlink()
    CliRunner().invoke(main, [*build_arguments(model), "--column", "draft=answer"])
    assert read_records()[0]["result"]["draft"] == "Hello!"


@pytest.mark.parametrize(("option", "cause"), [("context=chunks", "no column named chunks"), ("team", "FIELD=NAME")])
def test_invalid_column_option_makes_no_model_call(model, option, cause):
    result = CliRunner().invoke(main, [*build_arguments(model), "--column", option])
    assert (result.exit_code, model.requests) == (2, 0) and cause in result.stderr


def test_overflowing_float_is_stored_as_text(model):
    row = '{"draft": "Hello!", "id": 1e999, "sizes": [-2E+400, 1.5]}'
    assert [invoke_batch(model, "-", input=row).exit_code for _ in range(2)] == [0, 0]
    assert [(record["id"], record["input"]["sizes"]) for record in read_records()] == [("1e999", ["-2E+400", 1.5])]


@pytest.mark.parametrize("depth", [501, 950, 5000, 200_000])
def test_row_exceeding_the_nesting_limit_is_stored_as_an_error(model, depth):
    rows = [f'{{"draft": "Hello!", "x": {"[" * (levels - 1)}{"]" * (levels - 1)}}}' for levels in (500, depth)]
    assert [invoke_batch(model, "-", input="\n".join(rows)).exit_code for _ in range(2)] == [3, 3]
    assert [(record["input"], record["error"]) for record in read_records()] == [
        (json.loads(rows[0]), None),
        ({"unread": rows[1]}, "line 2: it is nested past the limit of 500 levels"),
    ]


def test_output_exceeding_the_recursion_limit_is_not_modified(model):
    depth = 200_000  # the depth at which `json` raises `RecursionError` depends on the Python version
    line = '{"format": "cove-batch", "input": ' + "[" * depth + "]" * depth + "}"
    Path("out.jsonl").write_text(line)
    result = invoke_batch(model)
    assert (result.exit_code, Path("out.jsonl").read_text()) == (2, line)
    assert "Line 1: it is nested too deeply" in result.stderr
