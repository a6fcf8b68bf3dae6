import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langchain_cove import AnswerIssue, ChainOfVerification, Claim, Source, VerificationResult
from langchain_cove.display.diff import render_changes, render_diff
from langchain_cove.display.sources import render_source
from langchain_cove.display.status import iterate_statuses
from langchain_cove.evidence.loaders.tables import format_table
from langchain_cove.evidence.quotes import find_quotes
from langchain_cove.runtime.runnable import concat_chunks
from tests.display.markup import get_element_texts, strip_tags
from tests.fakes.oracle import DRAFT, FACTS, LIST_QUERY, Oracle, format_fact

MARKUP = '"><script>alert(1)</script>'
TEXT = st.text("ab1) .!?。\n<&😀", max_size=60)
CONTEXT = [format_fact(*key, value) for key, value in FACTS.items()]
FRANCE, CUSCO = "The capital of France is Paris.", "The capital of Peru is Cusco."


def run_verification(input, **options):
    return ChainOfVerification(Oracle().build_model(), context=CONTEXT, **options).invoke(input)


def get_states(result):
    return [status.state for status in iterate_statuses(result)]


def test_outcome_is_rendered_first_and_score_describes_the_draft():
    markup = run_verification({"draft": DRAFT})._repr_html_()
    assert get_element_texts("h3", markup) == ["Answer", "Draft"]
    assert strip_tags(markup).startswith("Revised and verifiedThe draft had 1 failed claim.")
    assert "DraftScore 50% 1 supported 1 failed 1 skipped" in strip_tags(markup)
    assert (get_element_texts("del", markup), get_element_texts("ins", markup)) == (["Cusco"], ["Lima", "Lima"])
    assert "<script" not in markup and "<button" not in markup


@pytest.mark.parametrize(
    ("draft", "title"), [(FRANCE, "Unchanged and verified"), ("Enjoy the trip!", "Nothing to check")]
)
def test_passed_title_requires_a_supported_claim(draft, title):
    assert get_element_texts("h2", run_verification({"draft": draft})._repr_html_()) == [title]


def test_score_is_rounded_down():
    claims = [Claim(text="x", span=(0, 1), verdict="supported")] * 999
    result = VerificationResult(draft="x", claims=[*claims, Claim(text="x", span=(0, 1), verdict="refuted")])
    assert "Score 99%" in strip_tags((result + VerificationResult(complete=True))._repr_html_())


def test_pending_segments_become_unchecked_without_score_after_error():
    claim = Claim(text=FRANCE, span=(0, len(FRANCE)), verdict="supported")
    partial_result = VerificationResult(draft=DRAFT, claims=[claim])
    failed_result = partial_result + VerificationResult(errors=["the key is wrong"])
    assert get_states(partial_result) == ["supported", "pending", "pending"]
    assert get_states(failed_result) == ["supported", "unchecked", "unchecked"]
    assert get_element_texts("h2", failed_result._repr_html_()) == ["Incomplete"]
    assert "%" not in strip_tags(partial_result._repr_html_()) + strip_tags(failed_result._repr_html_())


@pytest.mark.parametrize("method", ["quoted", "factor_revise", "joint"])
def test_segment_with_refuted_claim_is_never_supported_while_streaming(method):
    chain = ChainOfVerification(Oracle().build_model(), context=CONTEXT, method=method)
    chunks = list(chain.stream({"draft": "The capital of Peru is Lima, and its continent is Asia."}))
    states = {state for count in range(1, len(chunks) + 1) for state in get_states(concat_chunks(chunks[:count]))}
    assert states == {"pending", "refuted"}


def test_segment_state_is_most_severe_verdict_with_overlapping_spans():
    verdicts = [((2, 5), "supported"), ((2, 5), "unchecked"), ((4, 7), "supported")]
    claims = [Claim(text="x", span=span, verdict=verdict) for span, verdict in verdicts]
    result = VerificationResult(draft="😀 abcde.\n\nMore.", claims=claims, complete=True)
    actual = [(status.segment.text, status.state) for status in iterate_statuses(result)]
    assert actual == [("abc", "unchecked"), ("cde", "supported"), ("More.", "unchecked")]


@pytest.mark.parametrize(
    ("options", "expected_omitted"),
    [({}, []), ({"edit": "remove"}, [CUSCO]), ({"edit": "remove", "cite": True}, [CUSCO]), ({"edit": "none"}, [])],
)
def test_is_omitted_matches_edited_answer(options, expected_omitted):
    result = run_verification({"draft": DRAFT}, **options)
    assert [status.segment.text for status in iterate_statuses(result) if status.is_omitted] == expected_omitted


