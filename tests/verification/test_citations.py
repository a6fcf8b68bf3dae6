import json

import pytest
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda

from langchain_cove import ChainOfVerification, Judgement
from tests.fakes.oracle import get_request

PARIS, LIMA = "The capital of France is Paris.", "The capital of Peru is Lima."
CONTEXT = ["", PARIS, Document(LIMA, metadata={"source": "peru.md"})]


def test_cite_appends_context_position_of_source_to_each_retained_sentence(make_model):
    draft = f"Hi! The capital of Peru is Cusco. {PARIS}\n\n| Fact | Note |\n|-|-|\n| {PARIS} | ok |"
    result = ChainOfVerification(make_model(), cite=True).invoke({"draft": draft, "context": CONTEXT})
    assert result.answer == f"Hi! {LIMA[:-1]} [3]. {PARIS[:-1]} [2].\n\n| Fact | Note |\n|-|-|\n| {PARIS} | ok [2] |"
    assert [(reference.number, reference.source, reference.text) for reference in result.references] == [
        (2, "context", PARIS),
        (3, "peru.md", LIMA),
    ]


def test_retrieved_sources_are_numbered_by_position_in_references(make_model):
    documents = [Document(text, metadata={"source": name}) for name, text in [("fr.md", PARIS), ("pe.md", LIMA)]]
    chain = ChainOfVerification(make_model(), evidence=RunnableLambda(lambda _: documents), cite=True)
    result = chain.invoke({"draft": f"{LIMA} {PARIS} {LIMA}"})
    assert result.answer == f"{LIMA[:-1]} [1]. {PARIS[:-1]} [2]. {LIMA[:-1]} [1]."
    assert [(reference.number, reference.source) for reference in result.references] == [(1, "pe.md"), (2, "fr.md")]


def test_claim_supported_by_model_knowledge_gets_no_citation_marker(make_model):
    result = ChainOfVerification(make_model(), cite=True).invoke({"draft": LIMA})
    assert (result.answer, result.references) == (LIMA, [])


def reply_with_supported_verdicts(_):
    return json.dumps({"1": {"supported": ["Peru is Lima"]}, "2": {"supported": ["is Paris"]}})


@pytest.mark.parametrize(
    ("marker", "footer", "verdict"),
    [
        ("[3]", "", "supported"),
        ("[2]", "", "unchecked"),
        ("[3][7]", "", "unchecked"),
        ("[2][3]", "", "unchecked"),
        ("[2-3]", "", "unchecked"),
        ("【2】", "", "unchecked"),
        ("`a[2]`", "", "supported"),
        ("a[2]", "", "supported"),
        ("[0, 1]", "", "supported"),
        ("[^2]", "", "supported"),
        ("[1]", "\n[1] Paris", "supported"),
    ],
)
def test_supported_verdict_requires_quote_from_cited_source(make_model, marker, footer, verdict):
    llm = make_model(
        quoted=lambda messages: (
            reply_with_supported_verdicts(messages)
            if "<2>" in get_request(messages)
            else '{"1": {"supported": ["Peru is Lima"]}}'
        )
    )
    draft = f"Lima is the capital {marker}.{footer or ' Paris too.'}"
    result = ChainOfVerification(llm, edit="none").invoke({"draft": draft, "context": CONTEXT})
    assert result.claims[0].verdict == verdict
    assert '<source n=3 from="peru.md">' in get_request(llm.calls[0])


@pytest.mark.parametrize("marker", ["[2]", "[9]"])
def test_custom_judge_receives_only_cited_source_and_wrong_marker_is_corrected(make_model, marker):
    def judge_case(case):
        matching_sources = [source for source in case["sources"] if "Lima" in source]
        return Judgement(verdict="supported" if matching_sources else "unsupported", sources=matching_sources)

    llm = make_model(plan='{"1": ["Which?"]}', correct='{"1": "Lima is the capital [3]."}')
    result = ChainOfVerification(llm, judge=judge_case).invoke(
        {"draft": f"Lima is the capital {marker}.", "context": CONTEXT}
    )
    assert (result.claims[0].verdict, result.answer) == ("unsupported", "Lima is the capital [3].")


def test_added_list_item_gets_citation_marker(make_model):
    context = [f"The continent of {name} is Europe." for name in ("Italy", "Spain")]
    chain_input = {"query": "List 2 places whose continent is Europe", "draft": "- Spain", "context": context}
    assert ChainOfVerification(make_model(), cite=True).invoke(chain_input).answer == "- Spain [2]\n- Italy [1]"
