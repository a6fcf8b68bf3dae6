import pytest
from langchain_core.exceptions import OutputParserException

from langchain_cove.ranking.parsing.reply import parse_reply
from langchain_cove.ranking.prompt import RankingPrompt

PROMPT = RankingPrompt.from_texts("Tides", ["Rome", "Moon", "Sun"], asks_relevance=True)


@pytest.mark.parametrize(
    "reply",
    [
        "[2] > [3] > [1]\nRelevant: [2], [3]",
        "[2] > [3] > [1]\n\n**Relevant:** [2] and [3].",
        "[2] > [3] > [1]\n**Relevant**: 2, 3",
        "[2] > [3] > [1] Relevant: [2] [3]",
        "[2] > [3] > [1]\nRelevant items:\n- [2]\n- [3]",
        "[2] > [3] > [1]\nRelevant: [2] > [3]\nNot relevant: [1]",
        "[2] > [3] > [1]\nRelevant: [2], [3] (1 is about a city)",
        "Relevant: [2], [3]\n[2] > [3] > [1]",
        "<think>Relevant: [1]</think>[2] > [3] > [1]\nRelevant: [2], [3], [9]",
        '{"ranking": [2, 3, 1], "relevant": [2, 3]}',
    ],
)
def test_parses_the_order_and_the_relevant_items(reply):
    assert parse_reply(PROMPT, reply) == ([1, 2, 0], [1, 2])


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Relevant: none", ([], [])),
        ("None of these is relevant.", ([], [])),
        ("**RELEVANT:** `None`.\r\nThey are all about cities.", ([], [])),
        ("_None._", ([], [])),
        ("Relevant: none of the items", ([], [])),
        ('{"relevant": [], "ranking": [2, 3, 1]}', ([1, 2, 0], [])),
        ("Relevant: []\n[2] > [3] > [1]", ([1, 2, 0], [])),
        ("[2] > [3] > [1]\nRelevant: no way to tell", ([1, 2, 0], None)),
        ("[2] > [3] > [1]\nRelevant: ?", ([1, 2, 0], None)),
        ("[2] > [3] > [1]\nRelevant: None.", ([1, 2, 0], [])),
        ("[2] > [3] > [1]\nRelevant: []", ([1, 2, 0], [])),
        ("Relevant: [3], [2]", ([2, 1], [2, 1])),
        ("[2] > [3] > [1]", ([1, 2, 0], None)),
        ("[2] > [3] > [1]\nRelevant: all of them", ([1, 2, 0], None)),
    ],
)
def test_reply_may_omit_the_order_or_the_relevant_items(reply, expected):
    assert parse_reply(PROMPT, reply) == expected


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "No, I can't help with that.",
        "I am not able to say which are relevant.",
        "I have no way to tell which is relevant",
        "Nothing here lets me judge what is relevant.",
        "I cannot confirm that none of these is relevant.",
        "None of these is relevant?",
        "Relevant: none could be read",
        "Relevant: no idea",
        "Relevant:",
    ],
)
def test_refusal_is_not_parsed_as_none_relevant(reply):
    with pytest.raises(OutputParserException):
        parse_reply(PROMPT, reply)


def test_none_relevant_raises_if_relevance_was_not_requested():
    with pytest.raises(OutputParserException):
        parse_reply(RankingPrompt.from_texts("Oldest first", ["Rome", "Oslo"]), "None of these is relevant.")


def test_truncated_reply_has_no_relevance_judgement():
    assert parse_reply(PROMPT, "[2] > [3] > [1]\nRelevant: [2], [", is_truncated=True) == ([1, 2, 0], None)
    with pytest.raises(OutputParserException):
        parse_reply(PROMPT, "None of these", is_truncated=True)


@pytest.mark.parametrize("reply", ["[A2] > [A1]\nRelevant: [A2]", "A2 > A1\nRelevant: A2", "[2] > [1]\nRelevant: [2]"])
def test_labels_are_parsed_with_or_without_their_prefix(reply):
    assert parse_reply(RankingPrompt.from_texts("Tides", ["Rome [2]", "Moon"], asks_relevance=True), reply) == (
        [1, 0],
        [1],
    )
