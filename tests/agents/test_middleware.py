import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph

from langchain_cove import (
    ChainOfVerification,
    VerificationError,
    VerificationMiddleware,
    VerificationResult,
    VerificationTool,
)
from langchain_cove.testing import FunctionChatModel
from tests.fakes.loopback import PROVIDERS, LoopbackModel
from tests.fakes.oracle import Oracle, get_stage

AGENT_INPUT = {"messages": [("user", "Tell me about Ys.")]}
DRAFT = "The mayor of Ys is Ann. The river of Ys is Styx. The capital of Peru is Cusco."
VERIFIED = "The mayor of Ys is Ann. The capital of Peru is Lima."
UNVERIFIED = ("Styx", "Cusco", "Atlantis")


@tool
def look_up(place: str) -> str:
    """Facts about a place."""
    return "The mayor of Ys is Ann."


def make_agent_model(draft=DRAFT, name="look_up", arguments=None):
    """Return a model that calls tool `name`, then replies with `draft`. It also answers verification prompts."""
    call = {"id": "1", "name": name, "args": arguments or {"place": "Ys"}}

    def generate_reply(messages):
        if get_stage(messages) != "baseline":
            return Oracle()(messages)
        return draft if isinstance(messages[-1], ToolMessage) else AIMessage("Ys is Atlantis.", tool_calls=[call])

    return FunctionChatModel(generate_reply)


def build_agent(model=None, middleware=None, **options):
    return create_agent(
        model or make_agent_model(), [look_up], middleware=[middleware or VerificationMiddleware()], **options
    )


def find_leaked_words(output):
    return [word for word in UNVERIFIED if word in repr(output)]


async def test_answer_is_verified_against_tool_results():
    results = []
    graph = build_agent(middleware=VerificationMiddleware(on_result=results.append, max_retries=0))
    for state in (graph.invoke(AGENT_INPUT), await graph.ainvoke(AGENT_INPUT)):
        assert [message.text for message in state["messages"]][1:] == ["", "The mayor of Ys is Ann.", VERIFIED]
        summary = state["messages"][-1].response_metadata["verification"]
        assert summary["verdicts"] == {"supported": 2, "unsupported": 1, "refuted": 1}
        assert (summary["complete"], summary["sources"]) == (True, ["tool:look_up"])
    assert [result.draft for result in results] == [DRAFT, DRAFT]


def test_system_prompt_is_a_source():
    state = build_agent(system_prompt="The river of Ys is Styx.").invoke(AGENT_INPUT)
    assert "The river of Ys is Styx." in state["messages"][-1].text


@pytest.mark.parametrize("as_chain", [False, True])
def test_evidence_supplements_tool_results_and_replaces_model_memory(as_chain):
    options = {"llm": Oracle().build_model(), "evidence": RunnableLambda(lambda _: "The river of Ys is Styx.")}
    middleware = (
        VerificationMiddleware(ChainOfVerification(**options)) if as_chain else VerificationMiddleware(**options)
    )
    assert (
        build_agent(middleware=middleware).invoke(AGENT_INPUT)["messages"][-1].text
        == "The mayor of Ys is Ann. The river of Ys is Styx."
    )


@pytest.mark.parametrize("mode", ["messages", "updates", "values", "debug"])
async def test_unverified_text_reaches_no_stream(mode):
    graph, options = build_agent(), {"stream_mode": mode, "subgraphs": True}
    for chunks in (
        list(graph.stream(AGENT_INPUT, **options)),
        [chunk async for chunk in graph.astream(AGENT_INPUT, **options)],
    ):
        assert all(sentence in repr(chunks) for sentence in VERIFIED.split(". "))
        assert not find_leaked_words(chunks)
    assert find_leaked_words(list(create_agent(make_agent_model(), [look_up]).stream(AGENT_INPUT, **options)))


def test_answer_is_streamed_once():
    texts = [
        message.text
        for message, _ in build_agent().stream(AGENT_INPUT, stream_mode="messages")
        if message.type != "tool"
    ]
    assert "".join(texts) == VERIFIED


