"""Conversion of segments and sources to plain text, because small models misread markup, tables and JSON."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from markdown_it import MarkdownIt

from langchain_cove.document.edits import CELL_SEPARATOR
from langchain_cove.document.markers import strip_markers
from langchain_cove.document.segments import split_segments, split_sentences

_MARKDOWN = MarkdownIt("commonmark")
_WORD_SEPARATOR = re.compile(r"[_.]|(?<=[A-Za-z][a-z]{2})(?=[A-Z])")
_JSON_SCALAR = re.compile(r'"(?:[^"\\]|\\.)*"|-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false')
_JSON_KEY = re.compile(r'"[^"]*"\s*:\s*\Z')
_TRAILING_INDICES = re.compile(r"(?:(?:^|\.)\d{1,3})+$")
_TITLE = re.compile(r"\s*([^\n|{\[`]{1,150}|\[\d+\][^\n|]{1,150})(?<![.?。\r])\r?\n(?=\s*\S)")
_LABEL = re.compile(r"^[^:.,]{1,40}: ")
_YES_OR_NO = {"true": "yes", "false": "no", "✓": "yes", "✔": "yes", "✅": "yes", "✗": "no", "✘": "no", "❌": "no"}


@dataclass(frozen=True)
class Line:
    """A sentence, table row or JSON value of a source."""

    text: str
    heading: str
    """The source's title, followed by the line's enclosing heading or JSON path."""
    quote: str
    """The line verbatim from the source."""
    source: int
    position: int

    @property
    def subject(self) -> str:
        return self.heading.partition(": ")[0]

    @property
    def section(self) -> tuple[int, str]:
        return self.source, self.heading

    @property
    def value(self) -> str:
        """The text without its label, if it is of the form "label: value"."""
        return _LABEL.sub("", self.text)

    @property
    def indexed_text(self) -> str:
        return f"{self.heading} {self.text}"

    @property
    def is_heading(self) -> bool:
        return self.heading.endswith(self.text)


def format_statement(segment: str, label: str = "") -> str:
    """Return `segment` without markup or citation markers. `label` gives a row's column names, or a value's key."""
    if "|" in label and "|" in segment:
        pairs = zip(_split_cells(label), _split_cells(segment), strict=False)
        return "; ".join(f"{column}: {cell}" if column else cell for column, cell in pairs if cell)
    if label and _JSON_SCALAR.fullmatch(segment):
        return f"{_format_path(label)}: {_format_scalar(segment)}".removeprefix(": ")
    return strip_markup(segment)


def strip_markup(text: str) -> str:
    tokens = _MARKDOWN.parseInline(strip_markers(text))[0].children or []
    pieces = (" " if token.type.endswith("break") else token.content for token in tokens if token.type != "html_inline")
    return " ".join("".join(pieces).split())


@lru_cache(maxsize=256)
def split_lines(source: str, index: int = 0, default_title: str = "") -> tuple[Line, ...]:
    """Split `source` into lines. The result is cached, because every segment of a draft has the same sources."""
    match = _TITLE.match(source)
    title = strip_markup(match[1].strip("# ")) if match else default_title
    parts = [(title, "", match[1]), *_split_body(source[match.end() :])] if match else _split_body(source)
    return tuple(
        Line(text, ": ".join(filter(None, [title, heading])), quote, index, position)
        for position, (text, heading, quote) in enumerate(parts)
        if text
    )


def format_lines(lines: Iterable[Line]) -> str:
    """Join `lines` into one paragraph per section, each starting with its heading."""
    paragraphs: dict[tuple[int, str], list[str]] = {}
    for line in sorted(lines, key=lambda line: (line.source, line.position)):
        paragraph = paragraphs.setdefault(line.section, [_add_full_stop(line.heading)] if line.heading else [])
        if not line.is_heading:
            paragraph.append(_add_full_stop(line.text))
    return "\n".join(map(" ".join, paragraphs.values()))


def _split_body(body: str) -> Iterator[tuple[str, str, str]]:
    """Yield the text, heading and quote of each line."""
    heading = ""
    for segment in split_segments(body):
        if segment.kind == "value":
            parent, _, key = _TRAILING_INDICES.sub("", segment.label).rpartition(".")
            key_match = _JSON_KEY.search(body, max(0, segment.span[0] - 100), segment.span[0])
            entry = f"{key_match[0] if key_match else ''}{segment.text}"
            # Each sentence of a string value is a line, so that an excerpt can include part of the value.
            sentences = list(split_sentences(_format_scalar(segment.text))) or [""]
            for index, sentence in enumerate(sentences):
                text = sentence if index else f"{_format_path(key)}: {sentence}".removeprefix(": ")
                quote = sentence if len(sentences) > 1 and sentence in segment.text else entry
                yield text, _format_path(parent, keep_indices=True), quote
        elif segment.kind in ("code", "html"):  # indented prose is parsed as code too
            yield from ((text, heading, text) for text in split_sentences(segment.text))
        elif segment.kind != "header":
            text = format_statement(segment.text, segment.label if segment.kind == "row" else "")
            heading = text if segment.kind == "heading" else heading
            yield text, heading, segment.text


def _split_cells(row: str) -> list[str]:
    cells = map(strip_markup, CELL_SEPARATOR.split(row.strip().removeprefix("|").removesuffix("|")))
    return [_YES_OR_NO.get(cell, cell) for cell in cells]


def _format_scalar(scalar: str) -> str:
    try:
        return " ".join(json.loads(scalar).split()) if scalar[0] == '"' else _YES_OR_NO.get(scalar, scalar)
    except ValueError:
        return scalar


def _format_path(path: str, *, keep_indices: bool = False) -> str:
    """Convert a JSON path to words. Array indices become 1-based with `keep_indices`, and are otherwise removed."""
    path = re.sub(r"(?<![^.])\d{1,3}(?![^.])", lambda match: str(int(match[0]) + 1) if keep_indices else "", path)
    return " ".join(_WORD_SEPARATOR.sub(" ", path).split())


def _add_full_stop(text: str) -> str:
    return f"{text}." if text[-1].isalnum() else text
