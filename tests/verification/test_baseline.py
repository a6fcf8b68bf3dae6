"""Test inputs and drafts in the formats that model providers and LangChain runnables produce."""

import pickle
import threading

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables import RunnableLambda

from langchain_cove import ChainOfVerification, InputError, SetupError, VerificationError
from langchain_cove.evidence import passages
from langchain_cove.runtime.runnable import concat_chunks
from langchain_cove.testing import FunctionChatModel
from langchain_cove.verification import baseline
from langchain_cove.verification.inputs import MAX_CONTEXT_CHARS
from tests.entry_points import VERIFIED
from tests.fakes.loopback import Fault, Limit, LoopbackModel
from tests.fakes.oracle import DRAFT, Oracle, format_fact, get_stage

MOTTO = "The motto of Peru is Onward."
TEXT_BLOCKS = [{"type": "text", "text": MOTTO}]
QUERY_BLOCK = {"type": "text", "text": "Motto?"}


def build_chat_with_citation(citation, field="citations"):
    return [HumanMessage("Motto?"), AIMessage([{**TEXT_BLOCKS[0], field: [citation]}])]


def build_chat_with_blocks(*blocks):
    return [HumanMessage([*blocks, QUERY_BLOCK]), AIMessage(MOTTO)]


DOCUMENT_BLOCK = {
    "type": "document",
    "title": "atlas",
    "source": {"type": "text", "media_type": "text/plain", "data": MOTTO},
}
SEARCH_RESULT_BLOCK = {"type": "search_result", "source": "atlas", "title": "Peru", "content": TEXT_BLOCKS}
WEB_FETCH_BLOCK = {
    "type": "web_fetch_tool_result",
    "content": {"type": "web_fetch_result", "url": "atlas", "content": DOCUMENT_BLOCK},
}
FILE_SEARCH_BLOCK = {"type": "file_search_call", "results": [{"file_id": "1", "filename": "atlas", "text": MOTTO}]}


@pytest.mark.parametrize(
    "messages",
    [
        build_chat_with_blocks(SEARCH_RESULT_BLOCK),
        build_chat_with_blocks(DOCUMENT_BLOCK),
        build_chat_with_blocks(
            {"type": "document", "title": "atlas", "source": {"type": "content", "content": TEXT_BLOCKS}}
        ),
        build_chat_with_blocks({"type": "text-plain", "text": MOTTO, "mime_type": "text/plain", "title": "atlas"}),
        build_chat_with_blocks({"document": {"name": "atlas", "format": "txt", "source": {"text": MOTTO}}}),
        [HumanMessage("Motto?"), ToolMessage([SEARCH_RESULT_BLOCK], tool_call_id="1"), AIMessage(MOTTO)],
        build_chat_with_citation(
            {"type": "web_search_result_location", "url": "atlas", "title": "Peru", "cited_text": MOTTO}
        ),
        build_chat_with_citation({"type": "citation", "url": "atlas", "cited_text": MOTTO}, "annotations"),
        build_chat_with_citation({"title": "atlas", "source_content": [{"text": MOTTO}]}),
        [HumanMessage("Motto?"), AIMessage([WEB_FETCH_BLOCK, *TEXT_BLOCKS])],
        [HumanMessage("Motto?"), AIMessage([FILE_SEARCH_BLOCK, *TEXT_BLOCKS])],
    ],
)
def test_document_and_citation_blocks_are_used_as_sources(make_model, messages):
    (claim,) = ChainOfVerification(make_model()).invoke(messages).claims
    assert (claim.verdict, claim.sources[0].source) == ("supported", "atlas")


def test_gemini_citation_of_its_own_output_is_not_a_source(make_model):
    citation = {"type": "citation", "url": "atlas", "start_index": 0, "end_index": 28, "cited_text": MOTTO}
    assert (
        ChainOfVerification(make_model()).invoke(build_chat_with_citation(citation, "annotations")).claims[0].verdict
        == "unsupported"
    )


def build_content_blocks(*texts):
    return [{"type": "text", "text": text} if text else {"type": "server_tool_use", "id": "1"} for text in texts]


