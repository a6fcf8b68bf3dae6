"""Issues, cautions, the review of edits and rewritten answers. Scripted replies prove the logic only."""

import json
import pickle
import threading

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableLambda

from langchain_cove import Baseline, ChainOfVerification, Plan, Revise, VerificationError, VerificationResult, Verify
from langchain_cove.verification import prompts
from langchain_cove.verification.notices import _TEXTS, format_notice
from tests.fakes.oracle import get_request, get_stage, parse_segments

SOURCE = "The bar contains oats. It is not suitable for people with a peanut allergy. Returns take 30 days."
QUERY = "My child has a peanut allergy. Is the bar safe?"
OATS, WARNING = "The bar contains oats.", "It is not suitable with a peanut allergy."
PASS = {"supported": ["bar contains oats"]}
REMOVE = {"unsupported": [], "why": "No source says so.", "fix": ""}
OMISSION = {"omission": ["not suitable for people"], "why": "The allergy warning is missing."}
MISLEADING = {"misleading": [], "why": "A conclusion has lost its basis."}
WITHHELD = "I could not verify an answer to this."
PAPER_METHODS = ["joint", "two_step", "factored", "factor_revise"]


def build_reader(entries=None, issues=(), edit_issues=lambda text: [], **extra_keys):
    """Reply to the `quoted` prompt with `entries[segment_text]`, or `PASS` for a segment not in `entries`."""

    def respond(messages):
        text = get_request(messages)
        segments = [] if prompts.TASK_NO_VERDICTS in text else parse_segments(text)
        reply = {number: (entries or {}).get(segment, PASS) for number, segment, _ in segments}
        if '"misleading"' in text:
            reply["issues"] = edit_issues(text)
        elif prompts.TASK_ISSUES in text:
            reply["issues"] = list(issues)
        return json.dumps(reply | extra_keys)

    return respond


def build_input(draft, query=QUERY):
    return {"query": query, "draft": draft, "context": SOURCE}


def test_fit_draft_is_judged_whole_in_one_call(make_model, run_chain):
    result = run_chain(ChainOfVerification(make_model(quoted=build_reader())), build_input(f"{OATS} {WARNING}"))
    assert (result.passed, result.issues, result.answer_status, result.usage.calls) == (True, [], "unchanged", 1)


@pytest.mark.parametrize("chain_input", [{"draft": OATS, "context": SOURCE}, {"query": "Why?", "draft": "Hello!"}])
def test_issues_are_none_without_a_query_or_a_source(make_model, chain_input):
    assert ChainOfVerification(make_model(quoted=build_reader())).invoke(chain_input).issues is None


def test_issues_are_none_with_a_custom_judge(make_model):
    chain = ChainOfVerification(make_model(), judge=lambda case: {"verdict": "supported", "sources": [OATS]})
    result = chain.invoke(build_input(OATS))
    assert (result.passed, result.issues, result.usage.calls) == (True, None, 0)


def test_omission_fails_the_draft_and_is_repaired_in_two_calls(make_model, run_chain):
    llm = make_model(quoted=build_reader(issues=[OMISSION | {"fix": {"1": f"{OATS} {WARNING}"}}]))
    result = run_chain(ChainOfVerification(llm), build_input(OATS))
    assert (result.passed, result.score, result.answer_status) == (False, 1, "revised")
    assert (result.answer, result.usage.calls, result.claims[-1].corrects) == (f"{OATS} {WARNING}", 2, (0, len(OATS)))
    (issue,) = result.issues
    assert (issue.kind, issue.description, issue.is_repaired) == ("omission", OMISSION["why"], True)
    assert [issue.sources[0].text[slice(*span)] for span in issue.sources[0].quote_spans] == OMISSION["omission"]
    assert OMISSION["why"] in get_request(llm.calls[1])
    assert VerificationResult.model_validate_json(result.model_dump_json()) == pickle.loads(pickle.dumps(result))