def test_removed_segment_does_not_match_substring_of_answer():
    claims = [Claim(text="Guinea", span=(2, 8), verdict="refuted")]
    result = VerificationResult(draft="- Guinea\n- New Guinea", answer="- New Guinea", claims=claims, complete=True)
    assert [status.is_omitted for status in iterate_statuses(result)] == [True, False]


@pytest.mark.parametrize(
    ("removed", "kept"), [("-12%", "12%"), ("12%", "-12%"), ("$5", "€5"), ("C++", "C"), ("✓", "✗"), ("Lima", "Lima")]
)
def test_removed_segment_is_not_mistaken_for_a_similar_kept_one(removed, kept):
    draft = f"* {removed}\n* {kept}"
    claims = [
        Claim(text=removed, span=(2, 2 + len(removed)), verdict="refuted"),
        Claim(text=kept, span=(len(draft) - len(kept), len(draft)), verdict="supported"),
    ]
    result = VerificationResult(draft=draft, answer=f"* {kept}", claims=claims, complete=True)
    assert [status.tag for status in iterate_statuses(result)] == ["left out", ""]


def test_list_rows_include_numbers_and_added_items():
    rows = [
        row for row in get_element_texts("summary", run_verification(LIST_QUERY)._repr_html_()) if "passage" not in row
    ]
    assert rows[:3] == [
        "1. Francesupported",
        "2. KenyaWhat was found contradicts this.refutedleft out",
        "3. Spainsupported",
    ]
    assert len(rows) == 4 and "Italy" in rows[3] and rows[3].endswith("added")


def test_json_value_is_prefixed_with_its_path():
    assert get_element_texts("summary", VerificationResult(draft='{"a": {"born": 1492}}')._repr_html_()) == [
        "a.born 1492pending"
    ]


def test_notebook_html_lists_quoted_sources():
    assert "Sources quoted: [1] context." in strip_tags(run_verification({"draft": FRANCE})._repr_html_())
    assert "No source was quoted." in strip_tags(ChainOfVerification(Oracle().build_model()).invoke("Hi")._repr_html_())


def test_highlight_matches_quote_at_word_boundaries():
    text = "Title\nShipping takes 25 days.\nRefunds take 5 days at most.\nThe end."
    markup = render_source(Source(text=text, source="faq", quotes=["5 days", "days at most"]))
    assert get_element_texts("blockquote", markup) == ["Refunds take 5 days at most.", text]
    assert "take <mark>5 days</mark><mark> at most</mark>." in markup


def test_highlight_uses_quote_spans_if_the_quote_occurs_twice():
    source = Source(text="Basic: 5 days.\nPro: 5 days.", source="faq", quotes=["5 days"], quote_spans=[(20, 26)])
    assert get_element_texts("blockquote", render_source(source))[0] == "Pro: 5 days."


@pytest.mark.parametrize(("fragment", "expected"), [("page=2", "page 2"), ("sheet=Q1 #2", "sheet Q1 #2")])
def test_source_name_includes_page_or_sheet(fragment, expected):
    assert get_element_texts("cite", render_source(Source(text="x", source=f"a#{fragment}"))) == [f"a, {expected}"]


@pytest.mark.parametrize(("row_count", "note"), [(1, ""), (300, "<b>"), (300, "wide " * 100)])
@pytest.mark.parametrize("quote", ["1,200", "1,200 | in stock |"])
def test_quoted_table_row_is_shown_under_its_column_headers(row_count, note, quote):
    header, row = ["Product", "Note", "Price", "Stock"], ["Tent", note.strip(), "1,200", "in stock"]
    filler = [["Peg", "steel", "2", "none"]] * row_count
    text = f"{format_table([['A', 'B'], ['1', '2']])}\n\n{format_table([header, *filler, row, *filler])}"
    (source,), _ = find_quotes([quote], [Source(text=text, source="a.xlsx")])
    markup = render_source(source)
    assert [[cell.strip() for cell in get_element_texts(tag, markup)] for tag in ("th", "td")] == [header, row]
    assert "<mark>1,200" in markup and "<b>" not in markup and len(source.text) < 1500


def test_line_with_a_pipe_after_a_table_is_not_a_row():
    source = Source(text="| A | B |\n|---|---|\n| 1 | 2 |\n\nRun ls | wc today.", source="a", quotes=["wc today"])
    assert "<table" not in render_source(source)


def test_long_source_line_is_truncated_around_quote():
    markup = render_source(Source(text=f"{'a ' * 500}here{' z' * 500}", source="faq", quotes=["here"]))
    assert get_element_texts("blockquote", markup)[0] == f"…{'a ' * 100}here{' z' * 100}…"


@settings(derandomize=True, deadline=None)
@given(TEXT, TEXT)
def test_diff_preserves_both_texts(old, new):
    assert tuple(map(strip_tags, render_diff(old, new))) == (old, new)


