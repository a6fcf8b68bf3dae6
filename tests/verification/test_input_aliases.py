import json

import pytest
from langchain_classic.chains import create_retrieval_chain
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda

from langchain_cove import ChainOfVerification, InputError
from tests.fakes.oracle import DRAFT, get_request, get_texts

LIMA, CUSCO = "The capital of Peru is Lima.", "The capital of Peru is Cusco."


@pytest.mark.parametrize(
    "keys",
    [
        ("question", "answer", "documents"),
        ("input", "response", "contexts"),
        ("user_input", "response", "retrieved_contexts"),
    ],
)
def test_input_key_aliases_are_equivalent(make_model, keys):
    chain, values = ChainOfVerification(make_model()), ["Capital?", CUSCO, [LIMA]]
    assert chain.invoke(dict(zip(keys, values, strict=True))) == chain.invoke(
        {"query": "Capital?", "draft": CUSCO, "context": [LIMA]}
    )


def test_conflicting_alias_values_raise_input_error(make_model):
    assert ChainOfVerification(make_model()).invoke({"draft": LIMA, "answer": LIMA, "response": None}).passed
    with pytest.raises(InputError, match="draft and answer are two names for one field"):
        ChainOfVerification(make_model()).invoke({"draft": LIMA, "answer": CUSCO})


def test_retrieval_chain_output_is_accepted_as_input(make_model, run_chain):
    llm = make_model()
    retrieval_chain = create_retrieval_chain(
        RunnableLambda(lambda _: [Document(LIMA)]), RunnableLambda(lambda _: CUSCO)
    )
    chain_input = {
        "input": "And Peru?",
        "chat_history": [("human", "Capital of Chad?"), ("ai", "N'Djamena")],
        "tone": "warm",
    }
    result = run_chain(retrieval_chain | ChainOfVerification(llm), chain_input)
    assert (result.query, result.answer) == ("And Peru?", LIMA)
    assert "Capital of Chad?</turn>" in get_request(llm.calls[0])


def test_baseline_prompt_includes_chat_history_and_context(make_model):
    llm = make_model(LIMA)
    ChainOfVerification(llm).invoke(
        {"question": "And Peru?", "chat_history": [("human", "Chad?"), ("ai", "Hm.")], "context": [LIMA]}
    )
    assert all(text in " ".join(get_texts(llm.calls[0])) for text in ("Chad?", "And Peru?", LIMA))


@pytest.mark.parametrize(("draft", "score", "passed"), [(DRAFT, 0.5, False), (LIMA, 1.0, True), ("Hello!", None, True)])
def test_score_and_passed_count_only_draft_claims(make_model, draft, score, passed):
    dumped = json.loads(ChainOfVerification(make_model()).invoke({"draft": draft}).model_dump_json())
    assert (dumped["score"], dumped["passed"]) == (score, passed)


def test_incomplete_run_never_passes(make_model):
    def stream_draft(_):
        yield f"{LIMA} "
        raise RuntimeError("reset")

    result = ChainOfVerification(make_model(baseline=stream_draft)).invoke("?")
    assert (result.score, result.passed) == (1.0, False)


def test_draft_key_is_verified_when_messages_are_also_provided(make_model):
    assert ChainOfVerification(make_model()).invoke({"messages": [("user", "Peru?")], "draft": CUSCO}).draft == CUSCO


def test_extra_keys_in_rag_chain_output_are_ignored(make_model):
    assert ChainOfVerification(make_model()).invoke({"answer": LIMA, "context": LIMA, "session_id": 7}).passed
