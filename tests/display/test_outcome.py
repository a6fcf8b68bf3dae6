"""The outcome banner, for results of the whole chain with scripted replies."""

import re

import click
import pytest

from langchain_cove import ChainOfVerification, VerificationError
from langchain_cove.cli.formatting import format_outcome
from langchain_cove.display.verification import format_answer
from langchain_cove.testing import FunctionChatModel
from langchain_cove.verification.notices import _TEXTS, split_notices
from tests.display.markup import get_element_texts, strip_tags
from tests.fakes.oracle import DRAFT, FACTS, LIST_QUERY, Oracle, format_fact
from tests.verification.test_whole_answer import OATS, OMISSION, REMOVE, WARNING, build_input, build_reader

CONTEXT = [format_fact(*key, value) for key, value in FACTS.items()]
FRANCE, MARS = "The capital of France is Paris.", "The capital of Mars is Olympus."


def get_outcome(result):
    return re.search(r'cove-outcome cove-(\w+)"><h2>(.*?)<', result._repr_html_()).groups()


def verify_with_replies(draft, replies, **options):
    return ChainOfVerification(FunctionChatModel(replies), **options).invoke(build_input(draft))


@pytest.mark.parametrize(
    ("input", "options", "expected"),
    [
        ({"draft": FRANCE}, {"cite": True}, ("supported", "Unchanged and verified")),
        ({"draft": DRAFT}, {"cite": True}, ("supported", "Revised and verified")),
        ({"draft": DRAFT}, {"edit": "remove"}, ("supported", "Revised and verified")),
        ({"query": LIST_QUERY}, {}, ("supported", "Revised and verified")),
        ({"draft": DRAFT}, {"edit": "none"}, ("refuted", "Unchanged, did not pass")),
        ({"draft": f"{DRAFT} {MARS}"}, {"keep": ["unsupported"]}, ("refuted", "Revised, did not pass")),
        ({"draft": MARS}, {}, ("refuted", "Withheld")),
        ({"draft": f"{MARS} Enjoy the trip!"}, {"edit": "remove"}, ("partial", "Revised, with gaps")),
    ],
)
def test_outcome_describes_the_answer_and_not_the_draft(input, options, expected):
    result = ChainOfVerification(Oracle().build_model(), context=CONTEXT, **options).invoke(input)
    assert get_outcome(result) == expected
    assert ("<h3>Answer" in result._repr_html_()) == (result.answer_status != "withheld")
    assert ("answer is verified" in format_outcome(result)) == (expected[1] == "Revised and verified")
    assert (format_answer(result) == result.answer) == (expected[0] != "refuted")


def test_two_supported_names_of_five_requested_are_not_shown_as_a_pass():
    chain = ChainOfVerification(Oracle("1. France\n2. Spain").build_model(), context=CONTEXT[4:6])
    result = chain.invoke("List 5 places whose continent is Europe")
    assert result.score == 1 and get_outcome(result) == ("partial", "Revised, with gaps")
    assert "fewer items than were asked for" in result._repr_html_()
    assert "fewer items than were asked for" in format_outcome(result)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [("correct", ("supported", "Revised and verified")), ("remove", ("refuted", "Unchanged, did not pass"))],
)
def test_issue_is_shown_with_its_quote_and_fails_the_answer_unless_repaired(edit, expected):
    replies = build_reader(issues=[OMISSION | {"fix": {"1": f"{OATS} {WARNING}"}}])
    result = verify_with_replies(OATS, replies, edit=edit)
    markup = result._repr_html_()
    assert get_outcome(result) == expected and "1 issue." in markup
    assert get_element_texts("summary", markup)[0] == OMISSION["why"] + "omission" + "repaired" * (edit == "correct")
    assert "not suitable for people" in get_element_texts("mark", markup)


@pytest.mark.parametrize(
    ("draft", "entries", "edit"),
    [
        ('{"a": "In 90 days."}', {'"In 90 days."': {"refuted": ["take 30 days"], "fix": '"In 30 days."'}}, "correct"),
        (f"{OATS} It is free. {OATS}", {"It is free.": REMOVE}, "remove"),
    ],
)
def test_edit_of_another_claim_does_not_make_an_omission_look_repaired(draft, entries, edit):
    result = verify_with_replies(draft, build_reader(entries, [OMISSION]), edit=edit)
    assert (result.answer_status, bool(result.claims[-1].corrects)) == ("revised", edit == "correct")
    assert get_outcome(result) == ("refuted", "Revised, did not pass") and not result.issues[0].is_repaired
    assert click.unstyle(format_outcome(result)).startswith("REVISED: the answer is not fully verified.")
    assert format_answer(result).startswith("Revised, did not pass.")


def test_unread_cited_page_is_explained_without_python_advice():
    result = verify_with_replies("The bar contains oats, says https://shop.example/bar today.", build_reader())
    visible_markup = re.sub("<details><summary>Technical details.*?</details>", "", result._repr_html_())
    assert "Add its text as a source" in visible_markup and "CitedPages" not in visible_markup


@pytest.mark.parametrize(("query", "is_judged_whole"), [("Any oats?", True), ("", False)])
def test_banner_states_whether_the_answer_was_judged_whole(query, is_judged_whole):
    markup = ChainOfVerification(FunctionChatModel(build_reader())).invoke(build_input(OATS, query))._repr_html_()
    assert ("has no issue" in markup, "not the answer as a whole" in markup) == (is_judged_whole, not is_judged_whole)


def test_unconfirmed_caution_is_highlighted_and_its_reason_is_visible():
    replies = build_reader({"Do not freeze it.": {"unconfirmed": [], "why": "No source mentions freezing."}})
    result = verify_with_replies(f"{OATS} Do not freeze it.", replies)
    markup = result._repr_html_()
    assert get_outcome(result) == ("partial", "Revised, with gaps") and "1 caution" in markup
    assert get_element_texts("mark", markup)[0] == "(not confirmed by the sources)" and "<ins>" not in markup
    assert get_element_texts("summary", markup)[-1].endswith("No source mentions freezing.unsupportednot confirmed")


@pytest.mark.parametrize("edit", ["correct", "none"])
def test_failure_of_every_call_shows_no_answer_and_no_python_advice(edit):
    with pytest.raises(VerificationError) as exception_info:
        verify_with_replies(OATS, lambda _: "{oops", edit=edit)
    result = exception_info.value.result
    markup = re.sub("<details><summary>Technical details.*?</details>", "", result._repr_html_())
    assert get_outcome(result) == ("unchecked", "Incomplete") and get_element_texts("h3", markup) == ["Draft"]
    assert "claims were checked" not in format_outcome(result) + markup
    assert "expected format" in markup and not re.search("[(=]|Exception", strip_tags(markup))


def test_incomplete_answer_is_copied_with_a_warning():
    result = verify_with_replies(OATS, build_reader(issues=[{"why": "No kind."}]))
    assert get_outcome(result) == ("unchecked", "Incomplete")
    assert format_answer(result) == f"Incomplete. Not every check ran, so this is not a pass.\n\n{OATS}"


@pytest.mark.parametrize("language", _TEXTS)
def test_notices_are_found_in_every_language(language):
    text = " ".join(template.format(2, 5) for template in _TEXTS[language])
    assert len({notice for notice, _ in split_notices(text) if notice}) == len(_TEXTS[language])
    assert "".join(part for _, part in split_notices(text)) == text
