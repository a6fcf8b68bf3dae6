import json
import socket
from contextlib import contextmanager

import httpx
import pytest
from fastapi.testclient import TestClient
from langserve import RemoteRunnable

from langchain_cove import InputError
from langchain_cove.server import create_app
from tests.entry_points import VERIFIED, serve_app, wait_until
from tests.fakes.loopback import Fault, LoopbackModel
from tests.fakes.oracle import Oracle, get_texts

HELLO = {"input": "Hello"}


@pytest.fixture(scope="module")
def model():
    with LoopbackModel(lambda chat: Fault("hang") if "silence" in get_texts(chat)[-1] else Oracle()(chat)) as model:
        yield model


@pytest.fixture(scope="module")
def http(model):
    app = create_app(model.create_client(), max_body_bytes=1000, max_runs=2)
    with serve_app(app) as url, httpx.Client(base_url=url, timeout=None) as client:
        yield client


@contextmanager
def send_raw_request(http, path, body, length=None):
    """Send a POST request and yield the socket, which closes on exit even if the response is unread."""
    content = json.dumps(body)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(content)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", http.base_url.port)) as connection:
        connection.sendall((head + content).encode())
        yield connection


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.example"}, 200),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example", "Sec-Fetch-Site": "same-origin"}, 403),
    ],
)
def test_cross_site_requests_are_rejected(http, model, headers, status):
    request_count = model.requests
    response = http.post("/cove/invoke", json=HELLO, headers=headers)
    assert (response.status_code, model.requests > request_count) == (status, status == 200)
    assert "access-control-allow-origin" not in response.headers


@pytest.mark.parametrize(("api_key", "status"), [(None, 403), ("secret", 200)])
def test_app_bound_to_public_address_requires_api_key(api_key, status):
    app = create_app(Oracle().build_model(), api_key=api_key)

    async def forward_with_public_address(scope, receive, send):
        await app({**scope, "server": ("192.0.2.1", 8000)}, receive, send)

    headers = {"Host": "localhost", "Authorization": "Bearer secret"}
    assert (
        TestClient(forward_with_public_address).post("/cove/invoke", json=HELLO, headers=headers).status_code == status
    )


def test_in_process_client_requires_no_api_key():
    assert (
        TestClient(create_app(Oracle().build_model())).post("/cove/invoke", json=HELLO).json()["output"]["answer"]
        == VERIFIED
    )


def test_every_post_route_requires_api_key():
    llm = Oracle().build_model()
    with serve_app(create_app(llm, api_key="secret")) as url, httpx.Client(base_url=url) as http:
        pages = ("/page/cove", "/page/rank", "/page/read")
        for path in ("/cove/invoke", "/cove/batch", "/cove/stream", "/rank/invoke", *pages):
            for authorization in (b"", b"Bearer", b"Bearer secre", b"Basic secret", "Bearer sécret".encode()):
                assert http.post(path, json=HELLO, headers={"Authorization": authorization}).status_code == 401
        assert not llm.calls
        assert http.get("/health").status_code == http.get("/").status_code == 200
        remote = RemoteRunnable(f"{url}/cove", headers={"Authorization": "Bearer secret"})
        assert remote.invoke("Hello")["answer"] == VERIFIED


@pytest.mark.parametrize("api_key", ["", "two words"])
def test_invalid_api_key_raises_input_error(api_key):
    with pytest.raises(InputError, match="API key"):
        create_app(Oracle().build_model(), api_key=api_key)


def test_oversized_content_length_returns_413_before_body_is_read(http):
    with send_raw_request(http, "/cove/invoke", HELLO, length=1001) as connection:
        assert connection.recv(1000).startswith(b"HTTP/1.1 413")


def test_oversized_chunked_body_returns_413(http):
    response = http.post("/cove/invoke", content=iter([b" " * 600, b" " * 600]))
    assert (response.status_code, response.json()["message"]) == (413, "the body exceeds the limit of 1,000 bytes")


def test_body_timeout_returns_408(http, monkeypatch):
    monkeypatch.setattr("langchain_cove.server.middleware._BODY_TIMEOUT_SECONDS", 0.05)
    with send_raw_request(http, "/cove/invoke", HELLO, length=900) as connection:
        assert connection.recv(1000).startswith(b"HTTP/1.1 408")


def test_exceeding_max_runs_returns_429_until_a_run_ends(http, model):
    with send_raw_request(http, "/cove/batch", {"inputs": ["silence", "silence"]}):
        wait_until(lambda: model.in_flight >= 2)
        for path in ("/cove/invoke", "/cove/stream", "/page/cove"):
            response = http.post(path, json=HELLO)
            assert (response.status_code, response.headers["retry-after"]) == (429, "5")
        assert http.get("/health").status_code == 200
    wait_until(lambda: http.post("/cove/batch", json={"inputs": ["Hello", "Hello"]}).status_code == 200)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/cove/invoke", {"input": "silence"}),
        ("/cove/batch", {"inputs": ["silence"]}),
        ("/cove/stream", {"input": {"draft": "The sound of Ys is silence."}}),
        ("/page/cove", {"input": "silence"}),
        ("/rank/stream", {"input": {"instruction": "silence", "items": ["a", "b", "c"]}}),
    ],
)
def test_client_disconnect_cancels_model_calls(http, model, path, body, caplog):
    with send_raw_request(http, path, body):
        wait_until(lambda: model.in_flight)
    wait_until(lambda: not model.in_flight)  # the model never responds, so this means that its connection was closed
    wait_until(lambda: http.post("/cove/batch", json={"inputs": ["Hello", "Hello"]}).status_code == 200)
    assert (model.in_flight, caplog.text) == (0, "")
