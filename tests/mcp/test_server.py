import asyncio
import json
import socket
from unittest.mock import Mock

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.config import var_child_runnable_config
from mcp import McpError, types
from mcp.shared.memory import create_connected_server_and_client_session as connect_client

from langchain_cove import ChainOfVerification, CitedPages, InputError, PermutationSelfConsistency, SetupError
from langchain_cove.bm25 import BM25Index
from langchain_cove.mcp import create_server
from langchain_cove.mcp.arguments import MAX_LIST_CHARS, MAX_LIST_LENGTH, MAX_TEXT_CHARS
from langchain_cove.mcp.paths import shorten_paths
from langchain_cove.mcp.reports import MAX_ENTRIES, build_answer_report, build_rank_report
from langchain_cove.ranking.result import Ranking
from langchain_cove.testing import FunctionChatModel
from langchain_cove.verification.result import AnswerIssue, Claim, VerificationResult
from tests.entry_points import VERIFIED, SortingOracle
from tests.fakes.oracle import DRAFT

FRANCE, PERU = "The capital of France is Paris.", "The capital of Peru is Lima."
KENYA = "The capital of Kenya is Nairobi."
PERU_DOCUMENT = Document(PERU, metadata={"source": "/srv/private/atlas/peru.md"})
DOCUMENT_OPTIONS = {"context": [PERU_DOCUMENT], "evidence": RunnableLambda(lambda query: [PERU_DOCUMENT])}
parametrize_documents = pytest.mark.parametrize("options", [{name: value} for name, value in DOCUMENT_OPTIONS.items()])


def build_server(llm=None, **options):
    return create_server(ChainOfVerification(llm or SortingOracle().build_model(), **options))


async def call_tool(server, name, **arguments):
    """Return the tool's report, which the client validates against the output schema, or its error message."""
    async with connect_client(server) as client:
        result = await client.call_tool(name, arguments)
    (content,) = result.content
    assert result.structuredContent == (None if result.isError else json.loads(content.text))
    return content.text if result.isError else result.structuredContent


async def list_tools(server):
    async with connect_client(server) as client:
        return {tool.name: tool for tool in (await client.list_tools()).tools}


async def test_without_documents_sources_are_required_and_ask_is_not_offered():
    tools = await list_tools(server := build_server())
    assert list(tools) == ["verify_text", "rank_items"]
    assert tools["verify_text"].inputSchema["required"] == ["text", "sources"]
    async with connect_client(server) as client:
        with pytest.raises(McpError, match="verify_text, rank_items") as raised:
            await client.call_tool("ask_documents", {"question": "Capital of Peru?"})
    assert raised.value.error.code == types.INVALID_PARAMS


async def test_null_is_an_absent_optional_argument():
    arguments = {"text": PERU, "sources": None, "question": None, "include_documents": None}
    assert (await call_tool(build_server(context=PERU), "verify_text", **arguments))["status"] == "passed"


@parametrize_documents
async def test_tools_have_closed_described_schemas_without_references(options):
    tools = await list_tools(build_server(**options))
    assert list(tools) == ["verify_text", "ask_documents", "rank_items"]
    assert tools["ask_documents"].annotations.openWorldHint == ("evidence" in options)
    for tool in tools.values():
        assert tool.annotations.readOnlyHint and tool.inputSchema["additionalProperties"] is False
        assert all(field["description"] for field in tool.inputSchema["properties"].values())
        assert "status" in tool.outputSchema["required"] and "$ref" not in tool.model_dump_json()


async def test_a_failed_text_lists_failures_first_with_quotes_and_a_correction():
    report = await call_tool(
        build_server(), "verify_text", text=DRAFT, sources=[FRANCE, {"text": PERU, "name": "atlas"}]
    )
    assert (report["status"], report["corrected_text"], report["skipped"]) == ("failed", VERIFIED, ["Enjoy the trip!"])
    assert [(claim["verdict"], claim["quotes"][0]["source"]) for claim in report["claims"]] == [
        ("refuted", "atlas"),
        ("supported", "source 1"),
    ]


