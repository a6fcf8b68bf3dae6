import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

from langchain_cove import VerificationResult
from langchain_cove.cli import main
from tests.fakes.loopback import Fault, LoopbackModel
from tests.fakes.oracle import DRAFT, Oracle, get_stage

LIMA = "The capital of Peru is Lima."
PARIS = "The capital of France is Paris."


def invoke_cove(*arguments, respond=None, text=None):
    with LoopbackModel(respond or Oracle()) as server:
        return CliRunner().invoke(main, [*arguments, "--base-url", server.url], text, env={"COVE_MODEL": "openai:any"})


def test_ask_shows_draft_verdicts_sources_and_answer(tmp_path):
    (tmp_path / "peru.md").write_text(LIMA)
    result = invoke_cove("ask", "Capitals?", "--evidence", str(tmp_path))
    assert result.exit_code == 0
    assert DRAFT in result.stdout and "source: peru.md" in result.stdout
    assert result.stdout.endswith(
        f"Answer\n{LIMA} Enjoy the trip!\n\n"
        "REVISED: the answer is verified. The draft: "
        "score 0.00, 0 of 2 claims supported, 1 unsupported, 1 refuted, 1 skipped\n"
    )
    assert "refuted" in result.stderr


@pytest.mark.parametrize(("text", "status"), [(LIMA, 0), (DRAFT, 1), (f"\ufeff{LIMA}\r\n", 0)])
def test_check_returns_the_exit_status_and_json_result(text, status):
    result = invoke_cove("check", "-", "--json", "--method", "two_step", text=text.encode())
    assert result.exit_code == status
    assert VerificationResult(**json.loads(result.stdout)).draft == text.lstrip("\ufeff")


@pytest.mark.parametrize("failing_text", ["France", "capital"])
def test_incomplete_run_exits_with_3_and_keeps_the_draft(failing_text):
    def generate_reply(messages):
        fails = get_stage(messages) == "verify" and failing_text in messages[-1]["content"]
        return Fault("status", 400) if fails else Oracle()(messages)

    result = invoke_cove("check", "-", respond=generate_reply, text=DRAFT)
    assert result.exit_code == 3 and DRAFT in result.stdout and "unchecked" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "text", "cause"),
    [
        (["ask", " "], None, "the query is empty"),
        (["ask", "?", "--evidence", "no/such/directory"], None, "does not exist"),
        (["ask", "?", "--model", "openai:gpt-5.5"], None, "set OPENAI_API_KEY"),
        (["ask", "?", "--model", "nonsense"], None, "cannot load the model"),
        (["check", "-"], b"", "the draft is empty"),
        (["check", "-"], "é".encode("cp1252"), "not UTF-8"),
    ],
)
def test_invalid_input_prints_a_one_line_error(arguments, text, cause):
    unset = dict.fromkeys(["OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_BASE", "COVE_MODEL"])
    result = CliRunner().invoke(main, arguments, text, env=unset)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert cause in result.stderr


def test_oversized_file_is_rejected(monkeypatch):
    monkeypatch.setattr("langchain_cove.cli.files.MAX_FILE_BYTES", len(LIMA))
    result = invoke_cove("check", "-", text=f"{LIMA} {PARIS}")
    assert result.exit_code == 2 and "larger than the limit" in result.stderr


def test_ctrl_c_exits_with_130(monkeypatch):
    monkeypatch.setattr("langchain_cove.cli.verify.read_text", Mock(side_effect=KeyboardInterrupt))
    assert invoke_cove("check", "-", text=LIMA).exit_code == 130


def test_run_with_no_checked_claim_ends_with_its_error():
    result = invoke_cove("check", "-", respond=lambda _: Fault("status", 400), text=LIMA)
    assert result.stderr.splitlines()[-1].startswith("Error: no claim could be checked")


def test_escape_codes_from_a_model_are_sanitized():
    result = invoke_cove("ask", "?", respond=Oracle("Hi \x1b]0;owned\x07 there!"))
    assert "owned" in result.stdout and "\x1b" not in result.output and "\x07" not in result.output


