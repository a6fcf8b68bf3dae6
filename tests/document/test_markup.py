import random
import re

import pytest

from langchain_cove import Source
from langchain_cove.document.edits import apply_edits, fit_replacement
from langchain_cove.document.release import find_last_break
from langchain_cove.document.segments import Segmenter, split_segments
from langchain_cove.evidence.citations import ReferenceList

CITATIONS = [
    " ([x](https://a.org/#))",
    "([x](https://a.org/#))",
    " ([a.org](https://a.org/Wiki_(#)?utm_source=" + "long" * 60 + "), [b.org](https://b.org))",
    " [Source](https://a.org/#)",
    " [#](https://a.org)",
    "[[#]](https://a.org)",
    " (Lee, 202#)",
    " (Lee et al., 202#, p. 4; Kim & Park, n.d.)",
    " (Lee, 202#).",
    " (Lee, 202#) (Kim, 2019)",
    " (Source: policy#.pdf)",
    " [ID:#]",
    "[ID:#][ID:9]",
    " [doc#], [doc9]",
    " [Source: The employee handbook, page #]",
    " [#] (Lee, 2020)",
    "<sup>#</sup>",
    " <https://a.org/#>",
]


def edit_draft(draft, replacements=None):
    """Apply `replacements`, keyed by a substring of a segment, and remove the other segments that contain X."""
    segments, edits = split_segments(draft), {}
    for segment in segments:
        if reply := next((new for old, new in (replacements or {}).items() if old in segment.text), None):
            edits[segment.span] = fit_replacement(reply, segment) or ""
        elif "X" in segment.text:
            edits[segment.span] = ""
    return apply_edits(draft, segments, edits)


def stream_segments(draft, size):
    segmenter = Segmenter()
    chunks = [draft[start : start + size] for start in range(0, len(draft), size)]
    return [segment for chunk in chunks for segment in segmenter.feed(chunk)] + segmenter.feed("", last=True)


@pytest.mark.parametrize("citation", CITATIONS)
def test_citation_after_period_stays_with_its_sentence(citation):
    for length in range(0, 70, 3):
        texts = [f"The fee is l{'o' * length}w.", "It has X in it.", "**Done.**", "Refunds take a week."]
        sentences = [text + citation.replace("#", str(index)) for index, text in enumerate(texts)]
        draft = " ".join(sentences)
        assert [segment.text for segment in split_segments(draft)] == sentences
    assert stream_segments(draft, 5) == split_segments(draft)
    assert edit_draft(draft) == " ".join([sentences[0], *sentences[2:]])


@pytest.mark.parametrize(
    "sentences",
    [
        ["It is far.", "[Paris](https://a.org) is big."],
        ["It is far. [1]", "[Acme](https://a.org) CEO Lee said so."],
        ["Save it.", "(Optional) Restart it."],
        ["(1) Save it.", "(2) Restart it."],
        ["It is far.", "(It took 20 days.)"],
        ["Lee et al. (2020) found it.", "We agree."],
        ["Acme Inc. (NYSE: A), a firm, grew.", "We agree."],
        ["It is far. (Wikipedia)"],
        ["<b>It is far. (Lee, 2020)</b>", "**It is old. [ID:1]**", "We agree."],
        ["So $$a = 1. B = 2$$ holds.", "We agree."],
        ["Joe's is $$.", "Ann's is $$."],
    ],
)
def test_bracketed_text_that_is_not_a_citation_starts_or_continues_a_sentence(sentences):
    assert [segment.text for segment in split_segments(" ".join(sentences))] == sentences


def test_citation_stays_with_its_sentence_in_unspaced_script():
    sentences = ["他来了。（李，2020）", "她走了。[ID:2]", "【注意】不可退款。"]
    assert [segment.text for segment in split_segments("".join(sentences))] == sentences


@pytest.mark.parametrize(
    "draft",
    [
        'See [it][a]@.\n\n[a]: https://a.org/b.\n[b]: <c> "A long title of a page that goes on. It has two sentences."',
        'See it@.\n\n[a]: https://a.org\n  "Title"',
        "So@:\n$$\nE = mc^2. \\\\\n- x\n\n= Y\n$$\nDone@.",
        "So@:\n\n$$E = mc^2$$\n\nDone@.",
        "So@:\n\n\\[\nE = mc^2\n\\]\n\n\\[ a. B \\]",
        "So: $$\nE = mc^2\n$$ holds@.\n\nDone@.",
        "- So@:\n  $$\n  E = mc^2\n  $$\n- Done@.",
        "---\ntitle: Fees. All\ntags:\n  - a\n\ndate: 2020\n---\nDone@.",
        "---\r\ntitle: Fees\r\n---\r\n\r\nDone@.",
        "---\nNot front matter@.\n\nDone@.",
    ],
)
def test_markers_are_added_only_to_prose(draft):
    expected, draft = draft.replace("@", " [1]"), draft.replace("@", "")
    segments, references, sources = split_segments(draft), ReferenceList([]), [Source(text="A", source="a.md")]
    edits = {segment.span: references.add_markers(segment.text, segment, sources) for segment in segments}
    assert apply_edits(draft, segments, edits) == expected


