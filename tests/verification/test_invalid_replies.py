import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage

from langchain_cove import Baseline, ChainOfVerification, Plan, Revise, VerificationError, Verify
from langchain_cove.judges.parsing import BATCH_PARSER, parse_entry
from langchain_cove.runtime.parsing import Reply
from langchain_cove.verification.questions import PLAN_PARSER
from tests.fakes.oracle import DRAFT, Oracle, get_request

PLAN = json.dumps({"1": [{"claim": "A {b}.", "question": "Q?"}, {"claim": "Peru's C.", "question": "R?"}]})
LIMA, PARIS = "The capital of Peru is Lima.", "The capital of France is Paris."
BAD_REPLIES = [
    "",
    "I'm sorry, but I can't help with that.",
    "<think>it is probably supported",
    AIMessage("supported", response_metadata={"finish_reason": "length"}),
    AIMessage("supported", response_metadata={"finish_reason": "content_filter"}),
    RuntimeError("broken"),
]
parametrize_batched_stages = pytest.mark.parametrize(
    ("method", "stage"),
    [
        ("joint", "joint"),
        ("two_step", "verify_together"),
        ("factored", "review"),
        ("auto", "plan"),
        ("quoted", "quoted"),
    ],
)


@pytest.mark.parametrize(
    "reply",
    [
        PLAN,
        f"Sure! Here is the {{plan}}, not {{}}:\n```json\n{PLAN}\n```\nAnything else?",
        f'<think>```json\n{{"1": []}}\n```</think>{PLAN}',
        f"hmm</think>\n{PLAN}",
        PLAN + "}",
        PLAN.replace("'", "\\'"),
    ],
)
def test_plan_parser_recovers_json_from_malformed_reply(reply):
    assert [claim.claim for claim in PLAN_PARSER.parse(reply).root[1]] == ["A {b}.", "Peru's C."]


def test_plan_parser_rejects_reply_truncated_at_any_offset():
    for length in range(len(PLAN)):
        with pytest.raises(OutputParserException):
            PLAN_PARSER.parse(PLAN[:length])


@pytest.mark.parametrize("reply", [f'{{"1": []}} or {PLAN}', '{"a":' * 5000])
def test_plan_parser_rejects_missing_or_ambiguous_plan(reply):
    with pytest.raises(OutputParserException):
        PLAN_PARSER.parse(reply)


@pytest.mark.parametrize(
    ("reply", "verdict", "quotes", "fix"),
    [
        ("supported [1]. Source 1 confirms that penguins do not fly.", "supported", [], None),
        ('**Verdict:** Supported. It says "cannot fly".', "supported", ["cannot fly"], None),
        (
            "The sources agree.\nSupported\n- **Quote:** a b\nQuote 2: is refuted",
            "supported",
            ["a b", "is refuted"],
            None,
        ),
        ("Not supported", "unsupported", [], None),
        ('supported. It says "a b".\nQuote:', "supported", ["a b"], None),
        ("Partially supported: the store ships to the US", "partial", [], None),
        ('```json\n{"refuted": [], "fix": "**It** is 5."}\n```', "refuted", [], "**It** is 5."),
        ('"supported"', "supported", [], None),
        ("Supported: the finding agrees.", "supported", [], None),
        ("supported\nThe finding also mentions a partial solar eclipse.", "supported", [], None),
        ("Supported, since the rumour that it is false was refuted by NASA.", "supported", [], None),
    ],
)
def test_verdict_is_parsed_from_plain_text(reply, verdict, quotes, fix):
    judge_result = parse_entry(Reply(reply))
    assert (judge_result.verdict, judge_result.quotes, judge_result.fix) == (verdict, quotes, fix)


@pytest.mark.parametrize(
    "entry",
    [
        {"supported": ["a"]},
        {"Supported": "a", "why": "It says so.", "fix": None},
        {"reason": "It says so.", "verdict": "Supported", "quotes": ["a"]},
        {"supported": True, "refuted": False, "quotes": "a"},
    ],
)
def test_verdict_is_parsed_from_json(entry):
    judge_result = BATCH_PARSER.parse(json.dumps({"1": entry})).root[1]
    assert (judge_result.verdict, judge_result.quotes) == ("supported", ["a"])


