import random
import time
from unittest.mock import Mock

import pytest

from langchain_cove import Source
from langchain_cove.document.segments import Segment
from langchain_cove.evidence import matching
from langchain_cove.evidence.citations import ReferenceList
from langchain_cove.evidence.quotes import find_quote, find_quotes, merge_sources


def find_matches(quote, text):
    sources, missing = find_quotes([quote], [Source(text="Other.", source="a"), Source(text=text, source="b")])
    assert bool(sources) != bool(missing)
    return sources and sources[0].quotes


@pytest.mark.parametrize(
    ("quote", "text", "expected"),
    [
        ("within 5–7 DAYS.", "Paid within\n5-7 days of it.", ["within\n5-7 days"]),
        ("it's “fine”", 'So it’s **"fine"** now', ['it’s **"fine']),
        ("Cloud 84,000", "| Cloud | 84,000 |", ["Cloud | 84,000"]),
        ("WiFi: no", '{"WiFi": "no"}', ['WiFi": "no']),
        ("café is open", r'"The caf\u00e9\nis open"', [r"caf\u00e9\nis open"]),
        ("Take ... after food", "Take two after food", ["Take", "after food"]),
        ("Widget,19", "Widget,19,250", ["Widget,19"]),
        ("Hold the dial", "Reset\nHold the dial", ["Hold the dial"]),
        ("5 days", "Plan 2\n5 days", ["5 days"]),
        ("5 days", "25 days or 5 days", ["5 days"]),
        ("是手机", "iPhone是手机", ["是手机"]),
        ("annual maintenance is", "The annual main-\ntenance is due", ["annual main-\ntenance is"]),
        ("maintenance", "main\u00ad\r\n  tenance", ["main\u00ad\r\n  tenance"]),
        ("maintenance", r'"main-\ntenance"', [r"main-\ntenance"]),
        ("main- tenance", "MAIN-\nTENANCE", ["MAIN-\nTENANCE"]),
        ("a well-known fact", "a well-\nknown fact", ["a well-\nknown fact"]),
        ("good grades", "Keep good gradesAnd attend", ["good grades"]),
        ("and attend", "Keep good gradesAnd attend", ["And attend"]),
        ("keep good grades", "So youkeepgoodgradestoo now", ["youkeepgoodgradestoo"]),
        ("office benefit", "The oﬃce beneﬁt", ["oﬃce beneﬁt"]),
        ("für Müller", "Nur f¨ur M¨uller", ["f¨ur M¨uller"]),
        ("the café", "at the cafe\u0301 now", ["the cafe\u0301"]),
        ("the café", r'"at the caf\u00e9"', [r"the caf\u00e9"]),
        ("coeur", "Le cœur", ["cœur"]),
        ("еще раз", "Ещё раз", ["Ещё раз"]),
        ("științe", "De ştiinţe", ["ştiinţe"]),
        ("istanbul Lodz", "İSTANBUL Łódź", ["İSTANBUL Łódź"]),
        ("کتاب یک 12", "كتـاب يك ۱۲", ["كتـاب يك ۱۲"]),
        ("it's ガス", "itʼs ｶﾞｽ", ["itʼs ｶﾞｽ"]),
        ("서울", "서울은 수도이다", ["서울"]),
        ("地球的卫星", "月球是地球的卫星。", ["地球的卫星"]),
    ],
)
def test_quote_match_ignores_case_whitespace_and_typography(quote, text, expected):
    assert find_matches(quote, text) == expected


@pytest.mark.parametrize(
    ("quote", "text"),
    [
        ("5 days", "25 days"),
        ("5 days", "2.5 days"),
        ("40 degrees", "It is -40 degrees"),
        ("take 20", "take 200"),
        ("safe for children", "unsafe for children"),
        ("безопасно для детей", "небезопасно для детей"),
        ("the caf", "the café"),
        ("items can", "items cannot"),
        ("items can", "items can’t"),
        ("costs 19", "It costs 19,250"),
        ("safe for children", "un-\nsafe for children"),
        ("safe for children", "un\u00adsafe for children"),
        ("the main", "the main-\ntenance"),
        ("the bene", "the beneﬁt"),
        ("balance is $5", "balance is -$5"),
        ("57 days", "5-\n7 days"),
        ("type A donors", "type A- donors"),
        ("x = y", "x ≠ y"),
        ("is safe", "is not safe"),
        ("…", "Well…"),
    ],
)
def test_partial_word_or_different_text_does_not_match(quote, text):
    assert not find_matches(quote, text)


