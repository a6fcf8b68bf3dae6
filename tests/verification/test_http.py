"""Test the chain with a real `ChatOpenAI` client against a loopback HTTP server."""

import os

import pytest

from langchain_cove import ChainOfVerification, SetupError, VerificationError, load_model
from tests.fakes.loopback import Fault, LoopbackModel
from tests.fakes.oracle import DRAFT, Oracle, get_stage

EXPECTED_ANSWER = "The capital of France is Paris. The capital of Peru is Lima. Enjoy the trip!"


def make_faulty_responder(stage, fault, fault_count=10**6):
    remaining_faults = iter(range(fault_count))
    return lambda messages: (
        fault if get_stage(messages) == stage and next(remaining_faults, None) is not None else Oracle()(messages)
    )


def test_http_client_returns_answer_and_token_usage(run_chain):
    with LoopbackModel(Oracle()) as server:
        result = run_chain(ChainOfVerification(server.create_client()), "Capitals?")
    usage = result.usage
    assert result.answer == EXPECTED_ANSWER
    assert (usage.calls, usage.input_tokens, usage.output_tokens) == (10, server.input_tokens, server.output_tokens)
    assert server.last_request.keys() <= {"model", "messages", "stream", "stream_options"}
    assert all(message.keys() == {"role", "content"} for message in server.last_request["messages"])


@pytest.mark.parametrize("fault", [Fault("status", 429), Fault("status", 500), Fault("drop"), Fault("hang")], ids=str)
@pytest.mark.parametrize("stage", ["baseline", "plan", "judge"])
def test_transient_fault_is_retried(stage, fault):
    with LoopbackModel(make_faulty_responder(stage, fault, fault_count=1)) as server:
        chain = ChainOfVerification(server.create_client(max_retries=0), timeout=1)
        assert chain.invoke("Capitals?").answer == EXPECTED_ANSWER


@pytest.mark.parametrize("kind", ["cut", "length"])
def test_truncated_draft_is_marked_incomplete(kind):
    with LoopbackModel(make_faulty_responder("baseline", Fault(kind, text=DRAFT))) as server:
        result = ChainOfVerification(server.create_client()).invoke("Capitals?")
    assert not result.complete and "cut off" in result.answer and DRAFT.startswith(result.draft)


def test_invalid_api_key_is_not_retried_and_is_redacted():
    with LoopbackModel(lambda _: Fault("status", 401, "Incorrect API key: sk-abc123456789")) as server:
        chain = ChainOfVerification(load_model("openai:any", base_url=server.url))
        with pytest.raises(VerificationError, match="Incorrect API key") as raised:
            chain.invoke("Capitals?")
    assert server.requests <= 2 and "abc123" not in str(raised.value)


def test_missing_api_key_raises_single_line_setup_error(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_BASE"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(SetupError, match=r"^openai:gpt-5.5 needs a key: set OPENAI_API_KEY$"):
        ChainOfVerification("openai:gpt-5.5")


@pytest.mark.skipif("COVE_OLLAMA_MODEL" not in os.environ, reason="opt in with COVE_OLLAMA_MODEL and COVE_OLLAMA_URL")
@pytest.mark.timeout(900)
def test_ollama_model_verifies_drafts_against_context():
    url = os.environ.get("COVE_OLLAMA_URL", "http://127.0.0.1:11434/v1")
    chain = ChainOfVerification(load_model(f"openai:{os.environ['COVE_OLLAMA_MODEL']}", base_url=url))
    context = ["The Varn lighthouse was built in 1871. It is 40 metres tall."]
    result = chain.invoke({"query": "When was the Varn lighthouse built?", "context": context})
    assert "1871" in result.answer and result.complete and result.usage.output_tokens
    assert "1902" not in chain.invoke({"draft": "The Varn lighthouse was built in 1902.", "context": context}).answer
