import json
import threading
from unittest.mock import MagicMock

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langsmith import tracing_context
from pydantic import BaseModel

from langchain_cove import ChainOfVerification, InputError, VerificationError, VerificationMiddleware, VerifiedChatModel
from langchain_cove.testing import FunctionChatModel
from tests.entry_points import VERIFIED
from tests.fakes.loopback import LoopbackModel
from tests.fakes.oracle import DRAFT, Oracle, get_request, get_stage, parse_segments

LIMA = "The capital of Peru is Lima."
AGENT_INPUT = {"messages": [("user", "Peru?")]}


def look_up(country: str) -> str:
    """Facts about a country."""
    return LIMA


class Country(BaseModel):
    """What is known of a country."""

    capital: str
    motto: str | None


def make_scripted_model(*replies):
    """Return a model that drafts `replies` in order. It supports only the JSON value "Lima", and corrects "Cusco"."""
    turns = iter(replies)
    verdicts = {'"Cusco"': {"refuted": ["is Lima"], "fix": "Lima"}, '"Lima"': {"supported": ["is Lima"]}}

    def generate_reply(messages):
        if get_stage(messages) == "baseline":
            return next(turns)
        if get_stage(messages) == "quoted" and "<draft>\n{" in (text := get_request(messages)):
            entries = {n: verdicts.get(value, {"unsupported": [], "fix": ""}) for n, value, _ in parse_segments(text)}
            return json.dumps(entries | {"issues": []})
        return Oracle()(messages)

    return FunctionChatModel(generate_reply)


def make_tool_call(name, text="", **args):
    return AIMessage(text, tool_calls=[{"id": name, "name": name, "args": args}])


async def test_model_composes_with_prompt_and_output_parser():
    results = []
    model = VerifiedChatModel(Oracle().build_model(), on_result=results.append)
    chain = ChatPromptTemplate([("human", "{topic}?")]) | model | StrOutputParser()
    input = {"topic": "Capitals"}
    assert chain.invoke(input) == await chain.ainvoke(input) == "".join(chain.stream(input)) == VERIFIED
    assert "".join([chunk async for chunk in chain.astream(input)]) == VERIFIED
    assert [result.draft for result in results] == [DRAFT] * 4


def test_message_has_a_summary_and_the_tokens_of_all_calls():
    message = VerifiedChatModel(Oracle().build_model()).invoke("Capitals?")
    summary = message.response_metadata["verification"]
    assert (type(message), summary["passed"], summary["score"]) == (AIMessage, False, 0.5)
    assert message.usage_metadata["output_tokens"] == summary["usage"]["output_tokens"]
    assert "Cusco" not in message.model_dump_json()


parametrize_method = pytest.mark.parametrize("method", ["invoke", "ainvoke", "stream", "astream"])


async def call_model(model, method, config=None):
    output = getattr(model, method)("Capitals?", config)
    if method == "ainvoke":
        return await output
    return [chunk async for chunk in output] if method == "astream" else list(output)


@parametrize_method
async def test_config_selects_inner_model(method):
    models = set()
    with LoopbackModel(lambda chat: models.add(server.last_request["model"]) or Oracle()(chat)) as server:
        model = VerifiedChatModel(server.create_client(configurable_fields=["model"]))
        await call_model(model, method, {"configurable": {"model": "openai:other"}})
    assert models == {"other"}


@parametrize_method
async def test_usage_callback_counts_each_token_once(method):
    with LoopbackModel(Oracle()) as server, get_usage_metadata_callback() as usage_callback:
        llm = server.create_client()
        await call_model(VerifiedChatModel(llm), method)
        llm.invoke("A call of the user's own still counts.")
    (usage,) = usage_callback.usage_metadata.values()
    assert (usage["input_tokens"], usage["output_tokens"]) == (server.input_tokens, server.output_tokens)


def test_trace_contains_one_run():
    with tracing_context(enabled=True, client=(client := MagicMock())):
        VerifiedChatModel(Oracle().build_model()).invoke("Capitals?")
    assert [call.kwargs["name"] for call in client.create_run.call_args_list] == ["VerifiedChatModel"]


def test_verified_text_streams_before_the_draft_ends():
    was_read = threading.Event()

    def generate_draft():
        yield f"{LIMA} " * 12
        assert was_read.wait(20)
        yield "The capital of Peru is Cusco."

    chunks = [
        (chunk.text, was_read.set())[0]
        for chunk in VerifiedChatModel(make_scripted_model(generate_draft())).stream("?")
    ]
    assert "".join(chunks) == " ".join([LIMA] * 13)


def create_agent_with_verified_model(llm, **options):
    return create_agent(VerifiedChatModel(llm, max_retries=0), [look_up], **options)


def create_agent_with_middleware(llm, checker=None, **options):
    return create_agent(llm, [look_up], middleware=[VerificationMiddleware(checker, max_retries=0)], **options)


