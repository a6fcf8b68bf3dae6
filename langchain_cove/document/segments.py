"""Splitting a complete or streamed draft into segments: sentences, headings, rows, code blocks and JSON values."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from markdown_it import MarkdownIt
from sentencex import get_sentence_boundaries

from langchain_cove.document.blocks import LINE, TABLE_LOOKAHEAD, Block, parse_blocks, skip_pattern
from langchain_cove.document.keys import get_key_roles, needs_key_segment
from langchain_cove.document.suffixes import mask_citations, may_continue_suffix, skip_suffix
from langchain_cove.document.values import JSON_PREFIX, Span, parse_json_draft, parse_nodes
from langchain_cove.language import detect_candidate_languages

SegmentKind = Literal["sentence", "heading", "header", "row", "code", "html", "math", "front_matter", "value"]

_WINDOW_SIZES = (64, 96, 128, 160, 192, 256, 320, 448, 640, 1280)
_LOOKAHEAD_CHARS = 17  # covers a citation after the period, and one more character
_LANGUAGE_SAMPLE_CHARS = 300
_WRAP_WIDTHS = range(60, 126)

_INLINE_PARSER = MarkdownIt("commonmark").enable("strikethrough")
_MARKUP = re.compile(r"[*_`\[~<]")
_MATH = re.compile(r"\$\$(?![$.,;:)|]).*?(?:\$\$|\Z)|\\\[.*?(?:\\\]|\Z)|\\\(.*?(?:\\\)|\Z)", re.DOTALL)
_LINK_DEFINITION = re.compile(
    r"""\[[^]^][^]]*\]:\s*\S+(?:\s+(?:"[^"]*"?|'[^']*'?|\([^)]*\)?))?(?=[ \t]*(?:[\r\n]|\Z))"""
)
_CLOSED_MATH = re.compile(r"\$\$(?:(?!\$\$).)*\$\$|\\\[.*\\\]", re.DOTALL)
_NOT_SPACE = re.compile(r"\S")
_LINE_BREAK = re.compile(r"[ \t]*(?:\r\n?|\n)[ \t>]*")
_ABBREVIATION = re.compile(r"(?<!\w)[^\W\d]{1,6}\.$")  # as in "para. 7"
_ORDINAL = re.compile(r"(?<![\d.,])\d{1,2}\.$")  # an ordinal such as "19.", which means "19th" in many languages
_UNIT_OF_MEASURE = re.compile(r"\d [a-z]\.(?= [A-Z])")  # sentencex parses the m of "2,565 m." as an initial
# Also matches symbols, such as ✓.
_CONTENT_CHARACTER = re.compile(r"[^\s!-/:-@\[-`{-~\u2000-\u206f\u3000-\u303f\ufe0f\ufeff]")
_SEPARATOR = re.compile(r"(?:[\r\n][ \t>]*|\s)*")
_HASHES = re.compile(r"#{1,6}(?:[ \t]+|$)")
_NAME_PART = re.compile(r"\w{1,2}\.|[^\s\d.,:;!?(\[|。，：（–—-][^\s\d.,:;!?(\[|。，：（–—]{0,23}")
_DETAILS_SEPARATOR = re.compile(r"[(|:,（：，—]| [-–] ")
_MIN_CONTENT_NUMBER = 100  # if a list starts at this number or above, its numbers are content, such as years


@dataclass(frozen=True)
class Segment:
    """A sentence, a heading, a table's header or row, a block that is not prose, or a JSON value or key."""

    span: Span
    text: str
    kind: SegmentKind = "sentence"
    label: str = ""
    """The table header of a row, the path of a JSON value, or else the preceding heading."""
    list_start: int | None = None
    """The offset of the top-level list or table, if this segment starts one of its items or rows."""
    is_name_only: bool = False
    """Whether the segment is a name and is the entire content of its list item."""
    block: int = 0
    """The offset of the top-level block that contains the segment."""


