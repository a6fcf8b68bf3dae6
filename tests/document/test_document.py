import json
import re
from unittest.mock import Mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from langchain_cove.document.blocks import parse_blocks
from langchain_cove.document.edits import apply_edits, apply_edits_and_extend, fit_replacement, format_entry
from langchain_cove.document.segments import Segmenter, split_segments

FRAGMENTS = [
    *(
        "One fact here.",
        "Dr. Who met J. K. Smith in the U.S. in 1990.",
        "No full stop",
        "Er kam am 3. Mai, z. B. spät.",
    ),
    *("他来了。", "وصل اليوم؟", "वह आया।", "🙂 Fine!", '"Stop. Go," he said.', "(See a. b.)", "`a. B`", "**Bold.**"),
    *("x" * 60, "[A link. Here](http://a.b)", "*", "[^1]: Note.", "[a]: http://b.c", "<div>", "<b>Tag</b>", "{", "["),
    *(" ", " ", " ", "\n", "\n", "\n\n", "\r\n", "\n- ", "\n1. ", "\n2. ", "\n   - ", "\n# ", "\n> ", "\n    ", ":"),
    *("\n```\n", "\n~~~\n", "\n| a | b |\n|---|---|\n", "\n--|--\n", "| c | d |", "---", "\n===\n", "\n1968. ", "\t"),
    *("$$", "\n$$\n", "\n\\[\n", "\\]", "---\ntitle: A\n", "key: b", " (Lee, 2020)", " ([x](http://a.b))", "(", "</b>"),
]
malformed_drafts = st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join)
deterministic = settings(derandomize=True, deadline=None, max_examples=400)


def split_texts(draft):
    return [segment.text for segment in split_segments(draft)]


def remove_segments(draft, *removed):
    segments = split_segments(draft)
    return apply_edits(
        draft, segments, {segment.span: "" for segment in segments if any(word in segment.text for word in removed)}
    )


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Smith met J. K. Rowling in the U.S. in 1990.", "It cost $3.50, e.g. Tuesday.", "No full stop"],
        ['He said "Stop. Go home."', "Then he left (c. 5 p.m. Monday).", "Call `a.B(). C` now."],
        ["Under para. 7 the fee is 90 euros.", "It is due now."],
        ["Er kam am 3. Mai, z. B. mit Dr. Weber.", "Sie ging."],
        ["Он родился в 1799 г. в Москве.", "А. С. Пушкин был поэтом."],
        ["Viven en EE. UU. desde 1990.", "Es verdad."],
        ["یہ کتاب ہے۔", "وہ قلم ہے۔"],
        ["Սա գիրք է։", "Դա գրիչ է։"],
        ["وصل اليوم.", "هل رأيته؟", "نعم."],
        ["वह आया।", "वह गया।"],
        ["It is so. [1-3]", "It is far. 【4:0†source】", "It is old.【2】", "Last."],
        ["It is 2 * 3.", "That makes six."],
        ["It is 2,565 m.", "Around it lies 3 km. of road."],
        ["Nice 👩‍👩‍👧.", "Next one.[1]", "It uses the sol.[^a]", "It is so. [2]", "Last."],
        ["**Stop. Read this.**", "See [the U.K. rules. Part 2](http://a.b/c).", "**Done.**", "Use snake_case.", "Go."],
        ["A line that an editor wrapped at some column, as it happens a lot in\nMarkdown files.", "Next."],
    ],
)
def test_text_is_split_at_sentence_boundaries(sentences):
    assert split_texts(" ".join(sentences)) == sentences


