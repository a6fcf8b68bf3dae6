"""Tests the routes behind the web page, without a browser."""

import json
import re

import pytest
from fastapi.testclient import TestClient

from langchain_cove import ChainOfVerification
from langchain_cove.server import create_app
from langchain_cove.server.pasted_lists import strip_list_markers
from tests.display.markup import strip_tags
from tests.entry_points import SortingOracle
from tests.fakes.loopback import Fault, LoopbackModel
from tests.fakes.oracle import DRAFT

FRUIT = {"instruction": "Alphabetical", "items": ["1. pear", "2. apple", "3. fig"]}


def create_client(llm=None, **options):
    return TestClient(create_app(llm, **options), base_url="http://127.0.0.1")


def read_events(client, path, input):
    lines = client.post(path, json={"input": input}).text.splitlines()
    return [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]


def get_visible_text(events):
    """Return the text of the last view and the error event, without the collapsed technical details."""
    blocks = []
    for event in (event for event in events if "blocks" in event):
        blocks = [blocks[block] if isinstance(block, int) else block for block in event["blocks"]]
    markup = re.sub("<details><summary>Technical details.*?</details>", "", "".join(blocks))
    return strip_tags(markup) + events[-1].get("message", "")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (Fault("status", 401), "he model's provider did not accept the key"),
        (Fault("status", 500), "he model's provider had an error."),
        (Fault("status", 400), "he model's provider rejected the request."),
        ("", "he model did not reply in the expected format."),
    ],
)
@pytest.mark.parametrize(("path", "input"), [("/page/cove", {"draft": DRAFT, "context": "x"}), ("/page/rank", FRUIT)])
def test_model_failure_names_its_cause_without_exception_text(reply, expected, path, input):
    with LoopbackModel(lambda _: reply) as model:
        text = get_visible_text(read_events(create_client(model.create_client(max_retries=0)), path, input))
    assert expected in text and not re.search("Error|Exception|[(=]|failed", text)


def test_timeout_is_explained_without_its_parameter():
    with LoopbackModel(lambda _: Fault("hang")) as model:
        chain = ChainOfVerification(model.create_client(), timeout=0.01)
        text = get_visible_text(read_events(create_client(cove=chain), "/page/cove", {"draft": DRAFT, "context": "x"}))
    assert "he model took too long to reply" in text


def test_spent_call_budget_is_explained_without_its_parameter():
    chain = ChainOfVerification(SortingOracle().build_model(), max_calls=1)
    text = get_visible_text(read_events(create_client(cove=chain), "/page/cove", {"draft": DRAFT}))
    assert "more model calls than one run is allowed" in text and "max_calls" not in text


def test_embedded_model_requires_a_source_and_does_not_offer_its_memory(monkeypatch):
    monkeypatch.delenv("COVE_MODEL", raising=False)
    client = create_client()
    index_html, response = client.get("/").text, client.post("/page/cove", json={"input": "Who wrote Emma?"})
    assert "own memory" not in index_html and "Sources <small>required" in index_html
    assert response.status_code == 422 and re.fullmatch(r"Add a source\.[\w\s']+", response.json()["message"])
    assert "Sources <small>optional" in create_client(cove=ChainOfVerification(context="x")).get("/").text


def test_copied_order_of_a_numbered_list_has_one_number_per_item():
    events = read_events(create_client(SortingOracle().build_model()), "/page/rank", FRUIT)
    assert events[-1]["copy"] == "1. apple\n2. fig\n3. pear"


@pytest.mark.parametrize(
    "lines",
    [
        ["1) a", "2) b", "3) c"],
        ["7. a", "8. b", "9. c"],
        ["1. a", "1. b", "3. c"],
        ["(1) a", "(2) b", "c"],
        ["1、a", "2、b", "3、c"],
        ["- a", "* b", "•c"],
    ],
)
def test_list_markers_are_removed(lines):
    assert strip_list_markers(lines) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "lines",
    [
        ["1.5", "2.5"],
        ["-1", "-2"],
        ["8. Mai", "3. Juni"],
        ["1990. a", "1991. b"],
        ["1. FC Köln", "Ajax"],
        ["1.", "2."],
        [],
    ],
)
def test_numbers_that_are_content_are_kept(lines):
    assert strip_list_markers(lines) == lines
