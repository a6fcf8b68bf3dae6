import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from unittest.mock import Mock

import httpx
import pytest
from click.testing import CliRunner
from langserve import RemoteRunnable

from langchain_cove.cli import main
from tests.entry_points import VERIFIED, SortingOracle
from tests.fakes.loopback import LoopbackModel

AUTH_HEADERS = {"Authorization": "Bearer secret"}


@contextmanager
def start_server(*flags):
    with LoopbackModel(SortingOracle()) as model:
        command = ["serve", "--port", "0", "--model", "openai:loopback", "--base-url", model.url, *flags]
        with subprocess.Popen(
            [sys.executable, "-m", "langchain_cove.cli", *command],
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"COVE_API_KEY": "secret"},
        ) as process:
            try:
                yield process.stderr.readline().split()[-1]
            finally:
                process.send_signal(signal.SIGINT)
            assert (process.stderr.read(), process.wait()) == ("", 130)


def test_serves_both_chains_on_loopback_until_ctrl_c():
    with start_server() as url:
        assert url.startswith("http://127.0.0.1:")
        assert httpx.post(f"{url}/cove/invoke", json={"input": "Hi"}, timeout=None).status_code == 401
        assert RemoteRunnable(f"{url}/cove", headers=AUTH_HEADERS).invoke("Hi")["answer"] == VERIFIED
        request = {"instruction": "Alphabetical", "items": ["b", "a"]}
        assert RemoteRunnable(f"{url}/rank", headers=AUTH_HEADERS).invoke(request)["order"] == [1, 0]


def test_flags_set_the_context_edit_citations_and_streaming(tmp_path):
    (tmp_path / "facts.md").write_text(VERIFIED)
    draft = "The capital of France is Paris.\n\n" * 3 + "The capital of Peru is Cusco."
    with start_server("--context", tmp_path / "facts.md", "--edit", "remove", "--cite", "--stream-answer") as url:
        chunks = RemoteRunnable(f"{url}/cove", headers=AUTH_HEADERS).stream({"draft": draft})
        answer_parts = [chunk["answer"] for chunk in chunks if chunk["answer"]]
    assert len(answer_parts) > 1 and "".join(answer_parts).split("\n\n") == ["The capital of France is Paris [1]."] * 3


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "server.example"])
def test_public_address_without_a_key_is_rejected(host, monkeypatch):
    monkeypatch.setattr(socket, "create_server", bind := Mock(side_effect=AssertionError))
    result = CliRunner().invoke(main, ["serve", "--host", host], env={"COVE_API_KEY": ""})
    assert (result.exit_code, bind.called) == (2, False)
    assert "set COVE_API_KEY" in result.stderr


def test_port_in_use_prints_a_one_line_error():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = CliRunner().invoke(main, ["serve", "--port", str(listener.getsockname()[1])])
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert "cannot listen" in result.stderr