@pytest.mark.parametrize(("text", "expected"), [(PERU, "passed"), (FRANCE, "failed"), ("Enjoy the trip!", "no_claims")])
async def test_only_a_supported_claim_passes(text, expected):
    report = await call_tool(build_server(), "verify_text", text=text, sources=[PERU])
    assert report["status"] == expected and "corrected_text" not in report


async def test_an_omission_fails_a_text_whose_claims_are_supported():
    reply = {"1": {"supported": [PERU]}, "issues": [{"omission": [FRANCE], "why": "France is missing."}]}
    server = build_server(FunctionChatModel(lambda messages: json.dumps(reply)), edit="none")
    report = await call_tool(server, "verify_text", text=PERU, sources=[PERU, FRANCE], question="Both capitals?")
    assert report["status"] == "failed"
    assert [(issue["kind"], issue["quotes"][0]["source"]) for issue in report["issues"]] == [("omission", "source 2")]


async def test_a_revision_with_an_unrepaired_issue_is_not_reported_as_usable():
    oracle = SortingOracle(draft := f"{PERU} {FRANCE} The capital of Mu is Ys.")
    issue = {"omission": [KENYA], "why": "Kenya is missing."}
    oracle.reply_to_quoted = lambda text: (
        SortingOracle().reply_to_quoted(text) | {"issues": [] if "<was>" in text else [issue]}
    )
    server = build_server(oracle.build_model(), context=[PERU, FRANCE, KENYA], edit="remove")
    report = await call_tool(server, "ask_documents", question="All capitals?")
    assert (report["status"], report["answer"]) == ("unconfirmed", f"{PERU} {FRANCE}")
    report = await call_tool(server, "verify_text", text=draft, question="All capitals?")
    assert report["corrected_text"] and "can replace" not in report["summary"]


async def test_a_long_report_is_capped_and_keeps_the_failure():
    text = "\n\n".join([PERU] * (MAX_ENTRIES + 5) + ["The capital of Peru is Cusco."])
    report = await call_tool(build_server(), "verify_text", text=text, sources=[PERU])
    assert len(report["claims"]) == MAX_ENTRIES and report["claims"][0]["verdict"] == "refuted"
    assert f"{MAX_ENTRIES + 5} supported" in report["summary"]


@parametrize_documents
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, [PERU]),
        ({"sources": [FRANCE]}, [FRANCE]),
        ({"sources": [FRANCE], "include_documents": True}, [FRANCE, PERU]),
    ],
)
async def test_sources_replace_the_documents_unless_both_are_requested(options, arguments, expected):
    report = await call_tool(build_server(**options), "verify_text", text=f"{FRANCE} {PERU}", **arguments)
    assert [claim["text"] for claim in report["claims"] if claim["verdict"] == "supported"] == expected


async def test_included_documents_are_indexed_once(monkeypatch):
    monkeypatch.setattr("langchain_cove.evidence.passages.BM25Index", build_index := Mock(wraps=BM25Index))
    context = [PERU, *(f"Note {index} is filed. " * 20 for index in range(100))]
    server = build_server(SortingOracle().build_model(profile={"max_input_tokens": 8000}), context=context)
    for _ in range(2):
        report = await call_tool(
            server, "verify_text", text=f"{FRANCE} {PERU}", sources=[FRANCE], include_documents=True
        )
        assert report["status"] == "passed"
    assert sorted(len(call.args[0]) for call in build_index.call_args_list) == [1, 1, len(context)]


@pytest.mark.parametrize("note_count", [0, 100], ids=["whole", "indexed"])
async def test_included_documents_are_numbered_after_the_sources(note_count):
    context = [PERU, *(f"Note {index} is filed. " * 20 for index in range(note_count))]
    llm = SortingOracle().build_model(profile={"max_input_tokens": 8000})
    await call_tool(
        build_server(llm, context=context), "verify_text", text=PERU, sources=[FRANCE], include_documents=True
    )
    prompt = llm.calls[0][-1].text
    assert f'<source n=1 from="source 1">\n{FRANCE}' in prompt and f'<source n=2 from="context">\n{PERU}' in prompt


