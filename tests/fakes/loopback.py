"""A chat server on 127.0.0.1 that implements each provider's protocol, and can delay, throttle, queue and fail.

The benchmarks use it too.
"""

import asyncio
import contextlib
import functools
import json
import math
import re
import threading
import time
from dataclasses import dataclass

from tests.fakes.protocols import TokenCounts, encode_sse, get_protocol_class

PROVIDERS = ["openai", "azure", "anthropic", "gemini", "bedrock", "ollama"]


@dataclass
class Fault:
    """A failure that `respond` returns instead of text.

    Attributes:
        kind: "status" (an HTTP error), "embedded_error" (an error body in a 200 response or a stream), "drop" (close
            the connection), "hang", "cut" (close after half of `text`), "unfinished" (end a stream cleanly after half
            of `text`), or a finish reason: "length", "refusal" or a provider-specific one.
        code: The error code, or a dict of fields for the error body.
    """

    kind: str
    status: int = 500
    text: str = ""
    code: object = None
    retry_after: float | None = 0.01


@dataclass
class Limit:
    """The server's limits. Above `slots` concurrent requests it returns 429, or queues them if `queues` is set."""

    per_minute: float | None = None
    burst: int = 10
    slots: float = math.inf
    queues: bool = False
    sends_retry_after: bool = True
    """Whether a 429 has Retry-After, in whole seconds."""
    round_trip: float = 0.0
    """Seconds that the network adds to every request, including throttled ones."""
    window: int | None = None
    """A longer prompt is silently truncated to this many tokens, as Ollama does."""


def tokenize(text):
    """Split `text` into tokens of about four characters on average, like a real tokenizer."""
    return re.findall(r"\s*[^\W\d]{1,8}|\s*\d{1,3}|\s*[^\w\s]{1,3}|\s+", text)


