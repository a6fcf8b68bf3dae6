import pytest

from langchain_cove.bm25 import BM25Index


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("maintenance", "Annual main-\ntenance is due."),
        ("maintenance", "Annual main- tenance is due."),
        ("maintenance", "Annual main\u00adtenance is due."),
        ("maintenance", "Annual main\u00ad\ntenance is due."),
        ("known", "It is a well-\nknown fact."),
        ("grade", "Keep good gradesAnd attend."),
        ("javascript", "It uses JavaScript."),
        ("grades", "Studentsmustkeepgoodgradesallyear."),
        ("office", "The oﬃce is shut."),
        ("Müller", "Ask M¨uller."),
        ("café", "The cafe\u0301 is shut."),
        ("coeur", "Le cœur bat."),
        ("istanbul", "İstanbul is large."),
        ("Lodz", "Łódź is large."),
        ("Strasse", "The Straße is long."),
        ("ёлка", "The елка is tall."),
        ("științe", "The ştiinţe are old."),
        ("کتاب", "The كتـاب is old."),
        ("12", "It has ۱۲ pages."),
        ("ガス", "The ｶﾞｽ is off."),
    ],
)
def test_search_finds_other_spellings_of_a_word(query, text):
    assert BM25Index(["Nothing is in this text.", text, "There is another one here."]).search(query, 3) == [1]


def test_search_does_not_match_part_of_an_ordinary_word():
    assert BM25Index(["The glass is transparent."]).search("parent", 1) == []
