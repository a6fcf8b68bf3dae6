"""Compares `VerifiedChatModel.with_structured_output` with the inner model's, using real provider clients."""

import json
from dataclasses import dataclass
from itertools import product
from typing import Annotated, TypedDict

import pytest
from fastapi import FastAPI, Request, Response
from langchain.chat_models import init_chat_model
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import OutputParserException
from langchain_core.runnables import RunnableLambda

from langchain_cove import ChainOfVerification, InputError, VerifiedChatModel
from langchain_cove.agents.prompts import DOCUMENTS, DOCUMENTS_WITHOUT_TOOLS
from langchain_cove.testing import FunctionChatModel
from langchain_cove.verification.formatting import format_sources
from langchain_cove.verification.inputs import read_context
from tests.agents.test_chat_model import LIMA, UNTITLED, Country, make_scripted_model
from tests.entry_points import serve_app

PROVIDERS = ["openai", "anthropic", "ollama"]
METHODS = [{}, {"method": "function_calling"}, {"method": "json_schema"}, {"method": "json_mode"}]
DRAFT, EXPECTED = {"capital": "Cusco", "motto": "Onward"}, {"capital": "Lima", "motto": None}

pytestmark = pytest.mark.filterwarnings("ignore:Unrecognized structured output method", "ignore:You are attempting")


class CountryDict(TypedDict):
    """Facts about a country."""

    capital: str
    motto: Annotated[str | None, None, "The national motto."]


def build_response(path, tool_name, text):
    """Build a response in the format of the provider at `path`: a call to `tool_name` if given, or else `text`."""
    if path == "v1/messages":
        call = {"type": "tool_use", "id": "1", "name": tool_name, "input": DRAFT}
        content = [call if tool_name else {"type": "text", "text": text}]
        usage = {"input_tokens": 1, "output_tokens": 1}
        return {"type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn", "usage": usage}
    function = {"name": tool_name, "arguments": DRAFT if path == "api/chat" else json.dumps(DRAFT)}
    calls = [{"id": "1", "type": "function", "function": function}] if tool_name else None
    message = {"role": "assistant", "content": "" if tool_name else text, "tool_calls": calls}
    if path == "api/chat":
        return {"model": "loopback", "message": message, "done": True, "done_reason": "stop"}
    return {"id": "1", "model": "loopback", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}


@dataclass
class ProviderServer:
    """Records each request body, and replies with a tool call if the request has tools, or else with `text`."""

    url: str = ""
    text: str = ""
    requests: list = None

    async def handle_request(self, path: str, request: Request):
        self.requests.append(body := await request.json())
        if body["model"] == "missing":
            return Response(status_code=404)
        tool = body["tools"][0] if body.get("tools") else {}
        return build_response(path, tool.get("function", tool).get("name"), self.text)

    def create_client(self, provider, name="loopback", **options):
        base_url = f"{self.url}/v1" if provider == "openai" else self.url
        return init_chat_model(f"{provider}:{name}", base_url=base_url, api_key="none", **options)


@pytest.fixture(scope="module")
def shared_server():
    server, app = ProviderServer(), FastAPI()
    app.post("/{path:path}")(server.handle_request)
    with serve_app(app) as server.url:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.text, shared_server.requests = json.dumps(DRAFT), []
    return shared_server


def wrap_model(llm, **options):
    return VerifiedChatModel(llm, chain=ChainOfVerification(make_scripted_model(), context=[LIMA]), **options)


@pytest.mark.parametrize("schema", [Country, Country.model_json_schema(), CountryDict], ids=["class", "dict", "typed"])
@pytest.mark.parametrize(
    ("provider", "options"),
    [
        *product(PROVIDERS, METHODS),
        ("openai", {"strict": True}),
        ("openai", {"method": "function_calling", "strict": True}),
    ],
    ids=str,
)
def test_request_matches_inner_model_and_answer_is_verified(server, provider, options, schema):
    llm = server.create_client(provider)
    documents = ("system", format_sources(read_context([LIMA])) + DOCUMENTS + DOCUMENTS_WITHOUT_TOOLS)
    unverified = llm.with_structured_output(schema, **options).invoke([documents, "Peru?"])
    verified = wrap_model(llm).with_structured_output(schema, **options).invoke("Peru?")
    assert server.requests == [server.requests[0]] * 2
    assert (type(verified), dict(unverified)) == (type(unverified), DRAFT)
    assert dict(verified)["capital"] == "Lima" and dict(verified).get("motto") is None


