"""The retry policy: request timeouts, and which failures are retried after which delay.

A configurable model has one queue for each model name and address that runs select. If the user's own client timeout
ends a request in a server queue that is still moving, the request is retried with fewer requests open. A wait of over 5
s in the queue, or 30 s for a reply, is logged at most every 30 s.
"""

import asyncio
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from langchain_cove.runtime import errors
from langchain_cove.runtime.concurrency import ConcurrencyLimiter, Slot
from langchain_cove.runtime.errors import CallFailed, CallTimeout, CoveError, ErrorInfo, ErrorKind, ProviderUnavailable
from langchain_cove.runtime.rate_limit import AdaptiveRateLimiter, calculate_backoff

T = TypeVar("T")

OUTAGE_TIMEOUT_SECONDS = 600.0  # A provider with no success for this long is unavailable.
_MAX_ATTEMPTS = 3
_MAX_RECONNECT_ATTEMPTS = 7  # About 16 s, enough for a server restart.
_MAX_THROTTLED_ATTEMPTS = 10
_REORDER_FRACTION = 0.1  # Requests sent within this fraction of `timeout` may reach the server in any order.
_IDLE_RESET_SECONDS = 120
_SECONDS_BETWEEN_NOTICES, _SECONDS_BETWEEN_LOGS = 5.0, 30.0
NESTED_CALL = "a nested call"  # A pause reason that the nested call reports itself.

# For each kind of failure: its summary, and the error class to raise at once if no retry can succeed.
FAILURES: dict[ErrorKind, tuple[str, type[CoveError] | None]] = {
    "key": ("lacks a valid key", ProviderUnavailable),
    "quota": ("has no quota left", ProviderUnavailable),
    "model": ("was not found", ProviderUnavailable),
    "too_long": ("cannot read this much", errors.PromptTooLong),
    "refused": ("refused to answer", errors.Refusal),
    "rejected": ("rejected the request", CallFailed),
    "unreachable": ("cannot be reached", None),
    "throttled": ("keeps turning requests away", None),
    "timeout": ("timed out", None),
    "provider": ("failed", None),
}

current_timer: ContextVar["RequestTimer | None"] = ContextVar("current_timer", default=None)
wait_listener: ContextVar[Callable[[str], None] | None] = ContextVar("wait_listener", default=None)
"""Receives the reason for a slow call every few seconds, on the run's event loop."""


class RequestTimer:
    """Holds the start time and cancellation flag of one request. Restarts propagate to enclosing requests."""

    def __init__(self) -> None:
        parent = current_timer.get()
        self.ancestors: list[RequestTimer] = [parent, *parent.ancestors] if parent else []
        self.get_time = asyncio.get_running_loop().time
        self.cancelled = threading.Event()
        self.pause_reasons: list[str] = []
        self._start_time = self.get_time()

    @property
    def start_time(self) -> float:
        return self.get_time() if self.pause_reasons else self._start_time

    def restart_timeout(self) -> None:
        for timer in (self, *self.ancestors):
            timer._start_time = timer.get_time()

    def raise_if_cancelled(self) -> None:
        if any(timer.cancelled.is_set() for timer in (self, *self.ancestors)):
            raise asyncio.CancelledError  # Not an `Exception`, so no caller retries or logs it.


@contextmanager
def pause_timeout(reason: str) -> Iterator[None]:
    """Exclude the time spent in the block from the timeout of every enclosing request."""
    innermost = current_timer.get()
    timers = [innermost, *innermost.ancestors] if innermost else []
    for timer in timers:
        timer.pause_reasons.append(reason)
    try:
        yield
    finally:
        for timer in timers:
            timer.restart_timeout()
            timer.pause_reasons.remove(reason)


def sleep_unless_cancelled(seconds: float) -> None:
    """Block the thread for `seconds`, raising `CancelledError` as soon as the current request is cancelled."""
    if timer := current_timer.get():
        timer.cancelled.wait(seconds)
        timer.raise_if_cancelled()
    else:
        time.sleep(seconds)