def test_text_blocks_are_separated_between_sentences_and_joined_within_sentences(make_model):
    messages = [
        HumanMessage(build_content_blocks("Peru", "its capital?")),
        AIMessage(build_content_blocks("Hi.", "The capital of Pe", "ru is Lima.")),
    ]
    result = ChainOfVerification(make_model()).invoke(messages)
    assert (result.query, result.draft) == ("Peru\n\nits capital?", "Hi.\n\nThe capital of Peru is Lima.")


def test_streamed_draft_has_paragraph_break_at_server_tool_call(make_model):
    blocks = build_content_blocks("Let me look", "", "The capital of Peru is Lima.")
    chunks = (AIMessageChunk([{**block, "index": index}]) for index, block in enumerate(blocks))
    result = concat_chunks(list(ChainOfVerification(make_model()).transform(chunks)))
    assert (result.draft, result.complete) == ("Let me look\n\nThe capital of Peru is Lima.", True)


def test_piped_stream_without_finish_reason_is_marked_truncated():
    with LoopbackModel(lambda _: Fault("unfinished", text=DRAFT + DRAFT)) as server:
        result = concat_chunks(list((server.create_client() | ChainOfVerification(Oracle().build_model())).stream("?")))
    assert not result.complete and "cut off" in result.errors[0]


def test_text_before_refusal_is_verified_and_marked_incomplete(make_model):
    result = ChainOfVerification(make_model()).invoke(AIMessage(DRAFT, response_metadata={"stop_reason": "refusal"}))
    assert result.answer.startswith(VERIFIED) and "refused" in result.errors[0]


def test_every_stage_calls_the_configured_model():
    requested_models = set()
    with LoopbackModel(
        lambda messages: requested_models.add(server.last_request["model"]) or Oracle()(messages)
    ) as server:
        llm = init_chat_model("openai:first", configurable_fields=["model"], base_url=server.url, api_key="none")
        chunks = list(ChainOfVerification(llm).stream("?", {"configurable": {"model": "openai:second"}}))
    assert (concat_chunks(chunks).answer, requested_models) == (VERIFIED, {"second"})
    assert (
        sum(bool(chunk.draft) for chunk in chunks) > 5
        and concat_chunks(chunks).usage.input_tokens == server.input_tokens
    )


def test_streamed_dict_chunks_are_merged_into_one_input(make_model):
    chunks = [{"query": "Capitals?"}, {"draft": DRAFT[:20]}, {"draft": DRAFT[20:]}]
    assert concat_chunks(list(ChainOfVerification(make_model()).transform(iter(chunks)))).answer == VERIFIED


def test_pick_and_assign_read_result_fields(make_model):
    chain = ChainOfVerification(make_model())
    assert chain.pick("answer").invoke("?") == "".join(chain.pick("answer").stream("?")) == VERIFIED
    assert chain.assign(count=lambda result: len(result["claims"])).invoke("?")["count"] == 3


def test_draft_over_sentence_limit_is_rejected_before_any_call(make_model):
    llm = make_model()
    with pytest.raises(InputError, match="10,000 sentences"):
        ChainOfVerification(llm).invoke({"draft": "It is so. " * 10_001})
    assert not llm.calls


def test_context_limits_apply_to_constructor_and_input(make_model):
    nested = ["text"]
    for _ in range(2000):
        nested = [nested]
    for context, cause in ((nested, "nested too deeply"), ("x" * (MAX_CONTEXT_CHARS + 1), "past the limit")):
        with pytest.raises(InputError, match=cause):
            ChainOfVerification(make_model(), context=context)
        with pytest.raises(InputError, match=cause):
            ChainOfVerification(make_model()).invoke({"draft": MOTTO, "context": context})
    with pytest.raises(InputError, match="nested too deeply"):
        ChainOfVerification(make_model()).invoke({"draft": {"a": nested}})


