import asyncio
import re
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from unittest.mock import Mock
from uuid import uuid4

import langsmith
import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers import LangChainTracer

from langchain_cove import (
    Baseline,
    ChainOfVerification,
    LLMJudge,
    PermutationSelfConsistency,
    Plan,
    Revise,
    SearchAgent,
    VerificationError,
    VerifiedChatModel,
    Verify,
)
from langchain_cove.testing import FunctionChatModel
from langchain_cove.verification.context import _PURPOSES_BY_PROMPT
from langchain_cove.verification.prompts import DEFAULTS
from tests.agents.shop import AGENT_INPUT, LOOK_UP, PRICE, RIGHT_REFUND, Shop, build_call, build_reply
from tests.entry_points import SortingOracle
from tests.fakes.oracle import DRAFT, LIST_QUERY, Oracle, get_request, get_stage

SOURCE = "The capital of France is Paris. The capital of Peru is Lima."
PASSED = {"passed": True, "score": 1.0, "answer_status": "unchanged", "complete": True}
REVISED = {"passed": False, "score": 0.5, "answer_status": "revised", "complete": True}
FAILED = {"passed": False, "score": None, "answer_status": None, "complete": False}


class Recorder(BaseCallbackHandler):
    """Records what a plain handler receives, and what its LangSmith `tracer` sends to a mock client."""

    def __init__(self):
        self.names, self.purposes, self.events, self.sent_runs = [], [], [], []
        self.client = Mock()
        self.client.update_run.side_effect = lambda **run: self.sent_runs.append(
            {"name": run["name"], "id": run["run_id"], "metadata": deepcopy(run["extra"].get("metadata", {}))}
        )
        self.tracer = LangChainTracer(client=self.client, project_name="test")
        self.config = {"callbacks": [self, self.tracer]}

    def on_chat_model_start(self, serialized, messages, *, name=None, metadata=None, **kwargs):
        self.names.append(name)
        self.purposes.append(metadata.get("cove_purpose"))

    def on_custom_event(self, name, data, *, run_id, **kwargs):
        self.events.append((name, data, run_id))

    def get_outcomes(self, run_name):
        runs = [run for run in self.sent_runs if run["name"] == run_name]
        return [{name: run["metadata"][name] for name in FAILED if name in run["metadata"]} for run in runs]

    def assert_outcome(self, run_name, expected):
        """Assert that the tracer sent `expected` with the last run called `run_name`, which has the only event."""
        assert self.get_outcomes(run_name)[-1] == expected
        run_id = [run["id"] for run in self.sent_runs if run["name"] == run_name][-1]
        assert self.events == [("cove_outcome", expected, run_id)]


@pytest.fixture
def recorder():
    return Recorder()


async def collect_items(items):
    return [item async for item in items]


METHODS = {
    "invoke": lambda runnable, input, config: runnable.invoke(input, config),
    "ainvoke": lambda runnable, input, config: asyncio.run(runnable.ainvoke(input, config)),
    "batch": lambda runnable, input, config: runnable.batch([input], config),
    "stream": lambda runnable, input, config: list(runnable.stream(input, config)),
    "astream": lambda runnable, input, config: asyncio.run(collect_items(runnable.astream(input, config))),
}
WRAPPERS = {
    "ChainOfVerification": lambda llm: ChainOfVerification(llm, context=SOURCE),
    "answer": lambda llm: ChainOfVerification(llm, context=SOURCE).as_text(),
    "VerifiedChatModel": lambda llm: VerifiedChatModel(llm, context=SOURCE),
}
parametrize_method = pytest.mark.parametrize("method", METHODS)
parametrize_wrapper = pytest.mark.parametrize("wrapper", WRAPPERS)


def build_retriever():
    return RunnableLambda(lambda query: [Document(SOURCE)], name="handbook")


def build_failing_model(is_failing):
    oracle = Oracle()
    return FunctionChatModel(lambda messages: "?" if is_failing(messages) else oracle(messages))


