import asyncio
import json
import socket

import httpx
import pytest

from langchain_cove import ChainOfVerification, VerificationResult
from langchain_cove.server import create_app
from langchain_cove.testing import FunctionChatModel
from tests.entry_points import serve_app, wait_until


def encode_request(path, body):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


BODY = json.dumps({"input": "Hi"})
REQUEST = encode_request("/cove/stream", BODY)
OPENAI_BODY = json.dumps({"model": "any", "messages": [{"role": "user", "content": "Hi"}], "stream": True})
OPENAI_REQUEST = encode_request("/v1/chat/completions", OPENAI_BODY)


class LargeOutputChain(ChainOfVerification):
    """Sleeps for 0.4 s, then yields 20 MB, which exceeds the socket buffers."""

    async def produce_chunks(self, inputs, run):
        await asyncio.sleep(0.4)
        for _ in range(20):
            yield VerificationResult(answer="x" * 1_000_000)


@pytest.fixture
def url():
    with serve_app(create_app(cove=LargeOutputChain(FunctionChatModel(str)), max_runs=1)) as url:
        yield url


def open_connection(url):
    return socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=20)


def get_new_run_status(url):
    with httpx.stream("POST", f"{url}/rank/invoke", json={"input": {"instruction": "Up", "items": ["a"]}}) as response:
        return response.status_code


@pytest.mark.parametrize("timeout_name", ["listening._STALL_CHECK_SECONDS", "events._WRITE_TIMEOUT_SECONDS"])
@pytest.mark.parametrize("raw_request", [REQUEST, OPENAI_REQUEST], ids=["cove", "openai"])
def test_write_timeout_releases_run_without_logging_an_error(url, monkeypatch, timeout_name, raw_request, caplog):
    monkeypatch.setattr(f"langchain_cove.server.{timeout_name}", 1)
    with open_connection(url) as connection:
        connection.sendall(raw_request)
        assert connection.recv(12) == b"HTTP/1.1 200" and get_new_run_status(url) == 429
        wait_until(lambda: get_new_run_status(url) == 200)
    assert "A request failed" not in caplog.text


@pytest.mark.parametrize(
    "partial_request", [b"", REQUEST[:30], b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n" + REQUEST[:30]]
)
def test_connection_with_incomplete_headers_is_closed(url, monkeypatch, partial_request):
    monkeypatch.setattr("langchain_cove.server.listening._STALL_CHECK_SECONDS", 0.1)
    with open_connection(url) as connection:
        connection.settimeout(3)
        connection.sendall(partial_request)
        while connection.recv(1000):
            pass


def test_connection_stays_open_during_slow_run(url, monkeypatch):
    monkeypatch.setattr("langchain_cove.server.listening._STALL_CHECK_SECONDS", 0.15)
    with httpx.stream("POST", f"{url}/cove/stream", content=BODY) as response:
        assert any(line == "event: data" for line in response.iter_lines())
