import json

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.runnables import RunnableLambda

from langchain_cove import ChainOfVerification, VerificationError
from langchain_cove.testing import FunctionChatModel
from tests.fakes.oracle import Oracle, get_request, get_texts

MOTTO = "The motto of Peru is Onward."
SMALL_WINDOW_PROFILE = {"max_input_tokens": 3000}


def build_filler_pages(count):
    return [f"Page {number} is about the weather, which was mild. " * 10 for number in range(count)]


def test_sources_within_profile_token_limit_are_sent_in_full():
    llm = Oracle().build_model(profile={"max_input_tokens": 200_000})
    result = ChainOfVerification(llm).invoke({"draft": MOTTO, "context": [*build_filler_pages(600), MOTTO]})
    assert (result.claims[0].verdict, len(llm.calls), get_request(llm.calls[0]).count("<source")) == (
        "supported",
        1,
        601,
    )


@pytest.mark.parametrize("method", ["quoted", "factored", "factor_revise"])
def test_sources_over_token_limit_are_searched_first(method):
    llm = Oracle().build_model(profile=SMALL_WINDOW_PROFILE)
    result = ChainOfVerification(llm, method=method).invoke(
        {"draft": MOTTO, "context": [*build_filler_pages(600), MOTTO]}
    )
    assert result.claims[0].verdict == "supported" and len(llm.calls) <= 3


def build_keyword_chain(default_verdict, keyword_verdict):
    def respond(messages):
        return json.dumps(
            {"1": {keyword_verdict: ["Adelante"]} if "Adelante" in get_request(messages) else default_verdict}
        )

    return ChainOfVerification(FunctionChatModel(respond, profile=SMALL_WINDOW_PROFILE), edit="none")


def test_window_scan_finds_evidence_missed_by_search():
    result = build_keyword_chain("unsupported", "supported").invoke(
        {"draft": MOTTO, "context": [*build_filler_pages(40), "Lema: Adelante"]}
    )
    assert (result.claims[0].verdict, result.claims[0].sources[0].quotes) == ("supported", ["Adelante"])


@pytest.mark.parametrize(("last_page", "verdict"), [("Lema: Adelante", "refuted"), ("Fin", "supported")])
def test_admits_gap_is_supported_only_if_all_windows_agree(last_page, verdict):
    result = build_keyword_chain({"admits_gap": ["No motto"]}, "refuted").invoke(
        {"draft": "No motto is given.", "context": [*build_filler_pages(40), last_page]}
    )
    assert result.claims[0].verdict == verdict


def test_exceeding_window_limit_leaves_claim_unsupported_and_gap_unchecked():
    chain_input = {"draft": MOTTO, "context": build_filler_pages(400)}
    result = build_keyword_chain("unsupported", "").invoke(chain_input)
    assert (result.claims[0].verdict, result.usage.calls) == ("unsupported", 21)
    with pytest.raises(VerificationError, match="too long to confirm"):
        build_keyword_chain({"admits_gap": ["motto of Peru"]}, "").invoke(chain_input)


@pytest.mark.parametrize("method", ["quoted", "joint", "two_step", "factored", "factor_revise"])
@pytest.mark.parametrize("is_retrieved", [False, True])
def test_prompt_is_shrunk_after_context_overflow(method, is_retrieved):
    def respond(messages):
        if sum(map(len, get_texts(messages))) > 4000:
            raise ContextOverflowError("too long")
        return Oracle()(messages)

    sources = [MOTTO, *build_filler_pages(30)]
    options = {"evidence": RunnableLambda(lambda _: sources)} if is_retrieved else {"context": sources}
    result = ChainOfVerification(FunctionChatModel(respond), method=method, **options).invoke({"draft": MOTTO})
    assert (result.answer, result.complete) == (MOTTO, True)


def test_claim_missing_from_context_falls_back_to_retriever():
    chain = ChainOfVerification(
        Oracle().build_model(), evidence=RunnableLambda(lambda _: [MOTTO]), context=build_filler_pages(1)
    )
    claim = chain.invoke({"draft": MOTTO}).claims[0]
    assert (claim.verdict, claim.sources[0].text) == ("supported", MOTTO)


def test_verify_prompt_includes_all_retrieved_passages():
    llm = Oracle().build_model()
    ChainOfVerification(llm, evidence=RunnableLambda(lambda _: [*build_filler_pages(11), MOTTO])).invoke(
        {"draft": MOTTO}
    )
    assert get_request(llm.calls[1]).count("<source") == 12


def test_sources_within_context_window_need_one_call():
    assert (
        build_keyword_chain("unsupported", "").invoke({"draft": MOTTO, "context": build_filler_pages(2)}).usage.calls
        == 1
    )


def test_window_scan_is_skipped_for_claim_refuted_by_judge():
    cases, llm = [], Oracle().build_model(profile=SMALL_WINDOW_PROFILE)
    chain = ChainOfVerification(llm, judge=lambda case: cases.append(case) or {"verdict": "refuted"}, edit="none")
    assert (chain.invoke({"draft": MOTTO, "context": build_filler_pages(40)}).claims[0].verdict, len(cases)) == (
        "refuted",
        1,
    )


def build_length_limited_model(max_characters):
    def respond(messages):
        if len(get_request(messages)) > max_characters:
            raise ContextOverflowError("too long")
        return Oracle()(messages)

    return FunctionChatModel(respond)


@pytest.mark.parametrize("method", ["quoted", "joint", "two_step", "factored"])
def test_batch_exceeding_context_window_is_split_in_half(method):
    draft = f"{MOTTO} " + f"And so on{', and on' * 22}. " * 29
    result = ChainOfVerification(build_length_limited_model(3000), method=method).invoke(
        {"draft": draft, "context": MOTTO}
    )
    assert (result.passed, len(result.skipped)) == (True, 29)


def test_sources_are_shrunk_before_batch_is_split():
    llm = build_length_limited_model(8000)
    assert (
        ChainOfVerification(llm).invoke({"draft": f"{MOTTO} " * 8, "context": [MOTTO, *build_filler_pages(30)]}).passed
    )
    assert len(llm.calls) == 2


def test_segment_exceeding_context_window_is_unchecked():
    llm = build_length_limited_model(0)
    with pytest.raises(VerificationError, match="too long"):
        ChainOfVerification(llm).invoke({"draft": MOTTO, "context": build_filler_pages(30)})
    assert len(llm.calls) < 10


def test_verdict_received_after_conversation_truncation_is_not_requested_again():
    llm = build_length_limited_model(8000)
    assert (
        ChainOfVerification(llm)
        .invoke({"query": "".join(build_filler_pages(20)), "draft": MOTTO, "context": MOTTO})
        .passed
    )
    assert len(llm.calls) == 2
