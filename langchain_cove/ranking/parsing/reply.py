"""Parses the reply to a `RankingPrompt`: the ranking and, if requested, the relevant items."""

import re

from langchain_core.exceptions import OutputParserException

from langchain_cove.ranking.parsing.parser import MAX_REPLY_CHARS, RankingOutputParser
from langchain_cove.ranking.prompt import RankingPrompt
from langchain_cove.runtime.parsing import strip_reasoning

_MAX_MATCHED_CHARS = 1000  # only this prefix of a long item is matched against the reply, for speed
_RELEVANT_HEADING = re.compile(
    r"(?:^[\W_]{0,6}|(?<=[\].,;|\"]) {0,3}[*\"]{0,2})relevant(?: \w+)?[*_\"]{0,2} ?[:：]", re.IGNORECASE | re.MULTILINE
)
_LABELS = re.compile(r"[\W_]*(?:(?:\d{1,4}|and)\b(?:[^\w.(\n]|\n(?=[-*•] ))*)+")
# Matches "none" with no other words after it, because a longer phrase may be a refusal, as in "none could be read".
_ONLY_NONE = r"[\s*_`\"'(\[>#-]*none(?: of (?:these|them|the items))?(?: (?:is|are) relevant)?[ \t\r*_`\"')\]}.]*"
_NONE_AFTER_HEADING = re.compile(rf"{_ONLY_NONE}$|[ *_`]*\[\s*\]", re.IGNORECASE | re.MULTILINE)
_NONE_AS_REPLY = re.compile(rf"{_ONLY_NONE}\Z", re.IGNORECASE)


def parse_reply(prompt: RankingPrompt, reply: str, is_truncated: bool = False) -> tuple[list[int], list[int] | None]:
    """Return the ranked positions, and the relevant positions or None if `reply` has no relevance judgement.

    Raise `OutputParserException` if `reply` contains neither a ranking nor a relevance judgement.
    """
    texts = [text[:_MAX_MATCHED_CHARS] for text in prompt.texts]
    if prompt.prefix and len(reply) <= MAX_REPLY_CHARS:
        reply, texts = _strip_label_prefix(prompt.prefix, reply, texts)
    parser = RankingOutputParser(items=texts, labelled=prompt.prefix is not None)
    if not prompt.asks_relevance:
        return parser.parse(reply), None

    reply, relevant = _extract_relevant_labels(strip_reasoning(reply), len(texts))
    relevant = None if is_truncated else relevant
    try:
        ranked = parser.parse(reply)
    except OutputParserException:
        if relevant is None and (is_truncated or not _NONE_AS_REPLY.match(reply.strip())):
            raise
        return relevant or [], relevant or []
    return ranked + [position for position in relevant or () if position not in ranked], relevant


def _strip_label_prefix(prefix: str, reply: str, texts: list[str]) -> tuple[str, list[str]]:
    """Rewrite `[A2]` as `[2]`. If `reply` uses `prefix`, a plain `[2]` is quoted from an item and becomes `(2)`."""
    prefixed_label = re.compile(rf"\[?\b{prefix}(\d+)\b\]?")
    if not prefixed_label.search(reply):
        return reply, texts
    reply, *texts = (re.sub(r"\[(\s*\d+\s*)\]", r"(\1)", text) for text in (reply, *texts))
    return prefixed_label.sub(r"[\1]", reply), texts


def _extract_relevant_labels(reply: str, size: int) -> tuple[str, list[int] | None]:
    """Return `reply` without its last `Relevant:` heading and labels, and the positions of those labels."""
    if not (headings := list(_RELEVANT_HEADING.finditer(reply))):
        return reply, None
    start, end = headings[-1].span()
    if none_match := _NONE_AFTER_HEADING.match(reply, end):
        return f"{reply[:start]}\n{reply[none_match.end() :]}", []
    if labels := _LABELS.match(reply, end):
        numbers = dict.fromkeys(map(int, re.findall(r"\d+", labels[0])))
        if positions := [number - 1 for number in numbers if 1 <= number <= size]:
            return f"{reply[:start]}\n{reply[labels.end() :]}", positions
    return reply, None