class Endpoint:
    """The request queue and success history of one model or retriever, shared by all runs in the process."""

    def __init__(self, is_remote: bool) -> None:
        self._is_remote = is_remote  # A remote model has a rate limiter from the start, for slow start.
        self.limiter = ConcurrencyLimiter(AdaptiveRateLimiter() if is_remote else None)
        self.successes: deque[tuple[float, float]] = deque(maxlen=1024)  # Start and end times.
        self.failing_since = math.inf  # The time of the first failure since the last success.
        self.last_failure_time = self.last_log_time = -math.inf

    @property
    def last_success_time(self) -> float:
        return self.successes[-1][1] if self.successes else -math.inf

    def record_success(self, slot: Slot) -> None:
        with self.limiter.lock:
            self.failing_since = math.inf
            self.successes.append((slot.start_time, slot.loop.time()))
            if self.limiter.rate_limiter:
                self.limiter.rate_limiter.record_success(len(self.limiter.active) - 1)

    def record_failure(self, slot: Slot, kind: ErrorKind, retry_after: float | None) -> bool:
        """Record a transient failure, and return whether the rate limiter will delay the next attempt.

        The kinds "throttled" and "timeout" (in a server queue) lower the limits. The queue never pauses beyond
        `OUTAGE_TIMEOUT_SECONDS` of failures, because it is shared with calls that must fail by then.
        """
        limiter, now = self.limiter, slot.loop.time()
        with limiter.lock:
            self.failing_since = min(self.failing_since, now)
            deadline, retry_time = self.failing_since + OUTAGE_TIMEOUT_SECONDS, now + (retry_after or 0)
            self.last_failure_time = retry_time if retry_time <= deadline else now
            if kind not in ("throttled", "timeout"):
                return False
            if kind == "throttled" and retry_time > deadline:
                limiter.rate_limiter = AdaptiveRateLimiter()  # Releases the queued calls.
                return False
            rate_limiter = limiter.rate_limiter = limiter.rate_limiter or AdaptiveRateLimiter(burst=math.inf)
            if kind == "throttled":
                rate_limiter.record_throttle(now, slot.start_time, len(limiter.active) - 1, retry_after)
                rate_limiter.paused_until = min(rate_limiter.paused_until, deadline)
            else:
                rate_limiter.record_queue_timeout(sum(end > slot.start_time for _, end in self.successes))
            return True

    def reset_idle_state(self, now: float) -> None:
        """Discard the recorded failures and inferred limits after `_IDLE_RESET_SECONDS` without a request."""
        with self.limiter.lock:
            is_idle = now > max(self.last_success_time, self.last_failure_time) + _IDLE_RESET_SECONDS
            if is_idle and not self.limiter.active and self.last_failure_time > -math.inf:
                self.failing_since, self.last_failure_time = math.inf, -math.inf
                self.limiter.rate_limiter = AdaptiveRateLimiter() if self._is_remote else None


