"""The output parser for rankings. It never adds items that the reply did not rank."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress

from langchain_core.exceptions import OutputParserException
from langchain_core.output_parsers import BaseOutputParser

from langchain_cove.ranking.parsing.candidates import RankedSpan, find_candidates, resolve_positions
from langchain_cove.ranking.parsing.matching import Positions
from langchain_cove.ranking.parsing.scanner import Scanner
from langchain_cove.runtime.parsing import strip_reasoning

MAX_REPLY_CHARS = 50_000


class RankingOutputParser(BaseOutputParser[list[int]]):
    """Parses a reply such as `[2] > [3] > [1]` into 0-based indices into `items`, best first.

    It accepts labels or item texts: joined by arrows or commas, in JSON, or one per line. If a text and its label
    conflict, the text takes precedence. The result is partial if the reply ranks only some items.

    If there is prose around the answer, the span that ranks the most items is used. Invalid labels and invented items
    are ignored, and a repeated item counts at its first mention. A reply of over 50,000 characters, excluding its
    reasoning, is rejected.

    Attributes:
        items: The item texts, in prompt order.
        labelled: Whether the prompt labelled them `[1]`, `[2]` and so on. If False, a bare number is never a label.
    """

    items: Sequence[str]
    labelled: bool = True

    @property
    def _type(self) -> str:
        return "ranking"

    def get_format_instructions(self) -> str:
        return "Reply with only the items' labels, each once, best first, in the form [2] > [3] > [1]."

    def parse(self, text: str) -> list[int]:
        """Return the ranked positions. Raise `OutputParserException` if `text` ranks no item."""
        answer = self._strip_reasoning(text)
        if len(answer) > MAX_REPLY_CHARS:
            raise OutputParserException(f"the reply is longer than {MAX_REPLY_CHARS:,} characters")
        scanner = Scanner(self.items, self.labelled)
        if not self.labelled and (order := _parse_json_array(answer, scanner.matcher.find_exact)):
            return order
        candidates = [candidate for candidate in find_candidates(scanner.scan_reply(answer)) if candidate.get_order()]
        if candidates:
            return max(candidates, key=lambda candidate: self._score_candidate(candidate, answer)).get_order()
        if order := _parse_json_array(answer, scanner.matcher.find_by_prefix):
            return order
        raise OutputParserException(f"the reply ranks none of the items: {answer[:80]!r}", llm_output=text)

    def _strip_reasoning(self, text: str) -> str:
        """Remove reasoning blocks from `text`. Tags inside a quoted item are masked first, since they are data."""
        for item in self.items:
            if "</" in item:
                quoted = json.dumps(item, ensure_ascii=False)
                # An unquoted item that starts with a closing tag is indistinguishable from the real tag.
                for variant in [quoted] if item.startswith("</") else [quoted, item]:
                    text = text.replace(variant, variant.replace("</", "<\0/"))
        return strip_reasoning(text).replace("<\0/", "</")

    def _score_candidate(self, candidate: RankedSpan, answer: str) -> tuple[int, ...]:
        """Return a sort key that prefers the candidate with the most items, and then the last in `answer`."""
        item_count = len(candidate.get_order())
        # A line list in prompt order probably describes the items instead of ranking them.
        is_restatement = candidate.is_line_list and candidate.is_in_prompt_order
        is_quote = any(answer[candidate.span] in item for item in self.items)
        trusted_count = 0 if is_restatement or is_quote else item_count
        return item_count > 1, trusted_count, not is_quote, item_count, not candidate.is_line_list, candidate.span.stop


def _parse_json_array(answer: str, find_positions: Callable[[str], Positions]) -> list[int]:
    """Parse `answer` as a JSON array of item texts, which is fast and exact for any text. Return [] on failure."""
    with suppress(ValueError, RecursionError):
        entries = json.loads(answer)
        if isinstance(entries, list) and all(isinstance(entry, str) for entry in entries):
            matches = [find_positions(entry) for entry in entries]
            if all(matches):
                return resolve_positions(matches)
    return []