def test_verbatim_match_takes_precedence_over_normalized_match():
    sources = [Source(text="Tell us.", source="a"), Source(text="Tell us, or tell US.", source="b")]
    assert [(source.source, source.quotes) for source in find_quotes(["tell US"], sources)[0]] == [("b", ["tell US"])]


def test_markup_only_quote_does_not_match():
    assert find_quote("**", "Plain.") is None


def test_long_source_is_truncated_to_excerpts_around_its_quotes():
    text = "a " * 2000 + "first fact " + "b " * 2000 + "second fact" + " c" * 2000
    (source,), _ = find_quotes(["first fact", "second fact"], [Source(text=text, source="")])
    assert len(source.text) < 1300 and all(quote in source.text for quote in source.quotes)


PROFILES = [
    Source(text="David Miliband\nDavid, a brother of Ed, was born in London.", source="1"),
    Source(text="Ed Balls\nHe was born in London.", source="2"),
    Source(text="Ed Miliband\nHe leads a department. He was born in\n**London**.", source="3"),
]


@pytest.mark.parametrize(
    ("claim", "preferred", "expected"),
    [
        ("Ed Miliband was born in London.", (), "3"),
        ("Balls was born in London.", (), "2"),
        ("Ed Miliband was born in London.", [1], "2"),
        ("Ed Miliband was born in London.", {0, 2}, "3"),
        ("Ed Miliband was born in London.", [7, -1], "3"),
        ("", (), "1"),
    ],
)
def test_preferred_source_and_then_claim_select_among_sources(claim, preferred, expected):
    (source,), _ = find_quotes(["was born in London"], PROFILES, claim=claim, preferred=preferred)
    assert source.source == expected


def test_preferred_source_needs_a_match_but_not_a_literal_one():
    sources = [Source(text=text, source=text) for text in ("It is free", "IT IS FREE", "Other")]
    assert [find_quotes(["is free"], sources, preferred=[index])[0][0].source for index in (1, 2)] == [
        "IT IS FREE",
        "It is free",
    ]


@pytest.mark.parametrize(
    ("quote", "claim", "text"),
    [
        ("12%", "Acme grew 12%.", "| Firm | Growth |\n|-|-|\n| Bolt | 12% |\n| Acme Inc. | @12% |\n| Cog | 12% |"),
        ("12%", "Plan A costs 12%.", "Rates\nPlan B,12%\nPlan A,@12%"),
        ("12%", "Exports rose 12%.", "Imports rose 12%. The export total rose @12%. Wages rose 12%."),
        ("12%", "Acme grew 12%.", '[{"rate": "12%", "firm": "Bolt"}, {"rate": "@12%", "firm": "Acme"}]'),
        ("12%", "Acme grew 12%.", '[{\n"firm": "Bolt",\n"rate": "12%"\n}, {\n"firm": "Acme",\n"rate": "@12%"\n}]'),
        ("IS FREE", "Pro is free.", "# Basic\n\nIt is free.\n\n# Pro\n\nIt @is free."),
        ("fee … waived", "Pro has no fee.", "Basic: the fee is waived. Pro: the @fee is waived."),
        ("12%", "大阪增长了12%。", "东京增长了12%。大阪增长了@12%。"),
    ],
)
def test_claim_selects_among_occurrences_in_one_source(quote, claim, text):
    (source,), _ = find_quotes([quote], [Source(text=text.replace("@", ""), source="a")], claim=claim)
    assert source.quote_spans[0][0] == text.index("@")