@pytest.mark.parametrize(
    ("fix", "edit_issues", "rewrite", "answer_status", "is_repaired"),
    [
        ({}, [], "", "unchanged", False),
        ({"1": f"{OATS} It is tasty."}, [{"why": "No kind."}], "", "revised", False),
        ({}, [OMISSION], OATS, "withheld", False),
        ({}, [OMISSION], WARNING, "revised", True),
    ],
    ids=["no edit", "failed review", "rejected new answer", "accepted new answer"],
)
def test_issue_is_repaired_only_if_a_changed_answer_passes_review(
    make_model, fix, edit_issues, rewrite, answer_status, is_repaired
):
    def respond(messages):
        issues = [] if WARNING in get_request(messages) else [OMISSION | {"fix": fix}]
        return build_reader(issues=issues, edit_issues=lambda _: edit_issues)(messages)

    result = ChainOfVerification(make_model(quoted=respond, rewrite=lambda _: rewrite)).invoke(build_input(OATS))
    assert (result.answer_status, result.issues[0].is_repaired) == (answer_status, is_repaired)


@pytest.mark.parametrize("edit", ["none", "remove"])
def test_issue_is_reported_but_not_repaired_unless_edit_is_correct(make_model, edit):
    llm = make_model(quoted=build_reader(issues=[OMISSION | {"fix": {"1": WARNING}}]))
    result = ChainOfVerification(llm, edit=edit).invoke(build_input(OATS))
    assert (result.passed, result.answer, result.answer_status, result.usage.calls) == (False, OATS, "unchanged", 1)


@pytest.mark.parametrize("method", PAPER_METHODS)
def test_paper_methods_repair_issues_too(make_model, method):
    lima, paris = "The capital of Peru is Lima.", "The capital of France is Paris."
    issue = {"unanswered": ["France is Paris"], "why": "France was asked about.", "fix": {"1": f"{lima} {paris}"}}
    llm = make_model(quoted=build_reader(issues=[issue]))
    result = ChainOfVerification(llm, method=method).invoke({"query": "Both?", "draft": lima, "context": [lima, paris]})
    assert (result.answer, result.passed, result.issues[0].kind) == (f"{lima} {paris}", False, "unanswered")


@pytest.mark.parametrize("issue", [OMISSION | {"omission": ["invented words"]}, {"why": "No kind."}, MISLEADING])
def test_issue_without_a_real_quote_never_becomes_a_pass_or_an_edit(make_model, issue):
    llm = make_model(quoted=build_reader(issues=[issue | {"fix": {"1": WARNING}}]))
    result = ChainOfVerification(llm).invoke(build_input(OATS))
    assert (result.passed, result.complete, result.issues, result.answer) == (False, False, None, OATS)


def test_long_draft_is_reviewed_whole_in_a_call_of_its_own(make_model):
    llm = make_model(quoted=build_reader(issues=[OMISSION | {"fix": {"40": f"{OATS} {WARNING}"}}]))
    result = ChainOfVerification(llm).invoke(build_input(" ".join([OATS] * 40)))
    assert (result.answer, result.usage.calls) == (" ".join([*[OATS] * 40, WARNING]), 4)


def test_source_dates_are_shown(make_model):
    llm, document = (
        make_model(quoted=build_reader()),
        Document(SOURCE, metadata={"source": "a.md", "date": "2023-05-18"}),
    )
    ChainOfVerification(llm).invoke({"draft": OATS, "context": [document]})
    assert '<source n=1 from="a.md" date="2023-05-18">' in get_request(llm.calls[0])


def test_stream_repairs_an_issue_in_text_that_is_not_yet_sent(make_model):
    was_read = threading.Event()

    def write_draft(_):
        yield f"{OATS} " * 12
        assert was_read.wait(20)
        yield "Enjoy it."

    def respond(messages):
        text = get_request(messages)
        number = max((number for number, _, _ in parse_segments(text)), key=int)
        assert (prompts.TASK_SENT in text) == (prompts.TASK_NO_VERDICTS in text)
        return build_reader(issues=[OMISSION | {"fix": {number: WARNING}}])(messages)

    chain = ChainOfVerification(make_model(baseline=write_draft, quoted=respond), context=SOURCE).as_text()
    pieces = [(piece, was_read.set())[0] for piece in chain.stream(QUERY)]
    assert len(pieces) > 1 and "".join(pieces) == f"{OATS} " * 12 + WARNING


