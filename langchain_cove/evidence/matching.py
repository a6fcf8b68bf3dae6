"""Finding the occurrences of a quote in one text, either literally or ignoring case, spelling and typography."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate

from langchain_cove.bm25 import ACCENTS, INVISIBLE, LINE_END_HYPHEN, SPACING_ACCENTS, fold_letters
from langchain_cove.document.blocks import skip_pattern
from langchain_cove.document.values import Span

_SEPARATORS = r"\s*_`|"
_INNER_SEPARATOR = re.compile(rf"(?<=[^{_SEPARATORS}])[{_SEPARATORS}]++(?!\Z)")
_DECORATIONS = rf"{_SEPARATORS}\\\"'‘’‚“”„«»ʼʻ′\0{INVISIBLE}"
_DECORATION = re.compile(f"[{_DECORATIONS}]")
_DASHES = "\\-‐‑‒–—―−\ufffe\x02"
_DASH = re.compile(f"[{_DASHES}]")
# Matches a dash before a letter, which may be hyphenation and is ignored. A dash is kept before a digit, where it may
# be a minus sign, and between a capital and a space, as in the grade "A-".
_OPTIONAL_DASH = re.compile(rf"[{_DASHES}](?!(?<=[A-Z].) )(?=[{_DECORATIONS}]{{0,40}}+[^\W\d_])")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")  # escape sequences in a source that is JSON text
_TRAILING_MARKS = re.compile(f"[\0{ACCENTS}]*")
_CHUNK_CHARS = 512
_MAX_FILTER_WORDS = 4

# A quote must start and end at word boundaries: "5 days" is not in "25 days" or "2.5 days", nor "safe" in "unsafe".
_LETTER = "[A-Za-zÀ-ÖØ-öø-ɏΆΈ-ԯḀ-ỿﬀ-ﬆ]"  # Latin, Greek and Cyrillic. Many other scripts have no word delimiters
_JOINER = rf"(?:[{ACCENTS}{SPACING_ACCENTS}\u00ad]{{0,3}}|{LINE_END_HYPHEN})"
_LETTER_BEFORE = re.compile(rf"(?<!\\)({_LETTER}){_JOINER}\Z")
_LETTER_AFTER = re.compile(rf"{_JOINER}({_LETTER})|['’](t)")
_LETTERS = re.compile(f"{_LETTER}*")
_ENDS_NUMBER, _NUMBER_CONTINUES = re.compile(r"(?:\d[.,]?|(?:^|[\s(:])[-−])\Z"), re.compile(r"[.,]?\d")
_FIELD_COMMA = re.compile(r"\D,\S")
_MAX_JOINER_CHARS = 24
_MIN_UNSPACED_WORDS, _MAX_UNSPACED_CHARS = 3, 200


class _NormalizationTable(dict[int, str]):
    """A `str.translate` table that is filled on demand."""

    def __missing__(self, code_point: int) -> str:
        self[code_point] = _DASH.sub("-", _DECORATION.sub("", fold_letters(chr(code_point))))
        return self[code_point]


_NORMALIZATION_TABLE = _NormalizationTable()


class _NormalizedText:
    """A text without case, diacritics, whitespace or markup, and the mapping of its offsets to the original's."""

    def __init__(self, original: str) -> None:
        # These two substitutions preserve offsets. The remaining normalization maps each character independently.
        decoded = _ESCAPE.sub(lambda match: chr(int(match[1] or "20", 16)).ljust(len(match[0]), "\0"), original)
        self._decoded = _OPTIONAL_DASH.sub(" ", decoded)
        self.text = self._decoded.translate(_NORMALIZATION_TABLE)
        self._last_chunk: tuple[int, list[int]] = (-1, [])

    @cached_property
    def _chunk_offsets(self) -> list[int]:
        chunks = (self._decoded[start : start + _CHUNK_CHARS] for start in range(0, len(self._decoded), _CHUNK_CHARS))
        return [0, *accumulate(len(chunk.translate(_NORMALIZATION_TABLE)) for chunk in chunks)]

    def _get_character_offsets(self, chunk_index: int) -> list[int]:
        """Return the normalized offset of each original character in a chunk, and of the chunk's end."""
        cached_index, offsets = self._last_chunk
        if cached_index != chunk_index:
            chunk = self._decoded[chunk_index * _CHUNK_CHARS : (chunk_index + 1) * _CHUNK_CHARS]
            lengths = (len(_NORMALIZATION_TABLE[ord(character)]) for character in chunk)
            offsets = list(accumulate(lengths, initial=self._chunk_offsets[chunk_index]))
            self._last_chunk = chunk_index, offsets
        return offsets

    def to_normalized_offset(self, offset: int) -> int:
        if not 0 < offset < len(self._decoded):
            return len(self.text) if offset > 0 else 0
        return self._get_character_offsets(offset // _CHUNK_CHARS)[offset % _CHUNK_CHARS]

    def to_original_span(self, start: int, end: int) -> Span:
        first, last = self._to_original_offset(start), self._to_original_offset(end - 1)
        return first, skip_pattern(_TRAILING_MARKS, self._decoded, last + 1)

    def _to_original_offset(self, offset: int) -> int:
        chunk_index = bisect_right(self._chunk_offsets, offset) - 1
        return chunk_index * _CHUNK_CHARS + bisect_right(self._get_character_offsets(chunk_index), offset) - 1


_normalize_source = lru_cache(maxsize=512)(_NormalizedText)


@lru_cache(maxsize=32)
def _normalize_texts(texts: tuple[str, ...]) -> list[str]:
    """Cache a prompt's sources as one entry: a scan of more texts than `_normalize_source` holds would always miss."""
    return [_normalize_source(text).text for text in texts]


def sort_by_selectivity(words: Iterable[str]) -> list[str]:
    """Return the distinct `words`, the probably rarest first: names and numbers, and then long words."""
    return sorted(dict.fromkeys(words), key=lambda word: (word.islower(), -len(word)))


class QuoteMatcher:
    """Finds `quote` in a text. A literal match may differ from it only in the whitespace and markup between words."""

    def __init__(self, quote: str) -> None:
        self.quote = quote
        self._words = _INNER_SEPARATOR.split(quote)
        self._filter_words = sort_by_selectivity(self._words)[:_MAX_FILTER_WORDS]

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(f"[{_SEPARATORS}]++".join(map(re.escape, self._words)))

    @cached_property
    def _normalized_quote(self) -> str:
        return _NormalizedText(self.quote).text

    def filter_indexes(self, texts: tuple[str, ...], indexes: Sequence[int], *, literal: bool) -> Sequence[int]:
        """Return the `indexes` of the `texts` that may have a match, using only substring tests."""
        haystacks = texts if literal else _normalize_texts(texts)
        for needle in self._filter_words if literal else [self._normalized_quote]:
            indexes = [index for index in indexes if needle in haystacks[index]]
        return indexes

    def find_first_match(self, text: str) -> Span | None:
        """Return the first literal match in `text`, or else the first normalized match."""
        return next(self.iter_matches(text, literal=True), None) or next(self.iter_matches(text, literal=False), None)

    def iter_matches(self, text: str, start: int = 0, stop: int | None = None, *, literal: bool) -> Iterator[Span]:
        """Yield the matches in `text[start:stop]` that split no word or number."""
        start, stop = max(0, start), len(text) if stop is None else stop
        for span in (self._iter_literal_matches if literal else self._iter_normalized_matches)(text, start, stop):
            if _splits_number(text, *span):
                continue
            if not _splits_word(text, *span):
                yield span
            elif len(self._words) >= _MIN_UNSPACED_WORDS and text[slice(*span)].isalpha():
                yield _expand_to_letter_run(text, *span)  # the source has no spaces, and so no word boundaries

    def _iter_literal_matches(self, text: str, start: int, stop: int) -> Iterator[Span]:
        # `str.find` rejects a text without a match several times faster than `_pattern` does.
        if self.quote and text.find(self._filter_words[0], start, stop) >= 0:
            while match := self._pattern.search(text, start, stop):
                yield match.span()
                start = match.start() + 1

    def _iter_normalized_matches(self, text: str, start: int, stop: int) -> Iterator[Span]:
        needle, normalized = self._normalized_quote, _normalize_source(text)
        offset, stop = normalized.to_normalized_offset(start) - 1, normalized.to_normalized_offset(stop)
        while needle and (offset := normalized.text.find(needle, offset + 1, stop)) >= 0:
            yield normalized.to_original_span(offset, offset + len(needle))


def _splits_number(text: str, start: int, end: int) -> bool:
    if text[start].isdigit() and _ENDS_NUMBER.search(text[max(0, start - 2) : start]):
        return True
    # A comma between digits is a thousands separator, unless the quote has other field separators, as in CSV.
    is_next_field = text.startswith(",", end) and _FIELD_COMMA.search(text, start, end)
    return bool(text[end - 1].isdigit() and _NUMBER_CONTINUES.match(text, end) and not is_next_field)


def _splits_word(text: str, start: int, end: int) -> bool:
    before = _LETTER_BEFORE.search(text, max(0, start - _MAX_JOINER_CHARS), start)
    if before and _is_same_word(before[1], text[start]) and not _follows_acronym(text, start):
        return True
    after = _LETTER_AFTER.match(text, end)
    return bool(after and _is_same_word(text[end - 1], after[1] or after[2]) and not _follows_acronym(text, end))


def _follows_acronym(text: str, offset: int) -> bool:
    """Return whether a capitalized word starts at `offset` directly after capitals, as "Mars" does in "PNGMars"."""
    following = text[offset : offset + 3]
    return (
        offset >= 2
        and text[offset - 2 : offset].isupper()
        and following.isalpha()
        and following[:1].isupper()
        and following[1:].islower()
    )


def _is_same_word(left: str, right: str) -> bool:
    """Return whether the adjacent characters `left` and `right` are in one word. "gradesAnd" counts as two words."""
    return bool(re.fullmatch(f"(?:{_LETTER}|[{ACCENTS}]){_LETTER}", left + right)) and not (
        left.islower() and right.isupper()
    )


def _expand_to_letter_run(text: str, start: int, end: int) -> Span:
    """Extend `(start, end)` over the adjacent letters in `text`, so that a negating prefix such as "un" is kept."""
    prefix_length = skip_pattern(_LETTERS, text[max(0, start - _MAX_UNSPACED_CHARS) : start][::-1], 0)
    return start - prefix_length, end + skip_pattern(_LETTERS, text[end : end + _MAX_UNSPACED_CHARS], 0)
