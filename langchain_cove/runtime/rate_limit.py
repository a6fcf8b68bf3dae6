"""Adaptive rate limiting, inferred from a provider's throttling responses.

A hosted model starts with `INITIAL_BURST` requests, and the number doubles every 60 ms until one is throttled. The
whole queue then waits for `Retry-After`, or backs off from 0.25 to 30 s. After an outage, each success quadruples the
rate.
"""

import math
import random
from collections import deque
from itertools import takewhile
from typing import Any

INITIAL_BURST = 8
_INITIAL_THROTTLE_LATENCY = 0.06  # One round trip in seconds: a request still active after it was probably accepted.
_MIN_PROBE_SUCCESSES, _MAX_PROBE_SUCCESSES = 16, 64
_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.25, 30.0
_INTERVAL_MARGIN = 1.15
_RATE_INCREASE, _OUTAGE_RECOVERY_FACTOR = 0.002, 4


def calculate_backoff(failure_count: int) -> float:
    """Return the delay in seconds after `failure_count` consecutive failures. Jitter desynchronizes processes."""
    delay = min(_MIN_BACKOFF_SECONDS * 2.0 ** min(failure_count - 1, 16), _MAX_BACKOFF_SECONDS)
    return delay * random.uniform(0.75, 1.25)


class AdaptiveRateLimiter:
    """Estimates a provider's concurrency limit or request rate. The caller supplies timestamps and locking.

    A 429 does not say which limit applies. Concurrent 429s form one *episode*. If as many requests were active as in
    the previous episode, the limit is on concurrency. Otherwise it is on the rate, estimated from the requests accepted
    between episodes. Successes relax both limits, slowly at first, because each failed probe costs a request.
    If no request was accepted between episodes, no rate was measured: that is an outage, and recovery is exponential.

    An overloaded provider throttles a fraction of requests at any rate, which would drive the estimate to zero.
    An isolated 429 at a rate that is known to succeed therefore doubles the rate.
    """

    def __init__(self, burst: float = INITIAL_BURST) -> None:
        self.max_concurrency = math.inf
        self.interval = 0.0  # Minimum seconds between two requests.
        self.burst = burst  # Maximum requests that may still be throttled, which bounds the 429s of one episode.
        self.episodes: deque[tuple[float, int]] = deque(maxlen=4)  # Start time, and `_accepted_count` at that time.
        self._throttle_latency = _INITIAL_THROTTLE_LATENCY
        self.paused_until = self._last_send_time = -math.inf
        self._accepted_count = self._success_count = self._consecutive_episodes = 0
        self._active_at_throttle = self._active_at_previous_episode = 0
        self._previous_interval = 0.0
        self._is_outage = False
        self._safe_interval = math.inf  # A request interval, in seconds, at which no 429 is expected.
        self._recent_throttles: deque[bool] = deque(maxlen=6)
        self._probe_successes = 0  # Successes required before `max_concurrency` increases.

    def get_send_time(self, start_times: dict[Any, float], now: float) -> float:
        """Return when the next request may start, given the ascending `start_times` of the active requests."""
        if len(start_times) >= self.max_concurrency:
            return math.inf
        send_time = max(self.paused_until, self._last_send_time + self.interval)
        # Slow start: until the first 429, each accepted request enlarges the burst by one.
        burst = self.burst if self.episodes else max(self.burst, (len(start_times) + 1) / 2)
        if len(start_times) + 1 <= burst:
            return send_time
        latest_first = reversed(start_times.values())
        unconfirmed = list(takewhile(lambda start: start + self._throttle_latency > now, latest_first))
        return max(send_time, unconfirmed[-1] + self._throttle_latency) if len(unconfirmed) + 1 > burst else send_time

    def record_send(self, now: float) -> None:
        self._last_send_time = now
        self._accepted_count += 1

    def record_success(self, active_count: int) -> None:
        self._success_count += 1
        self._recent_throttles.append(False)
        self._consecutive_episodes = 0
        self.burst += 0.25 if self.episodes and not self._is_outage else 1
        self.interval /= _OUTAGE_RECOVERY_FACTOR if self._is_outage else 1 + _RATE_INCREASE * self._success_count
        if self._success_count >= self._probe_successes and active_count + 1 >= self.max_concurrency:
            self.max_concurrency += 1

    def record_throttle(self, now: float, start_time: float, active_count: int, retry_after: float | None) -> None:
        """Lower a limit after a 429 for the request sent at `start_time`, with `active_count` others still active."""
        self._accepted_count -= 1
        self._recent_throttles.append(True)
        if not self.episodes or start_time > self.episodes[-1][0]:
            self._start_episode(now, start_time)
        self.episodes[-1] = self.episodes[-1][0], self._accepted_count
        self._active_at_throttle = active_count
        self._is_outage = len(self.episodes) > 1 and self._accepted_count <= self.episodes[0][1]
        if active_count >= max(1, self._active_at_previous_episode):
            self.max_concurrency, self.interval = active_count, self._previous_interval
            delay = retry_after or 0.0
        else:
            self.max_concurrency, self._probe_successes = math.inf, 0
            delay = retry_after or calculate_backoff(self._consecutive_episodes)
            self._update_interval(now, delay)
        self.paused_until = max(self.paused_until, now + delay * random.uniform(1, 1.1))

    def record_queue_timeout(self, served_count: int) -> None:
        """Lower `max_concurrency` after a request timed out in a server queue that served `served_count` others."""
        self.max_concurrency = min(self.max_concurrency, max(1, served_count // 2))
        self._success_count, self._probe_successes = 0, _MAX_PROBE_SUCCESSES

    def _start_episode(self, now: float, start_time: float) -> None:
        if self.episodes:  # The first episode may be transient, so probing resumes with the next success.
            is_same_limit = self._active_at_throttle and self.max_concurrency <= self._active_at_throttle + 2
            doubled = min(2 * self._probe_successes, _MAX_PROBE_SUCCESSES)
            self._probe_successes = doubled if is_same_limit and doubled else _MIN_PROBE_SUCCESSES
        if len(self.episodes) > 1 and self.episodes[-1][1] == self.episodes[-2][1]:
            del self.episodes[-2]  # No request was accepted between these two episodes.
        self.episodes.append((now, self._accepted_count))
        self._active_at_previous_episode, self._previous_interval = self._active_at_throttle, self.interval
        self._success_count, self.burst = 0, 1
        self._consecutive_episodes += 1
        self._throttle_latency = min(1.0, 1.5 * (now - start_time))

    def _update_interval(self, now: float, delay: float) -> None:
        """Raise `interval` in bounded steps, because idle time or an outage makes the measured rate too low."""
        (first_time, first_accepted_count), previous = self.episodes[0], self._previous_interval
        if len(self.episodes) == 1:  # A single episode may be transient.
            self.interval = previous
        elif previous >= self._safe_interval and sum(self._recent_throttles) < len(self._recent_throttles) / 2:
            self.interval, self._safe_interval = previous / 2, previous / 2 / _INTERVAL_MARGIN
        elif self._is_outage:
            self.interval = max(previous, min(delay, 1.0))
        else:
            self._safe_interval = (now - first_time) / (self._accepted_count - first_accepted_count)
            self.interval = min(_INTERVAL_MARGIN * self._safe_interval, max(delay, 2 * previous), _MAX_BACKOFF_SECONDS)
