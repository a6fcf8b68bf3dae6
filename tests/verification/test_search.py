"""`method="auto"` with `evidence`: searching, drafting from the results, and the second round of queries."""

import json

import pytest
from langchain_core.runnables import RunnableLambda

from langchain_cove import ChainOfVerification, FolderEvidence, VerificationError
from langchain_cove.verification import prompts
from tests.fakes.oracle import get_request, get_stage, get_texts

LIMA, PARIS, CUSCO = (f"The capital of {fact}." for fact in ("Peru is Lima", "France is Paris", "Peru is Cusco"))


def build_retriever(queries):
    def search(query):
        queries.append(query)
        return [fact for name, fact in (("Peru", LIMA), ("France", PARIS)) if name in query]

    return RunnableLambda(search)


def test_question_is_drafted_from_the_search_results_and_verified_in_two_calls(make_model, run_chain):
    llm, queries = make_model(" ".join([LIMA] * 12)), []
    result = run_chain(ChainOfVerification(llm, evidence=build_retriever(queries)), "Capital of Peru?")
    assert (result.passed, result.issues, queries) == (True, [], ["Capital of Peru?"])
    assert list(map(get_stage, llm.calls)) == ["baseline", "quoted"]
    assert LIMA in get_request(llm.calls[0]) and prompts.GROUNDING in get_request(llm.calls[0])


def test_follow_up_is_rewritten_and_the_results_are_fused(make_model):
    llm, queries = make_model(PARIS, search='{"queries": ["Peru and France", "France"]}'), []
    chain = ChainOfVerification(llm, evidence=build_retriever(queries), cite=True)
    result = chain.invoke({"query": "And there?", "chat_history": [("user", "I am in France."), ("ai", "Nice.")]})
    assert (result.answer, sorted(queries)) == (f"{PARIS[:-1]} [1].", ["And there?", "France", "Peru and France"])
    sources = get_texts(llm.calls[1])[0]
    assert sources.index(PARIS) < sources.index(LIMA) and result.usage.calls == 3


def test_given_draft_takes_one_call_for_queries_and_two_to_correct(make_model):
    llm = make_model()
    result = ChainOfVerification(llm, evidence=build_retriever([])).invoke({"draft": f"{CUSCO} {PARIS}"})
    assert (result.answer, list(map(get_stage, llm.calls))) == (f"{LIMA} {PARIS}", ["search", "quoted", "quoted"])


@pytest.mark.parametrize(("query", "answer"), [("Peru", LIMA), ("Chile", "I could not find that.")])
def test_admitted_gap_gets_a_second_search(make_model, query, answer):
    def respond(messages):
        text = get_request(messages)
        if "<1>I could" not in text:
            return None
        entry = {"refuted": ["is Lima"], "fix": LIMA} if LIMA in text else {"admits_gap": ["not find"], "ask": [query]}
        return json.dumps({"1": entry, "issues": []})

    llm, queries = make_model("I could not find that.", quoted=respond), []
    result = ChainOfVerification(llm, evidence=build_retriever(queries)).invoke("Capital of the Andean state?")
    assert (result.answer, queries[1:], result.complete) == (answer, [query], True)
    assert "The search found no sources." in get_request(llm.calls[0])


def test_failed_search_gives_no_answer_from_memory(make_model):
    def fail(_):
        raise ConnectionError("no route")

    with pytest.raises(VerificationError, match="no route"):
        ChainOfVerification(llm := make_model(), evidence=RunnableLambda(fail)).invoke("Capital of Peru?")
    assert llm.calls == []


@pytest.mark.parametrize("method", ["joint", "two_step", "factored", "factor_revise"])
def test_paper_methods_keep_their_ungrounded_baseline(make_model, method):
    ChainOfVerification(llm := make_model(), evidence=build_retriever([]), method=method).invoke("Capital of Peru?")
    assert "<source" not in get_request(llm.calls[0])


def test_custom_baseline_prompt_without_a_context_variable_still_gets_the_sources(make_model, tmp_path):
    (tmp_path / "peru.md").write_text(LIMA)
    chain = ChainOfVerification(
        llm := make_model(LIMA), evidence=FolderEvidence(tmp_path), prompts={"baseline": "Q: {query}"}
    )
    assert chain.invoke("Capital of Peru?").passed
    assert LIMA in get_texts(llm.calls[0])[0] and get_texts(llm.calls[0])[1] == "Q: Capital of Peru?"