@pytest.mark.parametrize(
    ("draft", "expected"),
    [
        ("<b>X is so. It stays.</b> End.", "<b>It stays.</b> End."),
        ("<b>It stays. X is so.</b> End.", "<b>It stays.</b> End."),
        ("Start. <b>X is so. X too.</b> End.", "Start. End."),
        ("<b>X is so.\n\nIt stays.</b>", "…<b>\n\nIt stays.</b>"),
        ("<details>\n<summary>X</summary>\n\nIt stays.\n\n</details>", "<details>\n\nIt stays.\n\n</details>"),
        ("Start.\n\n<details>\n<summary>X</summary>\n\nX.\n\n</details>\n\nEnd.", "Start.\n\nEnd."),
        ("<answer>\n\nX.\n\n</answer>\n\nEnd.", "End."),
        ("Use `<b>` for X text. Close it with `</b>`.", "Close it with `</b>`."),
        ("X has a List<String>. End.</b>", "End.</b>"),
        ("Start.\n$$\nX = 1\n\ny = 2\n$$\nEnd.", "Start.\n\nEnd."),
        ("So $$X = 1.\nY = 2$$ holds. End.", "End."),
        ("---\ntitle: X\ndate: 2020\n---\n\nEnd.", "End."),
        ("One.[^a]\n\n[^a]: X is so. It stays.", "One.[^a]\n\n[^a]: It stays."),
        ("One.[^a]\n\n[^a]: X is so.", "One.[^a]\n\n[^a]: …"),
        ("X.[^a] Two.[^b]\n\n[^a]: First. More.\n\n    Indented.\n\n[^b]: Second.", "Two.[^b]\n\n[^b]: Second."),
        ("X.[^a] Two.[^a]\n\n[^a]: First.", "Two.[^a]\n\n[^a]: First."),
    ],
)
def test_removal_leaves_paired_markup_balanced(draft, expected):
    assert edit_draft(draft) == expected


@pytest.mark.parametrize(
    ("draft", "reply", "expected"),
    [
        ("<b>Old one. Two.</b>", "New one.", "<b>New one. Two.</b>"),
        ("<b>One is. Old two.</b>", "New <i>two</i>.", "<b>One is. New <i>two</i>.</b>"),
        ("It is <b>Old. Two.</b>", "It is <b>new.", "It is <b>new. Two.</b>"),
        ("Old one. Two.", "<b>New one.", "Two."),
        ("Old is $$a$$ here. Two.", "New is $$a here.", "Two."),
        ("One.[^a]\n\n[^a]: Old note.", "New note.", "One.[^a]\n\n[^a]: New note."),
        ("$$\nOld\n$$", "a = 1", "$$\na = 1\n$$"),
        ("> \\[\n> Old\n> \\]", "\\[ a = 1 \\]", "> \\[\n> a = 1\n> \\]"),
        ("$$\nOld\n$$\n\nEnd.", "a $$ b", "End."),
        ("---\ntitle: Old\n---\nEnd.", "title: New\ntags:\n  - a", "---\ntitle: New\ntags:\n  - a\n---\nEnd."),
        ("---\ntitle: Old\n---\nEnd.", "It is new.", "End."),
    ],
)
def test_replacement_leaves_paired_markup_balanced(draft, reply, expected):
    assert edit_draft(draft, {"Old": reply}) == expected


def test_stream_is_not_released_inside_an_element():
    segments = split_segments("One is. <b>Two is. Three is.</b> Four is. <i>Five is. Six is.")
    assert [find_last_break(segments, 0, stop, may_grow=False) for stop in range(6)] == [0, 1, 1, 3, 4, 4]


def build_paragraph(generator, depth=2):
    parts = []
    for _ in range(generator.randint(1, 3)):
        tag = generator.choice(["b", "i", "span"])
        sentence = "W is here." + generator.choice(["", "", "[^n]", *CITATIONS[5:9]])
        is_nested = depth and generator.random() < 0.4
        parts.append(f"<{tag}>{build_paragraph(generator, depth - 1)}</{tag}>" if is_nested else sentence)
    return " ".join(parts).replace("#", "1")


def build_blocks(generator, depth=2):
    builders = [
        lambda: build_paragraph(generator),
        lambda: f"- {build_paragraph(generator)}\n- W too.",
        lambda: "$$\nW = 1\n\n+ 2\n$$",
        lambda: f"<details>\n<summary>W</summary>\n\n{build_blocks(generator, depth - 1)}\n\n</details>",
        lambda: f"<div>\n\n{build_blocks(generator, depth - 1)}\n\n</div>",
    ]
    return "\n\n".join(generator.choice(builders[: 5 if depth else 3])() for _ in range(generator.randint(1, 3)))


@pytest.mark.parametrize("seed", range(150))
def test_random_edits_keep_markup_nested_and_unedited_words(seed):
    generator, numbers = random.Random(seed), iter(range(10_000))
    body = re.sub("W", lambda _: f"Word{next(numbers)}", build_blocks(generator))
    draft = body + "\n\n[^n]: Note one. Note two."
    segments = split_segments(draft)
    assert stream_segments(draft, generator.randint(1, 30)) == segments
    edited = [segment for segment in segments if generator.random() < 0.5]
    edits = {
        segment.span: fit_replacement(generator.choice(["New is here.", "<b>New."]), segment) or ""
        for segment in edited
    }
    edits |= {segment.span: "" for segment in edited if generator.random() < 0.6}
    answer, stack = apply_edits(draft, segments, edits), []
    for is_closing, name in re.findall(r"<(/?)(\w+)>", re.sub(r"(?s)\$\$.*?\$\$", "", answer)):
        if is_closing:
            assert stack.pop() == name
        else:
            stack.append(name)
    assert not stack and answer.count("$$") % 2 == 0
    assert not re.search(r"\[\^n\](?!:)", answer) or "\n[^n]: " in answer
    kept_text = " ".join(segment.text for segment in segments if segment not in edited)
    assert re.findall(r"Word\d+", answer) == re.findall(r"Word\d+", kept_text)