@parametrize_documents
async def test_an_answer_has_quotes_but_no_draft_and_no_absolute_path(options):
    cove = ChainOfVerification(llm := SortingOracle().build_model(), **options)
    report = await call_tool(create_server(cove), "ask_documents", question="Capitals?")
    assert (report["status"], report["quotes"][0]["source"]) == ("verified", "peru.md")
    assert PERU in report["answer"] and "Cusco" not in str(report) and "private" not in str(report)
    assert ("private" in str(llm.calls)) == ("evidence" in options)
    assert cove.invoke({"draft": PERU}).claims[0].sources[0].source == PERU_DOCUMENT.metadata["source"]


SUPPORTED_CLAIM = Claim(text="Io is hot.", span=(0, 10), verdict="supported")
PARTIAL_CLAIM = SUPPORTED_CLAIM.model_copy(update={"verdict": "partial"})
CONFLICT = AnswerIssue(kind="conflict", description="B")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "verified"),
        ({"claims": [], "draft": "", "answer": ""}, "no_claims"),
        ({"complete": False}, "incomplete"),
        ({"answer_status": "withheld"}, "withheld"),
        ({"issues": [CONFLICT]}, "unconfirmed"),
        ({"answer_status": "revised", "issues": [CONFLICT]}, "unconfirmed"),
        ({"answer_status": "revised", "issues": [CONFLICT.model_copy(update={"is_repaired": True})]}, "verified"),
        ({"answer_status": "revised", "claims": [PARTIAL_CLAIM]}, "unconfirmed"),
    ],
)
def test_an_answer_with_unconfirmed_text_is_not_verified(fields, expected):
    defaults = {
        "draft": "Io is hot.",
        "answer": "Io is hot.",
        "claims": [SUPPORTED_CLAIM],
        "answer_status": "unchanged",
    }
    assert build_answer_report(VerificationResult(**{"complete": True, **defaults, **fields}), {}).status == expected


def test_shortened_paths_stay_distinct():
    names = ["/srv/a/README.md", "/srv/b/README.md", "file:///srv/c.pdf#page=2", "docs/d.md", "https://a.example/e"]
    assert shorten_paths(names) == dict(zip(names, ["a/README.md", "b/README.md", "c.pdf#page=2"], strict=False))


async def test_paths_urls_and_schema_references_in_arguments_are_only_text(tmp_path):
    (path := tmp_path / "peru.md").write_text(PERU)
    server = build_server(llm := SortingOracle().build_model())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/peru"
        sources = [str(path), path.as_uri(), url, {"text": FRANCE, "name": str(path)}]
        for text in (PERU, json.dumps({"$schema": url, "$ref": path.as_uri(), "fact": PERU})):
            assert (await call_tool(server, "verify_text", text=text, sources=sources))["status"] != "passed"
        assert "Lima.\\n</source>" not in str(llm.calls)
        cited = await call_tool(server, "verify_text", text=f"{PERU} [Atlas]({url})", sources=[PERU])
        assert cited["status"] == "incomplete" and "corrected_text" not in cited and "--cited-pages" not in str(cited)
        named = await call_tool(
            server, "verify_text", text=f"{PERU} [Atlas]({url})", sources=[{"text": PERU, "name": url}]
        )
        assert named["status"] == "passed"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    "cove", [ChainOfVerification(SortingOracle().build_model(), evidence=CitedPages()), "openai:x"]
)
def test_cited_pages_or_a_model_in_place_of_a_chain_is_rejected(cove):
    with pytest.raises(InputError):
        create_server(cove)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("verify_text", {"text": " "}, "text"),
        ("verify_text", {"text": "x" * (MAX_TEXT_CHARS + 1)}, str(MAX_TEXT_CHARS)),
        ("verify_text", {"sources": []}, "sources"),
        ("verify_text", {"sources": [{"path": "a.md"}]}, "sources.0.path"),
        ("verify_text", {"sources": ["x" * MAX_LIST_CHARS, "x"]}, f"{MAX_LIST_CHARS:,}"),
        ("verify_text", {"model": "openai:other"}, "model: unknown argument"),
        ("verify_text", {"schema": {"$ref": "a.json"}}, "schema: unknown argument"),
        ("rank_items", {"items": ["x"] * (MAX_LIST_LENGTH + 1)}, str(MAX_LIST_LENGTH)),
        ("rank_items", {"items": ["x" * MAX_LIST_CHARS, "x"]}, f"{MAX_LIST_CHARS:,}"),
        ("rank_items", {"top_k": 0}, "top_k"),
    ],
)
async def test_invalid_arguments_get_a_short_error_and_no_model_call(name, arguments, expected):
    valid = {"text": PERU, "sources": [PERU]} if name == "verify_text" else {"instruction": "A-Z", "items": ["b", "a"]}
    message = await call_tool(build_server(llm := SortingOracle().build_model()), name, **valid | arguments)
    assert message.startswith("Invalid input") and expected in message and len(message) < 200 and not llm.calls