@pytest.mark.parametrize(
    "entry",
    [{"supported": False}, {"supported": ["a"], "refuted": ["b"]}, {"supported": "no"}, "fine", 1, {}, ["supported"]],
)
def test_ambiguous_json_verdict_is_omitted_without_affecting_other_entries(entry):
    entries = BATCH_PARSER.parse(json.dumps({"1": entry, "2": "refuted"})).root
    assert (entries[1], entries[2].verdict) == (None, "refuted")


@pytest.mark.parametrize(
    "reply",
    [
        "Supported? No.",
        "supported\nWait, it is refuted.",
        "It may be supported",
        "supported/refuted",
        "Supported. Or rather, not supported.",
        "Supported: only partially.",
        "Supported. It is false.",
        "Supported: No. It is Lima.",
        "**Supported:** false",
        "The claim is supported only in part.",
        "It is wrong.\n- Supported part: Peru",
    ],
)
def test_ambiguous_supported_verdict_is_rejected(reply):
    with pytest.raises(OutputParserException):
        parse_entry(Reply(reply))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from([*'{}[]":,\n 1', "Quote", "refuted", "un", "<think>", "9" * 5000, "\\", "é"])).map("".join)
)
def test_random_text_never_parses_as_supported_or_crashes_the_parser(noise):
    with suppress(OutputParserException):
        assert parse_entry(Reply(noise)).verdict != "supported"
    with suppress(OutputParserException):
        assert all(
            not judge_result or judge_result.verdict != "supported"
            for judge_result in BATCH_PARSER.parse(noise).root.values()
        )


@pytest.mark.parametrize("bad_reply", BAD_REPLIES, ids=lambda bad_reply: str(bad_reply)[:24])
@pytest.mark.parametrize("stage", ["verify", "judge"])
def test_claim_with_failed_call_is_omitted_and_counted_in_notice(make_model, stage, bad_reply):
    def respond(messages):
        if "France" not in get_request(messages).rpartition("Claim:")[2]:
            return None
        if isinstance(bad_reply, Exception):
            raise bad_reply
        return bad_reply

    result = ChainOfVerification(make_model(**{stage: respond})).invoke("?")
    if stage == "verify" and bad_reply == BAD_REPLIES[1]:
        # The `verify` stage accepts any complete reply as a finding, so a refusal yields "unsupported".
        assert (result.claims[0].verdict, "Paris" in result.answer) == ("unsupported", False)
        return
    assert result.answer == "The capital of Peru is Lima. Enjoy the trip!\n\n1 claim was left out unchecked."
    assert (result.claims[0].verdict, result.complete, result.draft) == ("unchecked", False, DRAFT)
    assert result.errors == [result.claims[0].error]


@pytest.mark.parametrize("bad_reply", BAD_REPLIES, ids=lambda bad_reply: str(bad_reply)[:24])
@parametrize_batched_stages
def test_error_contains_draft_when_all_claims_are_unchecked(make_model, method, stage, bad_reply):
    with pytest.raises(VerificationError) as raised:
        ChainOfVerification(make_model(**{stage: bad_reply}), method=method).invoke("?")
    assert raised.value.result.draft == DRAFT
    assert {claim.verdict for claim in raised.value.result.claims} == {"unchecked"}


def test_unparsable_reply_is_retried_once_with_extended_prompt(make_model):
    replies = iter(["Let me think about that."])
    llm = make_model(plan=lambda _: next(replies, None))
    assert ChainOfVerification(llm).invoke({"draft": "The capital of Peru is Lima."}).complete
    assert len(llm.calls[1]) == len(llm.calls[0]) + 2


@parametrize_batched_stages
def test_segment_missing_from_reply_is_retried_then_marked_unchecked(make_model, method, stage):
    def reply_with_last_entry(messages):
        return json.dumps(dict([json.loads(Oracle()(messages)).popitem()]))

    draft = "The capital of France is Paris. The capital of Kenya is Nairobi. The capital of Peru is Lima."
    result = ChainOfVerification(make_model(**{stage: reply_with_last_entry}), method=method).invoke({"draft": draft})
    assert [claim.verdict for claim in result.claims] == ["unchecked", "supported", "supported"]


def test_sentence_part_omitted_by_planner_does_not_reach_answer(make_model):
    plan = json.dumps({"1": [{"claim": "The capital of Peru is Lima.", "question": "What is the capital of Peru?"}]})
    draft = "The capital of Peru is Lima, and its currency is seashells."
    assert "seashells" not in ChainOfVerification(make_model(plan=plan)).invoke({"draft": draft}).answer


