"""Replacing, removing and appending segments, while preserving the text and block structure of the rest of a draft."""

import re
from bisect import bisect_left, insort
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress, count

from langchain_cove.document.blocks import Block, parse_blocks, skip_pattern
from langchain_cove.document.pairs import PLACEHOLDER, adds_unpaired_markup, balance_edits
from langchain_cove.document.segments import Segment
from langchain_cove.document.splices import Splice, apply_splices, find_runs
from langchain_cove.document.values import Span, coerce_json_value, edit_values

Edits = Mapping[Span, str]
"""Maps the span of a segment to its replacement. An empty string removes the segment."""

_BLOCK_MARKER = re.compile(r"\d{1,9}(?=[.)](?:\s|$))|(?=[-+*](?:\s|$)|#{1,6}(?:\s|$)|>|```|~~~|[-=]+\s*$)")
_DIGITS = re.compile(r"\d+")
_CELL = re.compile(r"(?:\\.|[^|])+")
_LINK = re.compile(r"\[([^][]+)\](\([^()\s]+\))")
_FENCE = re.compile(r"(?m)^[ \t>]*(?:```|~~~)")
_DELIMITERS = re.compile(r"\A(?:\$\$|\\\[|---)|(?:\$\$|\\\]|---)\Z")
_CONTAINER_PREFIX = re.compile(r"(?<=\n)[ \t>]*")
CELL_SEPARATOR = re.compile(r"(?<!\\)\|")
_LEADING_MARKER = re.compile(r"^(?:[-+*>]|\d{1,2}[.)]|#{1,6}) +")
_EMPHASIS = re.compile(r"[*_`]*")


def apply_edits(text: str, segments: Sequence[Segment], edits: Edits) -> str:
    """Return `text` with `edits` applied. The result parses to the same block tree, without the emptied blocks."""
    if not edits:  # fast path: no parsing
        return text
    if any(segment.kind == "value" for segment in segments):
        return edit_values(text, edits)
    edits = balance_edits(text, segments, edits)
    for keep_blocks in (False, True):  # the fallback leaves placeholders, but preserves the structure
        editor = _MarkdownEditor(text, segments, edits, keep_blocks)
        edited = editor.apply_splices()
        if _get_structure(parse_blocks(edited)) == _get_structure(editor.root, editor.removed_blocks):
            break
    return edited


def _get_structure(block: Block, excluded: Container[Block] = ()) -> tuple[object, ...]:
    children = (_get_structure(child, excluded) for child in block.children if child not in excluded)
    return block.kind, block.heading_level, *children


