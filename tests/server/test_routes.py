import json
import operator
from functools import reduce

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate, PromptTemplate
from langchain_core.runnables import RunnableLambda
from langserve import RemoteRunnable, add_routes

from langchain_cove import (
    ChainOfVerification,
    InputError,
    PermutationSelfConsistency,
    Ranking,
    SetupError,
    VerificationResult,
)
from langchain_cove.server import create_app
from langchain_cove.verification.prompts import DEFAULTS
from tests.entry_points import VERIFIED, SortingOracle, serve_app
from tests.fakes.loopback import Fault, LoopbackModel
from tests.fakes.oracle import DRAFT, get_stage, get_texts

FRUIT = {"instruction": "Alphabetical", "items": ["pear", "apple", "quince", "fig"]}
SORTED_FRUIT = ["apple", "fig", "pear", "quince"]
KEY = "gsk_0123456789abcdef"
PRIVATE_ERROR = f"{KEY} of org-acme at http://10.0.0.7/v1 is on fire"


def generate_reply(messages):
    prompt = get_texts(messages)[-1]
    if "outage" in prompt or (get_stage(messages) == "plan" and "Kenya" in " ".join(get_texts(messages))):
        return Fault("status", 500, PRIVATE_ERROR)
    return Fault("hang") if "silence" in prompt else SortingOracle()(messages)


@pytest.fixture(scope="module")
def model():
    with LoopbackModel(generate_reply) as model:
        yield model


@pytest.fixture(scope="module")
def url(model):
    with serve_app(create_app(model.create_client(max_retries=0), max_batch=4)) as url:
        yield url


@pytest.fixture(scope="module")
def http(url):
    with httpx.Client(base_url=url, timeout=None) as client:
        yield client


@pytest.fixture(scope="module")
def langserve_url():
    app, llm = FastAPI(), SortingOracle().build_model()
    add_routes(app, ChainOfVerification(llm), path="/cove")
    add_routes(app, PermutationSelfConsistency(llm), path="/rank")
    with serve_app(app) as url:
        yield url