@pytest.mark.parametrize(
    ("options", "input", "expected"),
    [
        ({"context": SOURCE}, "Capitals?", {"draft", "verify"}),
        ({"context": SOURCE, "judge": LLMJudge(Oracle().build_model())}, {"draft": SOURCE}, {"verify"}),
        ({"context": SOURCE}, {"query": "Capital?", "draft": "The capital of Peru is Cusco."}, {"verify"}),
        ({"evidence": build_retriever()}, {"draft": SOURCE}, {"plan_search", "verify"}),
        ({}, {"draft": DRAFT}, {"plan", "answer_question", "verify", "correct"}),
        ({"method": "joint"}, {"draft": DRAFT}, {"plan_and_answer", "verify", "correct"}),
        ({}, LIST_QUERY, {"draft", "parse_list_request", "answer_question", "verify", "complete_list"}),
    ],
)
def test_each_model_call_is_named_for_its_purpose(recorder, options, input, expected):
    ChainOfVerification(Oracle().build_model(), **options).invoke(input, recorder.config | {"run_name": "support"})
    assert set(recorder.names) == expected and recorder.purposes == recorder.names
    assert expected | {"support"} <= {run["name"] for run in recorder.sent_runs}


def test_review_and_rewrite_calls_are_named(recorder):
    draft = " ".join(f"The capital of {name} is Oz." for name in ("France", "Peru", "Kenya", "Spain", "Italy"))
    ChainOfVerification(Oracle().build_model(), context=SOURCE).invoke({"query": "?", "draft": draft}, recorder.config)
    assert "rewrite" in recorder.names
    long_draft = "\n\n".join([SOURCE] * 40)
    ChainOfVerification(Oracle(long_draft).build_model(), context=SOURCE).invoke("Capitals?", recorder.config)
    assert "review" in recorder.names and None not in recorder.names


def test_ranking_calls_are_named(recorder):
    chain = PermutationSelfConsistency(SortingOracle().build_model())
    chain.invoke({"instruction": "Sort alphabetically", "items": ["b", "c", "a"]}, recorder.config)
    assert set(recorder.names) == {"rank"} and recorder.events == []


def test_search_agent_calls_are_named_and_a_retriever_keeps_its_name(recorder):
    search = build_reply(build_call("search_1", query="Peru"))
    llm = FunctionChatModel(lambda messages: AIMessage("done") if messages[-1].type == "tool" else search)
    chain = ChainOfVerification(Oracle().build_model(), evidence=SearchAgent(llm, [build_retriever()]))
    chain.invoke({"draft": "The capital of Peru is Lima."}, recorder.config)
    assert recorder.names == recorder.purposes == ["plan_search", "search_agent", "search_agent", "verify"]
    assert {"SearchAgent", "handbook"} <= {run["name"] for run in recorder.sent_runs}


@pytest.mark.parametrize(
    "wrap", [lambda llm: llm | StrOutputParser(), lambda llm: llm.with_retry(), lambda llm: llm.with_fallbacks([llm])]
)
def test_a_wrapped_model_has_the_purpose_and_the_callers_metadata(recorder, wrap):
    chain = ChainOfVerification(wrap(Oracle(SOURCE).build_model()), context=SOURCE)
    chain.invoke("Capitals?", recorder.config | {"metadata": {"team": "support"}})
    assert recorder.purposes == ["draft", "verify"]
    assert {run["metadata"]["team"] for run in recorder.sent_runs} == {"support"}


def test_the_docs_list_the_name_of_every_prompt():
    documented = re.findall(r"`(\w+)`", (Path(__file__).parents[2] / "docs/tracing.md").read_text("utf-8"))
    assert {_PURPOSES_BY_PROMPT.get(name, name) for name in DEFAULTS.keys() - {"baseline"}} <= set(documented)


@parametrize_wrapper
@parametrize_method
def test_the_run_carries_its_outcome(recorder, wrapper, method):
    METHODS[method](WRAPPERS[wrapper](Oracle().build_model()), "Capitals?", recorder.config)
    recorder.assert_outcome(wrapper, REVISED)
    assert all(outcome == {} for name in ("verify", "Plan") for outcome in recorder.get_outcomes(name))


@parametrize_wrapper
@parametrize_method
def test_a_run_that_raises_is_not_a_pass(recorder, wrapper, method):
    llm = build_failing_model(lambda messages: get_stage(messages) != "baseline")
    with pytest.raises(VerificationError):
        METHODS[method](WRAPPERS[wrapper](llm), "Capitals?", recorder.config)
    recorder.assert_outcome(wrapper, FAILED)