@pytest.mark.parametrize(
    ("draft", "caution", "answer"),
    [
        (
            "1. Close the valve.\n2. Open the lid.",
            "Close the valve.",
            "1. Close the valve (not confirmed by the sources).\n2. Open the lid.",
        ),
        (
            "| Step |\n|-|\n| Unplug it |",
            "| Unplug it |",
            "| Step |\n|-|\n| Unplug it (not confirmed by the sources) |",
        ),
        ("**Unplug it.** Open it.", "**Unplug it.**", "**Unplug it (not confirmed by the sources).** Open it."),
        ('{"a": "Unplug it"}', '"Unplug it"', '{"a": "Unplug it (not confirmed by the sources)"}'),
        (
            "Schalten Sie zuerst den Strom ab. Danach öffnen Sie vorsichtig das Gehäuse.",
            "Schalten Sie zuerst den Strom ab.",
            "Schalten Sie zuerst den Strom ab (durch die Quellen nicht bestätigt). "
            "Danach öffnen Sie vorsichtig das Gehäuse.",
        ),
    ],
)
@pytest.mark.parametrize("edit", ["correct", "remove"])
def test_unconfirmed_caution_stays_with_a_mark(make_model, draft, caution, answer, edit):
    llm = make_model(quoted=build_reader({caution: {"unconfirmed": [], "fix": ""}}))
    result = ChainOfVerification(llm, edit=edit).invoke(build_input(draft))
    assert (result.answer, result.passed, result.answer_status) == (answer, False, "revised")
    assert [(claim.verdict, claim.text) for claim in result.claims if claim.is_caution] == [("unsupported", caution)]


@pytest.mark.parametrize("method", PAPER_METHODS)
def test_caution_that_the_planner_flags_stays_with_a_mark(make_model, method):
    plan = json.dumps({"1": [{"question": "What comes first?", "caution": True}]})
    result = ChainOfVerification(make_model(plan=plan, joint=plan), method=method).invoke({"draft": "Unplug it first."})
    assert (result.answer, result.passed) == ("Unplug it first (not confirmed by the sources).", False)


def test_correction_that_keeps_a_caution_is_marked(make_model):
    old, new = "Returns take 90 days, but never by post.", "Returns take 30 days, but never by post."
    llm = make_model(quoted=build_reader({old: {"refuted": ["30 days"], "fix": new}, new: "unconfirmed"}))
    assert ChainOfVerification(llm).invoke(build_input(old)).answer == f"{new[:-1]} (not confirmed by the sources)."


def test_stale_conclusion_is_repaired_after_the_review_of_the_edits(make_model):
    def find_issues(text):
        return [MISLEADING | {"fix": {"3": ""}}] if "<was>So buy it." not in text else []

    llm = make_model(quoted=build_reader({"It is free.": REMOVE, "So buy it.": "no_claim"}, edit_issues=find_issues))
    result = ChainOfVerification(llm).invoke(build_input(f"{OATS} It is free. So buy it."))
    assert (result.answer, result.answer_status, result.claims[1].reason) == (OATS, "revised", REMOVE["why"])
    assert "<was>It is free.</was>" in get_request(llm.calls[1])


@pytest.mark.parametrize(("cite", "answer"), [(False, WARNING), (True, f"{WARNING[:-1]} [1].")])
def test_mostly_wrong_draft_is_written_again_and_verified(make_model, cite, answer):
    llm = make_model(quoted=build_reader({"It is free.": REMOVE, "It is blue.": REMOVE}), rewrite=WARNING)
    result = ChainOfVerification(llm, cite=cite).invoke(build_input(draft := f"{OATS} It is free. It is blue."))
    assert (result.answer, result.answer_status) == (answer, "revised")
    assert list(map(get_stage, llm.calls)) == ["quoted", "rewrite", "quoted"]
    assert [(claim.text, claim.corrects) for claim in result.claims if not claim.span] == [(WARNING, (0, len(draft)))]