def test_single_literal_match_is_neither_scored_nor_normalized(monkeypatch):
    monkeypatch.setattr("langchain_cove.evidence.quotes.extract_terms", extract_terms := Mock())
    monkeypatch.setattr("langchain_cove.evidence.matching._normalize_source", normalize := Mock())
    assert find_quotes(["leads a department"], PROFILES, claim="Ed leads it.")[0][0].source == "3"
    assert not extract_terms.called and not normalize.called


@pytest.mark.parametrize("quote", ["12%", "UP 12%"])
def test_best_matching_row_in_20_megabytes_is_found_within_the_time_limit(quote):
    rows = "| Some other firm | up 12% |\n" * 35_000
    sources = [Source(text=f"Table {index}\n{rows}", source="a") for index in range(20)]
    sources[17] = Source(text=f"Table\n{rows}| Acme | up 12% |\n{rows}", source="b")
    start_time = time.process_time()
    (source,), _ = find_quotes([quote], sources, claim="The firm Acme grew by 12%.")
    assert time.process_time() - start_time < 5
    assert "Acme" in source.text[: source.quote_spans[0][0]].rpartition("\n")[2]


@pytest.mark.parametrize("seed", range(30))
def test_quote_spans_index_the_quotes_after_excerpting_merging_and_joining(seed):
    generator = random.Random(seed)
    vocabulary = ["main-\ntenance", "oﬃce", "cafe\u0301", r"caf\u00e9", "🙂 ok", "**Bold**", "Straße", "12%", "a\n\nb"]
    documents = [generator.choices(vocabulary, k=generator.choice([8, 100, 900])) for _ in range(3)]
    sources = [Source(text=" ".join(words), source=f"a.pdf#page={len(words)}", number=1) for words in documents]
    references, cited = ReferenceList(sources), []
    for _ in range(6):
        words = generator.choice(documents)
        quotes = [" ".join(words[start : start + 5]) for start in generator.sample(range(len(words)), 3)]
        quotes = [generator.choice([quote, quote.replace("-\n", "").replace("ﬃ", "FFI")]) for quote in quotes]
        found, missing = find_quotes(quotes, sources, claim=generator.choice(["", "The office"]))
        assert not missing
        assert all(
            any(find_quote(quote, each) for source in found for each in source.quotes)
            for quote in quotes
            if quote[0].isalpha() and quote[-1].isalpha()
        )
        references.add_markers("Yes.", Segment((0, 4), "Yes."), found)
        cited += found
    for group in (cited, merge_sources(cited), references.get_sources()):
        assert {quote for source in group for quote in source.quotes} == {
            quote for source in cited for quote in source.quotes
        }
        for source in group:
            assert [source.text[start:end] for start, end in source.quote_spans] == source.quotes


@pytest.mark.parametrize(("quote", "is_found"), [("Download PNG", True), ("Mars sample", True), ("Download PN", False)])
def test_word_joined_to_an_acronym_matches_as_a_separate_word(quote, is_found):
    assert bool(find_quotes([quote], [Source(text="Download PNGMars sample tube", source="page")])[0]) == is_found


@pytest.mark.parametrize("change_case", [str, str.upper])
def test_quotes_are_matched_only_against_candidate_sources_that_are_normalized_once(monkeypatch, change_case):
    sources = [Source(text=f"The code of crate {number} is K{number}.", source="a") for number in range(1000, 2000)]
    normalize, iter_matches = Mock(wraps=matching._normalize_source), Mock(wraps=matching.QuoteMatcher.iter_matches)
    monkeypatch.setattr(matching, "_normalize_source", normalize)
    monkeypatch.setattr(matching.QuoteMatcher, "iter_matches", lambda *args, **kwargs: iter_matches(*args, **kwargs))
    for source in sources[-20:]:
        (quoted,), _ = find_quotes([change_case(source.text)], sources, claim=source.text)
        assert quoted.text == source.text
    assert iter_matches.call_count == 20 and normalize.call_count <= len(sources) + 20