class _MarkdownEditor:
    def __init__(self, text: str, segments: Sequence[Segment], edits: Edits, keep_blocks: bool) -> None:
        self._text, self._segments, self._edits = text, segments, edits
        self._ends = [segment.span[1] for segment in segments]
        self.root = parse_blocks(text)
        self.removed_blocks: set[Block] = set()
        if not keep_blocks:
            self._mark_removed_blocks(self.root)

    def apply_splices(self) -> str:
        return apply_splices(self._text, self._iter_splices(self.root))

    def _get_segments(self, block: Block) -> Sequence[Segment]:
        return self._segments[bisect_left(self._ends, block.start + 1) : bisect_left(self._ends, block.end + 1)]

    def _is_block_emptied(self, block: Block) -> bool:
        return {self._edits.get(segment.span) for segment in self._get_segments(block)} == {""}

    def _mark_removed_blocks(self, parent: Block) -> None:
        """Add the emptied blocks under `parent` to `removed_blocks`, unless the remaining structure depends on them.

        A table header is removed with its rows. A heading is removed with its section, unless `edits` rewrites it.
        """
        blocks = parent.children
        removed = [self._is_block_emptied(block) for block in blocks]
        for index, block in reversed(list(enumerate(blocks))):
            if block.kind == "table":
                removed[index] = all(map(self._is_block_emptied, block.children[1:] or block.children))
            if block.kind == "heading":
                level = block.heading_level
                ends = (end for end in range(index + 1, len(blocks)) if 0 < blocks[end].heading_level <= level)
                section = removed[index + 1 : next(ends, None)]
                is_leading = removed[index] and all(removed[:index])
                is_rewritten = any(self._edits.get(segment.span) for segment in self._get_segments(block))
                removed[index] = is_leading or (all(section) and not is_rewritten if section else removed[index])
        if blocks and (blocks[0].kind == "header" or parent.kind == "item") and not all(removed):
            removed[0] = removed[0] and blocks[removed.index(False)].kind == "paragraph"
        for first, last in find_runs(removed):
            if first and last + 1 < len(blocks) and self._would_merge_blocks(blocks[first - 1], blocks[last + 1]):
                removed[last] = False
        self.removed_blocks.update(compress(blocks, removed))
        for block in set(blocks) - self.removed_blocks:
            self._mark_removed_blocks(block)

    def _would_merge_blocks(self, before: Block, after: Block) -> bool:
        if before.kind not in ("list", "code"):
            return False
        joined = f"{self._text[before.start : before.end]}\n\n{self._text[after.line_start : after.end]}"
        is_indented = before.kind == "code" and self._text[before.start] not in "`~"
        return (after.kind == "code" and is_indented) or len(parse_blocks(joined).children) == 1

    def _iter_splices(self, block: Block) -> Iterator[Splice]:
        blocks = block.children
        for first, last in find_runs([child in self.removed_blocks for child in blocks]):
            yield self._build_removal_splice(blocks, first, last)
        is_sequential, new_numbers = True, count(1)  # only items numbered 1, 2, 3... are renumbered
        for number, child in enumerate(blocks, 1):
            is_sequential = is_sequential and child.item_number == number
            if child not in self.removed_blocks:
                if is_sequential:
                    yield child.start, skip_pattern(_DIGITS, self._text, child.start), str(next(new_numbers))
                yield from self._iter_splices(child) if child.children else self._iter_leaf_splices(child)

    def _build_removal_splice(self, blocks: Sequence[Block], first: int, last: int) -> Splice:
        """Return the splice that removes `blocks[first : last + 1]` and one of the two separators around them."""
        if last + 1 == len(blocks):
            return blocks[first - 1].end if first else blocks[first].start, blocks[last].end, ""
        following = blocks[last + 1]
        if not first and following.parent is not self.root:  # `following` reuses the first block's markers
            return blocks[0].start, following.start, ""
        if not first or following.kind in ("item", "row"):
            return blocks[first].line_start, following.line_start, ""
        start = blocks[first - 1].end
        gaps = self._text[start : blocks[first].line_start], self._text[blocks[last].end : following.line_start]
        gap = max(gaps, key=lambda separator: separator.count("\n"))
        markers = re.match(r"[ \t>]*", self._text[following.line_start : following.start])
        blank_line = f"{markers[0].rstrip() if markers else ''}{gap.lstrip(' ')}" if gap.count("\n") < 2 else ""
        return start, following.line_start, gap + blank_line

    def _iter_leaf_splices(self, leaf: Block) -> Iterator[Splice]:
        segments = self._get_segments(leaf)
        removed = [self._edits.get(segment.span) == "" for segment in segments]
        if self._is_block_emptied(leaf):
            yield max(segments[0].span[0], leaf.start), segments[-1].span[1], _build_placeholder(segments[0])
            return
        for segment in segments:
            if replacement := self._edits.get(segment.span):
                yield *segment.span, replacement
        for first, last in find_runs(removed):
            start, end = max(segments[first].span[0], leaf.start), segments[last].span[1]
            following = segments[last + 1] if last + 1 < len(segments) else None
            if not following or (first and "\n" in self._text[end : following.span[0]]):  # keep the line break
                yield segments[first - 1].span[1], end, ""
                continue
            yield start, following.span[0], ""
            # Escape a sentence that now starts a line, so that it is not parsed as a list item or a heading.
            if following.span not in self._edits and (marker := _BLOCK_MARKER.match(following.text)):
                offset = following.span[0] + marker.end()
                yield offset, offset, "\\"


def _build_placeholder(segment: Segment) -> str:
    if segment.kind in ("header", "row"):
        return _CELL.sub(f" {PLACEHOLDER} ", segment.text).strip()
    lines = segment.text.splitlines(keepends=True)
    if segment.kind == "code" and segment.text[0] in "`~" and len(lines) > 1:
        return re.sub(r"[^`~\r\n]", "", lines[0]) + (lines[-1] if lines[-1].strip(" >`~") == "" else "")
    if segment.kind in ("math", "front_matter"):
        return _replace_content(segment, PLACEHOLDER if segment.kind == "math" else f"removed: {PLACEHOLDER}")
    return "<!-- -->" if segment.kind == "html" else PLACEHOLDER


def fit_replacement(text: str, segment: Segment) -> str | None:
    """Format `text` as a replacement for `segment`. Return None if it would change the surrounding structure."""
    if segment.kind == "value":
        return coerce_json_value(text.strip(), segment.text, segment.label)
    if segment.kind in ("math", "front_matter"):
        return _fit_delimited_block(text.strip(), segment)
    if segment.kind != "code" and adds_unpaired_markup(text, segment.text):
        return None
    if segment.kind in ("code", "html"):
        return _fit_code_block(text.strip(), segment.text)
    text = _remove_stale_links(" ".join(text.split()), segment.text)
    if segment.kind in ("header", "row"):
        cells = _split_cells(text)
        return _format_row(cells, segment.text) if len(cells) == len(_split_cells(segment.text)) else None
    if not _LEADING_MARKER.match(
        segment.text
    ):  # a model may repeat the list or heading marker that precedes the segment
        text = _LEADING_MARKER.sub("", text)
    expected = _get_structure(parse_blocks(" ".join(segment.text.split())))
    return text if _get_structure(parse_blocks(text)) == expected else None


