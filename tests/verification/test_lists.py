import json

import pytest

from langchain_cove import ChainOfVerification, VerificationError
from tests.fakes.oracle import FACTS, LIST_QUERY, format_fact, get_request, get_stage, parse_segments

UNCOUNTED_QUERY = "List places whose continent is Europe"
FACT_SOURCES = [format_fact(*key, value) for key, value in FACTS.items()]
TABLE_HEADER = "| Place | Visited |\n|---|---|\n"


def judge_by_exact_match(case):
    matching_sources = [source for source in case["sources"] if case["claim"] in source]
    return {"verdict": "supported" if matching_sources else "unsupported", "sources": matching_sources}


def get_stage_prompts(llm, stage):
    return [get_request(call) for call in llm.calls if get_stage(call) == stage]


@pytest.mark.parametrize("context", [None, FACT_SOURCES], ids=["model knowledge", "quoted"])
@pytest.mark.parametrize(
    ("draft", "answer"),
    [
        ("1. Kenya\n2. France\n3. Peru", "1. France\n2. Spain\n3. Italy"),
        ("1) France\r\n2) Kenya\r\n3) Spain\r\n", "1) France\r\n2) Spain\r\n3) Italy\r\n"),
        ("- **Kenya**\n- **France**\n\nEnjoy!", "- **France**\n- **Spain**\n- **Italy**\n\nEnjoy!"),
        ("Here are 3:\n\n1. Kenya\n2. Peru\n\nEnjoy!", "Here are 3:\n\n1. France\n2. Spain\n3. Italy\n\nEnjoy!"),
        ("1. France\n2. France\n3. Spain", "1. France\n2. Spain\n3. Italy"),
        ("1. Spain: Fun!\n2. Spain: Fun!\n3. Italy", "1. Spain: Fun!\n2. Italy\n3. France"),
        ("1. Kenya\n   - Go soon!\n2. France\n   - Go now!", "1. France\n   - Go now!\n2. Spain\n3. Italy"),
        ("1. Kenya: Wow! I love it!\n2. Spain: Fun!", "1. Spain: Fun!\n2. France\n3. Italy"),
        ("1. France: Its capital is Lyon.\n2. Italy", "1. France: Its capital is Paris.\n2. Italy\n3. Spain"),
        (
            f"{TABLE_HEADER}| Kenya | no |\n| Spain | no |",
            f"{TABLE_HEADER}| Spain | no |\n| France | — |\n| Italy | — |",
        ),
    ],
)
def test_failed_items_are_removed_and_list_is_refilled(make_model, draft, answer, context):
    result = ChainOfVerification(make_model(draft), context=context).invoke(LIST_QUERY)
    assert (result.answer, result.complete) == (answer, True)


def test_draft_items_have_spans_and_added_items_are_verified(make_model):
    result = ChainOfVerification(make_model(), context=FACT_SOURCES).invoke(LIST_QUERY)
    spans = [claim.span and result.draft[slice(*claim.span)] for claim in result.claims]
    assert spans == ["France", "Kenya", "Spain", None]
    assert (result.claims[-1].verdict, result.claims[-1].sources[0].text) == ("supported", FACT_SOURCES[6])


def test_added_table_row_keeps_only_supported_details(make_model):
    rows = [{"name": "France", "text": "| France | Its capital is Paris. |"}]
    rows += [{"name": "Italy", "text": "| Italy | Its capital is Milan. |"}]
    llm = make_model(f"{TABLE_HEADER}| Spain | no |", refill=json.dumps({"items": rows}))
    answer = ChainOfVerification(llm, context=FACT_SOURCES).invoke(LIST_QUERY).answer
    assert answer == f"{TABLE_HEADER}| Spain | no |\n| France | Its capital is Paris. |\n| Italy | — |"


@pytest.mark.parametrize(
    ("query", "answer"),
    [(UNCOUNTED_QUERY, "- Spain"), (UNCOUNTED_QUERY.replace("t p", "t all p"), "- Spain\n- France\n- Italy\n- Norway")],
)
def test_list_with_no_count_is_completed_only_if_all_items_are_requested(make_model, query, answer):
    llm = make_model("- Kenya\n- Spain")
    assert ChainOfVerification(llm, context=FACT_SOURCES).invoke(query).answer == answer


def test_no_items_are_added_without_count_or_sources(make_model):
    assert ChainOfVerification(make_model("- Kenya\n- Spain")).invoke(UNCOUNTED_QUERY).answer == "- Spain"


