import pytest

from langchain_cove import Source
from langchain_cove.document.segments import split_segments
from langchain_cove.evidence.citations import ReferenceList, get_cited_numbers


def add_markers(references, text, *sources):
    return references.add_markers(text, split_segments(text)[0], sources)


@pytest.mark.parametrize(
    ("source", "number", "expected"),
    [("Rate it.", 1, {1, 2, 3}), ("Rate it [1-3].", 1, None), ("[2] Rate it.", 1, None), ("Rate it.", None, None)],
)
def test_markers_index_context_unless_a_source_has_its_own_numbering(source, number, expected):
    text = "Rate it [1-3]."
    assert get_cited_numbers(text, text, [Source(text=source, source="a", number=number)]) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Use `xs[3]`.", "Use `xs[3]` [1]."), ("Yes [1-2].", "Yes [1-2]."), ("是【2】。", "是【2】。")],
)
def test_marker_is_added_only_to_text_without_markers(text, expected):
    assert add_markers(ReferenceList([]), text, Source(text="A", source="a.md")) == expected


def test_references_are_grouped_by_file_but_not_by_tool_name():
    pages = [Source(text=f"Page {page}", source=f"a.pdf#page={page}", quotes=[str(page)], number=1) for page in (1, 2)]
    results = [Source(text=text, source=name) for name in ("b.md", "search") for text in "AB"]
    references = ReferenceList(pages)
    assert add_markers(references, "Yes.", *pages, *results) == "Yes [1][2][3][4]."
    assert [(source.source, source.text, source.quotes) for source in references.get_sources()] == [
        ("a.pdf", "Page 1\nPage 2", ["1", "2"]),
        ("b.md", "A\nB", []),
        ("search", "A", []),
        ("search", "B", []),
    ]
