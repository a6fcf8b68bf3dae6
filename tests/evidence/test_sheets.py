import pytest

from langchain_cove import InputError
from langchain_cove.evidence.loaders.sheets import find_header_by_shape


def number_lines(text):
    return list(enumerate(text.splitlines(keepends=True), 1))


@pytest.mark.parametrize(
    "text",
    ["q,a\nHours,9\nShip,yes\nPay,cash,card,cheque,wire\n", 'q,a\nHours,9\nPay,"cash\nor card, and the head ends\n'],
    ids=["stray commas", "open quote"],
)
def test_header_is_detected_despite_one_malformed_row(text):
    header, separator = find_header_by_shape(number_lines(text))
    assert (header.cells, separator) == (["q", "a"], ",")


def test_blank_file_raises_input_error():
    with pytest.raises(InputError, match="the file is empty"):
        find_header_by_shape(number_lines("\n\n"))