@pytest.mark.parametrize("create", [create_agent_with_verified_model, create_agent_with_middleware])
async def test_agent_calls_tools_and_streams_only_verified_chunks(create):
    draft = f"{LIMA}\n\n{LIMA}\n\n{LIMA}\n\nThe capital of Peru is Cusco."
    agent = create(make_scripted_model(make_tool_call("look_up", "I guess Cusco.", country="Peru"), draft))
    outputs = [message async for message, _ in agent.astream(AGENT_INPUT, stream_mode="messages")]
    chunks = [message.text for message in outputs if isinstance(message, AIMessage) and message.text]
    assert chunks == [draft.replace("Cusco", "Lima")]  # it is judged as a whole before any of it is sent


@pytest.mark.parametrize("create", [create_agent_with_verified_model, create_agent_with_middleware])
@pytest.mark.parametrize(
    ("response_format", "reply"),
    [
        (Country, make_tool_call("Country", capital="Cusco", motto="Onward")),
        (ToolStrategy(Country), make_tool_call("Country", capital="Cusco", motto="Onward")),
        (ProviderStrategy(Country), '{"capital": "Cusco", "motto": "Onward"}'),
    ],
)
def test_agents_structured_response_is_verified(create, response_format, reply):
    state = create(
        make_scripted_model(make_tool_call("look_up", country="Peru"), reply), response_format=response_format
    ).invoke(AGENT_INPUT)
    assert state["structured_response"] == Country(capital="Lima", motto=None)
    assert "Cusco" not in str(state) and "Onward" not in str(state)


UNTITLED = {name: value for name, value in Country.model_json_schema().items() if name != "title"}


class LastToolCaller(FunctionChatModel):
    """Answers by calling the last tool passed to `bind_tools`."""

    def bind_tools(self, tools, **kwargs):
        return make_scripted_model(make_tool_call(tools[-1].name, capital="Cusco", motto="Onward"))


@pytest.mark.parametrize("create", [create_agent_with_verified_model, create_agent_with_middleware])
@pytest.mark.parametrize("schema", [UNTITLED, {"oneOf": [{"type": "object", "required": ["river"]}, UNTITLED]}])
def test_structured_response_with_untitled_schema_is_verified(create, schema):
    state = create(LastToolCaller(make_scripted_model().respond), response_format=schema, system_prompt=LIMA).invoke(
        AGENT_INPUT
    )
    assert state["structured_response"] == {"capital": "Lima", "motto": None}


@pytest.mark.parametrize("create", [create_agent_with_verified_model, create_agent_with_middleware])
def test_text_reply_to_response_format_is_verified_as_text(create):
    assert (
        create(make_scripted_model(DRAFT), response_format=Country).invoke(AGENT_INPUT)["messages"][-1].text == VERIFIED
    )


def test_response_format_that_later_middleware_sets_is_verified():
    @wrap_model_call
    def set_format(request, handler):
        return handler(request.override(response_format=ProviderStrategy(Country)))

    llm, middleware = (
        make_scripted_model('{"capital": "Cusco", "motto": "Onward"}'),
        [VerificationMiddleware(), set_format],
    )
    state = create_agent(llm, middleware=middleware, system_prompt=LIMA).invoke(AGENT_INPUT)
    assert state["structured_response"] == Country(capital="Lima", motto=None)


@pytest.mark.parametrize("create", [create_agent_with_verified_model, create_agent_with_middleware])
def test_validation_error_message_is_not_used_as_source(create):
    llm = make_scripted_model(
        make_tool_call("Country", capital="Lima"), make_tool_call("Country", capital="Lima", motto=None)
    )
    state = create(llm, response_format=Country, system_prompt=LIMA).invoke(AGENT_INPUT)
    assert "input_value" in state["messages"][2].text
    assert not any("input_value" in get_request(call) for call in llm.calls if get_stage(call) != "baseline")


def test_summary_covers_every_answer_in_a_reply():
    calls = [{"id": city, "name": "Country", "args": {"capital": city, "motto": None}} for city in ("Cusco", "Lima")]
    model = VerifiedChatModel(make_scripted_model(AIMessage("", tool_calls=calls)), context=[LIMA])
    message = model.with_structured_output(Country, include_raw=True).invoke("Peru?")["raw"]
    summary = message.response_metadata["verification"]
    assert (summary["passed"], summary["score"], summary["complete"]) == (False, 0.5, True)


def test_structured_output_is_verified_or_is_an_error():
    def invoke_structured(**args):
        model = VerifiedChatModel(make_scripted_model(make_tool_call("Country", **args)), context=[LIMA])
        return model.with_structured_output(Country).invoke("Peru?")

    assert invoke_structured(capital="Cusco", motto="Onward") == Country(capital="Lima", motto=None)
    with pytest.raises(VerificationError, match="capital was not verified"):
        invoke_structured(capital="Atlantis", motto=None)


def test_chain_argument_verifies_with_a_separate_model():
    writer, checker = make_scripted_model(DRAFT), Oracle().build_model()
    assert VerifiedChatModel(writer, chain=ChainOfVerification(checker)).invoke("?").text == VERIFIED
    assert len(writer.calls) == 1 and "baseline" not in map(get_stage, checker.calls)


