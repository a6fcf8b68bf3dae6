"""Rate limiting, retries and timeouts, in simulated time."""

import asyncio
import itertools
import logging

import pytest

from langchain_cove.runtime.concurrency import gather
from langchain_cove.runtime.errors import CallFailed, CallTimeout, ProviderUnavailable
from langchain_cove.runtime.retry import OUTAGE_TIMEOUT_SECONDS, Endpoint, wait_listener
from tests.runtime.simulation import HTTPError, LimitedProvider, get_time, make_calls, run_simulation, send_with_retries

LIMITS = [
    *({"rate": 1, "seconds": seconds} for seconds in (0.1, 0.6, 2, 8)),
    *({"slots": slots, "seconds": seconds} for slots, seconds in ((1, 0.5), (1, 3), (4, 1), (16, 2))),
    {"rate": 0.2, "burst": 3},
    {"rate": 10},
    {"rate": 1, "slots": 2},
]


@pytest.mark.parametrize("sends_retry_after", [True, False])
@pytest.mark.parametrize("limit", LIMITS, ids=str)
def test_throughput_is_near_the_limit_with_few_throttled_requests(limit, sends_retry_after):
    for seed in range(2):
        provider = LimitedProvider(**limit, sends_retry_after=sends_retry_after)
        seconds = run_simulation(make_calls(provider, 120), seed)
        assert seconds <= 1.3 * provider.calculate_min_seconds(120) and provider.requests <= 1.3 * 120


@pytest.mark.parametrize("limit", [{"rate": 1}, {"slots": 1}], ids=str)
def test_rate_recovers_after_the_limit_is_removed(limit):
    async def run_scenario():
        endpoint = Endpoint(is_remote=True)
        await make_calls(LimitedProvider(**limit), 60, endpoint)
        await make_calls(LimitedProvider(), 150, endpoint)
        return await make_calls(LimitedProvider(), 320, endpoint)

    assert run_simulation(run_scenario()) < 13  # ten rounds of 32 concurrent calls


@pytest.mark.parametrize("retry_after", [None, 1])
@pytest.mark.parametrize(("accepted_count", "burst_seconds"), [(0, 3), (0, 60), (1, 0.5), (3, 3)])
def test_concurrency_recovers_after_a_burst_of_429s(accepted_count, burst_seconds, retry_after):
    request_indexes = itertools.count()

    async def send_request(timer):
        is_throttled = next(request_indexes) >= accepted_count and get_time() < burst_seconds
        await asyncio.sleep(0.04 if is_throttled else 1)
        if is_throttled:
            raise HTTPError(429, retry_after)

    async def run_scenario():
        endpoint = Endpoint(is_remote=True)
        await make_calls(send_request, 4, endpoint)
        return await make_calls(send_request, 16, endpoint)

    assert run_simulation(run_scenario()) < 4  # 16 sequential calls would take 16 s


def test_inferred_limit_is_discarded_after_two_idle_minutes():
    async def run_scenario():
        endpoint = Endpoint(is_remote=True)
        await make_calls(LimitedProvider(slots=1), 20, endpoint)
        await asyncio.sleep(125)
        return await make_calls(LimitedProvider(), 16, endpoint)

    assert run_simulation(run_scenario()) < 2


def make_failing_request(get_error):
    """Return a request that takes one second, and then raises the result of `get_error` if it is truthy."""

    async def send_request(timer):
        await asyncio.sleep(1)
        if error := get_error():
            raise error

    return send_request


async def measure_time_to_error(error_class, work, match=None):
    with pytest.raises(error_class, match=match):
        await work
    return get_time()


def test_permanent_throttling_stops_the_run_after_the_outage_timeout():
    calls = make_calls(make_failing_request(lambda: HTTPError(429)), 40)
    assert (
        OUTAGE_TIMEOUT_SECONDS
        <= run_simulation(measure_time_to_error(ProviderUnavailable, calls, "turning requests away"))
        < OUTAGE_TIMEOUT_SECONDS + 60
    )


def test_permanently_throttled_call_does_not_fail_other_calls():
    async def run_scenario():
        endpoint = Endpoint(is_remote=True)
        throttled_call = send_with_retries(endpoint, make_failing_request(lambda: HTTPError(429)), 300)
        await gather(
            [
                measure_time_to_error(CallFailed, throttled_call),
                make_calls(LimitedProvider(), 3000, endpoint, concurrency=4),
            ]
        )

    run_simulation(run_scenario())


