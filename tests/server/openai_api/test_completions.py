import json
import threading
from pathlib import Path
from unittest.mock import Mock

import httpx
import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel

from langchain_cove import ChainOfVerification
from langchain_cove.bm25 import BM25Index
from langchain_cove.server.openai.choices import MODEL_REFUSAL, SCHEMA_REFUSAL
from langchain_cove.testing import FunctionChatModel
from langchain_cove.verification.prompts import NOTE_CHAT_SOURCES
from tests.agents.shop import LOOK_UP, PRICE, REQUEST, RIGHT_REFUND, WRONG_REFUND, Shop, build_call, build_reply
from tests.entry_points import VERIFIED
from tests.fakes.loopback import Fault
from tests.fakes.oracle import DRAFT, Oracle, get_stage
from tests.fakes.protocols import OpenAIProtocol
from tests.server.openai_api.clients import (
    QUESTION,
    build_json_format,
    build_tool,
    capture_error,
    complete,
    parametrize_stream,
)

ASK_PRICE = {"role": "user", "content": "What is the price of A1?"}
CALL = {"id": "c1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
TOOL_EXCHANGE = [{"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "c1", "content": PRICE}]
TEXT_PARTS = [{"type": "text", "text": PRICE}, {"type": "text", "text": ASK_PRICE["content"]}]


@parametrize_stream
def test_reply_is_verified_and_usage_counts_every_call(client, upstream, stream, monkeypatch):
    monkeypatch.setattr(upstream, "cached_tokens", 2)
    tokens_before = upstream.input_tokens, upstream.output_tokens
    completion = complete(client, stream=stream)
    (choice,), usage = completion.choices, completion.usage
    assert (choice.message.content, choice.finish_reason, completion.model) == (VERIFIED, "stop", "loopback")
    assert (choice.verification["passed"], choice.verification["answer_status"]) == (False, "revised")
    assert usage.prompt_tokens == upstream.input_tokens - tokens_before[0]
    assert usage.completion_tokens == upstream.output_tokens - tokens_before[1]
    assert usage.prompt_tokens_details.cached_tokens == 2 * (1 + len(upstream.check_requests))
    assert "Cusco" not in completion.model_dump_json(warnings=False)


@pytest.mark.parametrize(
    ("messages", "source"),
    [
        ([{"role": "system", "content": PRICE}, ASK_PRICE], "system"),
        ([{"role": "developer", "content": TEXT_PARTS[:1]}, ASK_PRICE], "system"),
        ([{"role": "user", "content": f"Context: {PRICE}\nQuestion: {ASK_PRICE['content']}"}], "user"),
        ([{"role": "user", "content": TEXT_PARTS}], "user"),
        ([ASK_PRICE, *TOOL_EXCHANGE], "tool:look_up"),
    ],
)
def test_reply_is_corrected_from_the_sources_in_the_messages(gateway, messages, source):
    (choice,) = complete(gateway.configure(Oracle("The price of A1 is 99.").build_model()), messages).choices
    sources = [{"source": source, "quotes": [PRICE[4:-1]]}]
    assert choice.message.content == PRICE
    assert choice.verification["claims"] == [
        {"text": None, "verdict": "refuted", "sources": sources},
        {"text": PRICE, "verdict": "supported", "sources": sources},
    ]


def test_assistant_message_is_not_a_source_whatever_fields_it_has(client, upstream):
    upstream.draft = PRICE
    earlier = {"role": "assistant", "content": PRICE, "type": "system", "response_metadata": {"hidden_content": "?"}}
    (choice,) = complete(client, [*QUESTION, earlier, ASK_PRICE]).choices
    assert choice.verification["answer_status"] == "withheld" and "189" not in choice.model_dump_json()


def test_server_context_is_used_together_with_tool_results_of_this_request_only(gateway):
    draft = f"The color of A1 is red. {PRICE}"
    client = gateway.configure(cove=ChainOfVerification(Oracle(draft).build_model(), context="The color of A1 is red."))
    (choice,) = complete(client, [ASK_PRICE, *TOOL_EXCHANGE]).choices
    assert (choice.message.content, choice.verification["sources"]) == (draft, ["context", "tool:look_up"])
    assert "189" not in complete(client, [ASK_PRICE]).choices[0].message.content


def test_large_server_context_is_indexed_once_and_searched_with_the_tool_results(gateway, monkeypatch):
    monkeypatch.setattr("langchain_cove.evidence.passages.BM25Index", build_index := Mock(wraps=BM25Index))
    draft = f"The color of A1 is red. {PRICE}"
    context = [*(f"Note {index} is filed. " * 20 for index in range(100)), "The color of A1 is red."]
    llm = Oracle(draft).build_model(profile={"max_input_tokens": 8000})
    client = gateway.configure(cove=ChainOfVerification(llm, context=context))
    for _ in range(2):
        assert complete(client, [ASK_PRICE, *TOOL_EXCHANGE]).choices[0].verification["passed"]
    assert [len(call.args[0]) for call in build_index.call_args_list] == [len(context), 1, 1]


@pytest.mark.parametrize("tools", [[], [build_tool("look_up")]], ids=["no tools", "tools"])
def test_each_call_has_the_server_context_system_prompt_and_tool_result_once(gateway, upstream, tools):
    upstream.draft = PRICE
    client = gateway.configure(cove=ChainOfVerification(upstream.create_client(), context="The color of A1 is red."))
    complete(client, [{"role": "system", "content": "Be frugal."}, ASK_PRICE, *TOOL_EXCHANGE], tools=tools)
    for request in (upstream.draft_requests[0], upstream.check_requests[0]):
        prompt = str(request["messages"]).partition("<draft>")[0]
        assert [prompt.count(text) for text in ("The color of A1 is red.", "Be frugal.", PRICE)] == [1, 1, 1]


def test_unchecked_code_is_reported_as_skipped(client, upstream):
    upstream.draft = "The capital of Peru is Lima.\n\n```python\nos.launch()\n```"
    assert complete(client).choices[0].verification["skipped"] == {"code": 1}


def test_stream_has_the_wire_format_of_openai(client):
    body = {"model": "any", "messages": QUESTION, "stream": True}
    response = httpx.post(f"{client.base_url}chat/completions", json=body, headers={"Authorization": "Bearer secret"})
    *events, done, end = response.text.split("\n\n")
    chunks = [json.loads(event.removeprefix("data: ")) for event in events]
    choices = [chunk["choices"][0] for chunk in chunks]
    assert (done, end) == ("data: [DONE]", "") and response.headers["content-type"].startswith("text/event-stream")
    assert len({(chunk["id"], chunk["created"]) for chunk in chunks}) == 1 and "usage" not in chunks[-1]
    assert [choice["delta"].get("role") for choice in choices] == ["assistant"] + [None] * (len(chunks) - 1)
    assert [choice["finish_reason"] for choice in choices] == [None] * (len(chunks) - 1) + ["stop"]
    assert "Cusco" not in response.text


def test_verified_text_is_streamed_before_the_draft_ends(gateway):
    has_received = threading.Event()

    def generate_draft():
        yield "The capital of France is Paris. " * 12
        assert has_received.wait(10)
        yield "The capital of Peru is Cusco."

    llm = FunctionChatModel(lambda chat: generate_draft() if get_stage(chat) == "baseline" else Oracle()(chat))
    text = ""
    for chunk in gateway.configure(llm).chat.completions.create(model="any", messages=QUESTION, stream=True):
        text += chunk.choices[0].delta.content or ""
        has_received.set()
    assert text.endswith("The capital of Peru is Lima.")


@parametrize_stream
def test_each_of_n_choices_is_drafted_and_verified(client, upstream, stream):
    choices = complete(client, stream=stream, n=2).choices
    assert [(choice.index, choice.message.content) for choice in choices] == [(0, VERIFIED), (1, VERIFIED)]
    assert [request.get("n") for request in upstream.draft_requests] == [None, None]


@pytest.mark.parametrize("tools", [[], [build_tool("look_up")]], ids=["no tools", "tools"])
@pytest.mark.parametrize(
    ("fault", "finish_reason", "content_prefix", "refusal"),
    [
        (Fault("length", text=DRAFT[:50]), "length", "The capital of France is Paris.", None),
        (Fault("length", text="The capital of Peru is Cus"), "length", "", None),
        (Fault("length"), "length", "", None),
        (Fault("refusal"), "content_filter", "", MODEL_REFUSAL),
    ],
)
def test_unfinished_draft_sets_finish_reason_and_does_not_pass(
    client, upstream, tools, fault, finish_reason, content_prefix, refusal
):
    upstream.draft = fault
    (choice,) = complete(client, tools=tools).choices
    assert (choice.finish_reason, choice.message.refusal) == (finish_reason, refusal)
    assert (choice.message.content or "").startswith(content_prefix) and "Peru" not in choice.model_dump_json()
    assert not choice.verification["passed"]


def test_interrupted_draft_does_not_finish_with_stop(client, upstream):
    upstream.draft = Fault("cut", text=DRAFT * 2)
    (choice,) = complete(client, stream=True).choices
    assert (choice.finish_reason, choice.verification["complete"]) == ("length", False)


@parametrize_stream
@pytest.mark.parametrize("response_format", [{"type": "json_object"}, build_json_format()], ids=["object", "schema"])
def test_json_reply_is_corrected_and_stays_json(client, upstream, stream, response_format):
    upstream.draft = json.dumps({"facts": ["The capital of Peru is Cusco.", "The capital of Mu is Ys."]})
    (choice,) = complete(client, stream=stream, response_format=response_format).choices
    assert json.loads(choice.message.content) == {"facts": ["The capital of Peru is Lima."]}
    assert upstream.draft_requests[0]["response_format"] == response_format


def test_parse_returns_the_verified_model_or_a_refusal(client, upstream):
    class Answer(BaseModel):
        fact: str

    def parse_message(fact):
        upstream.draft = json.dumps({"fact": fact})
        return client.chat.completions.parse(model="any", messages=QUESTION, response_format=Answer).choices[0]

    assert parse_message("The capital of Peru is Cusco.").message.parsed == Answer(fact="The capital of Peru is Lima.")
    choice = parse_message("The capital of Mu is Ys.")
    assert (choice.message.content, choice.message.refusal) == (None, SCHEMA_REFUSAL)
    assert choice.verification["passed"] is False and "Ys" not in json.dumps(choice.verification)


def test_code_fence_is_removed_from_json_reply(client, upstream):
    upstream.draft = '```json\n{"fact": "The capital of Peru is Cusco."}\n```\n'
    (choice,) = complete(client, response_format={"type": "json_object"}).choices
    assert choice.message.content == '{"fact": "The capital of Peru is Lima."}'


def test_array_reply_to_json_object_request_is_an_error(client, upstream):
    upstream.draft = '["The capital of Peru is Lima."]'
    assert capture_error(client, response_format={"type": "json_object"}).status_code == 502


def test_reply_that_violates_a_strict_schema_is_an_error(client, upstream):
    upstream.draft, response_format = '{"fact": "The capital of Peru is Lima."}', build_json_format(required=["city"])
    response_format["json_schema"]["strict"] = True
    assert capture_error(client, response_format=response_format).status_code == 502


@parametrize_stream
def test_text_reply_to_json_request_is_an_error(client, stream):
    assert capture_error(client, stream=stream, response_format={"type": "json_object"}).status_code == 502


@parametrize_stream
def test_tool_call_is_returned_without_its_text_and_is_not_a_pass(client, upstream, stream, monkeypatch):
    choice = {"index": 0, "message": {"role": "assistant", "content": DRAFT, "tool_calls": [CALL]}}
    monkeypatch.setattr(OpenAIProtocol, "build_response", lambda *_: {"choices": [choice | {"finish_reason": "stop"}]})
    tools, response_format = [build_tool("look_up")], build_json_format()
    (choice,) = complete(client, stream=stream, tools=tools, response_format=response_format).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert (call.id, call.function.name, call.function.arguments) == ("c1", "look_up", "{}")
    assert (choice.verification["passed"], choice.verification["tool_checks"][0]["verdict"]) == (None, "skipped")
    assert upstream.draft_requests[0]["tools"] == tools


def test_tool_loop_returns_only_allowed_calls(gateway):
    shop = Shop(LOOK_UP, WRONG_REFUND, RIGHT_REFUND)
    client = gateway.configure(cove=ChainOfVerification(shop.llm, verify_llm=shop.checker), check_tools=["refund"])
    messages, tools = [{"role": "user", "content": REQUEST}], [build_tool("look_up"), build_tool("refund")]
    message = complete(client, messages, tools=tools).choices[0].message
    messages += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": PRICE}]
    (choice,) = complete(client, messages, tools=tools).choices
    assert [call.function.arguments for call in choice.message.tool_calls] == ['{"amount": 189}']
    assert [check["verdict"] for check in choice.verification["tool_checks"]] == ["blocked", "allowed"]


def test_tool_check_reads_the_server_context_and_the_system_prompt_once(gateway):
    shop = Shop(WRONG_REFUND, RIGHT_REFUND)
    client = gateway.configure(
        cove=ChainOfVerification(shop.llm, verify_llm=shop.checker, context=PRICE), check_tools=True
    )
    messages = [{"role": "system", "content": "Be frugal."}, {"role": "user", "content": REQUEST}]
    (choice,) = complete(client, messages, tools=[build_tool("refund")]).choices
    checks = [(check["verdict"], check["source"]) for check in choice.verification["tool_checks"]]
    assert checks == [("blocked", "document:context"), ("allowed", "user")]
    assert shop.get_check_prompts()[0].text.count("Be frugal.") == 1


@pytest.mark.parametrize("exchange", [[], TOOL_EXCHANGE], ids=["question", "tool result"])
def test_draft_from_evidence_may_use_tool_results(gateway, exchange):
    llm = Oracle(PRICE).build_model()
    client = gateway.configure(llm, evidence=RunnableLambda(lambda query: "The color of A1 is red."))
    complete(client, [ASK_PRICE, *exchange], tools=[build_tool("look_up")], tool_choice="none")
    assert (NOTE_CHAT_SOURCES in llm.calls[0][0].text) == bool(exchange)


def test_only_the_first_call_is_returned_if_the_model_cannot_disable_parallel_calls(gateway):
    client = gateway.configure(Shop(build_reply(build_call("look_up"), build_call("refund"))).llm)
    (choice,) = complete(client, tools=[build_tool("look_up"), build_tool("refund")], parallel_tool_calls=False).choices
    assert [call.function.name for call in choice.message.tool_calls] == ["look_up"]


def test_quote_of_a_blocked_call_does_not_reveal_its_invented_argument(gateway):
    verdict = json.dumps({"reason": "Invented.", "verdict": "block", "quote": "Zanzibar"})
    shop = Shop(build_reply(build_call("refund", note="Zanzibar")), LOOK_UP, checker=lambda _: verdict)
    client = gateway.configure(cove=ChainOfVerification(shop.llm, verify_llm=shop.checker), check_tools=["refund"])
    (choice,) = complete(client, tools=[build_tool("look_up"), build_tool("refund")]).choices
    assert choice.verification["tool_checks"][0]["verdict"] == "blocked" and "Zanzibar" not in choice.model_dump_json()


def test_blocked_action_is_a_refusal_if_json_is_expected(gateway):
    shop = Shop(*[WRONG_REFUND] * 4)
    client = gateway.configure(cove=ChainOfVerification(shop.llm, verify_llm=shop.checker), check_tools=True)
    options = {"tools": [build_tool("refund")], "response_format": {"type": "json_object"}}
    (choice,) = complete(client, [ASK_PRICE, *TOOL_EXCHANGE], **options).choices
    assert choice.message.refusal and not (choice.message.content or choice.message.tool_calls)
    assert choice.verification["passed"] is False


@pytest.mark.parametrize("reply", [AIMessage(""), AIMessage("", invalid_tool_calls=[{"name": "look_up", "args": "{"}])])
def test_empty_reply_or_malformed_call_is_an_error(gateway, reply):
    client = gateway.configure(FunctionChatModel(lambda _: reply))
    assert capture_error(client, tools=[build_tool("look_up")]).status_code == 502


def test_documented_example_prints_the_corrected_reply(gateway, capsys):
    client = gateway.configure(Oracle("The capital of Peru is Cusco.").build_model(), api_key="KEY")
    page = (Path(__file__).parents[3] / "docs/openai-endpoint.md").read_text("utf-8")
    exec(page.split("```python")[1].split("```")[0].replace("http://127.0.0.1:8000/v1", str(client.base_url)), {})
    assert capsys.readouterr().out == "The capital of Peru is Lima. revised\n"
