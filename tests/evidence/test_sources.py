import pickle
from datetime import UTC, date, datetime
from pathlib import Path

import pytest
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from langchain_cove.evidence.messages import extract_sources, get_tool_result_subjects, has_unread_attachment
from langchain_cove.evidence.passages import split_sources
from langchain_cove.evidence.quotes import find_quotes
from langchain_cove.evidence.sources import Source, read_sources
from langchain_cove.runtime.errors import CallError
from langchain_cove.testing import FunctionChatModel


def build_tool_message(content, artifact=None):
    return ToolMessage(content, artifact=artifact, tool_call_id="1")


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ({"name": "Basic", "price": 5}, [("name: Basic\nprice: 5", "tool")]),
        ({"url": "a.org", "id": 7}, [("url: a.org\nid: 7", "a.org")]),
        ({"title": "Basic", "content": "A plan.", "price": 0, "score": 0.9}, [("Basic\nA plan.\nprice: 0", "tool")]),
        ({"url": "a.org", "content": "A plan.", "summary": "By a model."}, [("A plan.", "a.org")]),
        ({"url": "a.org", "text": None, "snippet": "", "content": "A plan."}, [("A plan.", "a.org")]),
        ({"url": "a.org", "title": "Basic", "content": None}, []),
        (Document("# Basic\nA plan.", metadata={"title": "Basic", "page": 2}), [("# Basic\nA plan.", "tool")]),
        (build_tool_message("Found one.", [Document("A plan.", metadata={"source": "a.md"})]), [("A plan.", "a.md")]),
        (build_tool_message("Nothing was found.", []), []),
        (build_tool_message("Basic costs 5.", [("Basic", 5)]), [("Basic costs 5.", "tool")]),
    ],
)
def test_search_output_is_converted_to_sources(output, expected):
    assert [(source.text, source.source) for source in read_sources(output, "tool")] == expected


def test_record_with_an_error_is_a_failed_search():
    with pytest.raises(CallError, match="the search failed: no quota"):
        read_sources(build_tool_message('{"error": "no quota"}'), "tool")


def test_search_result_block_accepts_plain_strings():
    block = {"type": "search_result", "source": "a.org", "content": ["One.", {"type": "text", "text": "Two."}]}
    assert [source.text for source in extract_sources(HumanMessage([block]))] == ["One.\n\nTwo."]


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        *(
            ({key: "2023-05-01"}, "2023-05-01")
            for key in [
                "date",
                "Date",
                "published",
                "published_date",
                "datePublished",
                "publishedAt",
                "pubDate",
                "last_modified",
                "lastmod",
                "Last-Modified",
                "updated",
                "updated_at",
                "lastUpdated",
                "moddate",
                "creationdate",
                "article:published_time",
                "dc.date",
            ]
        ),
        ({"date": date(2023, 5, 1)}, "2023-05-01"),
        ({"date": datetime(2023, 5, 1)}, "2023-05-01"),
        ({"updated": datetime(2023, 5, 1, 9, 30, tzinfo=UTC)}, "2023-05-01T09:30:00+00:00"),
        ({"created": "2019", "published": "2020", "updated": " May\n2027"}, "May 2027"),
        ({"updated": None, "modified": "", "published": "2020"}, "2020"),
        ({"published": True, "updated": "yes", "birth_date": "1969", "time": "9:30", "2": "3", 4: "5"}, None),
    ],
)
def test_date_is_read_from_metadata(metadata, expected):
    outputs = [Document("A plan.", metadata=metadata), {"url": "a.org", "content": "A plan.", **metadata}]
    assert [read_sources(output, "tool")[0].date for output in outputs] == [expected, expected]


def test_date_is_kept_in_passages_and_quoted_sources():
    sources = read_sources(Document("A plan is here. " * 200, metadata={"date": "2023"}), "context")
    passages = list(split_sources(sources))
    assert len(passages) > 1 and {source.date for source in passages + find_quotes(["A plan"], sources)[0]} == {"2023"}


def test_quotes_of_an_earlier_run_are_not_read():
    source = Source(text="A plan.", source="a", quotes=["plan"], quote_spans=[(2, 6)], date="2023")
    assert read_sources(source, "context") == [Source(text="A plan.", source="a", date="2023")]


def test_source_saved_by_previous_release_has_no_spans_or_date():
    (path,) = Path(__file__).parent.parent.rglob("result-0.1.0.pickle")
    source = pickle.loads(path.read_bytes()).claims[0].sources[0]
    assert (source.quote_spans, source.date) == ([], None)


def test_summary_from_summarization_middleware_is_not_a_source():
    model = FunctionChatModel(lambda _: "The refund was sent. It went to Oslo.")
    middleware = SummarizationMiddleware(model, trigger=("messages", 3), keep=("messages", 1))
    history = [HumanMessage("Refund me.", id="1"), AIMessage("Done.", id="2"), HumanMessage("Sure?", id="3")]
    summary = middleware.before_model({"messages": history}, None)["messages"][1]
    assert extract_sources(HumanMessage(summary.content)) and not extract_sources(summary)
    call = AIMessage("", tool_calls=[{"id": "1", "name": "weather", "args": {"city": "Oslo"}}])
    assert get_tool_result_subjects([summary, call, build_tool_message("Snow.")]) == {}


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (IMAGE, True),
        ({"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}, True),
        ({"type": "input_audio", "input_audio": {"data": "AA==", "format": "wav"}}, True),
        ({"type": "file", "base64": "AA==", "mime_type": "application/pdf"}, True),
        ({"type": "file", "file": {"file_id": "file-1"}}, True),
        ({"type": "text-plain", "file_id": "file-1", "mime_type": "text/plain"}, True),
        ({"type": "media", "mime_type": "video/mp4", "data": "AA=="}, True),
        ({"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AA=="}}, True),
        ({"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": "A"}, IMAGE]}}, True),
        ({"type": "non_standard", "value": {"document": {"format": "pdf", "source": {"bytes": b"0"}}}}, True),
        ({"type": "tool_result", "tool_use_id": "1", "content": [IMAGE]}, True),
        ({"type": "text-plain", "text": "A plan.", "mime_type": "text/plain"}, False),
        ({"type": "file", "source_type": "text", "text": "A plan."}, False),
        ({"type": "document", "source": {"type": "text", "data": "A plan."}}, False),
        ({"document": {"format": "txt", "source": {"text": "A plan."}}}, False),
        ({"type": "search_result", "source": "a.org", "content": ["One."]}, False),
        ({"cachePoint": {"type": "default"}}, False),
        ("image", False),
    ],
)
def test_attachment_is_unread_unless_it_has_inline_text(block, expected):
    assert has_unread_attachment(HumanMessage([{"type": "text", "text": "See this."}, block])) == expected