def accepts_markers(text: str, segment: Segment) -> bool:
    """Return whether a citation marker can be added to `text`, the content of `segment`, without breaking it."""
    return segment.kind in ("sentence", "row") and not (
        _LINK_DEFINITION.fullmatch(text) or _CLOSED_MATH.fullmatch(text)
    )


class Segmenter:
    """Incremental splitter: `feed` takes a chunk of the draft and returns the segments that are now final.

    In JSON, a key that `schema` does not declare is data. It is verified with the values directly under it, whose
    `label` contains it. If it has none, or is a key of a map in `schema`, it is a segment of the kind "value".
    """

    def __init__(self, schema: Mapping[str, Any] | None = None, *, include_keys: bool = True) -> None:
        self._schema, self._include_keys = schema, include_keys
        self._chunks: list[str] = []
        self._length = self._parsed_length = self._emitted_end = 0

    def feed(self, chunk: str, *, last: bool = False) -> list[Segment]:
        self._chunks.append(chunk)
        self._length += len(chunk)
        # Each pass parses the entire draft, so the interval between passes grows with its length.
        if not last and self._length - self._parsed_length < max(8, self._parsed_length // 40):
            return []
        text = "".join(self._chunks)
        self._chunks, self._parsed_length = [text], len(text)
        if (may_be_json := JSON_PREFIX.match(text)) and not last:
            return []
        if may_be_json and parse_json_draft(text) is not None:
            return list(self._iter_json_segments(text))
        segments = list(_iter_segments(text, self._emitted_end, None if last else _get_stable_length(text)))
        self._emitted_end = segments[-1].span[1] if segments else self._emitted_end
        return segments

    def _iter_json_segments(self, text: str) -> Iterator[Segment]:
        nodes = parse_nodes(text)
        roles = get_key_roles(nodes, self._schema) if self._include_keys else {}
        for node in nodes:
            key_span = node.key_span if node in roles and needs_key_segment(node, roles[node]) else None
            for span in filter(None, (key_span, node.span if node.is_value else None)):
                yield Segment(span, text[slice(*span)], "value", ".".join(map(str, node.path)))


def split_segments(text: str) -> list[Segment]:
    """Split a complete text. JSON keys are excluded, because only a draft's schema determines which are data."""
    return Segmenter(include_keys=False).feed(text, last=True)


def _get_stable_length(text: str) -> int:
    """Return the prefix length whose block structure is final. A line with a `|` may still become a table header."""
    tail = text[-20_000:].rstrip("\r")
    *_, previous_line, partial_line = ["", *(line for line in LINE.findall(tail + " ") if line)]
    partial_line = partial_line[:-1]
    if len(partial_line.strip(" \t\r\n>|:-=")) >= TABLE_LOOKAHEAD and "|" not in partial_line[:TABLE_LOOKAHEAD]:
        return len(text)
    pending_length = len(partial_line) + len(text[-20_000:]) - len(tail)
    return len(text) - pending_length - (len(previous_line) if "|" in previous_line else 0)


def _iter_segments(text: str, emitted_end: int, stable_end: int | None) -> Iterator[Segment]:
    """Yield the segments between the offsets `emitted_end` and `stable_end`, which is None for a complete draft."""
    leaves = [leaf for leaf in parse_blocks(text).iter_leaves() if stable_end is None or leaf.start < stable_end]
    heading = ""
    for leaf in leaves:
        is_complete = stable_end is None or leaf is not leaves[-1]
        table = leaf.parent if leaf.kind == "row" else None
        label = text[table.children[0].start : table.children[0].end] if table else heading
        hashes = _HASHES.match(text, leaf.start, leaf.end) if leaf.kind == "heading" else None
        heading = text[hashes.end() : leaf.end] if hashes else heading
        if leaf.end <= emitted_end:
            continue
        start, list_start = _get_start_offsets(path := leaf.get_path())
        if leaf.kind == "paragraph" or (leaf.kind == "heading" and not hashes):
            # A setext heading is split like a paragraph, because in a stream its underline arrives after its text.
            end = len(text[leaf.start : leaf.end].rstrip("=-").rstrip(" \t>").rstrip()) + leaf.start
            stop = min(leaf.end if leaf.kind == "paragraph" else end, stable_end or len(text))
            is_whole_item = list_start is not None and len(path[-2].children) == 1
            for span in _iter_sentence_spans(text, max(start, emitted_end), leaf.start, stop, is_complete):
                parent_start = list_start if span[0] == start else None
                is_name_only = is_whole_item and span == (start, leaf.end) and _is_name(text[slice(*span)])
                yield Segment(span, text[slice(*span)], "sentence", label, parent_start, is_name_only, path[0].start)
        elif is_complete and _CONTENT_CHARACTER.search(text, start := hashes.end() if hashes else start, leaf.end):
            yield Segment((start, leaf.end), text[start : leaf.end], leaf.kind, label, list_start, block=path[0].start)  # type: ignore[arg-type]


def _iter_sentence_spans(text: str, start: int, text_start: int, stop: int, is_complete: bool) -> Iterator[Span]:
    while (start := skip_pattern(_SEPARATOR, text, start)) < stop:
        if (end := _find_sentence_end(text, max(start, text_start), stop, is_complete=is_complete)) is None:
            return
        if _CONTENT_CHARACTER.search(text, start, end):
            yield start, start + len(text[start:end].rstrip())
        start = end


def find_leading_name(text: str) -> str | None:
    """Return the name before the details of a list item or table row, as in "Peru (north)" or "**Peru**: north"."""
    name = _DETAILS_SEPARATOR.split(text.lstrip("| "), maxsplit=1)[0].strip("*_` ")
    return name if name and _is_name(name) else None


def _is_name(text: str) -> bool:
    """Return whether `text` is up to 2 words, or up to 6 in title case, with no digits or punctuation."""
    words = text.split()
    is_phrase = len(words) > 2 and any(word.islower() and len(word) > 3 for word in words)
    return len(words) <= 6 and not is_phrase and all(map(_NAME_PART.fullmatch, words))


def _get_start_offsets(path: list[Block]) -> tuple[int, int | None]:
    """Return the start offset and the `list_start` of the first segment in the leaf block at `path`."""
    leaf = path[-1]
    if len(path) < 2 or path[-2].kind != "item" or path[-2].children[0] is not leaf:
        return leaf.start, path[0].start if leaf.kind == "row" and len(path) == 2 else None
    list_block, item = path[-3:-1]
    has_content_number = leaf.kind == "paragraph" and (list_block.children[0].item_number or 0) >= _MIN_CONTENT_NUMBER
    start = item.start if has_content_number and item.line_start == leaf.line_start else leaf.start
    return start, list_block.start if len(path) == 3 else None


def _find_sentence_end(text: str, start: int, stop: int, *, is_complete: bool = True) -> int | None:
    """Return the end offset of the sentence at `start`, in a paragraph that ends at `stop`.

    Windows have fixed sizes, so streamed and complete text split identically. If `is_complete` is false, return None
    when more text is needed.
    """
    for size in _WINDOW_SIZES:
        end = min(start + size, stop)
        if end == stop and not is_complete:
            return None
        window = text[start:end]
        if (
            size == _WINDOW_SIZES[0] or start < _LANGUAGE_SAMPLE_CHARS
        ):  # at later offsets the language sample is complete
            languages = detect_candidate_languages(text[max(0, end - _LANGUAGE_SAMPLE_CHARS) : end])
        column = start - max(text.rfind(newline, max(0, start - 200), start) for newline in "\r\n") - 1
        is_last_window = end == stop or size == _WINDOW_SIZES[-1]
        for offset in sorted({*_find_terminators(window, languages), *_find_line_breaks(window, column)}):
            if end < stop and offset + _LOOKAHEAD_CHARS > len(window):
                break
            if not is_last_window and may_continue_suffix(window, offset):
                break
            if not _is_inside_math_or_definition(window, offset, is_last_window) and _is_outside_markup(
                window, offset, is_last_window
            ):
                return start + offset
        if end == stop:
            return stop
    return start + window.rfind(" ") if " " in window[1:] else end


def split_sentences(text: str) -> Iterator[str]:
    start = 0
    while match := _NOT_SPACE.search(text, start):
        start = _find_sentence_end(text, match.start(), len(text)) or len(text)
        yield text[match.start() : start].rstrip()


def _find_terminators(window: str, languages: list[str]) -> Iterator[int]:
    """Yield boundaries that all `languages` agree on: two joined sentences can be verified, but a fragment cannot."""
    unwrapped, masked = _unwrap_lines(window), _unwrap_lines(mask_citations(window))
    boundary_sets = (
        {part["start_index"] + len(part["text"].rstrip()) for part in get_sentence_boundaries(language, masked)[:-1]}
        for language in languages
    )
    for end in set.intersection(*boundary_sets) | {match.end() for match in _UNIT_OF_MEASURE.finditer(masked)}:
        end = skip_suffix(window, end)
        preceding, following = unwrapped[max(0, end - 8) : end], unwrapped[end:].lstrip()[:1]
        is_spaced = unwrapped[end : end + 1].isspace() or not unwrapped[end - 1 : end + 1].isascii()
        is_abbreviation = (following.isdigit() or following.islower()) and _ABBREVIATION.search(preceding)
        may_be_ordinal = languages != ["en"] and _ORDINAL.search(preceding)
        if end and following and is_spaced and not is_abbreviation and not may_be_ordinal:
            yield end


def _unwrap_lines(text: str) -> str:
    return _LINE_BREAK.sub(lambda match: " " * len(match[0]), text).encode(errors="replace").decode()


def _find_line_breaks(window: str, column: int) -> Iterator[int]:
    """Yield the offsets of line breaks in `window`, except those that look like hard wrapping."""
    line_start = -column
    for match in _LINE_BREAK.finditer(window):
        last, following = window[match.start() - 1], window[match.end() : match.end() + 1]
        is_full = match.start() - line_start in _WRAP_WIDTHS and last.isalnum()
        is_wrapped = last == "," or following.islower() or (is_full and following.isalnum())
        if match.start() and not is_wrapped:
            yield match.start()
        line_start = match.end()


def _is_inside_math_or_definition(window: str, offset: int, is_last_window: bool) -> bool:
    if (definition := _LINK_DEFINITION.match(window)) and offset < definition.end():
        return True
    formulas = (match for match in _MATH.finditer(window) if match.start() < offset < match.end())
    return any(not is_last_window or match[0].endswith(("$$", r"\]", r"\)")) for match in formulas)


def _is_outside_markup(window: str, offset: int, is_last_window: bool) -> bool:
    """Return False if `offset` is inside emphasis, a link or inline code, or follows a delimiter that may yet close."""
    if not _MARKUP.search(window, 0, offset):  # fast path: no parsing
        return True
    tokens = _INLINE_PARSER.parseInline(window[:offset])[0].children or []
    plain_text = "".join(token.content for token in tokens if token.type == "text")
    if not _MARKUP.search(re.sub(r"\[[^][]*\]|(?<=[^\W_])_+(?=[^\W_])", "", plain_text)):
        return True
    return is_last_window and _parse_markup(window[:offset]) + _parse_markup(window[offset:]) == _parse_markup(window)


def _parse_markup(text: str) -> list[str]:
    tokens = _INLINE_PARSER.parseInline(text)[0].children or []
    return [token.type for token in tokens if token.type not in ("text", "softbreak", "hardbreak")]
