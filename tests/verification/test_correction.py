"""Test which segments are submitted for correction or repair, and what the `correct` prompt contains."""

import json

import pytest
from langchain_core.runnables import RunnableLambda

from langchain_cove import ChainOfVerification
from langchain_cove.profiles import VerificationProfile
from tests.fakes.oracle import get_request, get_stage, parse_segments

LIMA, CUSCO = "The capital of Peru is Lima.", "The capital of Peru is Cusco."
PARIS, LYON = "The capital of France is Paris.", "The capital of France is Lyon."
MOTTO = "The motto of Peru is Onward."


def get_correction_prompts(llm):
    return [get_request(call) for call in llm.calls if get_stage(call) == "correct"]


def get_submitted_segments(llm):
    return [[segment for _, segment, _ in parse_segments(prompt)] for prompt in get_correction_prompts(llm)]


@pytest.mark.parametrize(
    ("draft", "expected_segments"),
    [
        (f"{MOTTO} {CUSCO} {PARIS}", [[PARIS]]),
        (f"{MOTTO}\n\n- France\n- Go soon!", [["Go soon!"]]),
        (json.dumps({"a": MOTTO, "b": "Go soon!"}), []),
    ],
)
def test_remove_mode_does_not_repair_failed_segments_item_names_or_json_values(make_model, draft, expected_segments):
    llm = make_model()
    ChainOfVerification(llm, edit="remove").invoke({"draft": draft})
    assert get_submitted_segments(llm) == expected_segments


def test_removal_is_not_judged_or_repaired_when_adjacent_correction_fails(make_model):
    llm = make_model(correct=json.dumps({"1": LYON.replace("Lyon", "Nice"), "2": ""}))
    result = ChainOfVerification(llm, revise_llm=llm.with_config()).invoke({"draft": f"{LYON} {MOTTO}"})
    assert (result.answer, get_submitted_segments(llm)) == ("I could not verify an answer to this.", [[LYON, MOTTO]])
    assert [get_stage(call) for call in llm.calls].count("judge") == 2


def test_adjacent_inline_corrections_are_not_regenerated(make_model):
    llm = make_model()
    assert (ChainOfVerification(llm).invoke({"draft": f"{LYON} {CUSCO}"}).answer, get_submitted_segments(llm)) == (
        f"{PARIS} {LIMA}",
        [],
    )


def test_inline_removal_is_not_resubmitted_next_to_another_removal(make_model):
    llm = make_model(quoted='{"1": "unsupported", "2": {"unsupported": [], "fix": ""}}')
    ChainOfVerification(llm).invoke({"draft": f"{MOTTO} {CUSCO}", "context": PARIS})
    assert get_submitted_segments(llm) == [[MOTTO]]


def test_correction_prompt_has_notes_and_sources_for_corrections_but_not_repairs(make_model):
    def search_passages(question):
        return [LIMA if "Peru" in question else PARIS]

    llm, revise_llm = make_model(), make_model()
    ChainOfVerification(
        llm, revise_llm=revise_llm, evidence=RunnableLambda(search_passages), method="factor_revise"
    ).invoke({"draft": f"{CUSCO} {PARIS}"})
    ((sources, _, notes),) = (prompt.partition("</draft>\n") for prompt in get_correction_prompts(revise_llm))
    assert (sources.count("<source"), [note[:10] for note in notes.splitlines()]) == (1, ["1: refuted"])


def test_repair_prompt_includes_preceding_corrections(make_model):
    llm = make_model()
    ChainOfVerification(llm).invoke({"draft": f"{CUSCO} {PARIS}"})
    assert f"<was>{CUSCO}</was>{LIMA} <1>{PARIS}</1>" in get_correction_prompts(llm)[0]


def test_passage_limit_restricts_correction_prompt_to_refuting_passages(make_model):
    passages = [CUSCO.replace("capital", "old capital"), "The continent of Peru is South America.", LIMA]
    chain = ChainOfVerification(
        make_model(),
        revise_llm=(revise_llm := make_model()),
        evidence=RunnableLambda(lambda _: passages),
        method="factor_revise",
    )
    chain.verify.profile = VerificationProfile(max_passages=2)
    chain.invoke({"draft": "The capital of Peru is Cusco, and its continent is South America."})
    assert [passage in get_correction_prompts(revise_llm)[0].partition("<draft>")[0] for passage in passages] == [
        False,
        False,
        True,
    ]


def test_removal_needs_no_verification_call(make_model):
    result = ChainOfVerification(make_model()).invoke({"draft": f"{MOTTO} {PARIS}", "context": PARIS})
    assert (result.answer, result.usage.calls) == (PARIS, 1)


def test_repair_is_ignored_when_reply_contains_no_correction(make_model):
    remaining_text, repair_entry = f"Hi! Hello! Enjoy! {PARIS}", {"supported": ["is Paris"], "fix": f"Also: {PARIS}"}
    replies = iter([json.dumps(dict(enumerate(["refuted", *["no_claim"] * 3, repair_entry], 1)))])
    chain = ChainOfVerification(make_model(quoted=lambda _: next(replies, None)), context=[LIMA, PARIS])
    assert chain.invoke({"draft": f"{CUSCO} {remaining_text}"}).answer == f"{LIMA} {remaining_text}"
