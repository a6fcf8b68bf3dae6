"""A chat completion as one JSON object, or as server-sent events."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import aclosing
from functools import reduce
from typing import Any
from uuid import uuid4

from langchain_core.messages.ai import add_usage
from starlette.types import Message, Receive, Scope, Send

from langchain_cove.runtime.concurrency import Fanout, gather
from langchain_cove.runtime.usage import get_cached_tokens
from langchain_cove.server.errors import serialize_json
from langchain_cove.server.events import EventStream
from langchain_cove.server.limits import ServerLimits
from langchain_cove.server.openai.choices import Choice, ChoiceGenerator
from langchain_cove.server.openai.errors import build_openai_error

_KEEP_ALIVE_SECONDS = 15


async def generate_completion(generator: ChoiceGenerator, model_name: str) -> dict[str, Any]:
    header = _build_header("chat.completion", model_name)
    choices = await gather(generator.generate() for _ in range(generator.request.n))
    formatted = [_format_choice(index, choice, message=choice.message) for index, choice in enumerate(choices)]
    return header | {"choices": formatted, "usage": _format_usage(choices)}


class CompletionStream(EventStream):
    """Streams the chunks of a completion, and then `[DONE]` or an error.

    The response starts with its first event, so that an earlier error gets its HTTP status.
    """

    def __init__(self, generator: ChoiceGenerator, model_name: str, limits: ServerLimits) -> None:
        self._generator, self._header = generator, _build_header("chat.completion.chunk", model_name)
        self._has_started = False
        super().__init__(Fanout.stream(self._emit_chunks), {}, limits)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        pending: list[Message] = []

        async def send_with_body(message: Message) -> None:
            pending.append(message)
            while pending and message["type"] != "http.response.start":
                await send(pending.pop(0))

        with self._limits.reserve_runs(self._generator.request.n - 1):  # `EventStream` reserves one more
            await super().__call__(scope, receive, send_with_body)

    async def _emit_events(self, events: Fanout[str]) -> None:
        """Emit the events, and a comment every `_KEEP_ALIVE_SECONDS`, which prevents a proxy's idle timeout."""
        task = events.spawn(self._emit_data_events(events))
        while not (await asyncio.wait([task], timeout=_KEEP_ALIVE_SECONDS))[0]:
            self._has_started = True
            events.emit(": keep-alive\n\n")

    async def _emit_data_events(self, events: Fanout[str]) -> None:
        try:
            async with aclosing(self._chunks):
                async for chunk in self._chunks:
                    self._has_started = True
                    events.emit(f"data: {serialize_json(chunk)}\n\n")
            events.emit("data: [DONE]\n\n")
        except Exception as error:
            if not self._has_started:
                raise
            events.emit(f"data: {serialize_json(build_openai_error(error)[1])}\n\n")

    async def _emit_chunks(self, chunks: Fanout[dict[str, Any]]) -> None:
        request = self._generator.request
        includes_usage = bool(request.stream_options and request.stream_options.include_usage)
        header = self._header | ({"usage": None} if includes_usage else {})
        # All choices open together and in order, because the Python client indexes a list with the first `index`.
        pending = [(index, {"role": "assistant"}) for index in range(request.n)]

        def emit_delta(index: int, delta: dict[str, Any]) -> None:
            for choice_index, choice_delta in [*pending, (index, delta)]:
                choice = {"index": choice_index, "delta": choice_delta, "logprobs": None, "finish_reason": None}
                chunks.emit(header | {"choices": [choice]})
            pending.clear()

        async def emit_choice(index: int) -> Choice:
            choice = await self._generator.generate(lambda text: emit_delta(index, {"content": text}))
            emit_delta(index, _convert_to_delta(choice.message))
            chunks.emit(header | {"choices": [_format_choice(index, choice, delta={})]})
            return choice

        choices = await gather(map(emit_choice, range(request.n)))
        if includes_usage:
            chunks.emit(header | {"choices": [], "usage": _format_usage(choices)})


def _build_header(object_type: str, model_name: str) -> dict[str, Any]:
    return {"id": f"chatcmpl-{uuid4().hex}", "object": object_type, "created": int(time.time()), "model": model_name}


def _convert_to_delta(message: dict[str, Any]) -> dict[str, Any]:
    delta = {name: message[name] for name in ("content", "refusal") if message[name] is not None}
    calls = [{"index": index, **call} for index, call in enumerate(message.get("tool_calls", []))]
    return delta | ({"tool_calls": calls} if calls else {})


def _format_choice(index: int, choice: Choice, **content: Any) -> dict[str, Any]:
    outcome = {"logprobs": None, "finish_reason": choice.finish_reason, "verification": choice.verification}
    return {"index": index, **content, **outcome}


def _format_usage(choices: Sequence[Choice]) -> dict[str, Any]:
    usage = reduce(add_usage, (choice.usage for choice in choices))
    return {
        "prompt_tokens": usage["input_tokens"],
        "completion_tokens": usage["output_tokens"],
        "total_tokens": usage["total_tokens"],
        "prompt_tokens_details": {"cached_tokens": get_cached_tokens(usage)},
    }