@pytest.mark.parametrize("rewrite", [f"{WARNING} It is free.", "Sorry.", RuntimeError("500")])
def test_answer_is_withheld_if_its_rewrite_fails_too(make_model, rewrite):
    llm = make_model(quoted=build_reader({"It is free.": REMOVE, "Sorry.": "no_claim"}), rewrite=rewrite)
    result = ChainOfVerification(llm).invoke(build_input("It is free."))
    assert (result.answer, result.answer_status, result.complete) == (WITHHELD, "withheld", isinstance(rewrite, str))


def test_misleading_remainder_is_withheld_when_only_removal_is_allowed(make_model):
    llm = make_model(quoted=build_reader({"It is free.": REMOVE}, edit_issues=lambda _: [MISLEADING]))
    result = ChainOfVerification(llm, edit="remove").invoke(build_input(f"{OATS} It is free."))
    assert (result.answer, result.answer_status) == (WITHHELD, "withheld")


@pytest.mark.parametrize("fix", ["Just return it within 90 days.", "N/A", "Remove this sentence."])
def test_correction_that_makes_no_claim_is_not_used(make_model, fix):
    llm = make_model(quoted=build_reader({"It is free.": REMOVE | {"fix": fix}, fix: "no_claim"}))
    assert ChainOfVerification(llm).invoke(build_input(f"{OATS} It is free.")).answer == OATS


@pytest.mark.parametrize("recheck", ["no_claim", "unsupported"])
@pytest.mark.parametrize("fix", ["", "No change needed."])
def test_unfounded_fix_leaves_a_supported_sentence_unchanged(make_model, fix, recheck):
    llm = make_model(quoted=build_reader({"It is free.": REMOVE, OATS: PASS | {"fix": fix}, fix: recheck}))
    assert ChainOfVerification(llm).invoke(build_input(f"It is free. {OATS}")).answer == OATS


@pytest.mark.parametrize(
    "entry", ["admits_gap", {"admits_gap": ["contains oats"]}, {"supported": ["The"]}, {"supported": ["30"]}]
)
def test_pass_needs_a_quote_that_says_something(make_model, entry):
    with pytest.raises(VerificationError):
        ChainOfVerification(make_model(quoted=json.dumps({"1": entry}))).invoke(build_input("We send a $500 voucher."))


@pytest.mark.parametrize(("second", "passed"), [(None, True), ("refuted", False)])
@pytest.mark.parametrize(
    ("draft", "quote", "cause"),
    [("Returns take 90 days.", "take 30 days", "90"), ("It is suitable.", "It is … suitable", "leaves out words")],
)
def test_doubtful_pass_gets_a_second_look(make_model, draft, quote, cause, second, passed):
    entries = iter([{"supported": [quote]}, second or {"supported": [quote]}])
    llm = make_model(quoted=lambda _: json.dumps({"1": next(entries)}))
    assert ChainOfVerification(llm, edit="none").invoke({"draft": draft, "context": SOURCE}).passed == passed
    assert cause in get_request(llm.calls[1]).rpartition("</draft>")[2]


@pytest.mark.parametrize("reply", ['{"1": "refuted", "1": {"supported": ["contains oats"]}}', json.dumps({"1": PASS})])
def test_duplicate_or_shifted_entries_are_requested_again(make_model, reply):
    replies = iter([reply, json.dumps({"1": "no_claim", "2": PASS})])
    result = ChainOfVerification(make_model(quoted=lambda _: next(replies))).invoke(
        {"draft": f"Hi there! {OATS}", "context": SOURCE}
    )
    assert ([claim.text for claim in result.claims], result.usage.calls) == ([OATS], 2)


@pytest.mark.parametrize(("quote", "number"), [("was born in London", 2), ("[3] was born in London", 3)])
def test_repeated_quote_goes_to_the_named_or_else_the_nearest_source(make_model, quote, number):
    context = [f"{name}\nHe was born in London." for name in ("Tom Fox", "Ed Lee", "Sam Orr")]
    llm = make_model(quoted=json.dumps({"1": {"supported": [quote]}}))
    result = ChainOfVerification(llm).invoke({"draft": "Ed Lee was born in London.", "context": context})
    assert result.claims[0].sources[0].number == number