@dataclass
class RetryingCall:
    """Sends one call's request until it succeeds or no retry can succeed. A false `can_retry()` prevents any retry."""

    endpoint: Endpoint
    classify_error: Callable[[Exception], ErrorInfo | None]
    timeout: float
    is_model: bool = True
    can_retry: Callable[[], bool] = lambda: True
    _failure_counts: Counter[ErrorKind] = field(default_factory=Counter)
    _timer: RequestTimer | None = None

    async def run(self, request: Callable[[RequestTimer], Awaitable[T]]) -> T:
        self._subject = "the model" if self.is_model else "the search or judge"
        self._loop = asyncio.get_running_loop()
        self._start_time = self._loop.time()
        self._notice_handle = self._loop.call_later(_SECONDS_BETWEEN_NOTICES, self._report_wait)
        self.endpoint.reset_idle_state(self._start_time)
        try:
            while True:
                async with self.endpoint.limiter.acquire(while_waiting=pause_timeout(NESTED_CALL)) as slot:
                    try:
                        output = await self._send_request(request, slot)
                    except Exception as error:
                        delay = self._calculate_delay(error, slot)
                    else:
                        self.endpoint.record_success(slot)
                        return output
                with pause_timeout(NESTED_CALL):
                    await asyncio.sleep(delay)
        finally:
            self._notice_handle.cancel()

    async def _send_request(self, request: Callable[[RequestTimer], Awaitable[T]], slot: Slot) -> T:
        """Send `request` once. The timeout restarts whenever an earlier request to the endpoint completes."""
        timer = self._timer = RequestTimer()
        token = current_timer.set(timer)
        task = asyncio.ensure_future(request(timer))  # The task copies the context, including `current_timer`.
        current_timer.reset(token)
        try:
            remaining = self.timeout
            while not (await asyncio.wait([task], timeout=remaining))[0]:
                remaining = max(timer.start_time, self._get_progress_time(slot)) + self.timeout - self._loop.time()
                if remaining <= 0:
                    raise CallTimeout(f"no reply within the time-out of {self.timeout:g} s")
            return task.result()
        finally:
            self._timer = None
            timer.cancelled.set()
            if task.cancel():
                await asyncio.wait([task], timeout=1)
            if task.done() and not task.cancelled():
                task.exception()  # Otherwise asyncio logs the exception as never retrieved.

    def _get_progress_time(self, slot: Slot) -> float:
        """Return when a request sent no later than `slot` last succeeded. `slot` may have been queued until then."""
        started_by = slot.start_time + _REORDER_FRACTION * self.timeout
        with self.endpoint.limiter.lock:
            return next((end for start, end in reversed(self.endpoint.successes) if start <= started_by), -math.inf)

    def _calculate_delay(self, error: Exception, slot: Slot) -> float:
        """Return the seconds to wait before the next attempt, or raise if the call must fail."""
        if (info := self.classify_error(error)) is None:
            raise error
        kind, now = "rejected" if self._is_request_specific(info) else info.kind, self._loop.time()
        summary, error_class = FAILURES[kind]
        if not error_class:
            self._failure_counts[kind] += 1
            # A client's timeout includes time in the server's queue, so it is retried if that queue was advancing.
            is_hung = kind == "timeout" and (
                isinstance(error, CallTimeout) or self._get_progress_time(slot) < (slot.start_time + now) / 2
            )
            is_queued = self.endpoint.record_failure(slot, "provider" if is_hung else kind, info.retry_after)
            error_class = self._get_final_error_class(kind, now + (info.retry_after or 0), is_hung)
            if not error_class:
                return 0.0 if is_queued else info.retry_after or calculate_backoff(self._failure_counts[kind])
        if isinstance(error, error_class):
            raise error
        raise error_class(f"{self._subject} {summary}: {errors.describe_error(error)}", kind=kind) from error

    def _is_request_specific(self, info: ErrorInfo) -> bool:
        """Detect a moderating gateway's 403 for one prompt, and a search's 403 or 404 for one page."""
        if not self.is_model:
            return info.status in (403, 404)
        return info.status == 403 and self.endpoint.last_success_time > self._start_time - self.timeout

    def _get_final_error_class(self, kind: ErrorKind, retry_time: float, is_hung: bool) -> type[CoveError] | None:
        """Return the error class that ends the call after a transient failure, or None to retry."""
        failure_count, last_success_time = self._failure_counts[kind], self.endpoint.last_success_time
        if retry_time > self.endpoint.failing_since + max(OUTAGE_TIMEOUT_SECONDS, 2 * self.timeout):
            return ProviderUnavailable
        if is_hung:
            return CallTimeout
        if kind == "throttled":
            others_succeed = last_success_time > self._start_time + OUTAGE_TIMEOUT_SECONDS
            if others_succeed and failure_count >= _MAX_THROTTLED_ATTEMPTS:
                return CallFailed
        elif kind != "timeout":
            has_succeeded = last_success_time > -math.inf
            may_be_restarting = kind == "unreachable" and has_succeeded and self.is_model
            if failure_count >= (_MAX_RECONNECT_ATTEMPTS if may_be_restarting else _MAX_ATTEMPTS):
                # The run stops only if the host is down for all calls. A search may fail on one unreachable site.
                midpoint = (self._start_time + self._loop.time()) / 2
                others_succeed = last_success_time >= midpoint if self.is_model else has_succeeded
                return ProviderUnavailable if kind == "unreachable" and not others_succeed else CallFailed
        return None if self.can_retry() else errors.CallError

    def _report_wait(self) -> None:
        """Send the reason for the wait to `wait_listener`, and to the log at most every `_SECONDS_BETWEEN_LOGS`."""
        self._notice_handle = self._loop.call_later(_SECONDS_BETWEEN_NOTICES, self._report_wait)
        now, timer = self._loop.time(), self._timer
        if timer is None:
            reason = "cannot be reached" if self._failure_counts["unreachable"] else "is limiting requests"
        elif (pause_reasons := list(timer.pause_reasons)) and NESTED_CALL not in pause_reasons:
            reason = f"is held back by {pause_reasons[0]}"
        elif now - timer.start_time >= _SECONDS_BETWEEN_LOGS:
            reason = "has not replied yet"
        else:
            return
        notice = f"Waiting: {self._subject} {reason}"
        if listener := wait_listener.get():
            listener(notice)
        if now - self.endpoint.last_log_time >= _SECONDS_BETWEEN_LOGS:
            self.endpoint.last_log_time = now
            errors.logger.warning("%s (%.0f s so far)", notice, now - self._start_time)


async def retry_failed_attempt(attempt: Callable[[], Awaitable[T]], can_retry: Callable[[], bool] = lambda: True) -> T:
    """Repeat `attempt` once after a failure that `RetryingCall` does not retry, such as an unparsable reply."""
    try:
        return await attempt()
    except Exception as error:
        if not (is_retryable(error) and can_retry()):
            raise
    return await attempt()


def is_retryable(error: Exception) -> bool:
    if isinstance(error, errors.Refusal):
        return error.__cause__ is None  # A model's refusal can change on retry. A provider's filter cannot.
    is_final = isinstance(error, errors.Abstention | errors.BudgetExceeded | CallFailed | errors.PromptTooLong)
    return not (is_final or errors.is_fatal(error))
