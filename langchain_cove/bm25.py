"""BM25 search over stemmed terms, with Unicode normalization of letter variants from PDFs and keyboard layouts."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise

import numpy as np
import Stemmer

from langchain_cove.language import detect_language

ACCENTS = "\u0300-\u0337\u0339-\u036f"  # excludes U+0338, which distinguishes ≠ from =
INVISIBLE = "\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff\u0640"  # U+0640 (tatweel) is only Arabic justification
SPACING_ACCENTS = "¨´¸ˆˇ˘˙˚˛˜˝"  # TeX emits an accent as a separate glyph, as in "f¨ur"
HYPHENS = "\\-‐‑\u00ad\ufffe\x02"  # PDFium emits U+FFFE or U+0002 for a hyphen at a line end
LINE_END_HYPHEN = rf" ?[{HYPHENS}][ \t]*(?:\r\n?|\n|(?:\\r)?\\n)[ \t>]*"  # a JSON source has an escaped newline

_VARIANTS = {"ß": "ss", "œ": "oe", "æ": "ae", "ё": "е", **dict(zip("یىےکہھ", "يييكهه", strict=True))}
_VARIANT = re.compile(f"[{''.join(_VARIANTS)}]")
_BASE_LETTERS = str.maketrans("ıȷłøđħ", "ijlodh")  # these have no Unicode decomposition
_DIACRITIC = re.compile(f"[{ACCENTS}\u064b-\u0655\u0670\u05b0-\u05bd]")  # also Arabic and Hebrew vowel points
_NON_LETTER = re.compile(f"[{INVISIBLE}{SPACING_ACCENTS}]")

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han have no spaces between words
_VOWEL_SIGNS = "\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # Arabic and Indic, which \w does not match
_WORD = re.compile(rf"\d+(?:[.,]\d+)*|(?:[^\W\d_{_UNSPACED}]|[{_VOWEL_SIGNS}{ACCENTS}])+")
_UNSPACED_PAIR = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|(?<![{_UNSPACED}])([{_UNSPACED}])")
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d)[.,](?=\d{3})")
_HYPHENATION = re.compile(rf"(?:{LINE_END_HYPHEN}|[{HYPHENS}] ?)(?=[^\W\d_])")
_MIN_RUN_CHARS, _MIN_SUBSTRING_CHARS = 16, 4  # a term of this length may be words concatenated in a PDF
_MAX_WORD_CHARS = 40
_TITLE_WEIGHT = 3  # a term is more relevant in a title than in body text
_LANGUAGE_SAMPLE_SIZE = 15
_STOP_LISTS = {"en": "EN_PLUS", "de": "GERMAN", "nl": "DUTCH", "fr": "FRENCH", "es": "SPANISH", "it": "ITALIAN"}


def normalize_letters(text: str) -> str:
    """Return `text` in lowercase NFKC form, with one code point per letter variant. Accents are kept for stemming."""
    if text.isascii():
        return text.lower()
    return _VARIANT.sub(
        lambda match: _VARIANTS[match[0]], unicodedata.normalize("NFKC", _NON_LETTER.sub("", text)).lower()
    )


class _FoldTable(dict[int, str]):
    """A `str.translate` table that is filled on demand."""

    def __missing__(self, code_point: int) -> str:
        decomposed = unicodedata.normalize("NFKD", normalize_letters(chr(code_point)).casefold())
        letters = normalize_letters(_DIACRITIC.sub("", decomposed)).translate(_BASE_LETTERS)
        letters = unicodedata.normalize("NFD", letters)
        self[code_point] = "".join(str(unicodedata.decimal(letter, letter)) for letter in letters)
        return self[code_point]


_FOLD_TABLE = _FoldTable()


def fold_letters(text: str) -> str:
    """Return `text` without case, diacritics or letter variants, and with ASCII digits."""
    return text.translate(_FOLD_TABLE)


def extract_terms(text: str, language: str = "en") -> list[str]:
    """Return the stems in `text`, without stop words or accents. Scripts without spaces yield character bigrams."""
    stop_words, text = _load_stop_words(language), normalize_letters(text)
    words = [word for word in _WORD.findall(text) if word not in stop_words]
    with suppress(KeyError):  # Snowball has no stemmer for this language
        words = Stemmer.Stemmer(language, 0).stemWords(words)
    stems = _THOUSANDS_SEPARATOR.sub("", fold_letters(" ".join(words))).split()
    return stems if text.isascii() else stems + [pair or single for pair, single in _UNSPACED_PAIR.findall(text)]


def _append_repaired_words(text: str) -> str:
    """Append "maintenance" for "main-tenance" and "grades And" for "gradesAnd". Either form may be the correct one."""
    repaired = [
        "".join(_WORD.findall(left[-_MAX_WORD_CHARS:])[-1:] + _WORD.findall(right[:_MAX_WORD_CHARS])[:1])
        for left, right in pairwise(_HYPHENATION.split(text))
        if left[-1:].isalpha()
    ]
    for word in text.split():
        if not (word.islower() or word.istitle() or word.isupper()):
            spaced = "".join(
                f" {right}" if left.islower() and right.isupper() else right for left, right in pairwise(f" {word}")
            )
            repaired += [spaced] if spaced != word else []
    return " ".join([text, *repaired])


@cache
def _load_stop_words(language: str) -> frozenset[str]:
    from bm25s import stopwords

    return frozenset(getattr(stopwords, f"STOPWORDS_{_STOP_LISTS[language]}") if language in _STOP_LISTS else ())


class BM25Index:
    """A BM25 index that stems `texts` and queries for the most common language in `texts`."""

    def __init__(self, texts: Sequence[str], titles: Sequence[str] | None = None) -> None:
        import bm25s

        languages = [detect_language(text) for text in texts[:: len(texts) // _LANGUAGE_SAMPLE_SIZE + 1]]
        self._language = max(languages, key=languages.count, default="en")
        self._size = len(texts)
        self._ids: dict[str, int] = {}
        if titles:  # each text already contains its title once
            texts = [text + f" {title}" * (_TITLE_WEIGHT - 1) for text, title in zip(texts, titles, strict=True)]
        corpus = (extract_terms(_append_repaired_words(text), self._language) for text in texts)
        corpus_ids = [[self._ids.setdefault(term, len(self._ids)) for term in terms] for terms in corpus]
        self._long_terms = [term for term in self._ids if len(term) >= _MIN_RUN_CHARS and term.isalpha()]
        self._index = bm25s.BM25()
        if self._ids:
            self._index.index(bm25s.tokenization.Tokenized(ids=corpus_ids, vocab=dict(self._ids)), show_progress=False)

    def search(self, query: str, count: int, *, pad: bool = False) -> list[int]:
        """Return the indexes of the top `count` texts, ties in input order. `pad` includes texts that score 0."""
        terms = (match for term in extract_terms(query, self._language) for match in self._find_indexed_terms(term))
        ids = [self._ids[term] for term in dict.fromkeys(terms)]
        scores = self._index.get_scores_from_ids(ids) if ids else np.zeros(self._size)
        candidates = np.arange(self._size) if pad else np.flatnonzero(scores)
        return list(candidates[np.argsort(-scores[candidates], kind="stable")[:count]].tolist())

    def _find_indexed_terms(self, term: str) -> list[str]:
        if term in self._ids:
            return [term]
        return [run for run in self._long_terms if term in run] if len(term) >= _MIN_SUBSTRING_CHARS else []
