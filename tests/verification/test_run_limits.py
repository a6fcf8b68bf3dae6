import asyncio
import threading
import time

import pytest
from langchain_core.runnables import RunnableLambda

from langchain_cove import Baseline, ChainOfVerification, Plan, Revise, VerificationError, Verify
from langchain_cove.testing import FunctionChatModel
from tests.fakes.oracle import Oracle, format_fact, get_request

FACTS = {("code", f"Box {number}"): f"K{number}" for number in range(40)}
LONG_DRAFT = " ".join(format_fact(*key, value) for key, value in FACTS.items())


class ConcurrencyTrackingOracle:
    def __init__(self):
        self.oracle, self.lock, self.active_calls, self.peak_calls = Oracle(LONG_DRAFT, FACTS), threading.Lock(), 0, 0

    def __call__(self, messages):
        with self.lock:
            self.active_calls += 1
            self.peak_calls = max(self.peak_calls, self.active_calls)
        time.sleep(0.003)
        with self.lock:
            self.active_calls -= 1
        return self.oracle(messages)


@pytest.mark.parametrize(("chain_limit", "config_limit"), [(3, None), (32, 3), (3, 32)])
@pytest.mark.parametrize("interface", ["batch", "abatch", "nested"])
def test_lower_max_concurrency_applies_to_entire_batch(interface, chain_limit, config_limit):
    tracker = ConcurrencyTrackingOracle()
    chain = ChainOfVerification(FunctionChatModel(tracker), max_concurrency=chain_limit)
    chain = RunnableLambda(chain.invoke) if interface == "nested" else chain
    arguments = [{"draft": LONG_DRAFT[:260]}] * 4, {"max_concurrency": config_limit}
    asyncio.run(chain.abatch(*arguments)) if interface == "abatch" else chain.batch(*arguments)
    assert tracker.peak_calls == 3


def test_all_verify_calls_run_concurrently(make_model, run_chain):
    barrier = threading.Barrier(20, timeout=10)
    draft = " ".join(LONG_DRAFT.split(". ")[number] + "." for number in range(20))
    llm = RunnableLambda(make_model(draft, FACTS, verify=lambda _: barrier.wait() * 0 or None).respond)
    assert run_chain(ChainOfVerification(llm), "?").complete


def test_default_call_budget_scales_with_draft_length(make_model):
    result = ChainOfVerification(make_model(LONG_DRAFT, FACTS)).invoke("?")
    assert (result.answer, result.complete) == (LONG_DRAFT, True)


def test_exhausted_call_budget_leaves_claims_unchecked(make_model):
    llm = make_model(LONG_DRAFT, FACTS)
    result = ChainOfVerification(llm, max_calls=80).invoke("?")
    assert (len(llm.calls), result.usage.calls, result.complete) == (80, 80, False)
    assert "raise max_calls" in result.errors[0]


def test_hung_call_times_out(make_model, run_chain):
    release_event = threading.Event()
    llm = make_model(
        verify=lambda messages: release_event.wait(20) * "" or None if "France" in get_request(messages) else None
    )
    try:
        result = run_chain(ChainOfVerification(RunnableLambda(llm.respond), timeout=0.5), "?")
    finally:
        release_event.set()
    assert [claim.verdict for claim in result.claims] == ["unchecked", "refuted", "supported"]
    assert "time-out of 0.5 s" in result.claims[0].error


def test_timeout_excludes_queue_time():
    def respond(messages):
        time.sleep(0.015)
        return Oracle(LONG_DRAFT, FACTS)(messages)

    assert ChainOfVerification(FunctionChatModel(respond), max_concurrency=1, timeout=1).invoke("?").complete


def has_stopped_calling(llm):
    time.sleep(0.1)
    call_count = len(llm.calls)
    time.sleep(0.3)
    return len(llm.calls) == call_count < 100


@pytest.mark.parametrize("is_manual_pipeline", [False, True])
def test_closing_stream_stops_further_calls(is_manual_pipeline):
    llm, limits = FunctionChatModel(ConcurrencyTrackingOracle()), {"max_concurrency": 1}
    pipeline = Baseline(llm) | Plan(llm, **limits) | Verify(llm, **limits) | Revise(llm)
    stream = (pipeline if is_manual_pipeline else ChainOfVerification(llm, **limits)).stream("?")
    while len(llm.calls) < 5 and next(stream, None):
        pass
    stream.close()
    assert has_stopped_calling(llm)


async def test_cancellation_stops_further_calls_and_leaks_no_tasks():
    llm = FunctionChatModel(ConcurrencyTrackingOracle())
    task = asyncio.create_task(ChainOfVerification(llm, max_concurrency=2).abatch(["a", "b"]))
    while len(llm.calls) < 5:
        await asyncio.sleep(0.001)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    assert await asyncio.to_thread(has_stopped_calling, llm)
    assert asyncio.all_tasks() == {asyncio.current_task()}


def test_failed_input_does_not_affect_other_batch_results(make_model):
    chain = ChainOfVerification(make_model(lambda query: "" if query == "bad" else "Hello!"))
    failed_result, successful_result = chain.batch(["bad", "good"], return_exceptions=True)
    assert isinstance(failed_result, VerificationError) and successful_result.answer == "Hello!"