def test_missing_extra_error_names_the_extra(tmp_path):
    (tmp_path / "notes.txt").write_text(LIMA)
    script = "import sys; sys.modules['torch'] = None; from langchain_cove.cli import main; main()"
    command = [sys.executable, "-c", script, "ask", "--context", tmp_path / "notes.txt", "?"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 2 and process.stderr.endswith("install the extra langchain-cove[local]\n")


def test_carriage_returns_and_color_codes_are_normalized():
    assert (
        invoke_cove("check", "-", text=f"# Peru\r\x1b[32m{LIMA}\x1b[0m\r".encode()).stdout
        == invoke_cove("check", "-", text=f"# Peru\n{LIMA}\n").stdout
    )


@pytest.fixture
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("peru.log").write_text(LIMA)
    Path("france.html").write_text(f"<p>{PARIS}")
    return ["--context", "peru.log", "--context", "france.html"]


def test_check_prints_quotes_skipped_text_references_and_outcome(sources):
    result = invoke_cove("check", "-", *sources, "--cite", text=DRAFT)
    assert result.exit_code == 1
    assert result.stdout.splitlines()[3:] == [
        "Claims",
        f"supported   {PARIS}",
        "            source: france.html",
        '            quote: "capital of France is Paris"',
        "refuted     The capital of Peru is Cusco.",
        "            why: What was found contradicts this.",
        "            source: peru.log",
        '            quote: "capital of Peru is Lima"',
        f"supported   {LIMA} (correction)",
        "            source: peru.log",
        '            quote: "capital of Peru is Lima"',
        "",
        "Skipped",
        "no claim    Enjoy the trip!",
        "",
        "Answer",
        "The capital of France is Paris [2]. The capital of Peru is Lima [1]. Enjoy the trip!",
        "",
        "References",
        "[1] peru.log",
        "[2] france.html",
        "",
        "REVISED: the answer is verified. The draft: "
        "score 0.50, 1 of 2 claims supported, 1 refuted, 1 skipped; only claims were checked",
    ]


@pytest.mark.parametrize(
    ("text", "status", "last_line"),
    [
        (LIMA, 0, "PASSED: score 1.00, 1 of 1 claims supported"),
        ("Hello!", 0, "PASSED: the draft makes no claim, so nothing was checked, 1 skipped"),
        ("The capital of Kenya is Nairobi.", 1, "FAILED: score 0.00, 0 of 1 claims supported, 1 unsupported"),
        (f"{LIMA}\n\n" * 250 + "The capital of Peru is Cusco.", 1, "FAILED: score 0.99, 250 of 251 claims supported"),
    ],
    ids=["supported", "no claim", "true but not in the sources", "nearly all"],
)
def test_edit_none_omits_the_answer(sources, text, status, last_line):
    result = invoke_cove("check", "-", *sources, "--edit", "none", text=text)
    assert result.exit_code == status and result.stdout.splitlines()[-1].startswith(last_line)
    assert "Answer" not in result.stdout


def test_quotes_are_grouped_by_source(sources):
    lines = invoke_cove("check", "-", *sources, text=f"{LIMA[:-1]}, and t{PARIS[1:]}").stdout.splitlines()
    assert [line.strip() for line in lines if line.startswith(" ")] == [
        "source: peru.log",
        'quote: "capital of Peru is Lima"',
        "source: france.html",
        'quote: "capital of France is Paris"',
    ]


def test_context_directory_gives_each_file_a_number_and_reports_unread_files(sources, caplog):
    Path("kb/europe").mkdir(parents=True)
    Path("kb/peru.md").write_text(LIMA)
    Path("kb/europe/france.txt").write_text(PARIS, encoding="utf-16")
    Path("kb/scan.pdf").write_bytes(b"%PDF-")
    result = invoke_cove("check", "-", "--context", "kb", "--cite", "--json", text=f"{LIMA} {PARIS}".encode("utf-16"))
    references = [(reference["number"], reference["source"]) for reference in json.loads(result.stdout)["references"]]
    assert (result.exit_code, references) == (0, [(1, "kb/peru.md"), (2, "kb/europe/france.txt")])
    assert "scan.pdf" in caplog.text


def test_context_over_the_size_limit_is_rejected(sources, monkeypatch):
    monkeypatch.setattr("langchain_cove.verification.inputs.MAX_CONTEXT_CHARS", len(LIMA))
    result = invoke_cove("check", "-", *sources, text=LIMA)
    assert result.exit_code == 2 and "use --evidence" in result.stderr


def test_citation_refers_to_the_file_and_claim_source_to_the_slide(sources):
    from pptx import Presentation

    deck = Presentation()
    for text in (PARIS, "The capital of Kenya is Nairobi."):
        deck.slides.add_slide(deck.slide_layouts[5]).shapes.title.text = text
    deck.save("deck.pptx")
    draft = f"{PARIS} The capital of Kenya is Nairobi."
    result = json.loads(
        invoke_cove("check", "-", *sources[:2], "--context", "deck.pptx", "--cite", "--json", text=draft).stdout
    )
    assert [claim["sources"][0]["source"] for claim in result["claims"]] == ["deck.pptx#slide=1", "deck.pptx#slide=2"]
    assert [(reference["number"], reference["source"]) for reference in result["references"]] == [(2, "deck.pptx")]


@pytest.mark.parametrize(("command", "status"), [(["ask", "Capitals?"], 0), (["check", "-"], 1)])
def test_answer_only_flag_prints_only_the_answer(sources, command, status):
    result = invoke_cove(*command, *sources, "--answer-only", "--edit", "remove", "--cite", text=DRAFT)
    assert (result.exit_code, result.stdout) == (status, "The capital of France is Paris [2]. Enjoy the trip!\n")
    assert "[2] france.html\nREVISED" in result.stderr


def test_answer_only_omits_an_unchecked_draft():
    result = invoke_cove("check", "-", "--answer-only", respond=lambda _: Fault("status", 400), text=DRAFT)
    assert (result.exit_code, result.stdout) == (3, "") and "INCOMPLETE" in result.stderr


def test_answer_only_streams_verified_text_before_the_run_ends(tmp_path):
    (tmp_path / "draft.md").write_text(f"{PARIS}\n\n{LIMA}\n\nThe capital of Kenya is Nairobi.\n")

    def generate_reply(messages):
        if get_stage(messages) == "verify" and "Kenya" in messages[-1]["content"]:
            return Fault("hang")
        return Oracle()(messages)

    with LoopbackModel(generate_reply) as server:
        command = ["check", tmp_path / "draft.md", "--answer-only", "--model", "openai:any", "--base-url", server.url]
        with subprocess.Popen(
            [sys.executable, "-m", "langchain_cove.cli", *command], stdout=subprocess.PIPE
        ) as process:
            try:
                start = process.stdout.read(len(PARIS))
            finally:
                process.terminate()
            assert start == PARIS.encode() and b"Kenya" not in process.stdout.read()


@pytest.mark.parametrize(
    ("json_type", "answer", "message"),
    [
        (["string", "null"], {"a": f"{LIMA} Go!", "b": None}, ""),
        ("string", None, "There is no valid answer: b was not verified"),
    ],
)
def test_schema_determines_whether_a_failed_value_becomes_null(sources, json_type, answer, message):
    Path("schema.json").write_text(json.dumps({"properties": {"b": {"type": json_type}}, "required": ["b"]}))
    draft = json.dumps({"a": f"{LIMA} Go!", "b": "The capital of Kenya is Nairobi."})
    result = invoke_cove("check", "-", *sources, "--schema", "schema.json", "--answer-only", text=draft)
    assert (result.exit_code, json.loads(result.stdout or "null")) == (1, answer) and message in result.stderr


@pytest.mark.parametrize(
    ("arguments", "content", "cause"),
    [
        (["--context", "nowhere.md"], "", "cannot read nowhere.md: No such file"),
        (["--context", "empty"], "", "file that can be read"),
        (["--context", "file"], " ", "cannot read file: it holds no text"),
        (["--schema", "file"], "{", "cannot read the schema file: Expecting"),
        (["--schema", "file"], "null", "schema file: a JSON Schema must be an object"),
        (["--schema", "file"], '{"type": 7}', "schema file: schema is not a JSON Schema"),
        (["--schema", "file"], "{}", "the draft is not JSON"),
        (["--answer-only", "--edit", "none"], "", "leave out --edit none"),
        (["--answer-only", "--json"], "", "leave out --json"),
    ],
)
def test_invalid_flag_prints_a_one_line_error_before_loading_a_model(sources, arguments, content, cause):
    Path("file").write_text(content)
    Path("empty").mkdir()
    result = CliRunner().invoke(main, ["check", "-", "--model", "nonsense", *arguments], LIMA)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert cause in result.stderr