@settings(derandomize=True, deadline=None)
@given(TEXT, TEXT)
def test_marked_answer_has_exactly_the_text_of_the_answer(draft, answer):
    assert strip_tags(render_changes(draft, answer)) == answer


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("返品は六十日以内に受け付けます。", "返品は三十日以内に受け付けます。", "三"),
        ("返品は60日以内です。", "返品は30日以内です。", "30"),
        ("คืนได้ในเจ็ดวัน", "คืนได้ในสิบวัน", "สิบ"),
        ("राजधानी मुंबई है", "राजधानी दिल्ली है", "दिल्ली"),
    ],
)
def test_diff_marks_only_the_changed_word_in_any_script(old, new, expected):
    assert get_element_texts("ins", render_diff(old, new)[1]) == [expected]


def test_answer_marks_removal_without_its_text_and_ignores_citation_markers():
    markup = render_changes('Io is hot. It is "<big>". Mars is red.', "Io is hot [1]. Mars is red [2].")
    assert markup == 'Io is hot [1].<del title="Left out: It is &quot;&lt;big&gt;&quot;."></del> Mars is red [2].'


def test_one_failure_among_200_segments_is_marked_in_answer_and_filtered():
    markup = run_verification({"draft": " ".join([*[FRANCE] * 150, CUSCO, *[FRANCE] * 49])})._repr_html_()
    assert get_element_texts("ins", markup.partition("<h3>Draft")[0]) == ["Lima"]
    assert "(1 of 200)" in get_element_texts("label", markup)[0] and markup.count('cove-filterable"') == 199


def test_diff_treats_decimal_number_as_one_token():
    assert render_diff("It is 4.25 m.", "It is 4.5 m.") == ("It is <del>4.25</del> m.", "It is <ins>4.5</ins> m.")


def test_diff_is_skipped_above_token_limit():
    assert render_diff("a " * 1001, "b " * 1001) == ("a " * 1001, "b " * 1001)


def test_claim_omits_empty_fields():
    claim = Claim(text="x", span=(0, 1), verdict="supported", confidence=0.999)
    markup = VerificationResult(draft="x", claims=[claim])._repr_html_()
    assert (get_element_texts("dt", markup), get_element_texts("dd", markup)) == (
        ["Probability"],
        ["0.99 that it is supported"],
    )


def test_error_without_exception_text_has_no_details_element():
    assert "Technical details" not in VerificationResult(errors=["the key is wrong"])._repr_html_()


def test_exception_text_is_moved_to_details_element():
    errors = ["a correction could not be made: OutputParserException: no JSON", "KeyError: 'x'"]
    messages, _, details = strip_tags(VerificationResult(errors=errors)._repr_html_()).partition("Technical details")
    assert "A correction could not be made: the model did not reply in the expected format." in messages
    assert "Error" not in messages and all(error in details for error in errors)


def test_words_of_a_cause_inside_a_url_are_not_rewritten():
    error = "https://docs.example/KeyError could not be read"
    assert error[1:] in VerificationResult(errors=[error])._repr_html_().partition("Technical details")[0]


def test_failed_claim_of_an_unchanged_answer_is_never_taken_as_removed():
    claims = [
        Claim(text="Io", span=(0, 2), verdict="supported"),
        Claim(text="is big.", span=(3, 10), verdict="refuted"),
    ]
    fields = {"draft": "Io is big.", "answer": "Io [1] is big.", "answer_status": "unchanged", "complete": True}
    markup = VerificationResult(claims=claims, **fields)._repr_html_()
    assert get_element_texts("h2", markup) == ["Unchanged, did not pass"]


def test_all_fields_are_escaped_and_only_http_urls_are_linked():
    schemes = ("javascript:", "https://example.org/")
    sources = [Source(text=f"{MARKUP}\n" * 2, source=scheme + MARKUP, quotes=[MARKUP]) for scheme in schemes]
    claim = Claim(
        text=MARKUP, span=(0, 9), question=MARKUP, finding=MARKUP, reason=MARKUP, error=MARKUP, sources=sources
    )
    others = [claim.model_copy(update={"span": None, "corrects": corrects}) for corrects in (None, (0, 9))]
    result = VerificationResult(
        query=MARKUP,
        draft=MARKUP * 2,
        answer=MARKUP,
        issues=[AnswerIssue(kind="omission", description=MARKUP, sources=sources)],
        claims=[claim, *others],
        references=sources,
        errors=[MARKUP, f"KeyError: {MARKUP}"],
    )
    assert "<script" not in result._repr_html_()
    assert set(re.findall(r'href="(.*?)"', result._repr_html_())) == {html.escape("https://example.org/" + MARKUP)}
