import io

import pytest

from langchain_cove import InputError
from langchain_cove.batch.rows import Row, read_rows

ROWS = [Row("a", {"id": "a", "query": "Who, or what?", "team": "x"}), Row(2, {"id": "", "query": "Où?", "team": ""})]


def parse_rows(content, name="rows.csv"):
    content = content.encode() if isinstance(content, str) else content
    return list(read_rows(io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig"), name))


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ('id,query,team\na,"Who, or what?",x\n,Où?,\n', "rows.csv"),
        ('\ufeffid,query,team\r\na,"Who, or what?",x\r\n,Où?,', "rows.csv"),
        ("sep=;\nID;Query ;team\na;Who, or what?;x\n;Où?\n", "rows.csv"),
        ("id\tquery\tteam\na\tWho, or what?\tx\n\tOù?\t\n", "<stdin>"),
        ('Questions,,,\n\n,id,query,team\n,a, "Who, or what?", x\n,,,\n\n,id,query,team\n,,Où?,,\n', "rows.csv"),
        ('{team} questions\nid,query,team\na,"Who, or what?",x\n,Où?,\n', "rows.csv"),
        ('\n{"id":"a","query":"Who, or what?","team":"x"}\n\n{"ID":"","Query":"Où?","team":""}', "<stdin>"),
    ],
    ids=["clean", "windows", "semicolons", "tabs", "sheet", "title like json", "json"],
)
def test_csv_dialects_and_json_lines_give_the_same_rows(content, name):
    assert parse_rows(content, name) == ROWS


def test_single_column_keeps_its_commas_and_line_breaks():
    rows = parse_rows('draft\nOne, two; three\n"Say ""hi""\r\nthen go"\n')
    assert [row.columns["draft"] for row in rows] == ["One, two; three", 'Say "hi"\nthen go']


@pytest.mark.parametrize("line", ['{"query": "Hi", "draft": " "}', '{"query": "Hi", "draft": NaN}', '{"query": "Hi"}'])
def test_blank_draft_is_none(line):
    assert parse_rows(line, "rows.jsonl")[0].to_request() == {"query": "Hi", "draft": None}


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("rows.csv", "1,Who, or what?", "line 2: it has 3 cells for 2 columns"),
        ("rows.csv", '1,"Who" is it?', "line 2: a quote is out of place"),
        ("rows.jsonl", '{"query": "Hi"', "line 2: it is not JSON"),
        ("rows.jsonl", "[1]", "line 2: it must be a JSON object"),
        ("rows.jsonl", '{"query": "a", "Query": "b"}', "line 2: the column 'query' is duplicated"),
    ],
)
def test_invalid_row_keeps_its_text_and_the_next_row_is_parsed(name, line, cause):
    first, last = ("id,query", "2,Hi") if name == "rows.csv" else ("", '{"query": "Hi"}')
    invalid_row, valid_row = parse_rows(f"{first}\n{line}\n{last}\n", name)
    assert (invalid_row.columns["unread"].replace(" ", ""), valid_row.columns["query"]) == (line.replace(" ", ""), "Hi")
    with pytest.raises(InputError, match=cause):
        invalid_row.to_request()


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "rows.csv", "empty"),
        ("text\nHi\n", "rows.csv", "no header with a column named query or question"),
        ("query,a,a\nHi,1,2\n", "rows.csv", "'a' is duplicated"),
        ('id,query\n1,"Hi\n2,Ho\n', "rows.csv", "quote that opens on line 2"),
        ("query\nOù?\n".encode("cp1252"), "rows.csv", "not UTF-8"),
        ('[\n{"query": "Hi"}\n]', "rows.json", "one object on each line"),
    ],
)
def test_malformed_file_is_rejected_with_the_cause(content, name, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        parse_rows(content, name)


def test_oversized_line_is_rejected(monkeypatch):
    monkeypatch.setattr("langchain_cove.batch.rows.MAX_LINE_CHARS", 10)
    with pytest.raises(InputError, match="line 2 exceeds the limit of 10 characters"):
        parse_rows("query\nWho was the first?\n")
