"""Selection of the source lines that are relevant to a statement, within a character budget."""

from collections.abc import Sequence
from functools import lru_cache

from langchain_cove import bm25
from langchain_cove.document.markers import find_markers, parse_marker_numbers
from langchain_cove.judges.preprocessing.plain_text import Line, format_lines, split_lines
from langchain_cove.language import detect_language

_EXCERPT_CHARS = 520
_MAX_RANKED_LINES = 40
_MIN_LOWERCASE_LETTERS = 12


def filter_cited_sources(segment: str, sources: list[str]) -> list[str]:
    """Return the sources that start with a marker, such as [2], that `segment` cites."""
    prefixes = tuple(f"[{number}]" for marker in find_markers(segment) for number in parse_marker_numbers(marker))
    return [source for source in sources if source.lstrip().startswith(prefixes)]


def detect_prose_language(text: str) -> str:
    """Detect the language without capitalized words: foreign names, or only keys and numbers, mislead the detector."""
    words = " ".join(word for word in text[:2000].split() if not (word[0].isupper() and len(word) > 3))
    return "en" if words.isascii() and sum(map(str.islower, words)) < _MIN_LOWERCASE_LETTERS else detect_language(words)


class SourceIndex:
    """The sources of a case, split into lines and indexed with BM25."""

    def __init__(self, texts: Sequence[str], titles: Sequence[str]) -> None:
        self.lines = [line for index, text in enumerate(texts) for line in split_lines(text, index, titles[index])]
        self.text = format_lines(self.lines)
        self.language = detect_prose_language(self.text)
        self.terms = self.extract_terms(self.text)
        subjects = dict.fromkeys(line.subject for line in self.lines)
        self._title_terms = {title: terms for title in subjects if (terms := self.extract_terms(title))}
        self._index = bm25.BM25Index([line.indexed_text for line in self.lines], [line.heading for line in self.lines])

    def extract_terms(self, text: str) -> set[str]:
        return set(bm25.extract_terms(text, self.language))

    def extract_last_term(self, name: str) -> set[str]:
        """Return the last term of `name`, such as a surname, which is how later mentions usually refer to it."""
        return set(bm25.extract_terms(name, self.language)[-1:])

    def rank_lines(self, text: str) -> list[Line]:
        """Rank by BM25, but put lines under a title in `text` first: the others may only mention its subject."""
        lines = [self.lines[index] for index in self._index.search(text, _MAX_RANKED_LINES)]
        # A line with no letter or digit, such as a code fence, matches only by its heading and cannot be quoted.
        lines, titles = [line for line in lines if any(map(str.isalnum, line.quote))], self.find_titles(text)
        return sorted(lines, key=lambda line: line.subject not in titles)

    def find_titles(self, text: str) -> list[str]:
        text_terms = self.extract_terms(text)
        return [title for title, terms in self._title_terms.items() if terms <= text_terms]

    def find_leading_title(self, text: str) -> str | None:
        """Return the longest title that `text` starts with, which is probably its subject."""
        text_terms = bm25.extract_terms(text, self.language)
        titles = (title for title, terms in self._title_terms.items() if terms == set(text_terms[: len(terms)]))
        return max(titles, key=len, default=None)

    def find_sources_mentioning(self, name: str) -> set[int]:
        last_term = self.extract_last_term(name)
        return {line.source for line in self.lines if last_term and last_term <= self.extract_terms(line.text)}

    def cover_terms(self, terms: set[str], candidates: Sequence[Line]) -> list[Line]:
        """Select lines from `candidates` by greedy set cover of `terms`.

        Ties go to the earlier line, but not to a title or heading, because the lines under it share its terms.
        """
        matches = {line: terms & self.extract_terms(line.indexed_text) for line in candidates}
        selected: list[Line] = []
        while matches and len(format_lines(selected)) < _EXCERPT_CHARS:
            best = max(matches, key=lambda line: (len(matches[line] & terms), not line.is_heading))
            if not matches[best] & terms:
                break
            selected.append(best)
            terms = terms - matches.pop(best)
        return selected

    def format_with_neighbours(self, lines: list[Line], max_chars: int = _EXCERPT_CHARS) -> str:
        """Format `lines` with, up to `max_chars`, each previous line (to resolve pronouns) and then each next line."""
        selected = set(lines)
        budget = max_chars - len(format_lines(lines))
        for index, line in [(self.lines.index(line) + offset, line) for offset in (-1, 1) for line in lines]:
            neighbour = self.lines[index] if 0 <= index < len(self.lines) else line
            if neighbour not in selected and neighbour.section == line.section and len(neighbour.text) <= budget:
                selected.add(neighbour)
                budget -= len(neighbour.text)
        return format_lines(selected)

    def split_windows(self) -> list[list[Line]]:
        """Split each source into windows of consecutive lines, of at most `_EXCERPT_CHARS` characters."""
        windows: list[list[Line]] = []
        for line in self.lines:
            is_same_source = windows and windows[-1][0].source == line.source
            if not is_same_source or len(format_lines([*windows[-1], line])) > _EXCERPT_CHARS:
                windows.append([])
            windows[-1].append(line)
        return windows


get_source_index = lru_cache(maxsize=16)(SourceIndex)
