"""Locating a model's quotes in the sources, and choosing among several occurrences of one quote."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice

from langchain_cove.bm25 import extract_terms
from langchain_cove.document.values import Span
from langchain_cove.evidence.loaders.tables import find_line, find_table_header
from langchain_cove.evidence.matching import QuoteMatcher, sort_by_selectivity
from langchain_cove.evidence.passages import TITLE_CHARS
from langchain_cove.evidence.sources import Source, set_quote_spans
from langchain_cove.language import SENTENCE_ENDS

_Match = tuple[int, Span]
"""The index of a source, and a span in its text."""

_ELLIPSIS = re.compile(r"\[?(?:\.{3}|…)\]?")
_EDGE_PUNCTUATION = f" \t\r\n,;:，{SENTENCE_ENDS}"
_MAX_SOURCE_CHARS, _QUOTE_CONTEXT_CHARS = 1500, 300
_EXCERPT_SEPARATOR = "…\n…"
_SECTION_CHARS = 3000
_MAX_MATCHES, _MAX_CLAIM_WORDS, _MAX_WORD_OCCURRENCES = 200, 16, 40
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n|[{}]")  # braces delimit a JSON record
_LINE_BREAK = re.compile(r"\n|\\n|[{}]")
_SENTENCE_BREAK = re.compile(rf"[{SENTENCE_ENDS}](?![!-~])")
# Matches the "A" in "Plan A", which `extract_terms` drops as a stop word.
_SINGLE_CAPITAL = re.compile(r"(?<=\w )[A-Z]\b")


def find_quotes(
    quotes: Iterable[str], sources: Sequence[Source], *, claim: str = "", preferred: Collection[int] = ()
) -> tuple[list[Source], list[str]]:
    """Return the quoted sources, with `quotes` and `quote_spans` set, and the quotes that no source contains.

    If a quote occurs several times, these criteria select one occurrence, in order of priority: its source index is in
    `preferred`; it is a literal match; its title and its sentence or table row share the most terms with `claim`; it
    comes first.
    """
    all_indexes = set(range(len(sources)))
    groups = sorted(all_indexes.intersection(preferred)), sorted(all_indexes.difference(preferred))
    spans_by_source: dict[Source, set[Span]] = {}
    missing = []
    for quote in quotes:
        parts = [part.strip(_EDGE_PUNCTUATION) for part in _ELLIPSIS.split(quote) if any(map(str.isalnum, part))]
        matchers = list(map(QuoteMatcher, sorted(parts, key=len, reverse=True)))
        # Most quotes match literally, so searching with `literal=True` first usually avoids normalizing the sources.
        searches = (
            _QuoteSearch(matchers, sources, indexes, literal)
            for indexes in filter(None, groups)
            for literal in (True, False)
        )
        if parts and (found := next(filter(None, (search.find_best_match(claim) for search in searches)), None)):
            spans_by_source.setdefault(found[0], set()).update(found[1])
        else:
            missing.append(quote)
    return [_excerpt_source(source, sorted(spans)) for source, spans in spans_by_source.items()], missing


def find_quote(quote: str, text: str) -> Span | None:
    """Return the span of `quote` in `text`, ignoring case, whitespace and typography if there is no literal match."""
    return QuoteMatcher(quote).find_first_match(text)


def merge_sources(sources: Iterable[Source]) -> tuple[Source, ...]:
    """Deduplicate `sources`, merging the quotes of identical passages."""
    spans: dict[Source, dict[Span, None]] = {}
    for source in sources:
        own_spans = source.quote_spans or filter(None, (find_quote(quote, source.text) for quote in source.quotes))
        spans.setdefault(set_quote_spans(source, []), {}).update(dict.fromkeys(own_spans))
    return tuple(set_quote_spans(source, list(merged)) for source, merged in spans.items())


class _QuoteSearch:
    """Searches the `sources` at `indexes` for one quote. `matchers` has its ellipsis-separated parts, longest first."""

    def __init__(
        self, matchers: Sequence[QuoteMatcher], sources: Sequence[Source], indexes: Sequence[int], literal: bool
    ) -> None:
        self._longest, *self._others = matchers
        self._sources, self._indexes, self._literal = sources, indexes, literal
        self._other_spans: dict[int, list[Span]] = {}

    def find_best_match(self, claim: str) -> tuple[Source, list[Span]] | None:
        texts = tuple([source.text for source in self._sources])
        candidates = self._longest.filter_indexes(texts, self._indexes, literal=self._literal)
        all_matches = (match for index in candidates for match in self._iter_matches(index))
        if not (matches := list(islice(all_matches, _MAX_MATCHES if claim else 1))):
            return None
        if len(matches) == _MAX_MATCHES:
            matches = sorted({*matches, *self._iter_matches_near_words(claim)})
        index, span = _choose_match(matches, self._sources, claim) if len(matches) > 1 else matches[0]
        text, spans = self._sources[index].text, [span]
        for other, first_span in zip(self._others, self._other_spans[index], strict=True):
            nearby = other.iter_matches(text, span[0] - _SECTION_CHARS, span[1] + _SECTION_CHARS, literal=self._literal)
            gaps = {(start, end): max(start - span[1], span[0] - end) for start, end in nearby}
            spans.append(min((each for each in gaps if gaps[each] >= 0), key=gaps.__getitem__, default=first_span))
        return self._sources[index], spans

    def _iter_matches(self, index: int, start: int = 0, stop: int | None = None) -> Iterator[_Match]:
        """Yield the matches of the quote's longest ellipsis-separated part in `sources[index].text[start:stop]`.

        Yield nothing unless every other part of the quote also occurs somewhere in that source.
        """
        text = self._sources[index].text
        for span in self._longest.iter_matches(text, start, stop, literal=self._literal):
            if index not in self._other_spans:
                self._other_spans[index] = list(filter(None, (other.find_first_match(text) for other in self._others)))
            if len(self._other_spans[index]) < len(self._others):
                return
            yield index, span

    def _iter_matches_near_words(self, claim: str) -> Iterator[_Match]:
        """Yield the matches next to the first `_MAX_WORD_OCCURRENCES` occurrences of each word of `claim`.

        This selects candidates when the quote has at least `_MAX_MATCHES` matches, which is too many to score.
        """
        words = (word for word in re.findall(r"\w+", claim) if word not in self._longest.quote.split())
        for word in sort_by_selectivity(words)[:_MAX_CLAIM_WORDS]:
            for spelling in {word, word.lower(), word.capitalize()}:
                for index, offset in islice(self._iter_word_offsets(spelling), _MAX_WORD_OCCURRENCES):
                    yield from list(self._iter_matches(index, offset - _QUOTE_CONTEXT_CHARS // 2, offset))[-1:]
                    yield from islice(self._iter_matches(index, offset, offset + _SECTION_CHARS), 1)

    def _iter_word_offsets(self, word: str) -> Iterator[tuple[int, int]]:
        pattern = re.compile(rf"{word}(?<![a-zA-Z\d]{word})(?!\d)")  # a literal prefix makes the search fast
        for index in self._indexes:
            if word in (text := self._sources[index].text):
                yield from ((index, match.start()) for match in pattern.finditer(text))


def _choose_match(matches: Sequence[_Match], sources: Sequence[Source], claim: str) -> _Match:
    claim_terms = _extract_term_set(claim)

    @cache
    def find_shared_terms(text: str) -> set[str]:
        return claim_terms & _extract_term_set(text)

    def score_match(match: _Match) -> list[int]:
        title, heading, sentence, paragraph = map(find_shared_terms, _get_contexts(sources[match[0]], *match[1]))
        return list(map(len, [title | heading | sentence, title, heading, sentence, paragraph]))

    return max(matches, key=score_match)


def _extract_term_set(text: str) -> set[str]:
    return {*extract_terms(text), *_SINGLE_CAPITAL.findall(text)}


def _get_contexts(source: Source, start: int, end: int) -> tuple[str, str, str, str]:
    """Return the title of `source`, and the heading, sentence or table row, and paragraph around `start:end`."""
    text = source.text
    first_line, has_body, _ = text[: TITLE_CHARS + 1].partition("\n")
    heading_start = text.rfind("\n#", max(0, start - _SECTION_CHARS), start) + 1
    has_heading = heading_start or text.startswith("#")
    heading = text[heading_start : heading_start + TITLE_CHARS].partition("\n")[0] if has_heading else ""
    before = _PARAGRAPH_BREAK.split(text[max(0, start - _QUOTE_CONTEXT_CHARS) : start])[-1]
    after = _PARAGRAPH_BREAK.split(text[end : end + _QUOTE_CONTEXT_CHARS], maxsplit=1)[0]
    left, right = _LINE_BREAK.split(before)[-1], _LINE_BREAK.split(after, maxsplit=1)[0]
    if not re.search(r"[|\t]", left + right):
        left, right = _SENTENCE_BREAK.split(left)[-1], _SENTENCE_BREAK.split(right, maxsplit=1)[0]
    is_title = has_body and not first_line.endswith(tuple(SENTENCE_ENDS))
    quote = text[start:end]
    return f"{source.source} {first_line if is_title else ''}", heading, left + quote + right, before + quote + right


def _excerpt_source(source: Source, spans: Sequence[Span]) -> Source:
    """Return a copy of `source` whose quotes are the sorted `spans`.

    A text longer than `_MAX_SOURCE_CHARS` is reduced to the context of each span, because every claim that cites the
    source stores a copy.
    """
    text = source.text
    if len(text) <= _MAX_SOURCE_CHARS:
        return set_quote_spans(source, spans)
    excerpt, excerpt_spans, copied_end = "", [], 0
    for start, end in spans:
        for context_start, context_end in _find_context(text, start, end):
            if context_start > copied_end:
                excerpt, copied_end = excerpt + (_EXCERPT_SEPARATOR if excerpt else "…"), context_start
            excerpt, copied_end = excerpt + text[copied_end:context_end], max(copied_end, context_end)
        shift = len(excerpt) - copied_end
        excerpt_spans.append((start + shift, end + shift))
    excerpt += "…" if copied_end < len(text) else ""
    return set_quote_spans(source.model_copy(update={"text": excerpt}), excerpt_spans)


def _find_context(text: str, start: int, end: int) -> list[Span]:
    """Return the span of `_QUOTE_CONTEXT_CHARS` on each side of a quote. For a table row, add its header and cells."""
    context = max(0, start - _QUOTE_CONTEXT_CHARS), min(len(text), end + _QUOTE_CONTEXT_CHARS)
    row_start, row_end = find_line(text, start)
    if row_end - row_start > _MAX_SOURCE_CHARS or not (header := find_table_header(text, start)):
        return [context]
    # The adjacent newlines put the ellipses on lines of their own.
    return sorted(
        [context, *((max(0, left - 1), min(len(text), right + 1)) for left, right in (header, (row_start, row_end)))]
    )
