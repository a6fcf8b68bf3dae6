"""Removes the numbers or bullets from a pasted list, which would bias the model and repeat in the copied order."""

import re
from collections.abc import Sequence

# A digit directly after the period makes a decimal number, and one directly after a dash a negative number.
_LIST_MARKER = re.compile(r"(?:[(\[（]?(?P<number>\d{1,4})(?:[.．](?!\d)|[)\]）、])|[-*+–](?=\s)|[•◦▪・])\s*(?=\S)")
_MAX_FIRST_NUMBER = 99  # a larger number is content, such as a year


def strip_list_markers(lines: Sequence[str]) -> list[str]:
    """Return `lines` without markers if most have one and the numbers are a list's, unlike those of "3. Mai"."""
    markers = [match for line in lines if (match := _LIST_MARKER.match(line))]
    numbers = [int(marker["number"]) for marker in markers if marker["number"]]
    if 2 * len(markers) <= len(lines) or not _is_list_numbering(numbers):
        return list(lines)
    return [line[match.end() :] if (match := _LIST_MARKER.match(line)) else line for line in lines]


def _is_list_numbering(numbers: Sequence[int]) -> bool:
    """Return whether `numbers` are consecutive, or ascend from 1 with any ties and gaps, as in an edited ranking."""
    first = numbers[0] if numbers else 1
    is_consecutive = list(numbers) == list(range(first, first + len(numbers)))
    return (is_consecutive and first <= _MAX_FIRST_NUMBER) or (first == 1 and list(numbers) == sorted(numbers))
