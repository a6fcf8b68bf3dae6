"""Functions that measure the duration of a call."""

import statistics
import time
from collections.abc import Callable
from typing import Any


def time_call(call: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    start_time = time.perf_counter()
    result = call(*arguments, **options)
    return time.perf_counter() - start_time, result


def measure_median_time(call: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    """Return the median time and the result of up to 101 calls, stopping once they total 50 ms."""
    times: list[float] = []
    while len(times) < 101 and sum(times) < 0.05:
        seconds, result = time_call(call, *arguments, **options)
        times.append(seconds)
    return statistics.median(times), result
