"""Cache breakpoints in the requests of each provider's real client, and cache reads in `Usage`."""

import json
import pickle

import pytest
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.runnables import RunnableLambda

from langchain_cove import Usage
from langchain_cove.runtime.parsing import CACHEABLE_PREFIX
from langchain_cove.runtime.runnable import RateLimitedRunnable
from langchain_cove.runtime.usage import StageUsage, get_cached_tokens
from tests.fakes.loopback import LoopbackModel
from tests.runtime.minimal_chain import MinimalChain, echo_prompt

PREFIX, SUFFIX = "Sources. ", "Question?"
CACHE_CONTROL = {"cache_control": {"type": "ephemeral"}}


def make_message(content=PREFIX + SUFFIX, length=9, message_class=HumanMessage):
    return message_class(content, additional_kwargs={CACHEABLE_PREFIX: length})


def make_text_block(text, **fields):
    return {"type": "text", "text": text, **fields}


def capture_request(provider, messages, wrap=lambda llm: llm, **options):
    with LoopbackModel(lambda messages: "ok") as server:
        RateLimitedRunnable(wrap(server.create_client(provider, **options))).invoke(messages)
    return server.last_request


def test_marker_is_never_sent_and_the_message_is_not_mutated(provider):
    message = make_message()
    assert CACHEABLE_PREFIX not in json.dumps(capture_request(provider, [message]))
    assert message == make_message()


def test_marker_is_removed_for_a_runnable_without_an_adapter():
    assert RateLimitedRunnable(RunnableLambda(list)).invoke([make_message()]) == [HumanMessage(PREFIX + SUFFIX)]


@pytest.mark.parametrize("wrap", [lambda llm: llm, lambda llm: llm.bind(stop=["x"]).with_retry()])
@pytest.mark.parametrize("content", [PREFIX + SUFFIX, [make_text_block(PREFIX), make_text_block(SUFFIX)]])
def test_anthropic_prefix_gets_cache_control(content, wrap):
    request = capture_request("anthropic", [make_message(content)], wrap)
    assert request["messages"][0]["content"] == [make_text_block(PREFIX, **CACHE_CONTROL), make_text_block(SUFFIX)]


def test_blank_suffix_does_not_become_a_block():
    request = capture_request("anthropic", [make_message(PREFIX + "\n", 9, SystemMessage), HumanMessage(SUFFIX)])
    assert request["system"] == [make_text_block(PREFIX + "\n", **CACHE_CONTROL)]


def test_request_has_at_most_four_breakpoints():
    assert json.dumps(capture_request("anthropic", [make_message()] * 6)).count("cache_control") == 4


def test_model_with_fallbacks_gets_no_breakpoint():
    request = capture_request("anthropic", [make_message()], lambda llm: llm.with_fallbacks([RunnableLambda(str)]))
    assert request["messages"][0]["content"] == PREFIX + SUFFIX


@pytest.mark.parametrize("provider", ["bedrock"], indirect=True)
@pytest.mark.parametrize(
    ("model_id", "is_supported"),
    [
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", True),
        ("amazon.nova-lite-v1:0", True),
        ("anthropic.claude-3-haiku-20240307-v1:0", False),
        ("meta.llama3-70b-instruct-v1:0", False),
    ],
)
def test_bedrock_prefix_gets_a_cache_point_only_on_supported_models(provider, model_id, is_supported):
    content = capture_request(provider, [make_message()], model_name=model_id)["messages"][0]["content"]
    cached = [{"text": PREFIX}, {"cachePoint": {"type": "default"}}, {"text": SUFFIX}]
    assert content == (cached if is_supported else [{"text": PREFIX + SUFFIX}])


@pytest.mark.parametrize(
    ("model_name", "is_openai_api", "is_supported"),
    [("gpt-5.6", True, True), ("gpt-5.6", False, False), ("gpt-5.5", True, False)],
)
def test_openai_prefix_gets_a_breakpoint_only_where_supported(model_name, is_openai_api, is_supported, monkeypatch):
    if is_openai_api:
        monkeypatch.setattr("langchain_cove.providers.openai._API_HOST", "127.0.0.1")
    request = capture_request("openai", [make_message()], model_name=model_name, use_responses_api=False)
    cached = [make_text_block(PREFIX, prompt_cache_breakpoint={"mode": "explicit"}), make_text_block(SUFFIX)]
    assert request["messages"][0]["content"] == (cached if is_supported else PREFIX + SUFFIX)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "bedrock"], indirect=True)
def test_cache_reads_are_counted_in_usage(provider):
    with LoopbackModel(echo_prompt) as server:
        server.cached_tokens = 3
        chain = MinimalChain(server.create_client(provider))
        chain.invoke(["one", "two"])
    assert chain.usage.cached_input_tokens == chain.usage.stages["calls"].cached_input_tokens == 6


def test_cache_reads_with_a_service_tier_prefix_are_counted():
    assert get_cached_tokens({"input_token_details": {"flex_cache_read": 5, "flex": 9, "cache_creation": 2}}) == 5


def test_usage_stored_without_cached_input_tokens_loads_with_zero():
    expected = Usage.for_stage("plan", StageUsage(calls=1))
    old_usage = expected.model_copy(deep=True)
    for usage in (old_usage, old_usage.stages["plan"]):
        del vars(usage)["cached_input_tokens"]
    assert pickle.loads(pickle.dumps(old_usage)) == expected
    assert Usage.model_validate_json('{"calls": 1, "stages": {"plan": {"calls": 1}}}') == expected