def _fit_delimited_block(text: str, segment: Segment) -> str | None:
    content = _DELIMITERS.sub("", text).strip()
    blocks = parse_blocks(
        _replace_content(replace(segment, text=_CONTAINER_PREFIX.sub("", segment.text)), content)
    ).children
    return _replace_content(segment, content) if [block.kind for block in blocks] == [segment.kind] else None


def _replace_content(segment: Segment, content: str) -> str:
    """Return `content` on its own lines between the delimiters of `segment`, a math block or front matter."""
    opener = "---" if segment.kind == "front_matter" else segment.text[:2]
    prefix: list[str] = _CONTAINER_PREFIX.findall(segment.text)[-1:]
    if not prefix:  # a single-line block has no known container prefix for additional lines
        return f"{opener} {content} {opener.replace('[', ']')}"
    newline = "\r\n" if "\r\n" in segment.text else "\n"
    lines = [line.removeprefix(prefix[0]) for line in content.splitlines()]
    return (newline + prefix[0]).join([opener, *lines, opener.replace("[", "]")])


def _fit_code_block(text: str, original: str) -> str | None:
    lines = original.splitlines(keepends=True)
    if original[0] in "`~" and len(lines) > 2 and text[:1] != original[0]:  # the model omitted the code fences
        prefix = lines[-1][: -len(lines[-1].lstrip(" \t>"))]
        text = "".join([lines[0], *(f"{prefix}{line}\n" for line in text.splitlines()), lines[-1]])
    return text if len(_FENCE.findall(text)) == len(_FENCE.findall(original)) else None


def _remove_stale_links(text: str, original: str) -> str:
    """Unlink each link whose label differs from `original`, because its URL still refers to the old label."""
    labels = {target: label for label, target in _LINK.findall(original)}
    return _LINK.sub(lambda link: link[0] if labels.get(link[2], link[1]) == link[1] else link[1], text)


def _split_cells(row: str) -> list[str]:
    return CELL_SEPARATOR.split(re.sub(r"^\||(?<!\\)\|$", "", row))


def _format_row(cells: Sequence[str], template: str) -> str:
    return "|".join(["", *cells, ""]) if template.startswith("|") else "|".join(cells).strip()


def format_entry(name: str, template: Segment) -> str:
    """Format `name` as a list item with the emphasis of `template`, or as a table row whose other cells are empty."""
    name = " ".join(name.split())
    if template.kind == "row":
        cells = _split_cells(template.text)
        name_column = next((index for index, cell in enumerate(cells) if any(map(str.isalpha, cell))), 0)
        name = name.replace("|", r"\|")
        return _format_row([f" {name if index == name_column else '—'} " for index in range(len(cells))], template.text)
    markers = template.text[: skip_pattern(_EMPHASIS, template.text, 0)]
    return f"{markers}{name.strip('*_`')}{markers[::-1]}"


def apply_edits_and_extend(
    text: str, segments: Sequence[Segment], edits: Edits, start: int, entries: Sequence[str]
) -> str:
    """Apply `edits`, and append `entries` to the list or table at offset `start`."""
    block = next(block for block in parse_blocks(text).children if block.start == start)
    items, last, offset = block.children, block.children[-1], block.end
    is_loose = last.kind == "item" and len(items) > 1 and text.count("\n", items[-2].end, last.start) > 1
    prefix = ("\r\n" if "\r\n" in text else "\n") * (1 + is_loose) + text[last.line_start : last.start]
    added = "".join(f"{prefix}{_format_marker(text, last, step)}{entry}" for step, entry in enumerate(entries, 1))

    def shift_span(span: Span) -> Span:
        return span if span[0] < offset else (span[0] + len(added), span[1] + len(added))

    segments = [replace(segment, span=shift_span(segment.span)) for segment in segments]
    insort(segments, Segment((offset, offset + len(added)), added), key=lambda segment: segment.span)
    edits = {shift_span(span): replacement for span, replacement in edits.items()}
    return apply_edits(text[:offset] + added + text[offset:], segments, edits)


def _format_marker(text: str, last: Block, step: int) -> str:
    if last.kind != "item":
        return ""
    marker = text[last.start : last.end].split(maxsplit=1)[0]
    return f"{marker} " if last.item_number is None else f"{last.item_number + step}{marker[-1]} "


def get_entry_segments(text: str, segments: Sequence[Segment], first_segments: Sequence[Segment]) -> list[Segment]:
    """Return all segments, including nested ones, of the list items or rows that `first_segments` start."""
    items = [item for block in parse_blocks(text).children for item in block.children]
    entries = [item for item in items if any(item.start <= first.span[0] < item.end for first in first_segments)]
    return [segment for segment in segments if any(item.start <= segment.span[0] < item.end for item in entries)]
