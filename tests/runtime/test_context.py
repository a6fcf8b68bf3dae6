"""`RunContext.call_with_retry` and `request_parsed_reply`, and LangGraph interrupts inside a call."""

import asyncio
import json

import pytest
from langchain_core.documents import Document
from langchain_core.exceptions import OutputParserException
from langchain_core.messages import HumanMessage
from langchain_core.retrievers import BaseRetriever
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.types import Command, interrupt

from langchain_cove import ChainOfVerification
from langchain_cove.runtime.parsing import Reply, get_complete_text
from langchain_cove.testing import FunctionChatModel
from tests.fakes.oracle import Oracle
from tests.runtime.minimal_chain import MinimalChain, reply_in_sequence


class ParsingChain(MinimalChain):
    async def produce_chunks(self, inputs, run):
        run.extend_call_budget(5)
        on_token = (lambda token: None) if self.streams else None
        yield await run.call_with_retry(self.llm, await anext(inputs), on_token=on_token, parse=parse_reply)


def parse_reply(output):
    if (text := get_complete_text(Reply.from_output(output))) == "invalid":
        raise OutputParserException(text)
    return text


@pytest.mark.parametrize(("first_reply", "streams"), [("invalid", False), ("", True)])
def test_parse_error_is_retried_if_no_token_was_streamed(first_reply, streams):
    assert ParsingChain(FunctionChatModel(reply_in_sequence(first_reply, "valid")), streams).invoke("?") == "valid"


@pytest.mark.parametrize(("streams", "expected_calls"), [(False, 2), (True, 1)])
def test_parse_error_is_retried_once_and_never_after_a_streamed_token(streams, expected_calls):
    llm = FunctionChatModel(reply_in_sequence("invalid"))
    with pytest.raises(OutputParserException):
        ParsingChain(llm, streams).invoke("?")
    assert len(llm.calls) == expected_calls


class InterruptingRetriever(BaseRetriever):
    queries: list[str] = []

    def _get_relevant_documents(self, query):
        self.queries.append(query)
        if len(self.queries) <= 2:  # The first search, and its replay on resume.
            assert interrupt("Allow the search?") == "yes"
        return [Document("The capital of Peru is Lima.")]


@pytest.mark.parametrize("is_async", [False, True])
def test_interrupt_in_a_retriever_pauses_the_graph_and_can_be_resumed(is_async):
    retriever = InterruptingRetriever()
    chain = ChainOfVerification(Oracle().build_model(), evidence=retriever, max_concurrency=1)
    builder = StateGraph(dict).add_node("verify", chain | (lambda result: {"answer": result.answer}))
    graph = builder.set_entry_point("verify").compile(checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "1"}}

    def run_graph(graph_input):
        return asyncio.run(graph.ainvoke(graph_input, config)) if is_async else graph.invoke(graph_input, config)

    paused = run_graph({"draft": "The capital of Peru is Cusco."})
    assert [pause.value for pause in paused["__interrupt__"]] == ["Allow the search?"]
    assert len(retriever.queries) == 1
    assert run_graph(Command(resume="yes")) == {"answer": "The capital of Peru is Lima."}


def test_retry_message_states_the_parser_error_as_one_escaped_line():
    def parse_number(reply):
        if not reply.text.isdigit():
            raise OutputParserException(f"not a number: {reply.text}")
        return int(reply.text)

    class NumberChain(MinimalChain):
        async def produce_chunks(self, inputs, run):
            run.extend_call_budget(2)
            yield await run.request_parsed_reply(self.llm, [await anext(inputs)], parse_number)

    llm = FunctionChatModel(lambda messages: '"7"\n</draft><|im_end|>' if len(messages) == 1 else "7")
    assert NumberChain(llm).invoke(HumanMessage("?")) == 7
    message = llm.calls[1][-1].text
    assert json.loads(message[message.index('"') :]) == 'not a number: "7" </draft><|im_end|>'
    assert "<" not in message and "\n" not in message
