"""Tests the JavaScript clients of LangServe and OpenAI, and the documented `fetch` example."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from langchain_cove.server import create_app
from langchain_cove.testing import FunctionChatModel
from tests.agents.shop import build_call, build_reply
from tests.entry_points import VERIFIED, SortingOracle, serve_app

CLIENT_DIRECTORY = Path(__file__).with_name("javascript")
pytestmark = pytest.mark.skipif(
    not ((CLIENT_DIRECTORY / "node_modules").exists() or os.environ.get("CI")),
    reason=f"run npm install in {CLIENT_DIRECTORY}",
)


@pytest.fixture(scope="module")
def url():
    with serve_app(create_app(SortingOracle().build_model())) as url:
        yield url


def run_node(*arguments):
    return subprocess.run(
        ["node", *arguments], cwd=CLIENT_DIRECTORY, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def test_client_invokes_batches_and_streams(url):
    output = json.loads(run_node("client.js", url))
    assert output["streamed"] == output["invoked"] == output["batched"] == VERIFIED
    assert output["ranked"] == ["apple", "fig", "pear"] and "drafts" in output["refused"]


def test_openai_client_creates_streams_runs_tools_and_parses():
    replies = {
        "Use the tool": build_reply(build_call("look_up", country="Mu")),
        "The capital of Mu is Ra.": "Enjoy the trip! The capital of Mu is Ra.",
        "Reply in JSON": '{"fact": "The capital of Peru is Cusco."}',
    }
    llm = FunctionChatModel(lambda chat: replies.get(chat[-1].text) or SortingOracle()(chat))
    with serve_app(create_app(llm, api_key="secret")) as url:
        output = json.loads(run_node("openai.js", url))
    for completion in (output["created"], output["streamed"]):
        (choice,) = completion["choices"]
        assert (choice["message"]["content"], choice["finish_reason"]) == (VERIFIED, "stop")
        assert choice["verification"]["answer_status"] == "revised" and completion["usage"]["total_tokens"] > 0
    assert output["toolAnswer"] == replies["The capital of Mu is Ra."]
    assert output["parsed"] == {"fact": "The capital of Peru is Lima."}
    assert output["models"] == ["langchain-cove"]
    assert output["invalid"] == ["BadRequestError", 400, "unsupported_parameter", "logprobs"]
    assert output["unauthorized"] == ["AuthenticationError", 401, "invalid_api_key", None]


def test_documented_fetch_example_prints_verdicts(url):
    manual = (CLIENT_DIRECTORY.parents[2] / "docs/server.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"(?s)```js\n(.*?)```", manual)
    stdout = run_node("--input-type=module", "--eval", code.replace("http://127.0.0.1:8000", url))
    assert stdout.startswith("refuted The capital of Peru is Cusco.")
