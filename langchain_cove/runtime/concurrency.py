"""Concurrency primitives whose tasks are cancelled when their consumer exits."""

import asyncio
import contextvars
import math
import queue
import threading
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, aclosing, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from langchain_cove.runtime.forks import register_fork_handler
from langchain_cove.runtime.rate_limit import AdaptiveRateLimiter

T = TypeVar("T")
_END: Any = object()
_CANCEL_TIMEOUT_SECONDS = 5


class Fanout(Generic[T]):
    """Merges the items that tasks emit into one stream. An error, or closing the stream, cancels all tasks."""

    def __init__(self) -> None:
        self._events: asyncio.Queue[T | asyncio.Task[Any]] = asyncio.Queue()
        self._tasks: set[asyncio.Task[Any]] = set()

    def emit(self, item: T) -> None:
        self._events.put_nowait(item)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._events.put_nowait)
        return task

    @classmethod
    async def stream(cls, main: Callable[["Fanout[T]"], Coroutine[Any, Any, None]]) -> AsyncGenerator[T, None]:
        """Run `main`, and yield the items that it and its spawned tasks emit until all have finished."""
        fanout = cls()
        fanout.spawn(main(fanout))
        try:
            while fanout._tasks:
                event = await fanout._events.get()
                if isinstance(event, asyncio.Task):
                    fanout._tasks.remove(event)
                    event.result()
                else:
                    yield event
        finally:
            await _cancel_tasks(fanout._tasks)


async def gather(work: Iterable[Awaitable[T]]) -> list[T]:
    """Await all of `work` like `asyncio.gather`, but cancel the remaining tasks when one fails."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        await _cancel_tasks(tasks)
        raise


async def yield_once(item: T) -> AsyncIterator[T]:
    yield item


async def _cancel_tasks(tasks: Iterable[asyncio.Future[Any]]) -> None:
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@dataclass(eq=False)
class Slot:
    """One caller's entry in a `ConcurrencyLimiter`."""

    limit: float
    loop: asyncio.AbstractEventLoop
    granted: Future[None] = field(default_factory=Future)
    start_time: float = math.inf


class ConcurrencyLimiter:
    """A FIFO semaphore with a limit for each caller, and an optional `rate_limiter`.

    It works across event loops, unlike `asyncio.Semaphore`, because every sync run has its own loop.
    """

    def __init__(self, rate_limiter: AdaptiveRateLimiter | None = None) -> None:
        self.rate_limiter = rate_limiter
        self._reset_slots()
        _limiters.add(self)

    def _reset_slots(self) -> None:
        self.lock = threading.RLock()  # Reentrant: garbage collection can release a slot on any thread, at any time.
        self.active: dict[Slot, float] = {}  # Start times, in ascending order.
        self._waiting: deque[Slot] = deque()
        self._wakeup: tuple[Slot, float] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ConcurrencyLimiter, ()

    @asynccontextmanager
    async def acquire(
        self, limit: float = math.inf, while_waiting: AbstractContextManager[None] | None = None
    ) -> AsyncIterator[Slot]:
        """Hold a slot once fewer than `limit` are active. Any wait runs inside the context `while_waiting`."""
        slot = Slot(limit, asyncio.get_running_loop())
        with self.lock:
            self._waiting.append(slot)
            self._grant_slots(slot.loop.time())
        try:
            if not slot.granted.done():
                with while_waiting or nullcontext():
                    await asyncio.wrap_future(slot.granted)
            yield slot
        finally:
            with self.lock:
                slot.granted.cancel()
                self.active.pop(slot, None)
                self._grant_slots(slot.loop.time())

    def _grant_slots(self, now: float) -> None:
        while self._waiting:
            slot = self._waiting[0]
            if not slot.granted.cancelled():
                send_time = self.rate_limiter.get_send_time(self.active, now) if self.rate_limiter else now
                if len(self.active) >= slot.limit or send_time == math.inf:
                    return
                if send_time > now:
                    return self._schedule_wakeup(slot, send_time)
            self._waiting.popleft()
            if slot.granted.set_running_or_notify_cancel():
                slot.start_time = self.active[slot] = now
                if self.rate_limiter:
                    self.rate_limiter.record_send(now)
                slot.granted.set_result(None)

    def _schedule_wakeup(self, slot: Slot, send_time: float) -> None:
        """Use the loop of the first waiting `slot`, the only one that is certain to run until `send_time`."""
        if self._wakeup and self._wakeup[0] is slot and self._wakeup[1] <= send_time:
            return
        self._wakeup = slot, send_time

        def handle_wakeup() -> None:
            with self.lock:
                if self._wakeup == (slot, send_time):
                    self._wakeup = None
                    self._grant_slots(max(send_time, slot.loop.time()))

        with suppress(RuntimeError):  # The event loop is already closed.
            slot.loop.call_soon_threadsafe(slot.loop.call_at, send_time, handle_wakeup)