@pytest.mark.parametrize(
    ("draft", "expected"),
    [
        ("他来了。她说：“好。”你呢？", ["他来了。", "她说：“好。”", "你呢？"]),
        ("\ufeff## Napoleon won Waterloo\r\n\r\nTrue.", ["Napoleon won Waterloo", "True."]),
        ("a | b\n--|--\nc | d\n| ✓ | e |", ["a | b", "c | d", "| ✓ | e |"]),
        ("Hi.\n\n    Dr. No is 7.", ["Hi.", "Dr. No is 7."]),
        ("Title\n~~~~\nAll this. And that.", ["Title", "~~~~\nAll this. And that."]),
        ("**Sources**\n[1] Leave policy\n[2] Pay policy", ["**Sources**", "[1] Leave policy", "[2] Pay policy"]),
        ("> - One. Two\n>   goes on.\n> - Three", ["One.", "Two\n>   goes on.", "Three"]),
        ("1968. Apollo 8 flew.\n1969. Apollo 11 landed.", ["1968. Apollo 8 flew.", "1969. Apollo 11 landed."]),
        ('```json\n{"a": [1, "b. C"], "d": null, "e": {"f": true}}\n```', ["1", '"b. C"', "true"]),
        ("Answer:\n\n42.", ["Answer:", "42."]),
        ("1968. ```\n      fly()\n      ```", ["```\n      fly()\n      ```"]),
        ("One.\n\n___\n\n* * *\n\nTwo.", ["One.", "Two."]),
        ("| a | b |\n|-|-|\n| ✅ | ❌ |", ["| a | b |", "| ✅ | ❌ |"]),
        ('{"allergens": [], "more": {}}', ["[]", "{}"]),
        ("[1] is a citation.", ["[1] is a citation."]),
    ],
)
def test_draft_is_split_into_segments(draft, expected):
    assert split_texts(draft) == expected


def test_segment_has_label_list_start_and_name_flag():
    segments = split_segments("# Peru\n\n- Lima\n- Cusco: old. Very.\n  - Deep\n\n| a |\n|-|\n| b |")
    assert [(segment.label, segment.list_start, segment.is_name_only) for segment in segments[1:]] == [
        ("Peru", 8, True),
        ("Peru", 8, False),
        ("Peru", None, False),
        ("Peru", None, False),
        ("Peru", None, False),
        ("| a |", 45, False),
    ]
    assert [segment.label for segment in split_segments('{"a": [1, {"b": 2}], "c": 3}')] == ["a.0", "a.1.b", "c"]


@deterministic
@given(malformed_drafts)
def test_every_word_is_in_exactly_one_segment(draft):
    remainder, offset = "", 0
    for segment in split_segments(draft):
        assert draft[slice(*segment.span)] == segment.text == segment.text.strip() and segment.span[0] >= offset
        remainder, offset = remainder + draft[offset : segment.span[0]], segment.span[1]
    assert not re.search(r"[^\W_]", re.sub(r"\d+[.)]", "", remainder + draft[offset:]))


def test_text_beyond_max_nesting_is_in_a_segment():
    assert "Deep" in split_texts(">" * 500 + " Deep")[0]


@deterministic
@given(malformed_drafts, st.integers(1, 40))
@example("It was cheap,\n#1 in sales.", 15)
@example(json.dumps({"a": "One fact here. " * 9}, indent=0), 8)
@example("| " + "One fact here. " * 9 + "| b |\n|-|-|\n| c | d |", 8)
@example("One fact here. " * 3 + "| b\n" + "-" * 80 + "|-\nc | d", 8)
@example("One fact here.\n" + "=" * 80 + "\n\n```\ncode\n```\nMore.", 8)
def test_segments_are_independent_of_chunk_size(draft, size):
    segmenter = Segmenter()
    streamed = [
        segment for start in range(0, len(draft), size) for segment in segmenter.feed(draft[start : start + size])
    ]
    assert streamed + segmenter.feed("", last=True) == Segmenter().feed(draft, last=True)


@pytest.mark.parametrize("first", ["The first is done.", "It is **done** [1].", "Call `do_it(*all)` first."])
def test_sentence_is_emitted_before_its_paragraph_ends(first):
    assert [segment.text for segment in Segmenter().feed(f"{first} " + "And so on, " * 6)] == [first]


def test_trailing_citation_is_included_for_any_sentence_length():
    for length in range(50, 70):
        first = f"It is {'o' * length}"[:length] + ". [Smith 2020]"
        assert split_texts(f"{first} And so on, and so forth.")[0] == first


def test_long_stream_is_not_parsed_again_for_each_token(monkeypatch):
    monkeypatch.setattr("langchain_cove.document.segments.parse_blocks", parse := Mock(wraps=parse_blocks))
    segmenter = Segmenter()
    for token in ["word "] * 2000:
        segmenter.feed(token)
    assert 0 < parse.call_count < 250


