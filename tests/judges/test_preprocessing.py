"""Preprocessing of a case, which needs no model."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from langchain_cove import Source
from langchain_cove.evidence.quotes import find_quotes
from langchain_cove.judges.preprocessing.case import PreprocessedCase
from langchain_cove.judges.preprocessing.numbers import find_missing_numbers, respell_numbers
from langchain_cove.judges.preprocessing.plain_text import format_lines, format_statement, split_lines


@pytest.mark.parametrize(
    ("statement", "source", "language"),
    [
        ("due on 17 March 2025", "due on 2025-03-17", "en"),
        ("due on March 17th, 2025", "due 17/03/2025", "en"),
        ("due in 2025", "due on 2025-03-17", "en"),
        ("am 17. März 2025", "2025-03-17", "de"),
        ("2009年3月4日, 3万", "2009-03-04, 30000", "zh"),
        ("from 11 am to 5 p.m.", "11:0-17:00", "en"),
        ("twenty-five days, or 5-7", "25 days, or five to seven", "en"),
        ("alle drei Monate 1,8 Liter", "alle 3 Monate 1.8 l", "de"),
        ("about 33 million, for $84M", "32,768,614 for $84 million", "en"),
        ("4 stars, 3.5 km", "4.0 stars, 3.48 km", "en"),
        ("it fell 4%", "change: -4%", "en"),
        ("it fell by $45 million", "change: -$45M", "en"),
        ("1,500 mg", "1500 mg", "en"),
        ("1.234 kg", "1234 kg", "de"),
        ("1,234 kg", "1.234 kg", "de"),
        ("minus forty", "−40", "en"),
        ("٢٠٠٩", "2009", "ar"),
        ("on 17 March 2025", "2025-03-17", "xx"),
        ("on 3 Blorp 2025", "3 days in 2025", "en"),
    ],
)
def test_number_matches_in_any_spelling(statement, source, language):
    assert find_missing_numbers(statement, source, language, language) == []


@pytest.mark.parametrize(
    ("statement", "source", "is_derivable"),
    [
        ("It is -40 degrees.", "40 degrees", False),
        ("It is 40 degrees.", "-40 degrees", False),
        ("It changed by -4.2%.", "4.2%", False),
        ("due on 18 March 2025", "due on 2025-03-17, for 18 euros", False),
        ("built in 1900", "built in 1902", False),
        ("until 5 pm", "until 5 am", False),
        ("until 5:30", "until 5:30 pm", True),
        ("until 17:30", "until 5:30 am", False),
        ("from 2 pm", "from 2 to 4 pm", True),
        ("35 million", "32,768,614", True),
        ("over 100 rooms", "132 rooms", True),
        ("in the 1990s", "in 1997", True),
        ("Take 500 mg.", "450 mg", True),
        ("within 30 days", "28 days", True),
        ("$10 million", "$11M", True),
        ("It costs $15.", "$15 million", True),
        ("125 ml", "0.125 ml", False),
        ("125 ml", "1.25 ml", False),
        ("1234567 km", "1,234.567 km", False),
        ("three moons", "Ixa, Belune and Orrin", True),
    ],
)
def test_only_a_count_or_a_bound_is_derivable(statement, source, is_derivable):
    assert [number.is_derivable for number in find_missing_numbers(statement, source, "en", "en")] == [is_derivable]


@pytest.mark.parametrize(
    ("statement", "source", "language"),
    [
        ("1,000 mg", "1 mg", "en"),
        ("$2,500", "$2.50", "en"),
        ("1.125 g", "1,125 g", "en"),
        ("1.500 mg", "1,5 mg", "de"),
    ],
)
def test_thousands_do_not_match_a_decimal(statement, source, language):
    assert len(find_missing_numbers(statement, source, language, language)) == 1


def test_equal_numbers_are_respelled_and_a_rounded_one_is_annotated():
    source = "Open 11:0-17:0 since 2025-03-17, for 32,768,614 people and 480 dogs."
    statement = "From 11 am to 6 pm since 17 March 2025, for 33 million people and 500 dogs."
    assert (
        respell_numbers(source, statement, "en")
        == "Open 11 am-17:0 since 17 March 2025, for 32,768,614 (33 million) people and 480 dogs."
    )
    assert (
        respell_numbers("It made $11M, in 4.0 years.", "It made $10 million, in 4 years.", "en")
        == "It made $11M, in 4.0 years."
    )


@pytest.mark.parametrize(
    ("segment", "label", "expected"),
    [
        ("The bridge opened in 1932 [1].", "", "The bridge opened in 1932."),
        ("**Peru** is in [America](/a/42).[^1] [2, 3]", "Facts", "Peru is in America."),
        ("Use `xs[0]` here.", "", "Use xs[0] here."),
        ("| Cloud | $84M | ✓ |", "| Segment | Revenue | Grew |", "Segment: Cloud; Revenue: $84M; Grew: yes"),
        ("| Cloud | | <b>$84M</b> |", "| Segment | Grew | Revenue |", "Segment: Cloud; Revenue: $84M"),
        ("Pipe it to a | b.", "Shell", "Pipe it to a | b."),
        ("It is free.", "Plans | Acme", "It is free."),
        ('"Stay_calm"', "", '"Stay_calm"'),
        ('"C:\\q"', "path", 'path: "C:\\q"'),
        ("false", "rooms.2.hasBalcony", "rooms has Balcony: no"),
    ],
)
def test_segment_is_formatted_as_a_plain_statement(segment, label, expected):
    assert format_statement(segment, label) == expected


def test_json_values_and_table_rows_keep_their_labels_and_are_quoted_verbatim():
    record = "get_hotel\n" + json.dumps({"name": "Alba", "gym": None, "rooms": [{"seaView": False}]})
    assert format_lines(split_lines(record)) == "get_hotel. name: Alba.\nget_hotel: rooms 1. sea View: no."
    assert split_lines(record)[-1].quote == '"seaView": false'
    table = "# Fees\n\n| Plan | Fee |\n|---|---|\n| Team | 9 |"
    assert format_lines(split_lines(table)) == "Fees. Plan: Team; Fee: 9."
    assert split_lines(table)[-1].quote == "| Team | 9 |"


FRAGMENTS = [
    "Title\n",
    "# A",
    "\n",
    "\r\n",
    "1871. ",
    "-4",
    "| a | b |\n|-|-|\n",
    '{"a": "B c. D\\n e"}',
    "灯塔。",
    "[1]",
    "x ",
]


@settings(max_examples=150, derandomize=True, deadline=None)
@example(claim="", source="\ud800")
@example(claim="Stars", source="★ ★ ★")
@given(
    *[st.lists(st.sampled_from([*FRAGMENTS, "17 March 2025", "5 pm", "1,000,", "\ud800"]), max_size=8).map("".join)] * 2
)
def test_any_text_is_preprocessed_and_the_chain_finds_every_quote(claim, source):
    case = PreprocessedCase({"claim": claim, "sources": [source]})
    assert case.missing_numbers is not None and case.build_probe_input()[-1] == case.statement
    for excerpt in case.select_excerpts() + case.select_excerpts_per_source():
        assert find_quotes(case.select_quotes(excerpt), [Source.model_construct(text=source, source="s")])[1] == []


def test_body_line_is_quoted_instead_of_its_title():
    case = PreprocessedCase({"claim": "Spain's capital is Lisbon.", "sources": ["Spain: Capital\nName: Madrid"]})
    assert case.select_quotes(case.select_excerpts()[0]) == ["Name: Madrid"]


@pytest.mark.parametrize(
    ("other", "is_quoted"),
    [
        ("Bakers\nAll bakers rise early.", False),
        ("Prizes\nThe bakers won a prize.", True),
        ("Ann Lee: Work\nA baker.", True),
    ],
)
def test_source_on_another_subject_is_not_quoted_for_one_matching_term(other, is_quoted):
    sources = ["Ann Lee: Birth\nShe was born in York in winter.", other]
    case = PreprocessedCase({"claim": "Ann Lee, born in York in winter, won a prize as a baker.", "sources": sources})
    assert len(case.select_quotes(case.select_excerpts()[0])) == 1 + is_quoted


def test_excerpt_has_no_redundant_or_empty_line():
    source = "Bees make honey.\n\n<br>\n\n[1]\n\nIt rained. It snowed. Some bees sting."
    case = PreprocessedCase({"claim": "Bees make honey.", "sources": [source]})
    assert [line.text for line in case.select_excerpts()[0].lines] == ["Bees make honey."]
    assert all(line.text for line in case.sources.lines)


def test_short_statement_takes_the_language_of_the_surrounding_text():
    source = "Der Leuchtturm wurde im Jahr 1871 gebaut und steht noch heute auf einem Felsen."
    assert PreprocessedCase({"claim": "Danke sehr.", "sources": [source]}).language == "de"


def test_only_the_cited_source_is_used_for_a_claim():
    sources = ["[1] Leave\nStaff get 25 days.", "[2] Pay\nStaff are paid monthly."]
    assert "25 days" not in PreprocessedCase({"claim": "Staff get 25 days [2].", "sources": sources}).sources.text
    assert "25 days" in PreprocessedCase({"claim": "Staff get 25 days [1].", "sources": sources}).sources.text


def test_inline_code_must_match_verbatim():
    sources = ["`--exclude GLOB` skips files, and can ignore logs."]
    assert not PreprocessedCase({"claim": "Use `--exclude`.", "sources": sources}).has_missing_literals
    assert PreprocessedCase({"claim": "Use `--ignore`.", "sources": sources}).has_missing_literals


def test_sources_titled_with_the_subject_rank_above_one_that_only_mentions_it():
    sources = ["Saturn: Moons\nTitan and Rhea orbit it.", "Rhea: Orbit\nAround Saturn.", "Titan: Air\nNitrogen."]
    excerpts = PreprocessedCase({"claim": "Rhea orbits Titan.", "sources": sources}).select_excerpts_per_source()
    assert excerpts and not any("orbit it" in excerpt.text for excerpt in excerpts)


@pytest.mark.parametrize(
    ("claim", "source", "is_english"),
    [
        ("Curie: Polish-French physicist.", "Marie Skłodowska Curie, 1867-1934", True),
        ("Price: 12 EUR", '{"sku": "AX-9", "price": 12}', True),
        ("Der Leuchtturm wurde 1871 gebaut.", "The lighthouse was built in 1871.", False),
        ("It was built in 1871.", "灯塔建于1871年，位于瓦恩。", False),
    ],
)
def test_names_and_numbers_are_not_detected_as_another_language(claim, source, is_english):
    assert PreprocessedCase({"claim": claim, "sources": [source]}).is_english == is_english
