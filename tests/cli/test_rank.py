import json

import pytest
from click.testing import CliRunner

from langchain_cove.cli import main
from tests.fakes.loopback import Fault, LoopbackModel
from tests.ranking.voters import build_reply


def sort_items(messages):
    return build_reply(messages[-1]["content"])


def invoke_rank(content, *flags, respond=sort_items, file="-"):
    with LoopbackModel(respond) as server:
        model = ["--model", "openai:loopback", "--base-url", server.url]
        return CliRunner().invoke(main, ["rank", file, "--by", "Smallest first", *model, *flags], input=content)


def test_items_are_written_to_stdout_and_progress_to_stderr(tmp_path):
    (tmp_path / "list.txt").write_text("3 c\n1 a\n2 b\n")
    result = invoke_rank(None, file=str(tmp_path / "list.txt"))
    assert (result.exit_code, result.stdout) == (0, "1 a\n2 b\n3 c\n")
    assert "  samples: " in result.stderr
    assert "model calls; the samples' agreement is 1.00" in result.stderr


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff2 é\r\n1 a\r\n",
        "2 é\r1 a",
        "\x1b[32m2 é\x1b[0m\n1 a",
        "\n 2 é \t\n\xa0\n\n1 a\n\n",
        "```text\n2 é\n1 a\n```\n",
    ],
)
def test_input_encoding_and_whitespace_are_normalized(content):
    assert invoke_rank(content.encode()).stdout == "1 a\n2 é\n"


def test_utf16_table_is_printed_as_utf8_with_a_bom():
    result = invoke_rank("size\tname\r\n2\té\r\n1\ta\r\n".encode("utf-16"), "--column", "size")
    assert result.stdout_bytes == "size\tname\r\n1\ta\r\n2\té\r\n".encode("utf-8-sig")


def test_top_and_samples_limit_the_output_and_calls():
    result = invoke_rank("3\n1\n2\n4\n", "--top", "2", "--samples", "2")
    assert result.stdout == "1\n2\n"
    assert "2 model calls" in result.stderr


def test_json_output_contains_the_result_fields():
    fields = json.loads(invoke_rank("3\n1\n2\n", "--json").stdout)
    assert (fields["items"], fields["order"], fields["complete"]) == (["1", "2", "3"], [1, 2, 0], True)


def test_control_characters_are_sanitized():
    assert invoke_rank("2 \x1b]0;title\x07\n1\n").stdout == "1\n2 \ufffd]0;title\ufffd\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n\n", "no lines"),
        ("2 é\n1\n".encode("latin-1"), "not UTF-8"),
        ("2\n1\n".encode("utf-16-le"), "not UTF-8"),
        (b"1\n" * 10_001, "at most 10000"),
    ],
    ids=["blank", "latin-1", "utf-16", "too long"],
)
def test_invalid_file_exits_2_with_the_cause(content, cause):
    result = invoke_rank(content)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_replaced_failure_exits_0():
    replies = iter(["No."])
    result = invoke_rank("3\n1\n2\n", respond=lambda messages: next(replies, None) or sort_items(messages))
    assert (result.exit_code, result.stdout) == (0, "1\n2\n3\n")


def test_refused_line_is_named_by_its_text():
    def refuse_trigger_item(messages):
        return "No." if "poison" in messages[-1]["content"] else sort_items(messages)

    result = invoke_rank("3\n1\n0 poison\n2\n", respond=refuse_trigger_item)
    assert (result.exit_code, result.stdout) == (3, "1\n2\n3\n0 poison\n")
    assert 'the item "0 poison"' in result.stderr


def test_unreplaced_failure_prints_the_order_and_exits_3():
    replies = iter(["No."])
    result = invoke_rank(
        "3\n1\n2\n", "--samples", "3", respond=lambda messages: next(replies, None) or sort_items(messages)
    )
    assert (result.exit_code, result.stdout) == (3, "1\n2\n3\n")
    assert "Incomplete: " in result.stderr


def test_no_usable_reply_prints_no_order_and_exits_3():
    result = invoke_rank("3\n1\n2\n", respond=lambda messages: Fault("status", 401, "wrong key"))
    assert (result.exit_code, result.stdout) == (3, "")
    assert "wrong key" in result.stderr


def test_low_agreement_prints_a_warning():
    result = invoke_rank("3\n1\n2\n", respond=lambda messages: messages[-1]["content"].partition("List: ")[2])
    assert "the order is unsure" in result.stderr


TICKETS = 'id,text\n2,"Two lines,\nand ""quotes"""\n0,plain\n1,"a, b"\n'
RANKED = 'id,text\n0,plain\n1,"a, b"\n2,"Two lines,\nand ""quotes"""\n'