@pytest.mark.parametrize("prefix", ["", "The capital of Peru is Lima. "])
def test_inline_list_is_rewritten_with_added_items(make_model, prefix):
    def reply_to_plan(_):
        claims = [{"claim": format_fact("continent", name, "Europe")} for name in ("Spain", "Kenya")]
        planned_claims = [claim | {"question": f"What is the {claim['claim'][4:-11]}?"} for claim in claims]
        return json.dumps(
            {"1": ["What is the capital of Peru?"], "2": planned_claims} if prefix else {"1": planned_claims}
        )

    def reply_to_judge(messages):
        if "Claim: They are" in (text := get_request(messages)):
            return json.dumps({"refuted": [], "fix": "They are Spain."}) if "Kenya and Peru" in text else "supported"

    def reply_to_correct(messages):
        is_adding_items = "Name these too" in get_request(messages)
        return json.dumps({"1": "They are Spain, Italy and France."} if is_adding_items else {})

    llm = make_model(
        plan=reply_to_plan,
        judge=reply_to_judge,
        refill='{"have": 1, "items": ["Spain", "Italy", "France"]}',
        correct=reply_to_correct,
    )
    result = ChainOfVerification(llm).invoke({"query": LIST_QUERY, "draft": f"{prefix}They are Spain, Kenya and Peru."})
    assert result.answer == f"{prefix}They are Spain, Italy and France."
    assert "none that failed: Italy; France" in get_request(
        [call for call in llm.calls if get_stage(call) == "correct"][-1]
    )


def test_short_list_gets_notice_and_refill_calls_are_bounded(make_model):
    name_indices = iter(range(1000))
    llm = make_model("1. Kenya\n2. Spain", refill=lambda _: f'{{"items": ["Nowhere{chr(97 + next(name_indices))}"]}}')
    result = ChainOfVerification(llm).invoke(LIST_QUERY)
    assert (result.answer, result.complete) == ("1. Spain\n\nOnly 1 of the 3 asked for could be verified.", True)
    assert [get_stage(call) for call in llm.calls].count("refill") == 4


@pytest.mark.parametrize("markup_prefix", ["", "## "])
def test_list_introduction_is_updated_after_refill(make_model, markup_prefix):
    def reply_to_correct(messages):
        is_recount = "<1>Here is 1:" in (text := get_request(messages)) and "now has 3" in text
        return json.dumps({"1": "Here are 3:" if is_recount else "Here is 1:"})

    llm = make_model(f"{markup_prefix}Here are 3:\n\n- Kenya\n- Peru\n- Spain", correct=reply_to_correct)
    assert (
        ChainOfVerification(llm).invoke(LIST_QUERY).answer
        == f"{markup_prefix}Here are 3:\n\n- Spain\n- France\n- Italy"
    )


def test_failed_refill_is_reported_in_errors(make_model):
    result = ChainOfVerification(make_model(refill=ValueError("down"))).invoke(LIST_QUERY)
    assert (result.answer.startswith("1. France\n2. Spain\n\nOnly 2"), result.complete) == (True, False)
    assert "could not be refilled" in result.errors[0]


@pytest.mark.parametrize(
    "options", [{}, {"context": FACT_SOURCES, "judge": judge_by_exact_match}], ids=["model knowledge", "custom judge"]
)
@pytest.mark.parametrize("reply", ["no", '{"claim": "It is in Europe.", "question": "Where?"}', '{"claim": "X is."}'])
def test_unparsable_list_request_raises_error_and_omits_unverified_item(make_model, reply, options):
    with pytest.raises(VerificationError) as raised:
        ChainOfVerification(make_model(list=reply), **options).invoke(LIST_QUERY)
    assert "Kenya" not in raised.value.result.answer


def test_list_with_all_items_removed_is_replaced_by_notice(make_model):
    assert (
        ChainOfVerification(make_model("- Kenya\n- Peru")).invoke(UNCOUNTED_QUERY).answer
        == "I could not verify an answer to this."
    )


def test_list_of_advice_is_unchanged(make_model):
    draft = "1. Sleep more\n2. Walk daily"
    assert ChainOfVerification(make_model(draft)).invoke("List 2 tips for health").answer == draft


def test_remove_mode_adds_no_items(make_model):
    answer = ChainOfVerification(make_model(), edit="remove").invoke(LIST_QUERY).answer
    assert answer == "1. France\n2. Spain\n\nOnly 2 of the 3 asked for could be verified."


def test_items_that_share_only_their_first_sentence_are_not_deduplicated(make_model):
    draft = "- It is in Europe. Europe is old.\n- It is in Europe. Europe is big."
    llm = make_model(quoted=json.dumps(dict.fromkeys(range(1, 5), {"supported": ["Europe"]})))  # noqa: RUF024
    assert (
        ChainOfVerification(llm, context=FACT_SOURCES)
        .invoke({"query": LIST_QUERY, "draft": draft})
        .answer.startswith(draft)
    )


def test_similar_item_names_are_not_deduplicated(make_model):
    draft = "Monday:\n\n- C\n- C++\n- C#\n\nTuesday:\n\n- C"
    llm = make_model(quoted=json.dumps(dict.fromkeys(range(1, 7), {"supported": ["Europe"]})))  # noqa: RUF024
    assert (
        ChainOfVerification(llm, context=FACT_SOURCES).invoke({"query": UNCOUNTED_QUERY, "draft": draft}).answer
        == draft
    )