def test_reasoning_block_is_stripped_from_draft(make_model, run_chain):
    llm = make_model("<think>The capital of Peru is Cusco. Or not.</think>\n\nThe capital of Peru is Lima.")
    assert run_chain(ChainOfVerification(llm), "?").draft == "The capital of Peru is Lima."


def test_draft_interrupted_by_error_is_kept_and_marked_incomplete(make_model, run_chain):
    def stream_draft(_):
        yield "The capital of Peru is Lima. The capital of France is Par"
        raise ConnectionError("reset")

    result = run_chain(ChainOfVerification(make_model(baseline=stream_draft)), "?")
    assert (result.draft[-6:], result.complete) == ("is Par", False)
    assert result.answer == (
        "The capital of Peru is Lima.\n\nThe draft was cut off before its end. 1 claim was left out unchecked."
    )


@pytest.mark.parametrize("bad_reply", ["", " \n", "<think>so", ConnectionError("down")])
def test_missing_draft_raises_verification_error(make_model, bad_reply):
    with pytest.raises(VerificationError, match="there is no draft"):
        ChainOfVerification(make_model(baseline=bad_reply)).invoke("?")


def test_notice_is_fixed_text_in_draft_language(make_model):
    plan = '{"1": ["Was ist die Hauptstadt?"]}'
    llm = make_model("Die Hauptstadt von Peru ist Cusco.", plan=plan)
    assert ChainOfVerification(llm).invoke("?").answer == "Ich konnte dazu keine Antwort bestätigen."


@pytest.mark.parametrize(
    ("second_quote", "verdict"), [("PERU is  Lima", "supported"), ("Lima is the capital", "unchecked")]
)
def test_quote_missing_from_sources_is_retried_once_then_marked_unchecked(make_model, second_quote, verdict):
    replies = iter(
        [
            {"1": {"supported": ["is Paris"]}, "2": {"supported": ["Peru is Lima", "Peru's capital"]}},
            {"1": {"supported": [second_quote]}},
        ]
    )
    llm = make_model(quoted=lambda _: json.dumps(next(replies)))
    result = ChainOfVerification(llm).invoke({"draft": f"{PARIS} {LIMA}", "context": [PARIS, LIMA]})
    assert [claim.verdict for claim in result.claims] == ["supported", verdict]
    assert f"{PARIS} <1>{LIMA}</1>" in get_request(llm.calls[1]) and "Peru's capital" in get_request(llm.calls[1])


@pytest.mark.parametrize("entry", ["supported", {"supported": []}, {"supported": ["..."]}])
def test_supported_verdict_without_quote_raises_error(make_model, entry):
    with pytest.raises(VerificationError, match="quote"):
        ChainOfVerification(make_model(quoted=json.dumps({"1": entry}))).invoke({"draft": LIMA, "context": LIMA})


def test_reply_with_unknown_segment_numbers_is_rejected(make_model):
    llm = make_model(quoted='{"0": {"refuted": []}, "1": {"supported": ["is Paris"]}}')
    with pytest.raises(VerificationError, match="numbers"):
        ChainOfVerification(llm).invoke({"draft": f"It is Lyon. {PARIS}", "context": PARIS})


def test_batch_is_split_in_half_when_reply_is_truncated(make_model):
    def reply_to_quoted(messages):
        return (
            AIMessage('{"1":', response_metadata={"finish_reason": "length"})
            if "<6>" in get_request(messages)
            else None
        )

    result = ChainOfVerification(make_model(quoted=reply_to_quoted)).invoke({"draft": f"{LIMA} " * 20, "context": LIMA})
    assert ([claim.verdict for claim in result.claims], result.usage.calls) == (["supported"] * 20, 7)


@pytest.mark.parametrize("is_draft_provided", [False, True])
def test_reasoning_before_unmatched_closing_tag_is_excluded_from_answer(make_model, run_chain, is_draft_provided):
    draft = f"Let me think. {PARIS} " * 4 + f"So be it.\n</think>\n{LIMA} Enjoy `</think>`!"
    result = run_chain(ChainOfVerification(make_model(draft)), {"draft": draft} if is_draft_provided else "?")
    assert (result.answer, result.draft[slice(*result.claims[-1].span)]) == (f"{LIMA} Enjoy `</think>`!", LIMA)


