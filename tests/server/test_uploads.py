"""Tests the route that extracts the text of an uploaded file, and its limits."""

import io
import socket
import threading

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from langchain_cove.server import create_app
from tests.entry_points import serve_app, wait_until
from tests.evidence.pdf_builder import build_pdf
from tests.fakes.oracle import Oracle


def create_client(**options):
    return TestClient(create_app(Oracle().build_model(), **options))


def upload_file(client, name, content):
    return client.post("/page/read", params={"name": name}, content=content)


def build_pdf_bytes(text, attachment_bytes=0):
    writer, output = build_pdf(f"({text}) Tj"), io.BytesIO()
    writer.add_attachment("photo.jpg", bytes(attachment_bytes))
    writer.write(output)
    return output.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.HTML", b"<p>Open at <b>9</b>.</p><script>x</script>", "Open at 9."),
        ("a.pdf", b"%PDF-1.7", "it is damaged, or not what its name says"),
        ("a.txt", b" ", "it holds no text"),
    ],
)
def test_upload_route_uses_evidence_loaders(name, content, expected):
    body = upload_file(create_client(), name, content).json()
    assert (body.get("message") or body["parts"][0]["text"].strip()) == expected


def test_pdf_of_30_megabytes_is_read_by_a_mounted_app():
    parent = FastAPI()
    parent.mount("/tools", create_app(Oracle().build_model()))
    content = build_pdf_bytes("Open at 9.", 30_000_000)
    response = TestClient(parent).post("/tools/page/read?name=a.pdf", content=content)
    assert len(content) > 30_000_000 and response.json()["parts"] == [{"fragment": "#page=1", "text": "Open at 9."}]


def test_upload_limit_applies_only_to_the_upload_route():
    client = create_client(max_body_bytes=10, max_upload_bytes=5000)
    assert upload_file(client, "a.pdf", build_pdf_bytes("Open")).status_code == 200
    assert upload_file(client, "a.pdf", bytes(5001)).status_code == 413
    assert client.post("/page/cove", content=bytes(11)).status_code == 413
    assert client.request("GET", "/page/read", content=bytes(11)).status_code == 413


@pytest.mark.parametrize(
    ("name", "content"), [("a.pdf", build_pdf_bytes("Open at 9 daily.")), ("a.json", b"{" * 11)], ids=["pdf", "json"]
)
def test_file_whose_text_exceeds_the_body_limit_is_refused(name, content):
    response = upload_file(create_client(max_body_bytes=10), name, content)
    assert response.status_code == 422 and "its text is over" in response.json()["message"]


def test_upload_counts_against_the_limit_until_its_parser_returns(monkeypatch):
    has_started, may_return = threading.Event(), threading.Event()

    def read_blocking(*_):
        has_started.set()
        may_return.wait(20)
        return []

    monkeypatch.setattr("langchain_cove.server.limits.MAX_UPLOADS", 1)
    monkeypatch.setattr("langchain_cove.server.uploads.read_content", read_blocking)
    with serve_app(create_app(Oracle().build_model())) as url, httpx.Client(base_url=url) as client:
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
            connection.sendall(b"POST /page/read HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1\r\n\r\nx")
            assert has_started.wait(20)
        assert client.get("/health").status_code == 200
        assert upload_file(client, "a.txt", b"x").status_code == 429
        may_return.set()
        wait_until(lambda: upload_file(client, "a.txt", b"x").status_code == 200)
