"""The embedded model rejects an input that has no sources, before any model is loaded."""

import pytest
from click.testing import CliRunner
from langchain.agents import create_agent
from langchain_core.messages import AIMessageChunk

from langchain_cove import ChainOfVerification, EmbeddedChatModel, InputError, SetupError, VerificationMiddleware
from langchain_cove.cli import main
from langchain_cove.profiles import NO_SOURCES_ERROR
from langchain_cove.testing import FunctionChatModel


@pytest.fixture(autouse=True)
def abort_loading(monkeypatch):
    def raise_setup_error(model):
        raise SetupError("loading started")

    monkeypatch.setattr(EmbeddedChatModel, "_get_engine", raise_setup_error)
    monkeypatch.delenv("COVE_MODEL", raising=False)


@pytest.mark.parametrize("chain_input", ["Who wrote Emma?", {"draft": "Io is hot."}, [("user", "Who wrote Emma?")]])
def test_input_without_sources_is_an_input_error(chain_input):
    with pytest.raises(InputError, match="context="):
        ChainOfVerification().invoke(chain_input)


def test_streamed_draft_without_sources_is_an_input_error():
    with pytest.raises(InputError, match="context="):
        list(ChainOfVerification().transform(iter([AIMessageChunk("Io is "), AIMessageChunk("hot.")])))


def test_agent_reply_without_sources_is_an_input_error():
    agent = create_agent(FunctionChatModel(lambda _: "Jane Austen."), middleware=[VerificationMiddleware("local")])
    with pytest.raises(InputError, match="context="):
        agent.invoke({"messages": "Who wrote Emma?"})


def test_embedded_verify_llm_rejects_the_input_before_another_model_drafts():
    llm = FunctionChatModel(lambda _: "Jane Austen.")
    with pytest.raises(InputError):
        ChainOfVerification(llm, verify_llm="local").invoke("Who wrote Emma?")
    assert not llm.calls


@pytest.mark.parametrize(
    ("options", "chain_input"),
    [
        ({"context": "Austen wrote Emma."}, "Who wrote Emma?"),
        ({}, {"query": "Who wrote Emma?", "context": "Austen wrote Emma."}),
        ({}, [("system", "Austen wrote Emma."), ("user", "Who wrote Emma?")]),
        ({"method": "factor_revise"}, "Who wrote Emma?"),
    ],
)
def test_model_loads_for_sources_or_an_explicit_method(options, chain_input):
    with pytest.raises(SetupError, match="loading started"):
        ChainOfVerification(**options).invoke(chain_input)


@pytest.mark.parametrize("arguments", [["ask", "Who wrote Emma?"], ["check", "-"]])
def test_command_without_sources_prints_one_line(arguments):
    result = CliRunner().invoke(main, arguments, input="Io is hot.")
    assert (result.exit_code, result.stderr) == (2, f"Error: {NO_SOURCES_ERROR}\n")


@pytest.mark.parametrize(
    ("row", "expected"),
    [('{"query": "Who?"}', NO_SOURCES_ERROR), ('{"query": "Who?", "contexts": ["Ann."]}', "loading started")],
)
def test_batch_loads_the_model_only_if_a_row_has_sources(row, expected, tmp_path):
    result = CliRunner().invoke(main, ["batch", "-", "--output", str(tmp_path / "output.jsonl")], input=row)
    assert result.exit_code == 2 and expected in result.stderr
