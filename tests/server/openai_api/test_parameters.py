import inspect

import openai
import pytest

from langchain_cove import EmbeddedChatModel
from langchain_cove.server.openai.binding import bind_request_options
from langchain_cove.server.openai.request import _IGNORED_PARAMETERS, _RESTRICTED_PARAMETERS, CompletionRequest
from tests.server.openai_api.clients import QUESTION, build_json_format, build_tool, capture_error, complete

TOOLS = [build_tool("look_up"), build_tool("refund")]
REFUND = {"type": "function", "function": {"name": "refund"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
BROKEN_CALL = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{"}}


def test_every_parameter_of_the_sdk_is_handled():
    names = inspect.get_annotations(openai.types.chat.completion_create_params.CompletionCreateParamsBase)
    assert names.keys() | {"stream"} == {*CompletionRequest.model_fields, *_RESTRICTED_PARAMETERS, *_IGNORED_PARAMETERS}


def test_options_reach_only_the_draft_and_do_not_select_the_model(client, upstream):
    options = {"temperature": 0, "top_p": 0.5, "seed": 7, "stop": ["END"], "max_tokens": 90, "presence_penalty": 1}
    complete(client, **options, user="u1", logprobs=False, store=False, reasoning_effort=None, metadata={"a": "b"})
    (draft_request,) = upstream.draft_requests
    assert draft_request.items() >= {**options, "user": "u1", "model": "loopback"}.items()
    assert upstream.check_requests and not any(request.keys() & options for request in upstream.check_requests)


def test_options_for_logging_price_or_latency_are_accepted_and_not_forwarded(client, upstream):
    options = {"store": True, "service_tier": "flex", "prediction": {"type": "content", "content": "Paris"}}
    assert complete(client, **options).choices[0].finish_reason == "stop"
    assert not upstream.draft_requests[0].keys() & options


@pytest.mark.parametrize("provider", ["anthropic", "bedrock"])
def test_model_without_json_mode_or_seed_still_returns_json(gateway, upstream, provider):
    upstream.draft = '{"fact": "The capital of Peru is Cusco."}'
    client = gateway.configure(upstream.create_client(provider))
    (choice,) = complete(client, response_format={"type": "json_object"}, seed=1).choices
    assert choice.message.content == '{"fact": "The capital of Peru is Lima."}'


def test_anthropic_gets_a_system_message_from_the_middle_of_the_conversation(gateway, upstream):
    upstream.draft = "Enjoy the trip!"
    messages = [{"role": "system", "content": "Be brief."}, *QUESTION, {"role": "developer", "content": "Be kind."}]
    complete(gateway.configure(upstream.create_client("anthropic")), messages)
    assert [block["text"] for block in upstream.draft_requests[0]["system"]] == ["Be brief.", "Be kind."]


def test_schema_pattern_reaches_the_provider_and_is_not_evaluated_by_the_server(client, upstream):
    upstream.draft = '{"pattern": "The capital of Peru is Lima."}'
    response_format = build_json_format(properties={"pattern": {"type": "string", "pattern": "^x$"}})
    response_format["json_schema"]["strict"] = True
    assert complete(client, response_format=response_format).choices[0].message.content == upstream.draft
    assert upstream.draft_requests[0]["response_format"] == response_format
    upstream.draft = '{"pattern": []}'
    assert capture_error(client, response_format=response_format).status_code == 502


def test_max_tokens_is_renamed_for_the_api_of_openai(upstream):
    llm = upstream.create_client().model_copy(update={"openai_api_base": None, "extra_body": {"top_k": 3}})
    assert bind_request_options(llm, {"max_tokens": 9}, []).kwargs["extra_body"] == {
        "max_completion_tokens": 9,
        "top_k": 3,
    }


@pytest.mark.parametrize(
    ("provider", "model_options", "section", "expected", "unsupported"),
    [
        ("anthropic", {}, None, {"max_tokens": 90, "stop_sequences": ["END"]}, {"presence_penalty": 1}),
        ("gemini", {}, "generationConfig", {"maxOutputTokens": 90, "stopSequences": ["END"]}, {"verbosity": "low"}),
        (
            "bedrock",
            {},
            "inferenceConfig",
            {"maxTokens": 90, "stopSequences": ["END"]},
            {"logit_bias": {"1": 1}},
        ),
        (
            "ollama",
            {"num_ctx": 9000},
            "options",
            {"num_predict": 90, "stop": ["END"], "num_ctx": 9000},
            {"tool_choice": "required"},
        ),
    ],
)
def test_other_provider_gets_options_under_its_own_names(
    gateway, upstream, provider, model_options, section, expected, unsupported
):
    upstream.draft = "Enjoy the trip!"
    client = gateway.configure(upstream.create_client(provider, **model_options))
    completion = complete(client, temperature=0.5, max_completion_tokens=90, stop="END", frequency_penalty=0)
    (request,) = upstream.draft_requests
    assert (request[section] if section else request).items() >= {"temperature": 0.5, **expected}.items()
    assert (completion.choices[0].finish_reason, completion.choices[0].message.content) == ("stop", upstream.draft)
    error = capture_error(client, tools=TOOLS, **unsupported)
    assert (error.status_code, error.code, error.param) == (400, "unsupported_parameter", *unsupported)


@pytest.mark.parametrize("options", [{"temperature": 0.7}, {"tools": TOOLS}, {"response_format": build_json_format()}])
def test_embedded_model_rejects_what_it_would_ignore(gateway, options):
    error = capture_error(gateway.configure(EmbeddedChatModel()), **options)
    assert (error.status_code, error.param) == (400, *options)


@pytest.mark.parametrize(
    ("tool_choice", "expected_tools", "expected_choice"),
    [
        ("none", None, None),
        ("auto", TOOLS, None),
        ("required", TOOLS, "required"),
        (REFUND, TOOLS[1:], REFUND),
        ({"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [REFUND]}}, TOOLS[1:], None),
    ],
)
def test_tool_choice_reaches_the_provider(client, upstream, tool_choice, expected_tools, expected_choice):
    upstream.draft = "Enjoy the trip!"
    complete(client, tools=TOOLS, tool_choice=tool_choice, parallel_tool_calls=False)
    (request,) = upstream.draft_requests
    assert (request.get("tools"), request.get("tool_choice")) == (expected_tools, expected_choice)
    assert request.get("parallel_tool_calls") is (False if expected_tools else None)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"model": None}, "model"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "function", "content": "Hi"}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, "messages[0].content[0]"),
        ({"messages": [*QUESTION, {"role": "tool", "content": "1", "tool_call_id": "1"}]}, "messages[1].tool_call_id"),
        (
            {"messages": [{"role": "assistant", "tool_calls": [BROKEN_CALL]}]},
            "messages[0].tool_calls[0].function.arguments",
        ),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content"),
        ({"temperature": 3}, "temperature"),
        ({"stream": "yes"}, "stream"),
        ({"n": 4}, "n"),
        ({"stop": [1]}, "stop[0]"),
        ({"max_tokens": 5, "max_completion_tokens": 5}, "max_tokens"),
        ({"stream_options": {"include_usage": True}}, "stream_options"),
        ({"logprobs": True}, "logprobs"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"tools": [{"type": "custom", "custom": {"name": "a"}}]}, "tools[0].type"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": TOOLS[:1], "tool_choice": REFUND}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": ["refund"]}, "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
        ({"response_format": build_json_format(required=1)}, "response_format"),
        ({"response_format": build_json_format(patternProperties={"(a+)+": {}})}, "response_format"),
        *(({name: "other"}, name) for name in ("api_key", "base_url", "extra_body", "configurable")),
    ],
)
def test_invalid_parameter_returns_400_before_any_model_call(client, upstream, fields, param):
    error = capture_error(client, extra_body=fields)
    assert (error.status_code, error.type, error.param) == (400, "invalid_request_error", param)
    assert param in error.body["message"] and not upstream.draft_requests
