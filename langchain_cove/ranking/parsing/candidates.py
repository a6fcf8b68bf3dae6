"""Finds the spans of a reply that may be its ranking: arrow chains, comma-separated series, and line lists."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from langchain_cove.ranking.parsing.matching import Positions
from langchain_cove.ranking.parsing.scanner import LABEL, NUMBER, TEXT, Symbol, encode_kinds

# These patterns match `encode_kinds(symbols)`. `scanner.py` defines the letters.
_MENTION = r"(?:[LN]:?T(?!w)|TL(?!T)|[TLNX])"  # `[2] Rome`, `Rome [2]`, or either alone
_SINGLE_MENTION = re.compile(_MENTION)
_CHAIN = re.compile(r"(?<![^\n])[^\n>]*(?:\n?>\n?[^\n>]*)+")  # a line with arrows, which may wrap at an arrow
_NEW_CHAIN = re.compile(rf"(?<=w):?(?=L+>)|(?<=w):(?={_MENTION}>)")  # as in `... or rather: [1] > [2]`
_FIRST_STEP = re.compile(rf"(?:L{{2,200}}|{_MENTION}(?=[^TLNX]*$))\n?")
_LATER_STEP = re.compile(rf">\n?M?((?:{_MENTION}(?:,?(?=[LT]|N(?!w)))?)*)")
# Mentions joined by commas, with at most three words between two commas; or adjacent labels or numbers.
_SERIES = re.compile(rf"{_MENTION}(?:(?:\n?,+(?:w{{1,3}},+){{0,3}}\n?M?|M?(?=L)|(?<=N)(?=N)){_MENTION})+")
_LINE = re.compile(r"[^\n]+")
# The first mention in a line, after any bullet or `Rank 1:`, and the rest of the line.
_ENTRY = re.compile(rf"M*(?:N:(?=[LT])|w{{1,2}}N?:(?=[LT]))?({_MENTION})(?!>)(.*)")

Mention = Sequence[Symbol]  # the symbols that refer to one item: its label, its text, or both


@dataclass(frozen=True)
class RankedSpan:
    """A span of a reply that may be its ranking."""

    mentions: list[Mention]
    is_line_list: bool = False

    @property
    def span(self) -> slice:
        return slice(self.mentions[0][0].start, self.mentions[-1][-1].end)

    @property
    def is_in_prompt_order(self) -> bool:
        return (order := self.get_order()) == sorted(order)

    def get_order(self) -> list[int]:
        """Return the 0-based positions of the mentioned items.

        If any label contradicts the item text next to it, the model renumbered the items, so texts override labels.
        """
        pairs = [(_get_positions(mention, TEXT), _get_positions(mention, LABEL + NUMBER)) for mention in self.mentions]
        is_renumbered = any(by_text and by_label and by_label[0] not in by_text for by_text, by_label in pairs)
        return resolve_positions(by_text if is_renumbered or not by_label else by_label for by_text, by_label in pairs)


def resolve_positions(matches: Iterable[Positions]) -> list[int]:
    """Return the first unused position in each of `matches`, so that an item is ranked at its first mention."""
    order: dict[int, None] = {}
    for positions in matches:
        order.update(dict.fromkeys([position for position in positions if position not in order][:1]))
    return list(order)


def find_candidates(symbols: Sequence[Symbol]) -> list[RankedSpan]:
    kinds = encode_kinds(symbols)
    return [*_find_line_lists(kinds, symbols), *_find_series(kinds, symbols), *_find_arrow_chains(kinds, symbols)]


def _find_arrow_chains(kinds: str, symbols: Sequence[Symbol]) -> Iterator[RankedSpan]:
    """Yield chains such as `[2] > [3] > [1]`, allowing prose before the chain and after each step."""
    for line in _CHAIN.finditer(kinds):
        starts = [line.start(), *(prose.end() for prose in _NEW_CHAIN.finditer(kinds, *line.span()))]
        for start, end in zip(starts, [*starts[1:], line.end()], strict=True):
            if (arrow := kinds.find(">", start, end)) < 0:
                continue
            first = _FIRST_STEP.search(kinds, start, arrow)
            steps = [first.span()] if first else []
            steps += [step.span(1) for step in _LATER_STEP.finditer(kinds, arrow, end)]
            mentions = [mention for step in steps for mention in _find_mentions(kinds, symbols, *step)]
            if len(mentions) > 1 or (mentions and "w" not in line[0]):
                yield RankedSpan(mentions)


def _find_series(kinds: str, symbols: Sequence[Symbol]) -> Iterator[RankedSpan]:
    """Yield `2, 3, 1`, `[2] [3] [1]` and JSON arrays, but not `[2], [3] are alike` or `I read [1], [2], [3]`."""
    for series in _SERIES.finditer(kinds):
        start, end = series.span()
        candidate = RankedSpan(_find_mentions(kinds, symbols, start, end))
        is_subject = kinds.startswith("w", end) and symbols[end].start == symbols[end - 1].end + 1
        is_object = kinds.endswith("w", 0, start) and candidate.is_in_prompt_order
        if not is_subject and not is_object:
            yield candidate


def _find_line_lists(kinds: str, symbols: Sequence[Symbol]) -> Iterator[RankedSpan]:
    """Yield each list that has one item per line. A heading, or a repeated item after a blank line, starts a list."""
    lists: list[list[re.Match[str]]] = [[]]
    seen: set[Positions] = set()
    for line in _LINE.finditer(kinds):
        entry = _ENTRY.match(kinds, *line.span())
        # A bare number followed by more text, as in "3 items follow", is not a label.
        if entry and entry[1] == NUMBER and entry[2]:
            entry = None
        positions = symbols[entry.end(1) - 1].positions if entry else ()
        is_restart = positions and positions in seen and kinds.endswith("\n\n", 0, line.start())
        is_heading = not entry and line[0].endswith(":")
        if is_restart or is_heading:
            lists.append([])
            seen.clear()
        if entry:
            lists[-1].append(entry)
            seen.add(positions)
    for entries in lists:
        candidate = RankedSpan([symbols[slice(*entry.span(1))] for entry in entries], is_line_list=True)
        # Lines such as `[1] is about ...` and `[2] is about ...` in prompt order describe the items, and are no
        # ranking.
        is_commentary = all(entry[0][0] == entry[1] == LABEL and entry[2] for entry in entries)
        if not (is_commentary and candidate.is_in_prompt_order) and (len(entries) > 1 or not entries[0][2]):
            yield candidate


def _find_mentions(kinds: str, symbols: Sequence[Symbol], start: int, end: int) -> list[Mention]:
    return [symbols[slice(*mention.span())] for mention in _SINGLE_MENTION.finditer(kinds, start, end)]


def _get_positions(mention: Mention, kinds: str) -> Positions:
    return next((symbol.positions for symbol in mention if symbol.kind in kinds), ())