async def test_unverified_text_reaches_no_event():
    events = [event async for event in build_agent().astream_events(AGENT_INPUT)]
    assert VERIFIED in repr(events)
    assert not find_leaked_words(events)


def test_inner_calls_are_still_traced():
    class Counter(BaseCallbackHandler):
        call_count = 0

        def on_llm_end(self, *args, **kwargs):
            self.call_count += 1

    model, counter = make_agent_model(), Counter()
    build_agent(model, VerificationMiddleware(max_retries=0)).invoke(AGENT_INPUT, {"callbacks": [counter]})
    assert counter.call_count - 1 == len(model.calls) > 2  # the verified reply is traced as one extra call


def test_reasoning_and_log_probabilities_of_the_draft_are_dropped():
    draft = AIMessage(
        [{"type": "reasoning", "reasoning": "Styx?"}, {"type": "text", "text": DRAFT}],
        additional_kwargs={"reasoning_content": "Styx!"},
        response_metadata={"logprobs": ["Cusco"], "model_name": "small"},
    )
    answer = build_agent(make_agent_model(draft)).invoke(AGENT_INPUT)["messages"][-1]
    assert (answer.text, answer.response_metadata["model_name"], find_leaked_words(answer)) == (VERIFIED, "small", [])


def test_failed_verification_raises_and_saves_no_draft():
    def raise_connection_error(messages):
        raise ConnectionError("no route")

    saver, thread = InMemorySaver(), {"configurable": {"thread_id": "1"}}
    with pytest.raises(VerificationError, match="no route") as exception_info:
        build_agent(
            middleware=VerificationMiddleware(FunctionChatModel(raise_connection_error)), checkpointer=saver
        ).invoke(AGENT_INPUT, thread)
    assert exception_info.value.result.draft == DRAFT
    assert not find_leaked_words(list(saver.list(thread)))
    assert build_agent(checkpointer=saver).invoke(None, thread)["messages"][-1].text == VERIFIED


def test_verification_tool_output_is_not_used_as_source():
    claim = "The river of Ys is Styx."
    model = make_agent_model(claim, "verify_text", {"draft": claim})
    state = create_agent(model, [VerificationTool(model)], middleware=[VerificationMiddleware()]).invoke(AGENT_INPUT)
    assert claim in state["messages"][-2].text
    assert state["messages"][-1].response_metadata["verification"]["verdicts"] == {"unsupported": 1}


def test_graph_node_result_is_restored_from_checkpoint():
    class State(MessagesState):
        verification: dict

    def build_state_update(result):
        return {"messages": [AIMessage(result.answer)], "verification": result.model_dump()}

    builder = StateGraph(State).add_node(
        "verify", ChainOfVerification(Oracle(DRAFT).build_model()) | build_state_update
    )
    graph = builder.set_entry_point("verify").compile(checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    graph.invoke(AGENT_INPUT, thread)
    graph.invoke({"messages": [("user", "The mayor of Ys is Ann. Who else?")]}, thread)
    saved = graph.get_state(thread).values
    assert len(saved["messages"]) == 4
    assert VerificationResult(**saved["verification"]).answer == VERIFIED


@pytest.mark.parametrize("provider", PROVIDERS)
def test_verified_answer_in_version_1_blocks_reaches_the_provider_on_the_next_turn(provider, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    prompts = []
    with LoopbackModel(lambda chat: prompts.append(chat) or "The capital of Peru is Cusco.") as server:
        model = server.create_client(provider, output_version="v1")
        agent = create_agent(model, middleware=[VerificationMiddleware(Oracle().build_model())])
        agent.invoke({"messages": [*agent.invoke(AGENT_INPUT)["messages"], ("user", "Go on.")]})
    assert "The capital of Peru is Lima." in str(prompts[-1][1]["content"])


def test_refusal_is_returned_as_incomplete_answer():
    refusal = AIMessage("Sorry, that is blocked.", response_metadata={"stopReason": "guardrail_intervened"})
    answer = build_agent(make_agent_model(refusal)).invoke(AGENT_INPUT)["messages"][-1]
    assert (
        answer.text.startswith("Sorry, that is blocked.") and not answer.response_metadata["verification"]["complete"]
    )
