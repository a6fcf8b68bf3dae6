import gc
import multiprocessing
import threading

import pytest
from langchain_core.runnables import RunnableLambda

from tests.entry_points import wait_until
from tests.fakes.loopback import LoopbackModel
from tests.runtime.minimal_chain import MinimalChain, echo_prompt, get_texts, invoke_async, invoke_sync

pytestmark = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="fork is unavailable")
INHERITED = {}


def make_prompts(worker):
    return [f"worker{worker} word{number}" for number in range(8)]


def run_worker(worker):
    return get_texts(INHERITED["invoke"](INHERITED["chain"], make_prompts(worker)))


def assert_workers_receive_own_replies(chain, invoke=invoke_sync):
    INHERITED.update(chain=chain, invoke=invoke)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(run_worker, range(2), 1).get(30) == [make_prompts(worker) for worker in range(2)]


def test_workers_do_not_reuse_parent_connections(provider):
    with LoopbackModel(echo_prompt, 0.02) as server:
        chain = MinimalChain(server.create_client(provider))
        chain.invoke(make_prompts("parent"))
        assert_workers_receive_own_replies(chain)
        assert get_texts(chain.invoke(make_prompts("parent"))) == make_prompts("parent")
    assert server.requests == 32


def test_workers_do_not_reuse_connections_of_a_gc_frozen_model_in_a_closure():
    with LoopbackModel(echo_prompt, 0.02) as server:
        llm = server.create_client()
        chain = MinimalChain(RunnableLambda(lambda messages: llm.invoke(messages)))
        chain.invoke(make_prompts("parent"))
        gc.freeze()
        try:
            assert_workers_receive_own_replies(chain)
        finally:
            gc.unfreeze()
    assert server.requests == 24


@pytest.mark.parametrize("invoke", [invoke_sync, invoke_async])
def test_fork_during_active_calls_keeps_replies_separate(invoke):
    with LoopbackModel(echo_prompt, 0.15) as server:
        chain, replies = MinimalChain(server.create_client(), max_concurrency=4), []
        parent = threading.Thread(target=lambda: replies.extend(invoke(chain, make_prompts("parent"))))
        parent.start()
        wait_until(lambda: server.in_flight == 4)
        assert_workers_receive_own_replies(chain, invoke)
        parent.join()
    assert get_texts(replies) == make_prompts("parent")


def test_pool_reset_preserves_an_active_request_of_the_child(monkeypatch):
    with LoopbackModel(echo_prompt) as server:
        llm = server.create_client()
        user_stream = llm.stream("one two three")
        text = next(user_stream).text
        monkeypatch.setattr("langchain_cove.providers.connections.has_forked", True)
        assert get_texts(MinimalChain(llm).invoke(["ours"])) == ["ours"]
        assert text + "".join(chunk.text for chunk in user_stream) == "one two three"
