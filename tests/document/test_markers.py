import pytest

from langchain_cove.document.markers import find_markers, parse_marker_numbers, strip_markers


@pytest.mark.parametrize(
    ("text", "plain", "numbers"),
    [
        ("It opened in 1932 [1].", "It opened in 1932.", {1}),
        ("It opened in 1932[1][4].", "It opened in 1932.", {1, 4}),
        ("Take 5 mg[2, 3] of it.[120]", "Take 5 mg of it.", {2, 3, 120}),
        ("It is in Paris[1-3, 7].", "It is in Paris.", {1, 2, 3, 7}),
        ("It is the city's[3–1].", "It is the city's.", {1, 2, 3}),
        ("According to [2]: yes.", "According to: yes.", {2}),
        ("Call `open`[2] first.", "Call `open` first.", {2}),
        ("首都是巴黎【1、2】。", "首都是巴黎。", {1, 2}),
        ("It is Paris.[^1][^my-note]", "It is Paris.", {1}),
        ("It is Paris【4:0†atlas.pdf】.", "It is Paris.", set()),
    ],
)
def test_markers_are_stripped_and_their_numbers_parsed(text, plain, numbers):
    assert strip_markers(text) == plain
    assert {number for marker in find_markers(text) for number in parse_marker_numbers(marker)} == numbers


@pytest.mark.parametrize(
    "text",
    [
        "Use `items[1]` or ``x = [2]``.",
        "```python\nfirst = items[1]\n```",
        "Swap a[1] and xs[0][2].",
        "See [1](https://example.org).",
        "It lies in [100, 200], as of [2024].",
        "【注意】不可退款。",
    ],
)
def test_code_links_and_other_brackets_are_not_markers(text):
    assert (find_markers(text), strip_markers(text)) == ([], text)