def build_block_strategy(depth):
    """Return a strategy for well-formed Markdown as lists of lines. Each W is a placeholder for a unique word."""
    leaves = st.sampled_from(
        [["W."], ["W. W! **W.**"], ["W", "W"], ["# W"], ["## W"], ["```", "W", "```"], ["---"], ["<p>W</p>"]]
    ) | st.sampled_from([["| W | b |", "|-|-|", "| W | c |", "| W | d |"], ["W | b", "--|--", "W | c"]])
    if not depth:
        return leaves

    def format_list(items, is_numbered):
        markers = [f"{number}. " if is_numbered else "- " for number in range(1, len(items) + 1)]
        return [
            line
            for marker, item in zip(markers, items, strict=True)
            for line in [f"{marker}W. W.", *(" " * len(marker) + line for block in item for line in ["", *block])]
        ]

    lists = st.builds(
        format_list,
        st.lists(st.lists(build_block_strategy(depth - 1), max_size=2), min_size=1, max_size=3),
        st.booleans(),
    )
    return leaves | lists | build_block_strategy(depth - 1).map(lambda lines: [f"> {line}" for line in lines])


def get_word_contexts(draft):
    """Map each word to its enclosing blocks and headings, using a parser independent of `parse_blocks`."""
    contexts, ancestors, headings = {}, [], []
    for token in MarkdownIt().enable("table").parse(draft):
        words = re.findall(r"Word\d+", token.content)
        if token.nesting > 0:
            ancestors.append((token.type, []))
        elif token.nesting < 0:
            ancestors.pop()
        for _, contained_words in ancestors:
            contained_words += words
        if token.type == "heading_open" and not token.level:
            headings = [*(heading for heading in headings if heading[0] < token.tag), (token.tag, [])]
        for _, contained_words in headings:
            contained_words += words
        contexts |= {word: ([*ancestors], [*headings]) for word in words}
    return contexts


@deterministic
@given(
    st.lists(build_block_strategy(2), min_size=1, max_size=5),
    st.randoms(use_true_random=True),
    st.sampled_from(["\n", "\r\n"]),
)
def test_removal_preserves_the_remaining_block_tree(parts, random, newline):
    numbers = iter(range(10_000))
    draft = re.sub("W", lambda _: f"Word{next(numbers)}", (newline * 2).join(map(newline.join, parts)))
    segments = split_segments(draft)
    removed = [segment for segment in segments if random.random() < 0.45]
    before, after = (
        get_word_contexts(draft),
        get_word_contexts(apply_edits(draft, segments, {segment.span: "" for segment in removed})),
    )
    heading_words = {
        word for word, (ancestors, _) in before.items() if {"heading_open", "thead_open"} & dict(ancestors).keys()
    }
    removed_words = {word for segment in removed for word in re.findall(r"Word\d+", segment.text)}
    assert before.keys() - removed_words - heading_words <= after.keys() <= before.keys() - removed_words
    for word, (ancestors, headings) in after.items():
        expected = [
            [(kind, [other for other in words if other in after]) for kind, words in part] for part in before[word]
        ]
        assert ancestors == expected[0]
        assert headings == expected[1][len(expected[1]) - len(headings) :]