@pytest.mark.parametrize("status", [None, "complete"])
def test_list_that_needs_no_items_costs_no_further_call(make_model, status):
    llm = make_model(quoted=build_reader(list=status))
    assert ChainOfVerification(llm).invoke(build_input("- Oats\n- Honey")).usage.calls == 1


def test_one_line_answer_and_agent_turn_cost_no_list_call(make_model):
    llm, call = make_model(), {"id": "1", "name": "look_up", "args": {}}
    chat = [HumanMessage("Capital?"), AIMessage("", tool_calls=[call])]
    chat += [
        ToolMessage("The capital of Peru is Lima.", tool_call_id="1"),
        AIMessage("Well, the capital of Peru is Cusco."),
    ]
    ChainOfVerification(llm).invoke(chat)
    assert list(map(get_stage, llm.calls)) == ["quoted", "quoted"]


def test_summary_of_the_history_is_shown_as_the_assistant_and_supports_nothing(make_model):
    summary = HumanMessage("The refund is done. The user is happy.", additional_kwargs={"lc_source": "summarization"})
    llm = make_model(quoted=json.dumps({"1": {"supported": ["refund is done"]}}))
    with pytest.raises(VerificationError):
        ChainOfVerification(llm).invoke([SystemMessage("Be kind."), summary, AIMessage("The refund is done.")])
    assert "<turn from=assistant>The refund" in get_request(llm.calls[0])


def test_claim_that_an_unread_attachment_may_support_is_unchecked(make_model):
    image = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
    chat = [SystemMessage(SOURCE), HumanMessage([{"type": "text", "text": "And this?"}, image])]
    llm = make_model(quoted=build_reader({"It is blue.": "unsupported"}))
    result = ChainOfVerification(llm).invoke([*chat, AIMessage(f"{OATS} It is blue.")])
    assert ([claim.verdict for claim in result.claims], result.complete) == (["supported", "unchecked"], False)


@pytest.mark.parametrize("language", _TEXTS)
def test_every_language_has_every_notice_with_the_same_placeholders(language):
    assert [text.count("{}") for text in _TEXTS[language]] == [text.count("{}") for text in _TEXTS["en"]]


def test_notice_is_english_for_a_language_without_texts():
    assert format_notice("withheld", "Tämä vastaus on kirjoitettu suomeksi, eikä sitä voitu tarkistaa.") == WITHHELD


@pytest.mark.parametrize("source", [SOURCE, f"{SOURCE} ~~Returns take 90 days.~~"])
def test_struck_text_is_explained_only_where_a_source_has_it(make_model, source):
    ChainOfVerification(llm := make_model(quoted=build_reader())).invoke({"draft": OATS, "context": source})
    assert (prompts.NOTE_STRUCK in get_request(llm.calls[0])) == ("~~" in source)


@pytest.mark.parametrize("draft", ["Returns take 30.0 days.", "Your 20 days are within the limit."])
def test_same_amount_or_the_users_own_needs_no_second_look(make_model, draft):
    llm = make_model(quoted=build_reader({draft: {"supported": ["take 30 days"]}}))
    assert ChainOfVerification(llm).invoke(build_input(draft, "It has been 20 days. Too late?")).usage.calls == 1


def test_derived_amount_with_its_working_needs_no_second_look(make_model):
    llm = make_model(quoted=build_reader({"Twice is 60 days.": {"supported": ["take 30 days"], "why": "2 × 30"}}))
    assert ChainOfVerification(llm).invoke(build_input("Twice is 60 days.")).usage.calls == 1


@pytest.mark.parametrize("quote", ["555-0100", "8:0-17:0"])
def test_quote_of_a_long_number_supports_a_claim(make_model, quote):
    llm = make_model(quoted=json.dumps({"1": {"supported": [quote]}}))
    assert ChainOfVerification(llm).invoke({"draft": f"Please note {quote}.", "context": f"See: {quote}"}).passed