@pytest.mark.parametrize(("provider", "options"), list(product(PROVIDERS, METHODS)), ids=str)
async def test_include_raw_returns_verified_message(server, provider, options):
    model = wrap_model(server.create_client(provider))
    output = await model.with_structured_output(Country, include_raw=True, **options).ainvoke("Peru?")
    assert (output["parsed"], output["parsing_error"]) == (Country(**EXPECTED), None)
    assert output["raw"].response_metadata["verification"]["complete"] and "Cusco" not in repr(output)


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("schema", [Country, Country.model_json_schema()], ids=["class", "dict"])
def test_stream_yields_only_verified_values(server, provider, schema):
    structured = wrap_model(server.create_client(provider)).with_structured_output(schema, method="json_schema")
    chunks = list(structured.stream("Peru?"))
    assert dict(chunks[-1]) == EXPECTED and "Cusco" not in repr(chunks)


@pytest.mark.parametrize("provider", ["anthropic", "ollama"])
def test_non_json_reply_is_a_parsing_error(server, provider):
    server.text, model = LIMA, wrap_model(server.create_client(provider))
    output = model.with_structured_output(Country, method="json_schema", include_raw=True).invoke("Peru?")
    assert (output["raw"].text, output["parsed"]) == (LIMA, None)
    assert isinstance(output["parsing_error"], OutputParserException)
    with pytest.raises(OutputParserException):
        model.with_structured_output(Country, method="json_schema").invoke("Peru?")


@pytest.mark.parametrize(
    ("provider", "schema", "method"),
    [
        ("openai", None, "json_mode"),
        ("openai", {"name": "Country", "schema": UNTITLED}, "json_schema"),
        ("ollama", UNTITLED, "json_schema"),
    ],
)
def test_provider_specific_schema_forms_are_verified(server, provider, schema, method):
    structured = wrap_model(server.create_client(provider)).with_structured_output(schema, method=method)
    # Without a schema, a value that fails is removed together with its key.
    assert structured.invoke("Peru?") == (EXPECTED if schema else {"capital": "Lima"})


def test_tool_is_not_forced_when_thinking_is_enabled(server):
    llm = server.create_client("anthropic", thinking={"type": "enabled", "budget_tokens": 1024})
    assert wrap_model(llm).with_structured_output(Country).invoke("Peru?") == Country(**EXPECTED)
    assert "tool_choice" not in server.requests[0]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_unknown_method_raises_inner_model_error(server, provider):
    with pytest.raises(ValueError, match="Unrecognized"):
        wrap_model(server.create_client(provider)).with_structured_output(Country, method="other")


@pytest.mark.parametrize(("primary", "fallback"), [("anthropic", "openai"), ("openai", "anthropic")])
def test_fallback_model_uses_its_own_method(server, primary, fallback):
    llm = server.create_client(primary, "missing").with_fallbacks([server.create_client(fallback)])
    assert wrap_model(llm, temperature=1).with_structured_output(Country).invoke("Peru?") == Country(**EXPECTED)
    assert [(body["model"], body["temperature"]) for body in server.requests] == [("missing", 1), ("loopback", 1)]


def test_config_selects_inner_model_and_its_method(server):
    model = wrap_model(server.create_client("anthropic", configurable_fields=["model"]))
    output = model.with_structured_output(Country).invoke("Peru?", {"configurable": {"model": "ollama:other"}})
    assert (output, server.requests[0]["format"]["title"]) == (Country(**EXPECTED), "Country")


def test_structured_runnable_without_parser_step_raises_input_error():
    class OpaqueModel(FunctionChatModel):
        def with_structured_output(self, schema):
            return RunnableLambda(lambda _: DRAFT)

    with pytest.raises(InputError):
        wrap_model(OpaqueModel(str)).with_structured_output(Country).invoke("Peru?")


@pytest.mark.parametrize("provider", PROVIDERS)
def test_trace_metadata_identifies_inner_model(server, provider):
    traced = {}

    class MetadataRecorder(BaseCallbackHandler):
        def on_chat_model_start(self, *args, metadata, **kwargs):
            traced.update(metadata)

    structured = wrap_model(server.create_client(provider)).with_structured_output(Country)
    structured.invoke("Peru?", {"callbacks": [MetadataRecorder()]})
    assert (traced["ls_provider"], traced["ls_model_name"]) == (provider, "loopback")