def rank_file(tmp_path, name, content, *flags, **options):
    (tmp_path / name).write_bytes(content.encode())
    return invoke_rank(None, *flags, file=str(tmp_path / name), **options)


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r\n").replace(",\r\n", ",\n"),
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: "Tickets,\n,\n" + text,
        lambda text: "Open tickets\n\n" + text,
    ],
    ids=["clean", "windows", "excel", "semicolons", "tabs", "title row", "title line"],
)
@pytest.mark.parametrize("flags", [[], ["--column", "ID"]])
def test_csv_output_preserves_the_input_format(tmp_path, transform, flags):
    result = rank_file(tmp_path, "tickets.csv", transform(TICKETS), *flags)
    assert (result.exit_code, result.stdout_bytes) == (0, transform(RANKED).encode())


def test_long_csv_is_ranked_by_rows(tmp_path):
    rows = [f'{number},"first line\nsecond line"\n' for number in range(150)]
    result = rank_file(tmp_path, "tickets.csv", "id,text\n" + "".join(rows[::-1]), "--top", "3")
    assert result.stdout == "id,text\n" + "".join(rows[:3])


def test_stdin_is_csv_when_detected_or_specified():
    assert invoke_rank(TICKETS).stdout == RANKED
    assert invoke_rank("2, b\n1, a\n0, c\n").stdout == "0, c\n1, a\n2, b\n"
    assert invoke_rank("n, b\n1, a\n0, c\n", "--format", "csv").stdout == "n, b\n0, c\n1, a\n"


def test_column_option_ignores_case_and_spacing():
    assert invoke_rank("id,first_name\n1,2 b\n2,1 a\n", "--column", "First name").stdout.endswith("2,1 a\n1,2 b\n")


def test_standard_input_is_json_lines_if_every_line_is_an_object():
    result = invoke_rank('{"n": 2, "note": "x"}\n\n{"n": 1}\n', "--json")
    assert json.loads(result.stdout)["items"] == [{"n": 1}, {"n": 2, "note": "x"}]


def test_single_column_csv_keeps_its_commas(tmp_path):
    assert rank_file(tmp_path, "a.csv", "text\n2 b\n1, a\n3 c\n").stdout == "text\n1, a\n2 b\n3 c\n"


def test_column_option_filters_the_prompt_but_not_the_output():
    prompts, lines = [], ['{"secret": "hush 0", "n":2}\n', '{"secret": "hush 1",  "n": 1}\n']
    result = invoke_rank(
        "".join(lines), "--column", "n", respond=lambda messages: prompts.append(messages) or sort_items(messages)
    )
    assert result.stdout == "".join(lines[::-1])
    assert prompts and "hush" not in str(prompts)
    assert json.loads(invoke_rank("".join(lines), "--column", "n", "--json").stdout)["items"][0] == json.loads(lines[1])


@pytest.mark.parametrize(
    ("name", "content", "flags", "cause"),
    [
        ("a.csv", "id,text\n", [], "no rows"),
        ("a.csv", "id,text\n1,a\n2,b,c\n", [], "line 3: it has 3 cells"),
        ("a.csv", "Tickets\nid,text\n1,a\n", [], "could be a title or the header"),
        ("a.csv", TICKETS, ["--column", "body"], "column named body"),
        ("a.jsonl", '{"n": 1}\n{"n": 2\n', [], "line 2: it is not JSON"),
        ("a.jsonl", '{"n": 1}\n', ["--column", "body"], "no column named body: it has n"),
        ("a.csv", TICKETS, ["--format", "lines", "--column", "id"], "--column needs CSV or JSON Lines"),
        ("a.json", '[\n{"n": 1}\n]', [], "one object on each line"),
    ],
)
def test_malformed_table_exits_2_with_the_cause(tmp_path, name, content, flags, cause):
    result = rank_file(tmp_path, name, content, *flags)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_ties_are_reported():
    assert "Tied places: 2 to 3" in invoke_rank("2\n1\n2\n").stderr
    assert "Tied" not in invoke_rank("2\n1\n2\n", "--top", "1").stderr


@pytest.mark.parametrize(
    ("table", "flags"),
    [
        ("```csv\nname,size\nb,2\na,1\n```\n", ["--column", "size"]),
        ("Here:\r\n\r\n``` csv\r\nname,size\r\nb,2\r\n```\r\nAnything else?", ["--column", "size"]),
        ("~~~\nsize\n2\n1\n~~~\n", ["--format", "csv"]),
    ],
)
def test_table_inside_a_code_fence_is_rejected(table, flags):
    result = invoke_rank(table, *flags)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "opens a Markdown code fence" in result.stderr


def test_code_fence_in_a_cell_is_preserved():
    result = invoke_rank('size,code\n2,"a\n```\nb\n```"\n1,c\n', "--column", "size")
    assert result.stdout == 'size,code\n1,c\n2,"a\n```\nb\n```"\n'
