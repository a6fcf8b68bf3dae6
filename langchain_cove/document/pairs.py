"""Keeping markup balanced when its two ends are in different segments: HTML elements and footnotes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

from markdown_it.common.html_blocks import block_names
from markdown_it.common.html_re import close_tag, open_tag

from langchain_cove.document.markers import INLINE_CODE
from langchain_cove.document.segments import Segment
from langchain_cove.document.splices import apply_splices
from langchain_cove.document.values import Span

PLACEHOLDER = "…"
"""Replaces removed text that the remaining structure depends on, such as a heading, a parent item or a footnote."""

_TAG = re.compile(
    rf"{INLINE_CODE}|\\.|<!--.*?(?:-->|\Z)|(?=</?(?P<name>[A-Za-z][\w-]*))(?:{open_tag}|{close_tag})", re.S
)
_VOID_ELEMENTS = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
_INLINE_ELEMENTS = {
    "a",
    "b",
    "i",
    "u",
    "s",
    "em",
    "strong",
    "span",
    "sub",
    "sup",
    "mark",
    "small",
    "del",
    "ins",
    "code",
}
_TAGGED_KINDS = ("sentence", "heading", "html")
_FOOTNOTE_LABEL = re.compile(r"\[\^([^][\s]+)\]:[ \t]*")
_FOOTNOTE_REFERENCE = re.compile(r"(?<!^)\[\^([^][\s]+)\]|^\[\^([^][\s]+)\](?!:)")


@dataclass(frozen=True)
class _Tag:
    name: str
    text: str
    span: Span
    segment_index: int

    @property
    def is_closing(self) -> bool:
        return self.text.startswith("</")


def _iter_tags(text: str, segment_index: int = 0) -> Iterator[_Tag]:
    for match in _TAG.finditer(text) if "<" in text else ():
        name = (match["name"] or "").lower()
        if name and name not in _VOID_ELEMENTS and not match[0].endswith("/>"):
            yield _Tag(name, match[0], match.span(), segment_index)


def _iter_segment_tags(segments: Sequence[Segment]) -> Iterator[_Tag]:
    for index, segment in enumerate(segments):
        yield from _iter_tags(segment.text, index) if segment.kind in _TAGGED_KINDS else ()


def _match_tags(tags: Iterable[_Tag]) -> tuple[list[tuple[_Tag, _Tag]], list[_Tag]]:
    """Return the pairs of opening and closing tags, and the unpaired tags in document order."""
    stacks: dict[str, list[_Tag]] = {}
    pairs, unpaired = [], []
    for tag in tags:
        stack = stacks.setdefault(tag.name, [])
        if not tag.is_closing:
            stack.append(tag)
        elif stack:
            pairs.append((stack.pop(), tag))
        else:
            unpaired.append(tag)
    return pairs, _sort_tags([*unpaired, *(tag for stack in stacks.values() for tag in stack)])


def _sort_tags(tags: Iterable[_Tag]) -> list[_Tag]:
    return sorted(tags, key=lambda tag: (tag.segment_index, tag.span))


def _remove_tags(text: str, tags: Iterable[_Tag]) -> str:
    return apply_splices(text, [(*tag.span, "") for tag in tags]).strip()


def adds_unpaired_markup(replacement: str, original: str) -> bool:
    """Return whether `replacement` leaves `$$` or a standard HTML element unpaired, and `original` does not."""

    def count_unpaired_tags(text: str) -> Counter[tuple[str, bool]]:
        tags = _match_tags(_iter_tags(text))[1]
        return Counter((tag.name, tag.is_closing) for tag in tags if tag.name in {*_INLINE_ELEMENTS, *block_names})

    adds_tag = bool(count_unpaired_tags(replacement) - count_unpaired_tags(original))
    return adds_tag or replacement.count("$$") % 2 > original.count("$$") % 2


def find_enclosed_indexes(segments: Sequence[Segment]) -> set[int]:
    """Return the indexes of the segments that start inside an HTML element, which a later segment may close."""
    pairs, unpaired = _match_tags(_iter_segment_tags(segments))
    depth_changes = [0] * (len(segments) + 1)
    for tag in [*(tag for pair in pairs for tag in pair), *(tag for tag in unpaired if not tag.is_closing)]:
        depth_changes[tag.segment_index + 1] += -1 if tag.is_closing else 1
    return {index for index, depth in enumerate(accumulate(depth_changes)) if depth}


def balance_edits(text: str, segments: Sequence[Segment], edits: Mapping[Span, str]) -> dict[Span, str]:
    """Return `edits`, adjusted so that each HTML tag pair or footnote in `text` keeps both of its ends or neither."""
    texts = [edits.get(segment.span, segment.text) for segment in segments]
    if "[^" in text:
        _balance_footnotes(text, segments, texts)
    if "</" in text:
        _balance_tags(text, segments, texts)
    changes = zip(segments, texts, strict=True)
    return {segment.span: new for segment, new in changes if new != segment.text or segment.span in edits}


def _balance_tags(text: str, segments: Sequence[Segment], texts: list[str]) -> None:
    """Update `texts`, the edited text of each of `segments`. An element is removed only with all its content."""
    pairs = [
        pair for pair in _match_tags(_iter_segment_tags(segments))[0] if pair[0].segment_index != pair[1].segment_index
    ]
    ordered = _sort_tags(tag for pair in pairs for tag in pair)
    tags = {index: list(group) for index, group in groupby(ordered, key=lambda tag: tag.segment_index)}
    is_markup_only = {index for index in tags if not _remove_tags(segments[index].text, tags[index])}
    kept: set[_Tag] = set()
    for opening, closing in pairs:
        indexes = range(opening.segment_index, closing.segment_index + 1)
        content_indexes = [index for index in indexes if index not in is_markup_only] or indexes
        if any(texts[index] for index in content_indexes):
            kept |= {opening, closing}
    orphans = {}
    for index, own_tags in tags.items():
        required = [tag for tag in own_tags if tag in kept]
        present = _match_tags(_iter_tags(texts[index]))[1]
        if index in is_markup_only:
            texts[index] = _remove_tags(segments[index].text, set(own_tags) - kept)
        elif not texts[index]:
            orphans[index] = required
        elif texts[index] != segments[index].text and [tag.text for tag in present] != [tag.text for tag in required]:
            opening_tags, closing_tags = _join_tags(required)
            content = _remove_tags(texts[index], present)
            texts[index] = f"{closing_tags}{opening_tags}{content}" if opening_tags else content + closing_tags
    _reattach_tags(text, segments, texts, orphans)


def _join_tags(tags: Sequence[_Tag]) -> tuple[str, str]:
    """Return the text of the opening tags and the text of the closing tags."""
    return "".join(tag.text for tag in tags if not tag.is_closing), "".join(tag.text for tag in tags if tag.is_closing)


def _reattach_tags(text: str, segments: Sequence[Segment], texts: list[str], orphans: Mapping[int, list[_Tag]]) -> None:
    """Move the tags of removed segments to the nearest kept text of the same paragraph, or else leave them in place."""
    prefixes: dict[int, str] = {}
    remainders = {}
    for index, tags in orphans.items():
        opening_tags, closing_tags = _join_tags(tags)
        if closing_tags and (previous := _find_kept_neighbor(text, segments, texts, index, -1)) is not None:
            texts[previous], closing_tags = texts[previous] + closing_tags, ""
        if opening_tags and (following := _find_kept_neighbor(text, segments, texts, index, 1)) is not None:
            prefixes[following], opening_tags = prefixes.get(following, "") + opening_tags, ""
        if remainder := closing_tags + opening_tags:  # a paragraph that has only tags would become an HTML block
            remainders[index] = remainder if segments[index].kind == "html" else PLACEHOLDER + remainder
    for index, prefix in [*prefixes.items(), *remainders.items()]:
        texts[index] = prefix + texts[index]


def _find_kept_neighbor(text: str, segments: Sequence[Segment], texts: list[str], index: int, step: int) -> int | None:
    while 0 <= (neighbor := index + step) < len(segments):
        first, second = segments[min(index, neighbor)], segments[max(index, neighbor)]
        gap = text[first.span[1] : second.span[0]]
        if gap.strip() or gap.count("\n") > 1 or not first.kind == second.kind == "sentence":
            break
        if texts[index := neighbor]:
            return index
    return None


def _balance_footnotes(text: str, segments: Sequence[Segment], texts: list[str]) -> None:
    """Update `texts` so that a footnote keeps its label while it is referenced, and is removed once it is not."""
    original_labels = _find_referenced_labels(segment.text for segment in segments)
    kept_labels = _find_referenced_labels(texts)
    for index, segment in enumerate(segments):
        if segment.kind != "sentence" or not (label := _FOOTNOTE_LABEL.match(segment.text)):
            continue
        end = index + 1
        while end < len(segments) and _continues_footnote(text, segments[end - 1], segments[end]):
            end += 1
        if label[1] in original_labels - kept_labels:
            texts[index:end] = [""] * (end - index)
        elif texts[index]:
            texts[index] = label[0] + _FOOTNOTE_LABEL.sub("", texts[index], count=1)
        elif (following := _find_kept_neighbor(text, segments[:end], texts, index, 1)) is not None:
            texts[following] = label[0] + texts[following]
        elif label[1] in kept_labels or any(texts[index:end]):  # the reference may have been streamed already
            texts[index] = label[0] + PLACEHOLDER


def _find_referenced_labels(texts: Iterable[str]) -> set[str]:
    return {match[1] or match[2] for text in texts for match in _FOOTNOTE_REFERENCE.finditer(text)}


def _continues_footnote(text: str, previous: Segment, segment: Segment) -> bool:
    gap = text[previous.span[1] : segment.span[0]]
    is_same_paragraph = segment.block == previous.block and not gap.strip() and gap.count("\n") < 2
    return (is_same_paragraph or gap.endswith(("\n    ", "\n\t"))) and not _FOOTNOTE_LABEL.match(segment.text)