@pytest.mark.parametrize(
    ("draft", "edit"),
    [
        ("{} It ends its reasoning with </think> always.", "remove"),
        ("{}\n\n```\nsplit(\n</think>)\n```", "remove"),
        ("{}\n</think>\nHi!", "none"),
    ],
)
def test_closing_think_tag_does_not_exempt_answer_text_from_verification(make_model, draft, edit):
    result = ChainOfVerification(make_model(), edit=edit).invoke(
        {"draft": draft.format("The capital of Peru is Cusco.")}
    )
    assert (result.claims[0].verdict, result.passed) == ("refuted", False)


def test_leading_reasoning_in_provided_draft_is_excluded_from_answer(make_model):
    assert ChainOfVerification(make_model()).invoke({"draft": f"<think>Hm. Cusco?</think>\n{LIMA}"}).answer == LIMA


def test_admits_gap_verdict_with_fabricated_quote_raises_error(make_model):
    with pytest.raises(VerificationError, match="is in no source"):
        ChainOfVerification(make_model(quoted='{"1": {"admits_gap": ["No motto", "90 days"]}}')).invoke(
            {"draft": "No motto is given.", "context": LIMA}
        )


@pytest.mark.parametrize(
    ("review_entry", "context", "verdict"),
    [
        ("no_claim", LIMA, "unsupported"),
        ("admits_gap", None, "unsupported"),
        ({"admits_gap": ["capital of Peru"]}, LIMA, "supported"),
        ({"refuted": ["invented"]}, LIMA, "refuted"),
        ({"supported": ["the finding's words"]}, None, "supported"),
    ],
)
def test_review_reply_maps_to_expected_verdict_for_planned_claim(make_model, review_entry, context, verdict):
    chain = ChainOfVerification(make_model(review=json.dumps({"1": review_entry})), method="factored", edit="none")
    assert [claim.verdict for claim in chain.invoke({"draft": LIMA, "context": context}).claims] == [verdict]


def test_no_claim_verdict_is_rejected_for_planned_claim(make_model):
    with pytest.raises(VerificationError, match="holds no verdict"):
        ChainOfVerification(make_model(judge="no_claim")).invoke({"draft": LIMA})


@pytest.mark.parametrize(
    ("options", "notice"),
    [({}, "1 claim was left out unchecked."), ({"edit": "none"}, ""), ({"keep": "unchecked"}, "")],
)
def test_unchecked_segment_is_never_rewritten_and_is_counted_only_when_omitted(make_model, options, notice):
    llm = make_model(verify=lambda messages: "" if "Peru" in get_request(messages) else None)
    result = ChainOfVerification(llm, **options).invoke({"draft": f"{PARIS} {LIMA}"})
    assert result.answer == (f"{PARIS}\n\n{notice}" if notice else result.draft)
    assert not any(f">{LIMA}</" in get_request(call).replace(f"<was>{LIMA}</was>", "") for call in llm.calls[1:])


def test_batch_is_not_split_when_call_raises_error(make_model):
    llm = make_model(quoted=RuntimeError("broken"))
    with pytest.raises(VerificationError, match="broken"):
        ChainOfVerification(llm).invoke({"draft": f"{LIMA} " * 8, "context": LIMA})
    assert all("<8>" in get_request(call) for call in llm.calls)


@pytest.mark.parametrize("context", [None, [LIMA, PARIS]])
def test_stages_piped_by_hand_verify_reasoning_that_stays_in_the_answer(make_model, run_chain, context):
    llm, draft = make_model(), f"The capital of Peru is Cusco.\n</think>\n{PARIS}"
    stages = Baseline(llm) | Plan(llm) | Verify(llm, edit="none") | Revise(llm)
    result = run_chain(stages, {"draft": draft, "context": context})
    assert (result.answer, result.passed, result.claims[0].verdict) == (draft, False, "refuted")
    assert result == ChainOfVerification(llm, edit="none").invoke({"draft": draft, "context": context})


@pytest.mark.parametrize("is_given", [False, True])
def test_text_before_a_closing_tag_is_verified_if_no_answer_follows(make_model, is_given):
    draft = "The capital of Peru is Cusco.\n</think>\n"
    result = ChainOfVerification(make_model(draft)).invoke({"draft": draft} if is_given else "?")
    assert (result.passed, result.claims[0].verdict) == (False, "refuted")
