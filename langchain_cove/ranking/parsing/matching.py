"""Matches text in a reply against the item texts."""

import difflib
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from langchain_cove.language import SENTENCE_ENDS

_TOKEN = re.compile(r"(?:(?<![\w)])-)?\d+(?:\.\d+)?(?!\w)|\w+|\S")
_ONLY_PUNCTUATION = re.compile(r"[ -/:-@\[-`{-~]*")
_ENDINGS = frozenset(SENTENCE_ENDS)
_MIN_PREFIX_WORDS, _MIN_PREFIX_TOKENS = 4, 24
_MIN_SIMILARITY = 0.9
_MAX_FUZZY_CHARS = 300

Positions = tuple[int, ...]  # the matching items: several if their texts are equal, none if the match is ambiguous


class ItemMatcher:
    """Matches by tokens, so that whitespace and case are ignored, and `5` does not match `-5` or `5.5`."""

    def __init__(self, items: Sequence[str]) -> None:
        self.items = [" ".join(item.split()) for item in items]

    @cached_property
    def _tokens(self) -> list[list[str]]:
        return [_TOKEN.findall(item.casefold()) for item in self.items]

    @cached_property
    def _first_token_index(self) -> dict[str, list[int]]:
        index = defaultdict(list)
        for position, tokens in enumerate(self._tokens):
            # Skip an item that is only punctuation, because it would match separators such as ">" in the reply.
            if not _ONLY_PUNCTUATION.fullmatch(self.items[position]):
                index[tokens[0]].append(position)
        return index

    def find_exact(self, text: str) -> Positions:
        text = " ".join(text.split())
        return tuple(position for position, item in enumerate(self.items) if item == text)

    def find_by_prefix(self, text: str) -> Positions:
        """Find the unique item that starts with `text`, such as a passage's title. `text` needs at least two words."""
        words = _TOKEN.findall(text.casefold())
        result = tuple(position for position, tokens in enumerate(self._tokens) if tokens[: len(words)] == words)
        return result if len(result) == 1 and sum(map(str.isalpha, words)) > 1 else ()

    def find_fuzzy(self, text: str) -> Positions:
        """Find the item that is most similar to `text`. Both must contain the same numbers."""
        if len(text) > _MAX_FUZZY_CHARS:
            return ()
        close_matches = difflib.get_close_matches(text, self.items, 1, _MIN_SIMILARITY)
        has_same_numbers = close_matches and re.findall(r"\d+", close_matches[0]) == re.findall(r"\d+", text)
        return self.find_exact(close_matches[0]) if has_same_numbers else ()

    def match_longest(self, reply: str, start: int) -> tuple[int, Positions] | None:
        """Match the longest item, or item prefix, at `reply[start]`. Return its end offset and positions."""
        first_token = _TOKEN.match(reply, start)
        candidates = self._first_token_index.get(first_token[0].casefold(), []) if first_token else []
        result, word_count, end = None, 0, start
        for depth, token in enumerate(_TOKEN.finditer(reply, start)):
            word = token[0].casefold()
            candidates = [position for position in candidates if self._tokens[position][depth : depth + 1] == [word]]
            if not candidates or (result and word_count < _MIN_PREFIX_WORDS and "\n" in reply[end : token.start()]):
                break
            word_count, end = word_count + word.isalpha(), token.end()
            if complete := self._select_complete_items(depth + 1, candidates):
                result = end, complete
            elif word_count >= _MIN_PREFIX_WORDS or depth >= _MIN_PREFIX_TOKENS:
                result = end, tuple(candidates) if len({self.items[position] for position in candidates}) == 1 else ()
        return result and (result[0], self.find_exact(reply[start : result[0]]) or result[1])

    def _select_complete_items(self, length: int, positions: list[int]) -> Positions:
        """Select the items with `length` tokens or, if there are none, those followed only by a sentence terminator."""
        suffixes = {position: self._tokens[position][length : length + 2] for position in positions}
        exact = tuple(position for position, suffix in suffixes.items() if not suffix)
        return exact or tuple(position for position, suffix in suffixes.items() if "".join(suffix) in _ENDINGS)