@pytest.mark.parametrize(
    ("draft", "answer"),
    [
        ("One. X. Two.\n\nX.\n\nThree. X.\n", "One. Two.\n\nThree.\n"),
        ("1. X\n2. a\n3. X\n4. b\n\nEnd.", "1. a\n2. b\n\nEnd."),
        ("3. X\n4. a\n5. b", "4. a\n5. b"),
        ("1968. X flew.\n1969. Apollo 11 landed.\n1970. Then.", "1969. Apollo 11 landed.\n1970. Then."),
        ("- a\n- X\n  - child\n- b", "- a\n- …\n  - child\n- b"),
        ("- a\n  - X\n- X\n  - X2", "- a"),
        ("## A\n\nOne.\n\n## X\n\nTwo.", "## A\n\nOne.\n\n## …\n\nTwo."),
        ("# X\n\nOne.", "One."),
        ("## A\n\nOne.\n\n## B\n\nX.\n\n## C\n\nTwo.", "## A\n\nOne.\n\n## C\n\nTwo."),
        ("- a\n\nX:\n\n- b", "- a\n\n…\n\n- b"),
        ("a | b\n--|--\nX | d\ne | f", "a | b\n--|--\ne | f"),
        ("Hi.\n\n| a |\n|-|\n| X |\n\nBye.", "Hi.\n\nBye."),
        ("| X | b |\n|-|-|\n| c | d |", "| … | … |\n|-|-|\n| c | d |"),
        ("X it is! # of cases is 5.", "\\# of cases is 5."),
        ("France\nX\nSpain", "France\nSpain"),
        ("One. X.\nTwo.", "One.\nTwo."),
        ("One.\nX. Two.", "One.\nTwo."),
        ("- X.\n\n  Two.", "- Two."),
        ("X.\n\n    code", "    code"),
        ("- a\n\n```sh\nX\n```\n\n- b", "- a\n\n```\n```\n\n- b"),
        ("- `X` is\n  so\n  - child", "- …\n  - child"),
        ("-     X\n      X\n  - child", "-     …\n  - child"),
        ("-     `X`\n  - child", "-     …\n  - child"),
        ('{"a": "X", "b": ["X1", "c", "X2", "X3"], "d": ["X"]}', '{"b": ["c"]}'),
    ],
)
def test_removing_segments_produces_expected_text(draft, answer):
    assert remove_segments(draft, "X") == answer


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
)


@deterministic
@given(json_values, st.randoms(use_true_random=True), st.sampled_from([None, 2]))
def test_json_stays_valid_after_any_removal(value, random, indent):
    draft = json.dumps({"top": value}, indent=indent)
    segments = split_segments(draft)
    kept = [segment for segment in segments if random.random() < 0.5]
    answer = apply_edits(draft, segments, {segment.span: "" for segment in segments if segment not in kept})
    assert json.loads(answer).keys() <= {"top"} and (not kept or "top" in json.loads(answer))
    assert [text for text in split_texts(answer) if kept or text != "{}"] == [segment.text for segment in kept]


@pytest.mark.parametrize(
    ("draft", "reply", "text"),
    [
        ("- It is 5.", "- It is\n6.", "It is 6."),
        ("It is 5.", "```\nIt is 6.", None),
        ("[Milan](/city/42) is in [Italy](/it).", "[Rome](/city/42) is in [Italy](/it).", "Rome is in [Italy](/it)."),
        ("a | b\n-|-\nc | d", "| c | e |", "c | e"),
        ("| a | b |\n|-|-|\n| c | d |", "c is e", None),
        ("```sh\nls -x\n```", "ls -l", "```sh\nls -l\n```"),
        ("```sh\nls -x\n```", "```sh\nls -l", None),
        ('{"a": "b"}', 'say "c"', '"say \\"c\\""'),
        ('{"a": 1}', "2.5", "2.5"),
        ('{"a": "b"}', "null", ""),
        ('{"a": 1}', "two", None),
    ],
)
def test_replacement_is_formatted_for_its_segment_kind(draft, reply, text):
    assert fit_replacement(reply, split_segments(draft)[-1]) == text


@pytest.mark.parametrize(
    ("draft", "answer"),
    [
        ("1) **a**\r\n2) **b**\r\n\r\nEnd.", "1) **a**\r\n2) **b**\r\n3) **c**\r\n\r\nEnd."),
        ("* a\n\n* b\n  - deep", "* a\n\n* b\n  - deep\n\n* c"),
        ("| # | h |\n|-|-|\n| 1 | a |", "| # | h |\n|-|-|\n| 1 | a |\n| — | c |"),
    ],
)
def test_appended_entry_matches_list_formatting(draft, answer):
    template = next(segment for segment in split_segments(draft) if segment.list_start is not None)
    assert (
        apply_edits_and_extend(draft, split_segments(draft), {}, template.list_start, [format_entry("c", template)])
        == answer
    )


@pytest.mark.parametrize(
    ("item", "is_name_only"),
    [
        ("**pine nuts**", True),
        ("St. Kitts and Nevis", True),
        ("C++", True),
        ("Spain - hot", False),
        ("Spain 90m", False),
        ("Spain is huge", False),
    ],
)
def test_is_name_only_is_true_only_for_names(item, is_name_only):
    assert split_segments(f"- {item}")[0].is_name_only == is_name_only
