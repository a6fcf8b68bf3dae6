from langchain_cove.report.examples import build_excerpt


def test_short_text_is_whole_with_overlapping_spans_merged():
    assert build_excerpt("abcdef", [(2, 4), (1, 3), (1, 3)], 10) == [("a", False), ("bcd", True), ("ef", False)]


def test_long_text_keeps_a_late_highlight_and_marks_each_gap():
    excerpt = build_excerpt(f"{'a' * 1000}KEY{'b' * 1000}", [(1000, 1003)], 20)
    assert "".join(f"[{text}]" if is_highlighted else text for text, is_highlighted in excerpt) == "…aaaaa[KEY]bbbbb…"