def _reset_limiters() -> None:
    """Release all slots in a forked process, where the parent's calls never complete."""
    for limiter in _limiters:
        limiter._reset_slots()


_limiters: WeakSet[ConcurrencyLimiter] = WeakSet()
register_fork_handler(_reset_limiters)


class SingleFlight:
    """Runs the work for each key once, and shares its result or exception with all callers."""

    def __init__(self) -> None:
        self._locks: dict[object, asyncio.Lock] = {}
        self._outcomes: dict[object, Any] = {}

    async def run_deduplicated_call(self, key: object, work: Callable[[], Awaitable[T]]) -> T:
        async with self._locks.setdefault(key, asyncio.Lock()):
            if key not in self._outcomes:
                try:
                    self._outcomes[key] = await work()
                except Exception as error:
                    self._outcomes[key] = error
        outcome: T = self._outcomes[key]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


def _start_daemon_thread(work: Callable[[], T]) -> Future[T]:
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run_blocking_call() -> None:
        try:
            outcome.set_result(work())
        except StopIteration as error:  # An asyncio future cannot hold `StopIteration`.
            outcome.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run_blocking_call,), name="cove", daemon=True).start()
    return outcome


async def run_in_thread(work: Callable[[], T]) -> T:
    """Run blocking `work` on a daemon thread, which a timeout can abandon without blocking process exit."""
    return await asyncio.wrap_future(_start_daemon_thread(work))


async def iterate_async(items: Iterator[T]) -> AsyncGenerator[T, None]:
    """Iterate over the blocking iterator `items` on threads, and close it when the consumer exits."""
    next_item = _start_daemon_thread(lambda: next(items, _END))
    try:
        while (item := await asyncio.wrap_future(next_item)) is not _END:
            yield item
            next_item = _start_daemon_thread(lambda: next(items, _END))
    finally:
        if isinstance(items, Generator):
            next_item.add_done_callback(lambda _: items.close())  # A running generator cannot be closed.


def iterate_blocking(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """Run the async generator `items` on a private event loop and thread. Closing the result cancels it."""
    item_queue: queue.SimpleQueue[T] = queue.SimpleQueue()
    consumer_closed: Future[None] = Future()

    async def forward_items() -> None:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task is not None

        def cancel_task(_: object) -> None:
            with suppress(RuntimeError):  # The event loop is already closed.
                loop.call_soon_threadsafe(task.cancel)

        consumer_closed.add_done_callback(cancel_task)
        async with aclosing(items):
            async for item in items:
                item_queue.put(item)

    finished = _start_daemon_thread(lambda: asyncio.run(forward_items()))
    finished.add_done_callback(lambda _: item_queue.put(_END))
    try:
        while (item := item_queue.get()) is not _END:
            yield item
        finished.result()
    finally:
        consumer_closed.set_result(None)
        with suppress(TimeoutError):
            finished.exception(timeout=_CANCEL_TIMEOUT_SECONDS)  # No call can start after this returns.
