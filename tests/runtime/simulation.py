"""Rate-limited fake providers, on an event loop with a virtual timer."""

import asyncio
import math
import random
import selectors
from types import SimpleNamespace

from langchain_cove.providers.errors import classify_error
from langchain_cove.runtime.concurrency import gather
from langchain_cove.runtime.retry import Endpoint, RetryingCall


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.virtual_time, loop = 0.0, self

        class Selector(selectors.SelectSelector):
            def select(self, timeout=None):
                assert timeout is not None, "deadlock: no callback is scheduled"
                loop.virtual_time += timeout and timeout + 1e-9
                return []

        super().__init__(Selector())

    def time(self):
        return self.virtual_time


def run_simulation(work, seed=0):
    random.seed(seed)
    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        return runner.run(work)


def get_time():
    return asyncio.get_running_loop().time()


class HTTPError(Exception):
    def __init__(self, status, retry_after=None):
        self.status_code = status
        self.response = SimpleNamespace(headers={"retry-after": str(retry_after)} if retry_after else {})


class LimitedProvider:
    """Accepts `rate` requests a second, by token bucket or fixed `window`, and at most `slots` concurrently."""

    def __init__(
        self,
        seconds=1.0,
        rate=1e9,
        burst=10,
        window=None,
        slots=math.inf,
        sends_retry_after=True,
        throttle_probability=0.0,
    ):
        vars(self).update(locals())
        self.tokens, self.refill_time, self.active_count, self.requests, self.busy_seconds = burst, 0.0, 0, 0, 0.0

    def _get_retry_delay(self):
        if self.active_count >= self.slots or random.random() < self.throttle_probability:
            return 1
        if self.window:
            if get_time() >= self.refill_time:
                self.tokens, self.refill_time = self.rate * self.window, (get_time() // self.window + 1) * self.window
            return self.refill_time - get_time() if self.tokens < 1 else 0
        self.tokens, self.refill_time = (
            min(self.burst, self.tokens + (get_time() - self.refill_time) * self.rate),
            get_time(),
        )
        return max(0, (1 - self.tokens) / self.rate)

    async def __call__(self, timer):
        self.requests += 1
        await asyncio.sleep(random.uniform(0.015, 0.025))
        if delay := self._get_retry_delay():
            await asyncio.sleep(0.02)
            raise HTTPError(429, math.ceil(delay) if self.sends_retry_after else None)
        self.tokens, self.active_count, seconds = (
            self.tokens - 1,
            self.active_count + 1,
            self.seconds * random.uniform(0.5, 1.5),
        )
        self.busy_seconds += seconds + 0.04
        await asyncio.sleep(seconds)
        self.active_count -= 1
        await asyncio.sleep(0.02)

    def calculate_min_seconds(self, call_count, concurrency=32):
        if self.window:
            rate_bound_seconds = (math.ceil(call_count / (self.rate * self.window)) - 1) * self.window
        else:
            rate_bound_seconds = max(0, call_count - self.burst) / self.rate
        return max(
            rate_bound_seconds + self.seconds, self.busy_seconds / min(self.slots, concurrency) + self.seconds / 2
        )


def send_with_retries(endpoint, request, timeout=300, is_model=True):
    return RetryingCall(endpoint, classify_error, timeout, is_model).run(request)


async def make_calls(request, call_count, endpoint=None, concurrency=32, timeout=300):
    """Send `request` `call_count` times, and return the elapsed seconds."""
    endpoint, remaining, start_time = endpoint or Endpoint(is_remote=True), iter(range(call_count)), get_time()

    async def run_worker():
        for _ in remaining:
            await send_with_retries(endpoint, request, timeout)

    await gather(run_worker() for _ in range(concurrency))
    return get_time() - start_time
