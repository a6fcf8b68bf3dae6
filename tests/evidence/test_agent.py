import asyncio

import pytest
from langchain_core.documents import Document
from langchain_core.exceptions import ModelAuthenticationError, ModelRateLimitError
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import ToolException, tool

from langchain_cove import ChainOfVerification, InputError, SearchAgent, SetupError, VerificationError
from langchain_cove.testing import FunctionChatModel
from tests.fakes.oracle import Oracle

MOTTO = "The motto of Peru is Onward."


def build_search_model(name="search_1", argument="query"):
    """Build a model that searches until a result contains the motto, and then replies with a different motto."""

    def generate_reply(messages):
        results = [message.text for message in messages if isinstance(message, ToolMessage)]
        if any("motto" in result for result in results):
            return "The motto of Peru is Backward."
        call = {"name": name, "args": {argument: f"try {len(results)}"}, "id": str(len(results))}
        return AIMessage("", tool_calls=[call])

    return FunctionChatModel(generate_reply)


def build_chain(agent, **options):
    return ChainOfVerification(Oracle(MOTTO).build_model(), evidence=agent, **options)


@pytest.mark.parametrize("is_async", [False, True])
def test_agent_retries_search_and_returns_retrieved_passages(is_async):
    def retrieve_documents(query):
        if query == "try 0":
            raise ConnectionError
        return [Document(MOTTO, metadata={"source": "atlas"})] if query == "try 2" else []

    cove = build_chain(SearchAgent(build_search_model(), [RunnableLambda(retrieve_documents)]))
    result = asyncio.run(cove.ainvoke("?")) if is_async else cove.invoke("?")
    assert (result.answer, result.claims[0].sources[0].source) == (MOTTO, "atlas")
    assert result.usage.stages["baseline"].calls == 4 + 1


def test_agent_stops_after_ten_searches_and_returns_no_sources():
    queries = []
    result = build_chain(SearchAgent(build_search_model(), [RunnableLambda(queries.append)])).invoke("?")
    assert (len(queries), result.claims[0].verdict, result.claims[0].sources) == (
        2 * 10,
        "unsupported",
        [],
    )  # two rounds


@pytest.mark.parametrize(("tools", "max_iterations"), [([], 1), ([RunnableLambda(str)], 0)])
def test_agent_rejects_empty_tools_or_zero_max_iterations(tools, max_iterations):
    with pytest.raises(InputError, match="at least one search tool"):
        SearchAgent(build_search_model(), tools, max_iterations)


def test_agent_calls_count_toward_max_calls():
    llm = build_search_model()
    with pytest.raises(VerificationError, match="max_calls"):
        build_chain(SearchAgent(llm, [RunnableLambda(lambda _: [])]), max_calls=5).invoke("?")
    assert len(llm.calls) == 5


def test_agent_that_does_not_search_raises_verification_error():
    with pytest.raises(VerificationError, match="did not search"):
        build_chain(SearchAgent(FunctionChatModel(lambda _: MOTTO), [RunnableLambda(str)])).invoke("?")


@pytest.mark.parametrize("uses_agent", [False, True])
def test_handled_tool_exception_is_a_failed_search(uses_agent):
    @tool
    def search_atlas(words: str) -> str:
        """Search the atlas."""
        raise ToolException(f"Could not confirm: {MOTTO}".replace("motto", "Motto"))

    search_atlas.handle_tool_error = True
    with pytest.raises(VerificationError, match="search failed"):
        build_chain(
            SearchAgent(build_search_model("search_atlas"), [search_atlas], max_iterations=2)
            if uses_agent
            else search_atlas
        ).invoke("?")


def test_tool_result_records_become_sources():
    @tool
    def search_atlas(words: str) -> dict:
        """Search the atlas."""
        return {"results": [{"title": "Peru", "url": "https://example.org", "content": MOTTO}]}

    (source,) = build_chain(search_atlas).invoke("?").claims[0].sources
    assert (source.text, source.source) == (f"Peru\n{MOTTO}", "https://example.org")


@pytest.mark.parametrize("is_async", [False, True])
def test_throttled_model_call_is_retried_without_repeating_search(is_async):
    searches, errors, search_model = [], [ModelRateLimitError("slow down")], build_search_model()

    def generate_reply(messages):
        if searches and errors:
            raise errors.pop()
        return search_model.respond(messages)

    search = RunnableLambda(lambda query: searches.append(query) or [Document(MOTTO)])
    cove = build_chain(SearchAgent(FunctionChatModel(generate_reply), [search]))
    result = asyncio.run(cove.ainvoke("?")) if is_async else cove.invoke("?")
    assert (result.answer, searches, errors) == (MOTTO, ["try 0"], [])


def test_search_authentication_error_aborts_the_run():
    def retrieve_documents(query):
        raise ModelAuthenticationError("wrong key")

    llm = build_search_model()
    with pytest.raises(SetupError, match="lacks a valid key"):
        build_chain(SearchAgent(llm, [RunnableLambda(retrieve_documents)])).invoke("?")
    assert len(llm.calls) == 1
