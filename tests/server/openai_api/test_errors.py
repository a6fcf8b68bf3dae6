import threading
from contextlib import contextmanager, suppress
from unittest.mock import Mock

import openai
import pytest
from click.testing import CliRunner
from fastapi import FastAPI
from fastapi.testclient import TestClient

from langchain_cove.cli import main
from langchain_cove.runtime.errors import InputError, ProviderUnavailable
from langchain_cove.testing import FunctionChatModel
from tests.entry_points import VERIFIED, wait_until
from tests.fakes.loopback import Fault
from tests.fakes.oracle import Oracle, get_request, get_stage
from tests.server.openai_api.clients import QUESTION, build_tool, capture_error, complete, parametrize_stream


def test_models_lists_and_retrieves_only_the_served_model(gateway, upstream):
    client = gateway.configure(upstream.create_client(model_name="org/name"))
    (model,) = client.models.list()
    assert openai.types.Model.model_validate(model.to_dict()).id == client.models.retrieve("org/name").id == "org/name"
    with pytest.raises(openai.NotFoundError) as raised:
        client.models.retrieve("other")
    assert raised.value.code == "model_not_found"


def test_access_rules_and_limits_return_openai_errors(client, upstream):
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.NotFoundError) as raised:
        client.embeddings.create(model="any", input="Hi")
    errors = [
        capture_error(client.with_options(api_key="wrong")),
        capture_error(client, extra_headers={"Origin": "https://other.example"}),
        raised.value,
        capture_error(client, user="x" * 10_000),
    ]
    assert [error.status_code for error in errors] == [401, 403, 404, 413] and not upstream.draft_requests
    assert all(error.body.keys() == {"message", "type", "param", "code"} and error.request_id for error in errors)


@pytest.mark.parametrize("body", ["", "[]", "{", '{"model": "\\ud800"}', "[" * 9000])
def test_malformed_body_returns_400_in_a_mounted_application(openai_app, body):
    parent = FastAPI()
    parent.mount("/api", openai_app)
    response = TestClient(parent).post(
        "/api/v1/chat/completions", content=body, headers={"Authorization": "Bearer secret"}
    )
    assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")


@parametrize_stream
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (Fault("status", 400, "private", "context_length_exceeded"), (400, "context_length_exceeded", None)),
        (Fault("status", 400, "private", {"param": "temperature"}), (400, "invalid_request", "temperature")),
        (Fault("status", 400, "private", "content_filter"), (400, "content_filter", None)),
        (Fault("status", 401, "private"), (502, "key", None)),
    ],
)
def test_provider_error_gets_a_status_without_the_providers_message(client, upstream, stream, fault, expected, caplog):
    upstream.draft = fault
    error = capture_error(client, stream=stream, temperature=1, tools=[build_tool("look_up")] * stream)
    assert (error.status_code, error.code, error.param) == expected
    assert "private" not in error.message and "private" in caplog.text and error.request_id in error.message


@parametrize_stream
@pytest.mark.parametrize("verdict", ["Cusco, I think", Fault("status", 400, "Cusco"), Fault("status", 401)])
def test_failed_verification_is_an_error_without_the_draft(client, upstream, stream, verdict):
    upstream.verdict = verdict
    error = capture_error(client, stream=stream)
    assert (error.status_code, error.type) == (502, "server_error") and "Cusco" not in error.response.text


def test_error_after_the_first_chunk_is_an_event(gateway):
    has_received = threading.Event()

    def generate_draft():
        yield "The capital of France is Paris. " * 12
        has_received.wait(10)
        yield "The capital of Peru is Cusco."

    def respond(chat):
        if "Peru" in get_request(chat):
            raise ProviderUnavailable("no quota", kind="quota")
        return generate_draft() if get_stage(chat) == "baseline" else Oracle()(chat)

    chunks = gateway.configure(FunctionChatModel(respond)).chat.completions.create(
        model="any", messages=QUESTION, stream=True
    )
    with pytest.raises(openai.APIError) as raised:
        for chunk in chunks:
            assert chunk.choices[0].finish_reason is None
            has_received.set()
    assert has_received.is_set() and raised.value.code == "quota"


def can_start_runs(client, run_count):
    with suppress(openai.RateLimitError):
        return complete(client, n=run_count).choices[-1].message.content == VERIFIED


@contextmanager
def hold_runs(client, upstream, run_count):
    """Keep a stream open whose drafts never arrive. Its keep-alive comment starts the response."""
    upstream.draft = Fault("hang")
    with client.chat.completions.create(model="any", messages=QUESTION, stream=True, n=run_count):
        wait_until(lambda: upstream.in_flight == run_count)
        upstream.draft = None
        yield


@parametrize_stream
def test_each_choice_counts_as_a_run_until_the_client_disconnects(client, upstream, stream, monkeypatch, caplog):
    monkeypatch.setattr("langchain_cove.server.openai.responses._KEEP_ALIVE_SECONDS", 0.05)
    with hold_runs(client, upstream, 2):
        monkeypatch.undo()
        error = capture_error(client, stream=stream, n=2)
        assert (type(error), error.response.headers["retry-after"]) == (openai.RateLimitError, "5")
    wait_until(lambda: not upstream.in_flight)
    wait_until(lambda: can_start_runs(client, 3))
    assert not caplog.text


def test_client_timeout_cancels_the_model_call(client, upstream):
    upstream.draft = Fault("hang")
    assert isinstance(capture_error(client, timeout=0.5), openai.APITimeoutError)
    wait_until(lambda: upstream.draft_requests and not upstream.in_flight)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [([], ()), (["--check-tools"], True), (["--check-tools", "a", "--check-tools", "b"], ("a", "b"))],
)
def test_serve_passes_check_tools_to_the_application(upstream, monkeypatch, flags, expected):
    create_app = Mock(side_effect=InputError("exit before the server starts"))
    monkeypatch.setattr("langchain_cove.cli.serve.create_app", create_app)
    arguments = ["serve", "--port", "0", *flags, "--model", "openai:any", "--base-url", upstream.url]
    CliRunner().invoke(main, arguments)
    assert create_app.call_args.kwargs["check_tools"] == expected
