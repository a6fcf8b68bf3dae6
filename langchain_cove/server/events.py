"""Streams a run as server-sent events in LangServe's format."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from langchain_cove.runtime.concurrency import Fanout
from langchain_cove.runtime.retry import wait_listener
from langchain_cove.server.errors import build_error_body, serialize_json
from langchain_cove.server.limits import ServerLimits

_WRITE_TIMEOUT_SECONDS = 60
_COMMENT_INTERVAL_SECONDS = 4
_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"x-accel-buffering", b"no")]


class EventStream(Response):
    """A response that ends in an `end` or `error` event. Unlike `StreamingResponse`, it awaits a run's cleanup."""

    def __init__(
        self,
        chunks: AsyncGenerator[Any, None],
        metadata: dict[str, Any],
        limits: ServerLimits,
        build_error_data: Callable[[Exception], Any] = build_error_body,
    ) -> None:
        super().__init__()
        self._chunks, self._metadata, self._limits, self._build_error_data = chunks, metadata, limits, build_error_data

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._limits.reserve_runs(1):
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            async with aclosing(Fanout.stream(self._emit_events)) as events:
                async for event in events:
                    await _write_body(send, event, more_body=True)
        await _write_body(send, "", more_body=False)

    async def _emit_events(self, events: Fanout[str]) -> None:
        """Emit all events, and wait notices as comments, which clients ignore but which prevent proxy timeouts."""
        last_comment_time = 0.0

        def emit_comment(notice: str) -> None:
            nonlocal last_comment_time
            if time.monotonic() > last_comment_time + _COMMENT_INTERVAL_SECONDS:
                last_comment_time = time.monotonic()
                events.emit(f": {notice}\n")

        wait_listener.set(emit_comment)
        events.emit(_format_event("metadata", self._metadata))
        try:
            async with aclosing(self._chunks):
                async for chunk in self._chunks:
                    events.emit(_format_event("data", chunk))
            events.emit("event: end\n\n")  # has no data field, which the JavaScript client would parse as a chunk
        except Exception as error:
            events.emit(_format_event("error", self._build_error_data(error)))


async def _write_body(send: Send, text: str, more_body: bool) -> None:
    try:
        async with asyncio.timeout(_WRITE_TIMEOUT_SECONDS):
            await send({"type": "http.response.body", "body": text.encode(), "more_body": more_body})
    except TimeoutError:
        raise ClientDisconnect from None


def _format_event(name: str, data: Any) -> str:
    return f"event: {name}\ndata: {serialize_json(data)}\n\n"