def test_items_of_another_list_are_not_counted(make_model):
    llm = make_model(
        "- France\n- Kenya\n- Spain\n\nAnd also:\n\n- The capital of Peru is Lima.",
        refill='{"have": 2, "items": ["Italy"]}',
    )
    assert ChainOfVerification(llm).invoke(LIST_QUERY).answer.startswith("- France\n- Spain\n- Italy\n\nAnd also:")


def test_corrected_item_count_is_updated_after_refill(make_model):
    def reply_to_quoted(messages):
        if "<1>All 2" in (text := get_request(messages)) or "<1>All 3" in text:
            return '{"1": {"supported": ["Europe"]}}'
        verdicts = [{"supported": ["Europe"]}] * 2 + [
            {"refuted": [], "fix": ""},
            {"refuted": [], "fix": "All 2 are near."},
        ]
        return json.dumps(dict(enumerate(verdicts, 1)))

    llm = make_model(quoted=reply_to_quoted, correct='{"1": "All 3 are near."}')
    chain_input = {
        "query": LIST_QUERY,
        "draft": "- France\n- Spain\n- Kenya\n\nAll 3 are near.",
        "context": FACT_SOURCES,
    }
    assert ChainOfVerification(llm).invoke(chain_input).answer == "- France\n- Spain\n- Italy\n\nAll 3 are near."


def test_custom_judge_receives_list_claim_for_each_item(make_model):
    result = ChainOfVerification(make_model(), context=FACT_SOURCES, judge=judge_by_exact_match).invoke(LIST_QUERY)
    assert result.answer == "1. France\n2. Spain\n3. Italy"


def test_list_request_is_parsed_once_and_item_names_skip_planning(make_model):
    llm = make_model("Here you go:\n\n- France\n- Spain")
    assert ChainOfVerification(llm).invoke(UNCOUNTED_QUERY).passed
    assert len(get_stage_prompts(llm, "list")) == 1
    assert [segment for prompt in get_stage_prompts(llm, "plan") for _, segment, _ in parse_segments(prompt)] == [
        "Here you go:"
    ]


def test_joint_method_verifies_item_names(make_model):
    assert ChainOfVerification(make_model("- France\n- Spain"), method="joint").invoke(UNCOUNTED_QUERY).passed


def test_list_request_is_not_parsed_when_edit_is_none(make_model):
    llm = make_model()
    ChainOfVerification(llm, context=FACT_SOURCES, edit="none").invoke(LIST_QUERY)
    assert list(map(get_stage, llm.calls)) == ["baseline", "quoted"]


def test_refill_is_skipped_when_all_items_are_unchecked(make_model):
    llm = make_model(quoted="no")
    with pytest.raises(VerificationError):
        ChainOfVerification(llm, context=FACT_SOURCES).invoke(LIST_QUERY)
    assert not get_stage_prompts(llm, "refill")


def test_item_without_claim_is_not_counted(make_model):
    answer = (
        ChainOfVerification(make_model("- France\n- Spain\n- Enjoy"), context=FACT_SOURCES).invoke(LIST_QUERY).answer
    )
    assert answer == "- France\n- Spain\n- Enjoy\n- Italy"


def test_refill_stops_when_model_returns_no_new_items(make_model):
    llm = make_model(refill='{"items": ["Spain"]}')
    assert "Only 2 of the 3" in ChainOfVerification(llm).invoke(LIST_QUERY).answer
    assert len(get_stage_prompts(llm, "refill")) == 1


def test_unchecked_surplus_candidate_does_not_make_result_incomplete(make_model):
    result = ChainOfVerification(
        make_model(verify=lambda messages: "" if "Norway" in get_request(messages) else None)
    ).invoke(LIST_QUERY)
    assert (result.answer, result.complete) == ("1. France\n2. Spain\n3. Italy", True)


def test_item_name_that_is_substring_of_another_is_not_a_duplicate(make_model):
    facts = {("continent", name): "Africa" for name in ("South Sudan", "Sudan")}
    llm = make_model("- South Sudan", facts, refill='{"items": ["Sudan"]}')
    assert ChainOfVerification(llm).invoke("List 2 places whose continent is Africa").answer == "- South Sudan\n- Sudan"


def test_item_in_unrequested_list_is_corrected(make_model):
    def reply_to_quoted(messages):
        return json.dumps({"1": "refuted" if "<1>Cusco" in get_request(messages) else {"supported": ["Lima"]}})

    llm = make_model(quoted=reply_to_quoted, correct='{"1": "Lima"}')
    assert ChainOfVerification(llm, context=FACT_SOURCES).invoke({"draft": "- Cusco"}).answer == "- Lima"


def test_shortfall_notice_is_omitted_when_item_count_is_unknown(make_model):
    llm = make_model(
        "- France\n- Kenya\n- Spain\n\nAlso:\n\n- The capital of Peru is Lima.", refill='{"items": ["Italy"]}'
    )
    answer = ChainOfVerification(llm).invoke(LIST_QUERY).answer
    assert answer.startswith("- France\n- Spain\n- Italy") and "Only" not in answer