def test_restatement_of_the_users_own_case_passes_after_a_second_look(make_model):
    llm = make_model(quoted=build_reader({"You store 100 TB.": {"supported": ["store 100 TB"]}}))
    result = ChainOfVerification(llm).invoke(build_input("You store 100 TB.", "We store 100 TB. What now?"))
    assert (result.passed, result.claims[0].sources[0].source, result.usage.calls) == (True, "user", 2)


def test_skipped_conclusion_goes_with_the_correction_that_removes_its_basis(make_model):
    old, new = "Returns take 90 days.", "Returns take 30 days."
    entries = {old: {"refuted": ["30 days"], "fix": new}, "So relax.": {"no_claim": [], "fix": ""}}
    assert (
        ChainOfVerification(make_model(quoted=build_reader(entries))).invoke(build_input(f"{old} So relax.")).answer
        == new
    )


CAUTION, MARKED_CAUTION = "Never give it to infants.", "Never give it to infants (not confirmed by the sources)."
WRONG_RETURNS, RIGHT_RETURNS = "Returns take 90 days.", "Returns take 30 days."
RETURNS_FIX = {"refuted": ["Returns take 30 days"], "fix": RIGHT_RETURNS}


def test_caution_that_a_rewrite_omits_is_appended(make_model):
    entries = {"It is free.": REMOVE, "It is blue.": REMOVE, CAUTION: "unconfirmed"}
    llm = make_model(quoted=build_reader(entries), rewrite=OATS)
    result = ChainOfVerification(llm).invoke(build_input(f"It is free. It is blue. {CAUTION}"))
    assert result.answer == f"{OATS}\n\n{MARKED_CAUTION}"


def test_caution_that_the_repair_of_an_issue_replaces_is_appended(make_model):
    llm = make_model(quoted=build_reader({CAUTION: "unconfirmed"}, issues=[OMISSION | {"fix": {"2": WARNING}}]))
    result = ChainOfVerification(llm).invoke(build_input(f"{OATS} {CAUTION}"))
    assert result.answer == f"{OATS} {WARNING}\n\n{MARKED_CAUTION}"


def test_fix_that_comes_with_a_caution_is_not_used(make_model):
    llm = make_model(quoted=build_reader({CAUTION: {"unconfirmed": [], "fix": OATS}, WRONG_RETURNS: RETURNS_FIX}))
    result = ChainOfVerification(llm).invoke(build_input(f"{CAUTION} {WRONG_RETURNS}"))
    assert result.answer == f"{MARKED_CAUTION} {RIGHT_RETURNS}"


def test_unconfirmed_code_block_stays_with_a_mark(make_model):
    code = "```\ncp db db.bak\n```"
    result = ChainOfVerification(make_model(quoted=build_reader({code: "unconfirmed"}))).invoke(build_input(code))
    assert result.answer == f"{code}\n\n(not confirmed by the sources)"


@pytest.mark.parametrize(("draft", "answer"), [(f"{OATS} {WRONG_RETURNS}", OATS), (WRONG_RETURNS, WITHHELD)])
def test_caution_that_a_correction_or_rewrite_invents_is_not_used(make_model, draft, answer):
    invented = "Returns take 30 days, unless you pay a $50 fee."
    entries = {WRONG_RETURNS: RETURNS_FIX | {"fix": invented}, invented: "unconfirmed"}
    llm = make_model(quoted=build_reader(entries), rewrite=invented)
    assert ChainOfVerification(llm).invoke(build_input(draft)).answer == answer


def test_supported_sentence_stays_when_its_repair_fails(make_model):
    fix = "It is not suitable with a peanut or soy allergy."
    llm = make_model(quoted=build_reader({WRONG_RETURNS: RETURNS_FIX, WARNING: PASS | {"fix": fix}, fix: "partial"}))
    result = ChainOfVerification(llm).invoke(build_input(f"{WRONG_RETURNS} {WARNING}"))
    assert result.answer == f"{RIGHT_RETURNS} {WARNING}"