class LoopbackModel:
    """Serves `respond(messages)`, where messages are dicts of role and content. Use it as a context manager."""

    def __init__(self, respond, first_token=0.0, per_token=0.0, limit=None):
        self.respond, self.first_token, self.per_token, self.limit = respond, first_token, per_token, limit or Limit()
        self.requests = self.in_flight = self.most_in_flight = self.input_tokens = self.output_tokens = 0
        self.throttled_count = self.served = self.busy_seconds = self._active_count = 0
        self.last_request = None
        self.cached_tokens = 0  # Reported as cache reads in every response.
        self._bucket, self._refill_time = self.limit.burst, time.monotonic()
        self._queue = asyncio.Semaphore(self.limit.slots) if self.limit.queues else contextlib.nullcontext()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="loopback", daemon=True)
        self._thread.start()
        start_coroutine = asyncio.start_server(self._handle_connection, "127.0.0.1", 0, backlog=4096)
        self._server = asyncio.run_coroutine_threadsafe(start_coroutine, self._loop).result()
        self.root = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self.url = f"{self.root}/v1"
        return self

    def __exit__(self, *error):
        async def stop_server():
            self._server.close()
            connections = asyncio.all_tasks() - {asyncio.current_task()}
            for task in connections:
                task.cancel()
            await asyncio.gather(*connections, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(stop_server(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def create_client(self, provider="openai", model_name=None, **options):
        """Build the provider's real client, with a dummy key and this server's URL so that it uses no defaults."""
        from langchain.chat_models import init_chat_model

        credentials = {"base_url": self.root, "api_key": "none"}
        aws = _create_bedrock_clients(self.root) if provider == "bedrock" else {}
        name, defaults = {
            "openai": ("openai:loopback", {**credentials, "base_url": self.url}),
            "azure": ("azure_openai:loopback", {"azure_endpoint": self.root, "api_key": "none", "api_version": "v"}),
            "anthropic": ("anthropic:loopback", credentials),
            "gemini": ("google_genai:loopback", {**credentials, "vertexai": False}),
            "bedrock": ("bedrock_converse:anthropic.claude-3-haiku", aws),
            "ollama": ("ollama:loopback", {"base_url": self.root}),
        }[provider]
        return init_chat_model(f"{name.partition(':')[0]}:{model_name}" if model_name else name, **defaults, **options)

    async def _handle_connection(self, reader, writer):
        disconnect_errors = (ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError)
        with contextlib.closing(writer), contextlib.suppress(*disconnect_errors):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = int(re.search(rb"content-length: *(\d+)", head, re.IGNORECASE)[1])
                self.last_request = json.loads(await reader.readexactly(length))
                path = head.split()[1].decode()
                protocol = get_protocol_class(path)(path, self.last_request, "fp_ollama" if self.limit.window else None)
                self.requests += 1
                self.in_flight += 1
                self.most_in_flight = max(self.most_in_flight, self.in_flight)
                try:
                    await self._handle_request(protocol, reader, writer)
                finally:
                    self.in_flight -= 1

    async def _handle_request(self, protocol, reader, writer):
        if self.limit.round_trip:
            await asyncio.sleep(self.limit.round_trip)
        if wait := self._get_throttle_delay():
            self.throttled_count += 1
            retry_after = math.ceil(wait) if self.limit.sends_retry_after else None
            return writer.write(
                _encode_error(protocol, Fault("status", 429, "Rate limit reached", retry_after=retry_after))
            )
        async with self._queue:
            if reader.at_eof():  # the client disconnected while queued
                raise ConnectionResetError
            self._active_count += 1
            start = time.monotonic()
            try:
                await self._send_reply(protocol, reader, writer)
            finally:
                self._active_count -= 1
                self.busy_seconds += time.monotonic() - start

    def _get_throttle_delay(self):
        if self._active_count >= self.limit.slots and not self.limit.queues:
            return 1
        if self.limit.per_minute:
            now, rate = time.monotonic(), self.limit.per_minute / 60
            self._bucket, self._refill_time = (
                min(self.limit.burst, self._bucket + (now - self._refill_time) * rate),
                now,
            )
            if self._bucket < 1:
                return (1 - self._bucket) / rate
            self._bucket -= 1
        return 0

    async def _send_reply(self, protocol, reader, writer):
        messages = protocol.get_messages()
        input_tokens = sum(len(tokenize(str(message["content"]))) + 4 for message in messages)
        is_truncated = input_tokens > (self.limit.window or math.inf)
        reply = "I cannot tell what is being asked." if is_truncated else self.respond(messages)
        fault = reply if isinstance(reply, Fault) else Fault("stop", text=reply)
        if fault.kind == "hang":
            await reader.read()  # until the client disconnects
        if fault.kind in ("hang", "drop"):
            raise ConnectionResetError
        if fault.kind == "status":
            return writer.write(_encode_error(protocol, fault))
        if fault.kind == "embedded_error":
            payload = {"error": {"code": fault.code or fault.status, "message": fault.text}}
            if protocol.is_streamed():
                return writer.write(_encode_response(200, encode_sse(payload), {"content-type": protocol.stream_type}))
            return writer.write(_encode_response(200, payload, {}))

        tokens = tokenize(fault.text)
        usage = TokenCounts(self.limit.window if is_truncated else input_tokens, len(tokens), self.cached_tokens)
        self.input_tokens += usage.input_tokens
        self.output_tokens += usage.output_tokens
        reason = protocol.reasons.get(fault.kind, fault.kind)
        if protocol.is_streamed():
            await self._stream_reply(protocol, tokens, reason, usage, writer)
        else:
            await asyncio.sleep(self.first_token + self.per_token * len(tokens))
            response = _encode_response(200, protocol.build_response(fault.text, reason, usage), {})
            writer.write(response[:-20] if fault.kind == "cut" else response)
        if fault.kind == "cut":
            raise ConnectionResetError
        self.served += not reader.at_eof()

    async def _stream_reply(self, protocol, tokens, reason, usage, writer):
        def send_chunk(data):
            if data:
                writer.write(b"%x\r\n%s\r\n" % (len(data), data))

        head = f"HTTP/1.1 200 OK\r\ncontent-type: {protocol.stream_type}\r\ntransfer-encoding: chunked\r\n\r\n"
        writer.write(head.encode())
        send_chunk(protocol.encode_stream_start(usage))
        start, is_interrupted = self._loop.time() + self.first_token, reason in ("cut", "unfinished")
        for count, token in enumerate(tokens[: len(tokens) // 2] if is_interrupted else tokens, 1):
            await asyncio.sleep(start + count * self.per_token - self._loop.time())
            send_chunk(protocol.encode_token(token))
            await writer.drain()
        if not is_interrupted:
            send_chunk(protocol.encode_stream_end(reason, usage))
        if reason != "cut":
            writer.write(b"0\r\n\r\n")


@functools.cache
def _get_aws_session():
    import boto3

    return boto3.Session(aws_access_key_id="none", aws_secret_access_key="none", region_name="us-east-1")


def _create_bedrock_clients(url):
    """Create both clients from one session, because a new session is slow to load service definitions."""
    services = {"client": "bedrock-runtime", "bedrock_client": "bedrock"}
    return {field: _get_aws_session().client(service, endpoint_url=url) for field, service in services.items()}


def _encode_error(protocol, fault):
    payload, headers = protocol.build_error(fault.status, fault.text or "injected fault", fault.code)
    if isinstance(fault.retry_after, int):
        headers["retry-after"] = fault.retry_after
    elif fault.retry_after:
        headers["retry-after-ms"] = round(1000 * fault.retry_after)
    return _encode_response(fault.status, payload, headers)


def _encode_response(status, payload, headers):
    body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    headers = {"content-type": "application/json", "content-length": len(body), **headers}
    lines = [f"HTTP/1.1 {status} Status", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode() + body
