"""Tokenizes a reply into symbols: item labels, item texts, and the separators between them."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from langchain_cove.ranking.parsing.matching import ItemMatcher, Positions

TEXT = "T"  # an item's text
LABEL = "L"  # [2], Passage 2 or {"id": 2}
NUMBER = "N"  # a bare 2, if the prompt had labels
UNKNOWN = "X"  # a list entry that matches no item
MARKER = "M"  # the bullet or number that starts a list entry
ARROW, COMMA, COLON, NEWLINE, WORD = ">", ",", ":", "\n", "w"

_SYMBOL = re.compile(
    r"""(?P<newline>\n)
    | (?P<marker>(?:\#?\d{1,4}[.)]|[-*•+])[*]*(?=[ \t]+\S)|\d{1,4}[.)](?=\[))
    | [\[【]\ ?(?P<bracketed>\d{1,9})\ ?[\]】]
    | \[(?P<unclosed>\d{1,9})\Z
    | (?:passage|document|doc|item|label|id)\ ?[\#:]?\ ?\[?(?P<named>\d{1,9})\b\]?
    | \{[^{}]{0,500}?"(?:id|label|index)"\ ?:\ ?"?\[?(?P<keyed>\d{1,9})[^{}]{0,2000}\}
    | (?P<quoted>(?<!\\)"(?:[^"\\\n]|\\.){0,4000}")
    | (?P<unended>(?:(?<=,)|(?<=,\ ))"[^"\n]{0,4000}\Z)
    | (?P<quantity>\(\ ?\d+\ ?\)|\d+(?:\.\d+|%)|-\d+)
    | (?P<number>\d{1,9}(?!\w))
    | (?P<arrow>[-=]?>|[→≻＞»=]|(?:then|followed\ by)\b)
    | (?P<comma>[,;，、،]|and\b)
    | (?P<colon>[:：])
    | (?P<word>\w+|[<≺])
    | \S""",
    re.IGNORECASE | re.VERBOSE,
)
_SEPARATOR_KINDS = {"newline": NEWLINE, "marker": MARKER, "arrow": ARROW, "comma": COMMA, "colon": COLON}
_LABEL_KINDS = dict.fromkeys(["bracketed", "unclosed", "named", "keyed"], LABEL)
_KINDS = _SEPARATOR_KINDS | _LABEL_KINDS | {"number": NUMBER, "quantity": WORD, "word": WORD, "unended": UNKNOWN}
_SYMBOL_START = re.compile(r"\S|\n")
_NON_LABEL_TEXT = re.compile(r"[^\[\]>, \d]|\d{10}")
_QUOTED_ANSWER = re.compile(r"M?(?:T|L.*|[LNT](?:>.)*)", re.DOTALL)


class Symbol(NamedTuple):
    """A token of a reply, with its character span and the positions of the items that it refers to."""

    kind: str
    start: int
    end: int
    positions: Positions = ()


def encode_kinds(symbols: Sequence[Symbol]) -> str:
    """Encode each symbol as one character, so that regular expressions can match reply formats."""
    return "".join(symbol.kind for symbol in symbols)


class Scanner:
    """Tokenizes replies about `items`. An item's text is one symbol, so no part of it is read as a label."""

    def __init__(self, items: Sequence[str], labelled: bool) -> None:
        self.matcher, self.labelled = ItemMatcher(items), labelled

    def scan_reply(self, reply: str) -> list[Symbol]:
        symbols: list[Symbol] = []
        offset = 0
        while match := _SYMBOL_START.search(reply, offset):
            offset, new_symbols = self._scan_symbol(reply, match.start(), symbols[-1].kind if symbols else NEWLINE)
            symbols += new_symbols
        return symbols

    def _scan_symbol(self, reply: str, start: int, previous: str) -> tuple[int, list[Symbol]]:
        """Return the end offset and the symbols at `start`, which follow a symbol of the kind `previous`."""
        match = _SYMBOL.match(reply, start)
        assert match is not None
        group, end = match.lastgroup or "", match.end()
        if group == "marker" and previous not in (NEWLINE, MARKER) and not reply[end : end + 2].strip().startswith("["):
            # A list marker inside a line is really a number followed by punctuation, or a dash.
            digits = re.match(r"\d+", match[0])
            group, end = ("number", start + digits.end()) if digits else ("", start + 1)
        content = _decode_string(match[0]) if group == "quoted" else ""
        if group == "quoted" and self._is_text(content, previous) and (positions := self.matcher.find_exact(content)):
            return end, [Symbol(TEXT, start, end, positions)]
        if text_match := self.matcher.match_longest(reply, start):
            text_end, positions = text_match
            if (text_end >= end or group == "unended") and self._is_text(reply[start:text_end], previous):
                return text_end, [Symbol(TEXT if positions else UNKNOWN, start, text_end, positions)]
        if group == "quoted":
            return end, [symbol._replace(start=start, end=end) for symbol in self._scan_quoted_string(content)]

        kind = UNKNOWN if group == "number" and not self.labelled else _KINDS.get(group)
        if kind not in (LABEL, NUMBER):
            return end, [Symbol(kind, start, end)] if kind else []
        label, size = int(match[group] or reply[start:end]), len(self.matcher.items)
        may_be_truncated = group == "unclosed" and 10 * label <= size  # "[1" may be a prefix of "[12]"
        return end, [Symbol(kind, start, end, (label - 1,) if 1 <= label <= size and not may_be_truncated else ())]

    def _scan_quoted_string(self, content: str) -> list[Symbol]:
        """Scan a string's `content` as one item or a whole ranking. Any other content is an `UNKNOWN` symbol."""
        symbols = self.scan_reply(content)
        if _QUOTED_ANSWER.fullmatch(encode_kinds(symbols)):
            return symbols
        positions = self.matcher.find_fuzzy(content)
        return [Symbol(TEXT if positions else UNKNOWN, 0, len(content), positions)]

    def _is_text(self, text: str, previous: str) -> bool:
        """Return whether to read `text` as an item's text. Labels take priority if it is ambiguous, as `2` can be."""
        if not self.labelled or _NON_LABEL_TEXT.search(text) or (previous == LABEL and text.isdecimal()):
            return True
        labels = [int(digits) for digits in re.findall(r"\d+", text)]
        size = len(self.matcher.items)
        return not (0 < len(labels) <= size and all(1 <= label <= size for label in labels))


def _decode_string(quoted: str) -> str:
    try:
        return str(json.loads(quoted, strict=False))
    except ValueError:
        return quoted[1:-1]