def test_repair_that_makes_no_claim_cannot_add_a_number(make_model):
    old, new = "Just return it.", "Just return it within 90 days."
    entries = {WRONG_RETURNS: RETURNS_FIX, old: {"no_claim": [], "fix": new}, new: "no_claim"}
    result = ChainOfVerification(make_model(quoted=build_reader(entries))).invoke(build_input(f"{WRONG_RETURNS} {old}"))
    assert result.answer == RIGHT_RETURNS


def test_lead_in_of_a_rewrite_cannot_add_a_number(make_model):
    lead_in = "Return it within 90 days, as follows:"
    llm = make_model(quoted=build_reader({"It is free.": REMOVE, lead_in: "no_claim"}), rewrite=f"{OATS} {lead_in}")
    assert ChainOfVerification(llm).invoke(build_input("It is free.")).answer == OATS


def test_draft_is_reviewed_again_when_a_second_search_supports_a_claim(make_model):
    def search(query):
        return [SOURCE.removeprefix(OATS) if "second" in query else OATS]

    def respond(messages):
        if "not suitable for people" not in get_request(messages):
            return build_reader({RIGHT_RETURNS: REMOVE | {"ask": ["second query"]}})(messages)
        issue = OMISSION | {"fix": {"1": f"{OATS} {WARNING}"}}
        return build_reader({RIGHT_RETURNS: {"supported": ["take 30 days"]}}, issues=[issue])(messages)

    chain = ChainOfVerification(make_model(quoted=respond, search='{"queries":["a"]}'), evidence=RunnableLambda(search))
    result = chain.invoke({"query": QUERY, "draft": f"{OATS} {RIGHT_RETURNS}"})
    assert (result.passed, result.answer) == (False, f"{OATS} {WARNING} {RIGHT_RETURNS}")


def test_stream_that_loses_most_of_its_claims_ends_with_a_notice(make_model):
    was_read = threading.Event()

    def write_draft(_):
        yield f"{OATS} " * 6
        assert was_read.wait(20)
        yield "It is free. " * 8

    llm = make_model(baseline=write_draft, quoted=build_reader({"It is free.": REMOVE}))
    pieces = [(piece, was_read.set())[0] for piece in ChainOfVerification(llm, context=SOURCE).as_text().stream(QUERY)]
    assert "".join(pieces) == " ".join([OATS] * 6) + "\n\n" + format_notice("stopped", OATS)


def test_entry_with_two_verdicts_is_unreadable(make_model):
    entry = {"verdict": "supported", "quotes": ["contains oats"], "refuted": ["not suitable"]}
    with pytest.raises(VerificationError):
        ChainOfVerification(make_model(quoted=json.dumps({"1": entry}))).invoke(build_input("It is safe."))


@pytest.mark.parametrize("entry", [{"supported": ["with"]}, {"supported": ["take 30 days"], "why": "It says so."}])
def test_unrelated_word_or_unexplained_amount_gets_a_second_look(make_model, entry):
    llm = make_model(quoted=build_reader({WRONG_RETURNS: entry}))
    assert ChainOfVerification(llm).invoke(build_input(WRONG_RETURNS)).usage.calls == 2


def test_piped_stages_report_an_empty_list_of_issues(make_model):
    llm = make_model(quoted=build_reader())
    assert (Baseline(llm) | Plan(llm) | Verify(llm) | Revise(llm)).invoke(build_input(OATS)).issues == []


@pytest.mark.parametrize(
    ("answer", "status"),
    [(WITHHELD, "withheld"), ("# Bar", "revised"), ("# Bar\n\nIt is blue [1].", "unchanged")],
)
def test_stored_result_without_a_status_gets_the_one_that_its_text_shows(answer, status):
    claim, skipped = (
        {"text": "It is blue.", "span": [7, 18], "verdict": "unsupported"},
        {"span": [2, 5], "reason": "no_claim"},
    )
    stored = {
        "draft": "# Bar\n\nIt is blue.",
        "answer": answer,
        "claims": [claim],
        "skipped": [skipped],
        "complete": True,
    }
    assert VerificationResult.model_validate(stored).answer_status == status
