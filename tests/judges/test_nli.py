"""The judges with small real models. The default models are too large for tests, so benchmarks cover them."""

import json

import pytest

from langchain_cove import Abstention, ChainOfVerification, EmbeddedChatModel, EmbeddedJudge, Judgement, NLIJudge
from langchain_cove.local import hidden_states
from langchain_cove.testing import FunctionChatModel

pytestmark = pytest.mark.timeout(600)
SMALL_CHAT, SMALL_NLI = "HuggingFaceTB/SmolLM2-135M-Instruct", "cross-encoder/nli-deberta-v3-small"
LIGHTHOUSE = "The Varn lighthouse was built in 1871."


@pytest.mark.parametrize(
    ("claim", "verdict"),
    [
        (LIGHTHOUSE, "supported"),
        (LIGHTHOUSE.replace("1871", "1817"), "refuted"),
        ("Cats chase mice.", "unsupported"),
        (LIGHTHOUSE.replace(".", " (for 512 crowns)."), "partial"),
    ],
)
def test_judge_quotes_the_deciding_sentence_of_a_source_longer_than_its_context_window(claim, verdict):
    judgement = NLIJudge(SMALL_NLI).invoke({"claim": claim, "sources": ["The sea is wide. " * 200 + LIGHTHOUSE]})
    assert (judgement.verdict, judgement.sources) == (verdict, [LIGHTHOUSE] if verdict != "unsupported" else [])
    assert (judgement.confidence >= 0.8) == (verdict == "supported")


@pytest.mark.parametrize(
    ("claim", "source", "is_supported"),
    [
        ("The Kessel Bridge opened in 1932 [1].", "The Kessel Bridge opened in 1932.", True),
        ("The invoice is due on 17 March 2025.", "The invoice is due on 2025-03-17.", True),
        ("Curie was French.", "Curie was a citizen of France.", True),
        ("It is -40 degrees.", "It is 40 degrees.", False),
    ],
)
def test_verdict_ignores_spelling_but_not_signs(claim, source, is_supported):
    assert (NLIJudge(SMALL_NLI).invoke({"claim": claim, "sources": [source]}).verdict == "supported") == is_supported


def test_finding_cannot_support_a_claim_that_has_sources():
    judge = NLIJudge(SMALL_NLI)
    assert judge.invoke({"claim": LIGHTHOUSE, "sources": [], "finding": LIGHTHOUSE}).verdict == "supported"
    assert judge.invoke({"claim": LIGHTHOUSE, "sources": ["Cats purr."], "finding": LIGHTHOUSE}).verdict != "supported"


@pytest.mark.parametrize("claim", ["Der Leuchtturm wurde 1871 gebaut.", "灯塔建于1871年。", "Le phare est à Varn."])
def test_other_languages_use_the_multilingual_model_or_cause_an_abstention(claim):
    case = {"claim": claim, "sources": [claim]}
    assert NLIJudge("never/loaded", multilingual_model=SMALL_NLI).invoke(case).verdict == "supported"
    with pytest.raises(Abstention):
        NLIJudge(SMALL_NLI, multilingual_model=None).invoke(case)


def test_embedded_judge_is_the_default_only_for_the_default_chat_model():
    assert type(ChainOfVerification().verify.judge) is EmbeddedJudge
    judge = ChainOfVerification(EmbeddedChatModel(model=SMALL_CHAT, device="cpu", int8=False)).verify.judge
    assert (type(judge), judge.device, judge.int8) == (NLIJudge, "cpu", False)


def test_planned_claim_uses_only_the_nli_model(monkeypatch):
    monkeypatch.setattr(hidden_states, "get_encoder", None)
    case = {"claim": LIGHTHOUSE, "sources": [LIGHTHOUSE], "question": "When was it built?"}
    assert EmbeddedJudge(model=SMALL_NLI).invoke(case) == NLIJudge(SMALL_NLI).invoke(case)


@pytest.mark.parametrize(("makes_claim", "calls"), [(True, 0), (False, 1)])
def test_makes_claim_saves_the_llm_call_that_classifies_the_segment(makes_claim, calls):
    llm = FunctionChatModel(lambda _: json.dumps({"1": ["When was it built?"]}))
    chain = ChainOfVerification(
        llm, judge=lambda _: Judgement(verdict="unsupported", makes_claim=makes_claim), edit="none"
    )
    result = chain.invoke({"draft": LIGHTHOUSE, "context": ["Cats purr."]})
    assert (result.claims[0].verdict, result.usage.calls) == ("unsupported", calls)
