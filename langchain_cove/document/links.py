"""Finding the http(s) URLs that a part of a draft cites, directly or through a definition elsewhere in the draft."""

import html
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.common.utils import normalizeReference

from langchain_cove.document.blocks import parse_blocks
from langchain_cove.document.markers import find_markers, parse_marker_numbers
from langchain_cove.document.segments import Segment, SegmentKind

_NON_CITING_KINDS = ("code", "math", "front_matter")

_SCHEME = re.compile(r"https?://", re.IGNORECASE)
_URL_CHARACTER = r"""[^][()\s<>"`|\\“”«»—…\u3000-\u303f\uff00-\uff20]"""
_BARE_URL = re.compile(rf"https?://(?:{_URL_CHARACTER}|\({_URL_CHARACTER}*+\))++", re.IGNORECASE)
_TRAILING_PUNCTUATION = ".,;:!?'’*_~"
_ANCHOR = re.compile(r"""<a\s[^>]*?\bhref\s*=\s*["']?([^"'\s>]+)""", re.IGNORECASE)
# The label of a source: "[1]", "[^note]" or "[name]:" at the start of a line, "[1]" before a URL, or "1." of a list.
_ENTRY_LABEL = re.compile(
    r"^[ \t>*+_-]*+(?:[\[【](?P<label>\d{1,3}(?=[]】])|\^[^][\s]++|[^][\n]++(?=\]:))[]】](?!\()"
    r"|(?P<position>\d{1,3})[.)][*_]*\s)|\[(?P<inline>\d{1,3})\](?=:? ?<?https?://)",
    re.MULTILINE,
)
_ENTRY_END = re.compile(r"\n[ \t]*\r?\n(?![ \t])")
_TRACKING_PARAMETER = re.compile(r"[?&]utm_[^&]*")


class _LinkParser(MarkdownIt):
    def normalizeLink(self, url: str) -> str:
        """Keep `url` as written, instead of percent-encoding it."""
        return url


_PARSER = _LinkParser("commonmark").disable("emphasis")  # emphasis would split a bare URL such as /__init__.py


class LinkResolver:
    """Resolves inline links, bare URLs, reference links, footnotes and numbered markers against one complete draft."""

    def __init__(self, draft: str) -> None:
        self._references: dict[str, Any] = {}
        self._urls_by_label: dict[str, list[str]] = {}
        self._has_urls = bool(_SCHEME.search(draft))
        if self._has_urls:
            _PARSER.parse(draft, {"references": self._references})
            self._urls_by_label = self._parse_entries(_remove_code_blocks(draft))
            for label, urls in self._urls_by_label.items():  # CommonMark ignores a definition inside a paragraph
                if not label.isdecimal():  # `find_markers` distinguishes a numbered marker from an array index
                    self._references.setdefault(label, {"href": urls[0], "title": ""})

    def get_number(self, url: str) -> int | None:
        """Return the number of `url` in the draft's list of sources."""
        numbered = ((int(label), urls) for label, urls in self._urls_by_label.items() if label.isdecimal())
        return next((number for number, urls in numbered if url in (item.partition("#")[0] for item in urls)), None)

    def find_all_urls(self, segments: Iterable[Segment]) -> list[str]:
        return list(dict.fromkeys(url for segment in segments for url in self.find_urls(segment.text, segment.kind)))

    def find_urls(self, text: str, kind: SegmentKind = "sentence") -> list[str]:
        """Return the distinct URLs that a segment's `text` cites, without fragments. Images and code cite nothing."""
        if kind in _NON_CITING_KINDS:
            return []
        urls = list(self._iter_links(text)) if self._has_urls or _SCHEME.search(text) else []
        for marker in find_markers(text) if self._urls_by_label else ():
            is_footnote = marker.startswith("[^")
            labels = [marker[1:-1]] if is_footnote else map(str, sorted(parse_marker_numbers(marker)))
            urls += [url for label in labels for url in self._urls_by_label.get(normalizeReference(label), ())]
        return list(dict.fromkeys(url.partition("#")[0] for url in urls if _SCHEME.match(url)))

    def _iter_links(self, text: str) -> Iterator[str]:
        is_link_text = False
        for token in _PARSER.parseInline(text, {"references": self._references})[0].children or []:
            if token.type in ("link_open", "link_close"):
                is_link_text = token.type == "link_open"
                yield str(token.attrs.get("href", ""))
            elif token.type == "html_inline":
                yield from map(html.unescape, _ANCHOR.findall(token.content))
            elif token.type == "text" and not is_link_text:
                yield from find_bare_urls(token.content)

    def _parse_entries(self, text: str) -> dict[str, list[str]]:
        """Map labels to URLs. Of several ordered lists, the last one that has a URL is the list of sources."""
        labeled, lists, last_position = dict[str, list[str]](), [dict[str, list[str]]()], 0
        for match, following in pairwise([*_ENTRY_LABEL.finditer(text), None]):
            assert match is not None
            entry = _ENTRY_END.split(text[match.end() : following.start() if following else None], maxsplit=1)[0]
            urls = [url for url in self._iter_links(entry) if _SCHEME.match(url)]
            if position := match["position"]:
                lists += [{}] * (int(position) <= last_position)
                last_position = int(position)
            # An item with a citation marker is a claim, not a source entry.
            if urls and not (position and find_markers(entry)):
                label = normalizeReference(position or match["label"] or match["inline"])
                (lists[-1] if position else labeled)[label] = urls
        has_labeled_numbers = any(map(str.isdecimal, labeled))
        return labeled if has_labeled_numbers else next(filter(None, reversed(lists)), {}) | labeled


def _remove_code_blocks(draft: str) -> str:
    blocks = [leaf for leaf in parse_blocks(draft).iter_leaves() if leaf.kind in _NON_CITING_KINDS]
    starts, ends = [0, *(block.end for block in blocks)], [*(block.line_start for block in blocks), len(draft)]
    return "".join(draft[start:end] for start, end in zip(starts, ends, strict=True))


def find_bare_urls(text: str) -> list[str]:
    return [url.rstrip(_TRAILING_PUNCTUATION) for url in _BARE_URL.findall(text)]


def normalize_url(url: str) -> str:
    """Return a key that ignores the scheme, "www.", a trailing slash, the fragment and `utm_` parameters."""
    address = _TRACKING_PARAMETER.sub("", _SCHEME.sub("", url.partition("#")[0], count=1))
    host, _, path = address.partition("/")
    return f"{host.lower().removeprefix('www.')}/{unquote(path).rstrip('/')}"