@pytest.fixture(scope="module", params=["url", "langserve_url"], ids=["create_app", "add_routes"])
def any_url(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def cove(any_url):
    return RemoteRunnable(f"{any_url}/cove")


@pytest.fixture(scope="module")
def rank(any_url):
    return RemoteRunnable(f"{any_url}/rank")


@pytest.mark.parametrize(
    "input",
    [
        "Name two capitals",
        {"query": "Name two capitals"},
        {"draft": DRAFT},
        AIMessage(DRAFT),
        [HumanMessage("Name two capitals"), AIMessage(DRAFT)],
        {"messages": [HumanMessage("Name two capitals")]},
        ChatPromptTemplate([("system", "Be brief"), ("user", "Name two capitals")]).invoke({}),
        PromptTemplate.from_template("Name two capitals").invoke({}),
    ],
    ids=["string", "query", "draft", "message", "chat", "state", "prompt", "string prompt"],
)
def test_every_form_of_input_is_verified(cove, input):
    result = VerificationResult(**cove.invoke(input))
    assert (result.draft, result.answer, result.complete) == (DRAFT, VERIFIED, True)


@pytest.mark.parametrize(
    ("input", "source"),
    [
        (
            {
                "draft": "The mayor of Ys is Ann.",
                "context": [Document("The mayor of Ys is Ann.", metadata={"source": "ys.md"})],
            },
            "ys.md",
        ),
        (
            [SystemMessage("The mayor of Ys is Ann."), HumanMessage("Who?"), AIMessage("The mayor of Ys is Ann.")],
            "system",
        ),
    ],
)
def test_documents_are_accepted_over_http(cove, input, source):
    (claim,) = cove.invoke(input)["claims"]
    assert (claim["verdict"], claim["sources"][0]["source"]) == ("supported", source)


def test_search_result_block_is_accepted_unless_it_contains_an_image_url(http):
    def post_search_result(part):
        block = {"type": "search_result", "source": "ys.md", "title": "Ys", "content": [part]}
        chat = [
            {"role": "user", "content": [block, {"type": "text", "text": "Who?"}]},
            ["ai", "The mayor of Ys is Ann."],
        ]
        return http.post("/cove/invoke", json={"input": chat})

    assert (
        post_search_result({"type": "text", "text": "The mayor of Ys is Ann."}).json()["output"]["claims"][0]["verdict"]
        == "supported"
    )
    assert post_search_result({"type": "image", "source": {"type": "url", "url": "cat.png"}}).status_code == 422


def test_remote_runnable_supports_pick(cove):
    assert (PromptTemplate.from_template("Name {n} capitals") | cove.pick("answer")).invoke({"n": 2}) == VERIFIED


def test_unknown_field_returns_422(cove):
    with pytest.raises(httpx.HTTPStatusError, match=r"(?s)422.*drafts"):
        cove.invoke({"query": "Name two capitals", "drafts": DRAFT})


def test_batch_preserves_input_order(cove, rank):
    drafts = ["The capital of Peru is Lima.", DRAFT]
    assert [output["answer"] for output in cove.batch([{"draft": draft} for draft in drafts])] == [drafts[0], VERIFIED]
    assert [output["order"] for output in rank.batch([FRUIT, {**FRUIT, "items": ["b", "a"]}])] == [[1, 3, 0, 2], [1, 0]]


def test_concatenated_stream_equals_invoke_result(cove):
    chunks = list(cove.stream("Name two capitals"))
    assert sum(bool(chunk["draft"]) for chunk in chunks) > 5
    total = reduce(operator.add, (VerificationResult(**chunk) for chunk in chunks))
    assert total == VerificationResult(**cove.invoke("Name two capitals"))


def test_ranked_documents_are_deserialized_as_documents(rank):
    documents = [Document(name, metadata={"n": n}) for n, name in enumerate(FRUIT["items"])]
    assert rank.invoke({**FRUIT, "items": documents})["items"] == [documents[n] for n in (1, 3, 0, 2)]


def test_last_ranking_chunk_equals_invoke_result(rank):
    assert Ranking(**list(rank.stream(FRUIT))[-1]) == Ranking(**rank.invoke(FRUIT))


def test_raw_remote_chunks_concatenate_to_invoke_result(url):
    cove = RemoteRunnable(f"{url}/cove")
    total, expected = reduce(operator.add, cove.stream("Hi")), cove.invoke("Hi")
    assert sorted(map(str, total.pop("claims"))) == sorted(map(str, expected.pop("claims")))
    assert total == expected


def test_concatenated_ranking_stream_contains_each_item_once(url):
    chunks = list(RemoteRunnable(f"{url}/rank").stream(FRUIT))
    assert sorted(chunks[0]["provisional"][0]["items"]) == SORTED_FRUIT
    assert reduce(operator.add, chunks)["items"] == SORTED_FRUIT


async def test_async_client_streams_any_character(url):
    draft = "Enjoy\u2028the trip 😀\x85!"
    chunks = [chunk async for chunk in RemoteRunnable(f"{url}/cove").astream({"draft": draft})]
    assert reduce(operator.add, chunks)["answer"] == draft


def test_schema_and_health_routes_return_json(any_url, http):
    assert "draft" in httpx.get(f"{any_url}/cove/input_schema").text
    assert "claims" in httpx.get(f"{any_url}/cove/output_schema").json()["properties"]
    assert httpx.get(f"{any_url}/rank/input_schema").json()["required"] == ["instruction", "items"]
    assert "agreement" in httpx.get(f"{any_url}/rank/output_schema").json()["properties"]
    assert http.get("/health").json() == {"status": "ok"}


def test_openapi_describes_each_route_and_shows_no_prompt(http, model):
    document = http.get("/openapi.json")
    for path in (f"/{chain}/{method}" for chain in ("cove", "rank") for method in ("invoke", "batch", "stream")):
        assert "$ref" in document.json()["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"]
    schema_text = document.text + http.get("/cove/config_schema").text
    assert model.url not in schema_text
    assert json.dumps(DEFAULTS["plan"].messages[0].content)[1:40] not in schema_text


@pytest.mark.parametrize("path", ["/cove/stream_log", "/cove/stream_events", "/cove/playground/", "/docs"])
def test_log_event_playground_and_docs_routes_return_404(http, path):
    assert http.post(path, json={"input": "Hi"}).status_code == http.get(path).status_code == 404


def test_request_config_cannot_override_model(http, model):
    body = {"input": "Hi", "config": {"configurable": {"model": "other"}}, "kwargs": {"model": "other"}}
    assert http.post("/cove/invoke", json=body).json()["output"]["answer"] == VERIFIED
    assert model.last_request["model"] == "loopback"


@pytest.mark.parametrize("method", ["invoke", "stream"])
@pytest.mark.parametrize(
    ("chain", "body", "expected_text"),
    [
        ("cove", b"{", "not JSON"),
        ("cove", b'{"input": "\\ud800"}', "not JSON"),
        ("cove", b"\xff", "not JSON"),
        ("cove", {"query": "Hi"}, "'input'"),
        ("cove", ["input"], "'input'"),
        ("cove", {"input": " "}, "query"),
        ("cove", {"input": {"draft": {}, "schema": {"anyOf": [{"items": {"pattern": "a"}}]}}}, "pattern"),
        ("cove", {"input": {"draft": {}, "schema": {"patternProperties": {"a": {}}}}}, "pattern"),
        ("cove", {"input": {"query": 7}}, "query"),
        ("cove", {"input": {"draft": ["a"]}}, "draft"),
        ("cove", {"input": {"query": "Hi", "evidence": "notes"}}, "evidence"),
        ("cove", {"input": {"messages": 7}}, "messages"),
        (
            "cove",
            {
                "input": [
                    {
                        "role": "user",
                        "content": [
                            {"type": "text", "text": "Who?"},
                            {"type": "image_url", "image_url": {"url": "cat.png"}},
                        ],
                    }
                ]
            },
            "text",
        ),
        ("rank", {"input": {"items": ["a"]}}, "instruction"),
        ("rank", {"input": {"instruction": "Up", "items": ["a", 1]}}, "item 1"),
    ],
)
def test_invalid_input_returns_422_with_field_name(http, model, method, chain, body, expected_text):
    request_count = model.requests
    response = http.post(f"/{chain}/{method}", content=body if isinstance(body, bytes) else json.dumps(body))
    assert (response.status_code, model.requests) == (422, request_count)
    assert expected_text in response.json()["message"]


@pytest.mark.parametrize(("chain", "input"), [("cove", "outage"), ("rank", {**FRUIT, "instruction": "outage"})])
@pytest.mark.parametrize("method", ["invoke", "stream"])
def test_provider_error_returns_502_with_kind_and_id_and_logs_its_message(url, chain, input, method, caplog):
    with pytest.raises(httpx.HTTPStatusError) as exception_info:
        list(getattr(RemoteRunnable(f"{url}/{chain}"), method)(input))
    assert exception_info.value.response.status_code == 502 and "acme" not in exception_info.value.response.text
    text = httpx.post(f"{url}/{chain}/{method}", json={"input": input}, timeout=None).text
    failure = json.loads(text.rpartition("data: ")[2])
    assert failure["kind"] == "provider" and "acme" not in text and KEY not in caplog.text
    assert any(failure["id"] in line and "org-acme" in line for line in caplog.messages)


@pytest.mark.parametrize("path", ["/cove/invoke", "/cove/stream", "/page/cove"])
def test_results_omit_provider_error_message(http, path):
    response = http.post(path, json={"input": {"draft": "The capital of Kenya is Nairobi."}})
    assert "server's log" in response.text.replace("&#x27;", "'") and "acme" not in response.text


@pytest.mark.parametrize(
    ("fault", "status", "kind"),
    [
        (Fault("status", 401, "timed out"), 502, "key"),
        (Fault("status", 400, "Timeout must be a number"), 502, "rejected"),
        (Fault("status", 429, retry_after=7200), 503, "throttled"),
    ],
)
def test_status_code_depends_on_error_kind_not_message(fault, status, kind):
    with LoopbackModel(lambda _: fault) as model, serve_app(create_app(model.create_client())) as url:
        for chain, input in (("cove", "Hi"), ("rank", FRUIT)):
            response = httpx.post(f"{url}/{chain}/invoke", json={"input": input}, timeout=None)
            assert (response.status_code, response.json()["kind"]) == (status, kind)


def test_wait_notice_is_streamed_and_ignored_by_remote_runnable(monkeypatch):
    monkeypatch.setattr("langchain_cove.runtime.retry._SECONDS_BETWEEN_NOTICES", 0.05)
    faults = []
    with (
        LoopbackModel(lambda chat: faults.pop() if faults else generate_reply(chat)) as model,
        serve_app(create_app(model.create_client())) as url,
    ):
        for path in ("/cove/stream", "/page/cove"):
            faults.append(Fault("status", 429, retry_after=0.3))
            assert "Waiting: the model is limiting" in httpx.post(url + path, json={"input": "Hi"}, timeout=None).text
        faults.append(Fault("status", 429, retry_after=0.3))
        assert reduce(operator.add, RemoteRunnable(f"{url}/cove").stream("Hi"))["answer"] == VERIFIED


def test_page_stream_sends_outcome_before_error_event(http):
    response = http.post("/page/cove", json={"input": {"draft": "The capital of Kenya is Nairobi."}})
    *_, view, error = response.text.strip().split("\n\n")
    assert "Incomplete" in view and error.startswith("event: error")


def test_error_response_includes_draft(http):
    response = http.post("/cove/invoke", json={"input": {"draft": "The capital of Kenya is Nairobi."}})
    result = VerificationResult(**response.json()["result"])
    assert (response.status_code, result.draft) == (502, "The capital of Kenya is Nairobi.")
    assert [claim.verdict for claim in result.claims] == ["unchecked"]


@pytest.mark.parametrize(("chain_timeout", "client_timeout"), [(0.1, 60), (60, 0.1)])
def test_model_timeout_returns_504(model, chain_timeout, client_timeout):
    llm = model.create_client(timeout=client_timeout, max_retries=0)
    app = create_app(
        cove=ChainOfVerification(llm, timeout=chain_timeout),
        rank=PermutationSelfConsistency(llm, timeout=chain_timeout),
    )
    with serve_app(app) as url:
        assert httpx.post(f"{url}/cove/invoke", json={"input": "silence"}).status_code == 504
        assert httpx.post(f"{url}/rank/invoke", json={"input": {**FRUIT, "instruction": "silence"}}).status_code == 504


def test_failed_items_do_not_fail_batch(url):
    good, malformed, failed, last = RemoteRunnable(f"{url}/cove").batch(["Hi", {"query": 7}, "outage", "Hi"])
    assert good["answer"] == last["answer"] == VERIFIED
    assert (malformed["error"]["status_code"], failed["error"]["status_code"]) == (422, 502)


@pytest.mark.parametrize("inputs", [["Hi"] * 5, "Hi"])
def test_exceeding_max_batch_returns_422(http, inputs):
    response = http.post("/cove/batch", json={"inputs": inputs})
    assert (response.status_code, response.json()["message"]) == (422, "inputs must be a list of at most 4 items")


@pytest.mark.parametrize("error_class", [KeyError, SetupError])
def test_internal_error_details_appear_only_in_log(caplog, error_class):
    class FailingChain(ChainOfVerification):
        def produce_chunks(self, inputs, run):
            raise error_class("a private detail")

    with serve_app(create_app(cove=FailingChain(SortingOracle().build_model()))) as url:
        responses = [httpx.post(f"{url}/cove/{method}", json={"input": "Hi"}).text for method in ("invoke", "stream")]
    assert all('"status_code":500' in response and "private" not in response for response in responses)
    assert "a private detail" in caplog.text


def test_conflicting_or_invalid_options_raise_input_error():
    cove = ChainOfVerification(SortingOracle().build_model())
    limits = [{"cove": cove, "max_runs": runs} for runs in (0, 2.5)]
    for options in ({"llm": cove}, {"cove": cove, "evidence": cove}, *limits):
        with pytest.raises(InputError):
            create_app(**options)


def test_cove_route_uses_evidence_argument():
    app = create_app(SortingOracle().build_model(), evidence=RunnableLambda(lambda _: "The mayor of Ys is Ann."))
    response = TestClient(app).post("/cove/invoke", json={"input": {"draft": "The mayor of Ys is Ann."}})
    assert response.json()["output"]["passed"]