async def test_large_context_is_parsed_and_chunked_off_the_event_loop(make_model, monkeypatch):
    threads = []

    def record_calling_thread(function):
        return lambda *args: threads.append(threading.current_thread()) or function(*args)

    monkeypatch.setattr(baseline, "read_request", record_calling_thread(baseline.read_request))
    monkeypatch.setattr(passages, "parse_blocks", record_calling_thread(passages.parse_blocks))
    await ChainOfVerification(make_model()).ainvoke({"draft": MOTTO, "context": "The mill is old.\n\n" * 6000})
    assert len(threads) > 1 and threading.current_thread() not in threads


def test_quota_error_stops_run_and_preserves_completed_verdicts():
    def respond(messages):
        if get_stage(messages) == "judge" and "Cusco" in messages[-1]["content"].partition("Claim:")[2]:
            return Fault("status", 429, "No credit", "insufficient_quota")
        return Oracle()(messages)

    with LoopbackModel(respond) as server, pytest.raises(VerificationError, match="has no quota left") as raised:
        ChainOfVerification(server.create_client(), max_concurrency=1).invoke({"draft": DRAFT})
    error = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(error, SetupError) and (error.kind, error.result.draft) == ("quota", DRAFT)
    assert [claim.verdict for claim in error.result.claims] == ["supported"] and not error.result.answer


@pytest.mark.parametrize("provider", ["ollama", "openai"])
def test_sources_exceeding_silently_truncating_context_window_are_chunked(provider):
    context = [format_fact("code", f"Box {number}", f"K{number}") for number in range(700)]
    chain_input = {"query": "Code of Box 650?", "context": context} | (
        {"draft": context[650]} if provider == "openai" else {}
    )
    with LoopbackModel(Oracle(context[650]), limit=Limit(window=4096)) as server:
        result = ChainOfVerification(server.create_client(provider)).invoke(chain_input)
    assert (result.answer, result.complete) == (context[650], True)


def test_default_call_budget_stops_retriever_with_infinite_loop(make_model):
    llm = make_model()

    def repeat_search_call(query):
        while True:
            llm.invoke("again")

    with pytest.raises(VerificationError, match="budget of 450 model calls") as raised:
        ChainOfVerification(llm, evidence=RunnableLambda(repeat_search_call)).invoke({"draft": MOTTO})
    assert (len(llm.calls), raised.value.kind) == (450, "budget")


def stream_chunks_then_raise(*tokens):
    yield from map(AIMessageChunk, tokens)
    raise ConnectionError("reset")


def test_piped_stream_interrupted_by_error_is_verified_and_marked_incomplete(make_model):
    result = concat_chunks(list(ChainOfVerification(make_model()).transform(stream_chunks_then_raise(DRAFT))))
    assert result.answer.startswith(VERIFIED) and result.errors == ["the draft was cut off: ConnectionError: reset"]


def test_piped_stream_failing_before_first_token_raises_original_error(make_model):
    with pytest.raises(ConnectionError, match="reset"):
        list(ChainOfVerification(make_model()).transform(stream_chunks_then_raise("")))


@pytest.mark.parametrize(
    "chunk", [AIMessageChunk("<think>So"), AIMessageChunk("", response_metadata={"stop_reason": "refusal"})]
)
def test_piped_stream_without_answer_text_raises_input_error(make_model, chunk):
    with pytest.raises(InputError, match="the message is not a draft"):
        list(ChainOfVerification(make_model()).transform(iter([chunk])))


def test_draft_request_is_not_retried_after_context_overflow(make_model):
    llm = make_model(baseline=ContextOverflowError("too long"))
    with pytest.raises(VerificationError, match="there is no draft"):
        ChainOfVerification(llm).invoke("?")
    assert len(llm.calls) == 1


def test_reply_differing_from_streamed_tokens_is_marked_incomplete():
    class InconsistentStreamModel(FunctionChatModel):
        def _should_stream(self, **_):
            return False

        def _generate(self, messages, stop=None, run_manager=None, **_):
            run_manager.on_llm_new_token("Hello!", chunk=ChatGenerationChunk(message=AIMessageChunk("Hello!")))
            return super()._generate(messages)

    result = ChainOfVerification(InconsistentStreamModel(Oracle())).invoke("?")
    assert (result.draft, result.complete) == ("Hello!", False) and "differs from the tokens" in result.errors[0]