def test_an_incomplete_run_is_not_a_pass(recorder):
    llm = build_failing_model(lambda messages: get_stage(messages) == "judge" and "Peru" in get_request(messages))
    ChainOfVerification(llm, edit="none").invoke({"draft": SOURCE.replace(". ", ".\n\n")}, recorder.config)
    recorder.assert_outcome("ChainOfVerification", PASSED | {"passed": False, "score": 0.5, "complete": False})


@parametrize_wrapper
def test_a_cancelled_run_is_not_a_pass(recorder, wrapper):
    async def respond(messages):
        await asyncio.Event().wait()

    async def cancel_stream():
        with suppress(TimeoutError):
            async with asyncio.timeout(0.1):
                await collect_items(WRAPPERS[wrapper](RunnableLambda(respond)).astream("?", recorder.config))

    asyncio.run(cancel_stream())
    recorder.assert_outcome(wrapper, FAILED)


@parametrize_wrapper
def test_each_input_of_a_batch_has_its_own_outcome(recorder, wrapper):
    WRAPPERS[wrapper](Oracle(lambda query: DRAFT if "wrong" in query else SOURCE).build_model()).batch(
        ["right", "wrong"] * 2, recorder.config
    )
    outcomes = sorted(recorder.get_outcomes(wrapper), key=lambda outcome: outcome["score"])
    assert outcomes == [REVISED, REVISED, PASSED, PASSED] and len(recorder.events) == 4


@parametrize_wrapper
async def test_astream_events_has_the_outcome_before_the_end_of_the_run(wrapper):
    run_id, runnable = uuid4(), WRAPPERS[wrapper](Oracle(SOURCE).build_model())
    events = await collect_items(runnable.astream_events("Capitals?", {"run_id": run_id, "tags": ["support"]}))
    (event,) = (event for event in events[:-1] if event["event"] == "on_custom_event")
    assert (event["name"], event["data"], event["run_id"]) == ("cove_outcome", PASSED, str(run_id))
    assert event["tags"] == ["support"]


@parametrize_wrapper
@parametrize_method
def test_the_tracer_that_langchain_creates_receives_the_outcome(recorder, wrapper, method, monkeypatch):
    monkeypatch.setattr("langchain_core.tracers.langchain.get_client", lambda: recorder.client)
    with langsmith.tracing_context(enabled=True, client=recorder.client, metadata={"team": "support"}):
        METHODS[method](WRAPPERS[wrapper](Oracle().build_model()), "Capitals?", None)
    assert recorder.get_outcomes(wrapper) == [REVISED] and recorder.sent_runs[-1]["metadata"]["team"] == "support"


def test_callbacks_of_the_chat_model_receive_the_outcome(recorder):
    list(VerifiedChatModel(Oracle().build_model(), context=SOURCE, **recorder.config).stream("Capitals?"))
    recorder.assert_outcome("VerifiedChatModel", REVISED)


def test_composed_stages_report_the_outcome_on_the_last_stage(recorder):
    llm = Oracle().build_model()
    (Baseline(llm, context=SOURCE) | Plan(llm) | Verify(llm) | Revise(llm)).invoke("Capitals?", recorder.config)
    recorder.assert_outcome("Revise", REVISED)


@parametrize_method
def test_middleware_names_its_calls_and_reports_only_the_delivered_reply(recorder, method):
    agent = Shop(LOOK_UP, RIGHT_REFUND, "The price of A1 is 5.", PRICE).build_agent(check_tools=["refund"])
    METHODS[method](agent, AGENT_INPUT, recorder.config)
    assert list(filter(None, recorder.names)) == ["check_tool_call", "verify", "verify", "redraft", "verify"]
    assert [outcome["passed"] for outcome in recorder.get_outcomes("ChainOfVerification")] == [False, True]
    assert recorder.get_outcomes("VerifiedChatModel") == [{}, PASSED]
    recorder.assert_outcome("VerifiedChatModel", PASSED)


@pytest.mark.parametrize("wrapper", ["middleware", "chat_model"])
async def test_astream_events_of_an_agent_has_the_outcome(wrapper):
    events = await collect_items(Shop(LOOK_UP, PRICE).build_agent(wrapper).astream_events(AGENT_INPUT))
    assert [event["data"] for event in events if event["name"] == "cove_outcome"] == [PASSED]