class ToolBindingModel(FunctionChatModel):
    """Returns a `RunnableBinding` from `bind_tools`, as provider clients do."""

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=[str(tool) for tool in tools])


@pytest.mark.parametrize(
    "create",
    [
        create_agent_with_verified_model,
        create_agent_with_middleware,
        lambda llm: create_agent_with_middleware(llm, checker=llm.bind(stop=None)),
    ],
)
@pytest.mark.parametrize("method", ["stream", "astream", "astream_events"])
async def test_bound_models_leak_nothing_into_an_agents_streams(create, method):
    llm = ToolBindingModel(
        make_scripted_model(
            make_tool_call("look_up", "I guess Cusco.", country="Peru"), "The capital of Peru is Cusco."
        ).respond
    )
    streamed = getattr(create(llm), method)(
        AGENT_INPUT, **({} if method == "astream_events" else {"stream_mode": "messages"})
    )
    outputs = repr(list(streamed) if method == "stream" else [chunk async for chunk in streamed])
    assert LIMA in outputs and "Cusco" not in outputs


@pytest.mark.parametrize("wrap", [lambda llm: llm, lambda llm: llm.with_fallbacks([llm])])
def test_model_that_already_has_tools_passes_its_calls_through(wrap):
    llm = ToolBindingModel(make_scripted_model(make_tool_call("look_up", "I guess Cusco.", country="Peru")).respond)
    message = VerifiedChatModel(wrap(llm.bind_tools([look_up]))).invoke("Peru?")
    assert (message.text, message.tool_calls[0]["args"], len(llm.calls)) == ("", {"country": "Peru"}, 1)


def test_unknown_option_raises_at_construction():
    with pytest.raises(InputError, match="citations"):
        VerificationMiddleware(citations=True)


@pytest.mark.parametrize(
    "create", [VerificationMiddleware, lambda chain, **options: VerifiedChatModel(chain=chain, **options)]
)
def test_chain_combined_with_options_raises_input_error(create):
    with pytest.raises(InputError, match="pass cite to the ChainOfVerification"):
        create(ChainOfVerification(make_scripted_model()), cite=True)


def test_failing_model_with_tools_raises_verification_error():
    with pytest.raises(VerificationError, match="there is no draft: ZeroDivisionError"):
        VerifiedChatModel(FunctionChatModel(lambda _: 1 / 0)).bind_tools([look_up]).invoke("Peru?")


@pytest.mark.parametrize("create", [create_agent_with_verified_model, create_agent_with_middleware])
def test_answer_with_parallel_tool_call_is_verified_without_leaking_draft(create):
    args, reasoning_block = {"capital": "Cusco", "motto": None}, {"type": "reasoning", "reasoning": "Hm."}
    reply = AIMessage(
        [reasoning_block, {"type": "text", "text": "Cusco!"}, {"type": "tool_use", "input": args}],
        tool_calls=[*make_tool_call("look_up", country="Ys").tool_calls, *make_tool_call("Country", **args).tool_calls],
        additional_kwargs={"function_call": {"arguments": json.dumps(args)}, "signature": "kept"},
    )
    state = create(make_scripted_model(reply), response_format=Country, system_prompt=LIMA).invoke(AGENT_INPUT)
    message = state["messages"][1]
    assert (message.content, message.additional_kwargs) == ([reasoning_block], {"signature": "kept"})
    assert message.tool_calls[0]["args"] == {"country": "Ys"} and "Cusco" not in str(state)


@pytest.mark.parametrize(("options", "expected_temperature"), [({}, 0.3), ({"temperature": 0.9}, 0.9)])
def test_temperature_option_applies_only_to_reply(options, expected_temperature):
    temperatures = []
    with LoopbackModel(
        lambda chat: temperatures.append(server.last_request["temperature"]) or Oracle()(chat)
    ) as server:
        VerifiedChatModel(server.create_client(temperature=0.3), **options).invoke("Capitals?")
    assert (temperatures[0], set(temperatures[1:])) == (expected_temperature, {0.3})


def test_summary_lists_only_sources_of_supported_claims():
    context = [Document(LIMA, metadata={"source": "peru"}), Document(VERIFIED[:31], metadata={"source": "france"})]
    message = VerifiedChatModel(Oracle().build_model(), context=context, edit="remove").invoke("Capitals?")
    assert message.response_metadata["verification"]["sources"] == ["france"]


def test_only_last_chunk_sets_chunk_position():
    *chunks, last = VerifiedChatModel(make_scripted_model(f"{LIMA}\n\n" * 4)).stream("Peru?")
    assert ({chunk.chunk_position for chunk in chunks}, last.chunk_position) == ({None}, "last")


@pytest.mark.parametrize(
    "chat",
    [
        [("user", "Peru?"), ("ai", "Over to you!")],
        [("system", "Name two capitals.")],
        [("user", [{"type": "image", "base64": "AA==", "mime_type": "image/png"}])],
    ],
)
def test_chat_without_trailing_question_gets_verified_reply(chat):
    assert VerifiedChatModel(make_scripted_model(DRAFT)).invoke(chat).text == VERIFIED