@pytest.mark.parametrize("error_type", [ValueError, SetupError])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [("ask_documents", {"question": "Capitals?"}), ("rank_items", {"instruction": "A-Z", "items": ["b", "a"]})],
)
async def test_a_failure_is_a_tool_error_whose_details_are_only_logged(error_type, name, arguments, caplog):
    llm = FunctionChatModel(Mock(side_effect=error_type("cannot read /srv/private/model with token hunter2")))
    message = await call_tool(build_server(llm, context=PERU), name, **arguments)
    assert "in the server's log" in message and "private" not in message and "hunter2" not in message
    assert "/srv/private/model" in caplog.text


async def test_a_lone_surrogate_from_the_model_is_replaced():
    llm = FunctionChatModel(lambda messages: r'{"1": {"unsupported": [], "why": "No \ud800."}}')
    report = await call_tool(build_server(llm), "verify_text", text=FRANCE, sources=[PERU])
    assert report["claims"][0]["reason"] == "No ?."


async def test_ranking_has_indices_and_equal_ranks_for_ties():
    cove = ChainOfVerification(llm := SortingOracle().build_model())
    server = create_server(cove, rank := PermutationSelfConsistency(llm))
    arguments = {"instruction": "Alphabetical", "items": ["pear", "fig", "apple", "fig"], "context": "A fruit list."}
    report = await call_tool(server, "rank_items", **arguments)
    assert report["status"] == "complete" and "A fruit list." in str(llm.calls)
    assert [(item["rank"], item["index"]) for item in report["ranking"]] == [(1, 2), (2, 1), (2, 3), (4, 0)]
    report = await call_tool(server, "rank_items", **arguments, top_k=2)
    assert [item["preview"] for item in report["ranking"]] == ["apple", "fig"] and len(report["warnings"]) == 1
    assert rank.strategy.top_k is None


def test_an_unreliable_ranking_says_why():
    fields = {"items": ["a", "b"], "order": [0, 1], "samples": [], "optimal": False, "shortened": [1]}
    report = build_rank_report(Ranking(**fields, agreement=0.2, complete=False, errors=["timeout"]), ["a", "b"], None)
    assert (report.status, report.errors, len(report.warnings)) == ("incomplete", ["timeout"], 2)


async def test_progress_increases():
    values = []

    async def record_progress(progress, total, message):
        values.append(progress)

    async with connect_client(build_server()) as client:
        await client.call_tool("verify_text", {"text": DRAFT, "sources": [PERU]}, progress_callback=record_progress)
    assert len(values) > 1 and values == sorted(set(values))


async def test_cancellation_stops_the_model_call_and_ends_the_trace_and_the_server_continues():
    has_started, is_cancelled, has_ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def wait_forever(messages):
        has_started.set()
        try:
            await asyncio.Event().wait()
        finally:
            is_cancelled.set()

    class RootErrorHandler(BaseCallbackHandler):
        async def on_chain_error(self, error, *, parent_run_id, **kwargs):
            if parent_run_id is None:
                has_ended.set()

    var_child_runnable_config.set({"callbacks": [RootErrorHandler()]})
    async with connect_client(build_server(RunnableLambda(wait_forever))) as client:
        call = asyncio.create_task(client.call_tool("verify_text", {"text": PERU, "sources": [PERU]}))
        await has_started.wait()
        parameters = types.CancelledNotificationParams(requestId=1)  # request 0 was `initialize`
        await client.send_notification(types.ClientNotification(types.CancelledNotification(params=parameters)))
        with pytest.raises(McpError):
            await call
        await asyncio.wait_for(asyncio.gather(is_cancelled.wait(), has_ended.wait()), 10)
        assert (await client.list_tools()).tools