def test_retries_succeed_after_a_server_restart_and_fail_in_a_permanent_outage():
    run_simulation(
        make_calls(make_failing_request(lambda: 2 < get_time() < 12 and ConnectionRefusedError()), 8, concurrency=2)
    )
    down = make_calls(make_failing_request(lambda: get_time() > 2 and ConnectionRefusedError()), 8, concurrency=2)
    assert run_simulation(measure_time_to_error(ProviderUnavailable, down)) < 35


@pytest.mark.parametrize("status", [403, 404])
def test_search_403_or_404_fails_only_that_call(status):
    search = send_with_retries(
        Endpoint(is_remote=False), make_failing_request(lambda: HTTPError(status)), 300, is_model=False
    )
    run_simulation(measure_time_to_error(CallFailed, search, "rejected"))


def test_slow_server_queue_causes_no_timeout_or_retry():
    async def run_scenario():
        slot, requests = asyncio.Lock(), []

        async def send_request(timer):
            requests.append(timer)
            async with slot:
                await asyncio.sleep(12)

        return await make_calls(send_request, 80), len(requests)

    assert run_simulation(run_scenario()) == (pytest.approx(80 * 12), 80)


def test_hung_request_times_out_while_other_calls_succeed():
    async def run_scenario():
        endpoint = Endpoint(is_remote=True)
        hung = send_with_retries(endpoint, lambda timer: asyncio.sleep(10**6), 300)
        return await gather(
            [
                measure_time_to_error(CallTimeout, hung, "^no reply within"),
                make_calls(LimitedProvider(), 1000, endpoint, concurrency=1),
            ]
        )

    assert 300 <= run_simulation(run_scenario())[0] < 340


def test_nested_call_wait_is_excluded_from_the_outer_timeout(caplog):
    inner = LimitedProvider(rate=0.01, burst=1)
    run_simulation(send_with_retries(Endpoint(is_remote=False), lambda timer: make_calls(inner, 3), timeout=5))
    assert inner.requests > 3
    assert (
        "is limiting requests" in caplog.text and "held back" not in caplog.text
    )  # only the nested call reports the wait


def test_long_wait_notifies_the_listener_and_is_logged_periodically(caplog):
    notices = []

    async def run_scenario():
        wait_listener.set(notices.append)
        await make_calls(LimitedProvider(rate=1), 100)

    with caplog.at_level(logging.WARNING):
        run_simulation(run_scenario())
    assert set(notices) == {"Waiting: the model is limiting requests"} and 2 <= len(caplog.records) <= 4


@pytest.mark.parametrize(("throttle_probability", "slowdown"), [(0.03, 2), (0.1, 5), (0.2, 20)])
def test_random_throttling_does_not_collapse_the_request_rate(throttle_probability, slowdown):
    provider = LimitedProvider(seconds=2, burst=1e9, throttle_probability=throttle_probability, sends_retry_after=False)
    assert run_simulation(make_calls(provider, 2000)) < slowdown * provider.calculate_min_seconds(2000)


@pytest.mark.parametrize("retry_after", [None, 590, 7200])
def test_queued_calls_fail_by_the_outage_timeout(retry_after):
    async def run_scenario():
        endpoint, request = Endpoint(is_remote=True), make_failing_request(lambda: HTTPError(429, retry_after))
        calls = (send_with_retries(endpoint, request) for _ in range(40))
        return await gather(measure_time_to_error(ProviderUnavailable, call) for call in calls)

    assert max(run_simulation(run_scenario())) < (10 if retry_after == 7200 else OUTAGE_TIMEOUT_SECONDS + 10)


@pytest.mark.parametrize("timeout", [300, 10_000])
def test_retry_after_beyond_the_outage_timeout_does_not_delay_other_calls(timeout):
    async def run_scenario():
        endpoint, request = (
            Endpoint(is_remote=True),
            make_failing_request(lambda: get_time() < 2 and HTTPError(429, 7200)),
        )
        throttled_call = asyncio.create_task(send_with_retries(endpoint, request, timeout))
        await asyncio.sleep(5)
        seconds = await make_calls(request, 4, endpoint)
        await asyncio.gather(throttled_call, return_exceptions=True)
        return seconds, get_time()

    seconds, end_time = run_simulation(run_scenario())
    assert seconds < 2
    assert (end_time > 7200) == (timeout == 10_000)  # only a call with a long enough timeout waits for Retry-After
