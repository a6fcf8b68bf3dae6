import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage

from langchain_cove import InputError
from langchain_cove.batch.columns import build_request
from langchain_cove.batch.rows import read_rows
from langchain_cove.verification.inputs import read_request

FULL_REQUEST = {"query": "Q", "draft": "A", "context": "C"}


@pytest.mark.parametrize(
    ("columns", "overrides", "expected"),
    [
        ({"user_input": "Q", "response": "A", "retrieved_contexts": "C", "reference": "R"}, {}, FULL_REQUEST),
        ({"Question": "Q", "ANSWER": "A", "Retrieved Contexts": "C", "documents": ""}, {}, FULL_REQUEST),
        ({"query": "Q", "draft": "A", "contexts": "C", "answer": "gold", "input": "file"}, {}, FULL_REQUEST),
        ({"query": "Q", "answer": "gold"}, {}, {"query": "Q", "draft": None}),
        ({"draft": "A", "question": "Q", "schema": "CREATE TABLE t"}, {}, {"query": None, "draft": "A"}),
        ({"query": "Q", "Answer": "A", "chunks": "C"}, {"draft": "answer", "context": "chunks"}, FULL_REQUEST),
        ({"input": "Q", "response": "A", "answer": "gold", "context": "C"}, {"draft": "response"}, FULL_REQUEST),
        ({"question": "Q", "input": "C", "answer": "A"}, {"context": "input"}, FULL_REQUEST),
        ({"query": "Q", "draft": "A", "context": "private"}, {"context": ""}, {"query": "Q", "draft": "A"}),
    ],
)
def test_aliases_are_matched_unless_the_row_has_canonical_names(columns, overrides, expected):
    assert build_request(columns, overrides) == expected


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"answer": "A", "response": "B"}, "answer and response .* choose one with --column draft=NAME"),
        ({"question": "Q", "answer": " "}, "answer is empty"),
        ({"answer": "A", "contexts": "['One', 'Tw"}, "contexts starts like a list .* truncated"),
        ({"answer": "A", "contexts": "['One' 'Two' ... 'Last']"}, "contexts starts like a list"),
    ],
)
def test_ambiguous_row_error_names_the_column(columns, cause):
    with pytest.raises(InputError, match=cause):
        build_request(columns, {})


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.text(), max_size=4))
def test_source_list_parses_from_every_serialization(texts):
    for cell in (texts, json.dumps(texts), repr(texts), str(np.array(texts, dtype=object))):
        assert build_request({"answer": "A", "contexts": cell}, {})["context"] == texts


@pytest.mark.parametrize("text", ["[1] One [2] Two", "[[Wiki]] page", "[Home](/) Hi", '{"text": "a", "price": 5}'])
def test_text_resembling_a_literal_is_one_source(text):
    assert build_request({"answer": "A", "contexts": text}, {})["context"] == text


def test_repr_of_documents_and_messages_is_parsed():
    documents = [Document("One", metadata={"source": "a.md", "score": float("nan"), "n": np.float32(1)})]
    history = [HumanMessage("Hi"), AIMessage("Hello"), ("user", "Thanks")]
    request = read_request(build_request({"answer": "A", "context": str(documents), "chat_history": str(history)}, {}))
    assert [(item.text, item.source) for item in request.context] == [("One", "a.md")]
    assert [(item.type, item.text) for item in request.chat] == [("human", "Hi"), ("ai", "Hello"), ("human", "Thanks")]


@pytest.mark.parametrize("serialize", [lambda value: value, json.dumps, repr])
@pytest.mark.parametrize("draft", [{"a": None}, [{"a": True}]])
def test_json_draft_and_schema_parse_from_every_serialization(serialize, draft):
    request = build_request({"answer": serialize(draft), "schema": serialize({"required": ["a"]})}, {})
    assert (json.loads(request["draft"]), request["schema"]) == (draft, {"required": ["a"]})


@pytest.mark.parametrize(
    "content",
    [
        "Question,Answer,status\nQ,A,draft\n",
        "Input,,\nquery,draft,team\nQ,A,x\n",
        "Input,a.txt\nquery,draft,n\nQ,A,1\n",
    ],
)
def test_title_or_data_row_is_not_detected_as_the_header(content):
    assert [row.to_request() for row in read_rows(io.StringIO(content), "a.csv")] == [{"query": "Q", "draft": "A"}]
