import asyncio
import threading

import pytest

from langchain_cove.runtime.concurrency import SingleFlight, gather, iterate_blocking, run_in_thread


async def raise_key_error():
    raise KeyError


async def test_gather_cancels_other_tasks_on_failure():
    sibling = asyncio.ensure_future(asyncio.Event().wait())
    with pytest.raises(KeyError):
        await gather([sibling, raise_key_error()])
    assert sibling.cancelled()


async def test_single_flight_caches_an_exception():
    single_flight, attempts = SingleFlight(), []
    for _ in range(2):
        with pytest.raises(KeyError):
            await single_flight.run_deduplicated_call("key", lambda: attempts.append(1) or raise_key_error())
    assert attempts == [1]


async def test_stop_iteration_in_a_thread_raises_runtime_error():
    with pytest.raises(RuntimeError, match="StopIteration"):
        await asyncio.wait_for(run_in_thread(lambda: next(iter([]))), 5)


def test_exhausted_stream_logs_nothing(caplog):
    async def yield_item():
        yield 1

    assert (list(iterate_blocking(yield_item())), caplog.text) == ([1], "")


def test_stream_with_a_blocked_event_loop_can_be_closed(monkeypatch):
    monkeypatch.setattr("langchain_cove.runtime.concurrency._CANCEL_TIMEOUT_SECONDS", 0.01)
    is_closed = threading.Event()

    async def block_event_loop():
        yield 1
        is_closed.wait(20)

    stream = iterate_blocking(block_event_loop())
    assert next(stream) == 1
    stream.close()
    is_closed.set()
