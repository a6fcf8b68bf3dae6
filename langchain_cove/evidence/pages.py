"""Converting a downloaded page to text, with its title and date."""

import json
import mimetypes
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import webencodings
from langchain_core.documents import Document

from langchain_cove.evidence.download import PageUnavailable, Response
from langchain_cove.evidence.loaders.files import READERS, read_content
from langchain_cove.evidence.passages import TITLE_CHARS, PassageIndex
from langchain_cove.evidence.sources import Source, read_date, read_sources
from langchain_cove.runtime.errors import CoveError, describe_error

MAX_PAGE_CHARS = 1_000_000
_SUFFIXES = {"application/xhtml+xml": ".html", "text/markdown": ".md"}  # absent from `mimetypes` on some systems
# The schema.org types whose date is the page's date. An embedded review or video has a different date.
_ARTICLE_TYPE = re.compile(r"Article|Posting|Report|Page")


@dataclass(frozen=True)
class Page:
    """The text of `url`. `parts` has one source for an HTML page, and one for each page of a PDF."""

    url: str
    parts: tuple[Source, ...]
    title: str = ""
    date: str | None = None

    def build_document(self, part: Source, default_title: str = "") -> Document:
        metadata = {"source": part.source, "title": self.title or default_title, "date": self.date}
        return Document(part.text, metadata={key: value for key, value in metadata.items() if value})

    @cached_property
    def sources(self) -> list[Source]:
        """The `parts`, each with the title and date."""
        return read_sources([self.build_document(part) for part in self.parts], self.url)

    @cached_property
    def index(self) -> PassageIndex:
        return PassageIndex(self.sources)


def parse_page(url: str, response: Response) -> Page:
    """Parse the `response` for `url`. Raise `PageUnavailable` if it has no text or exceeds `MAX_PAGE_CHARS`."""
    suffix, content, title, date = _get_suffix(response), response.content, "", None
    try:
        if suffix in (".html", ".htm"):
            content, title, date = _preprocess_html(response)
        elif response.charset and response.media_type.startswith("text/"):
            content = _transcode_to_utf8(content, response.charset)
        parts = read_content(content, suffix, url)
    except CoveError as error:
        raise PageUnavailable(describe_error(error)) from error
    if sum(len(part.text) for part in parts) > MAX_PAGE_CHARS:
        raise PageUnavailable(f"it has more than {MAX_PAGE_CHARS:,} characters")
    return Page(url, tuple(parts), title, date)


def _get_suffix(response: Response) -> str:
    """Return the file suffix in `READERS` for the media type of `response`, or for its URL if that type is generic."""
    if response.content.startswith(b"%PDF-"):
        return ".pdf"
    suffix = _SUFFIXES.get(response.media_type) or mimetypes.guess_extension(response.media_type)
    if suffix not in READERS and response.media_type.startswith("application/"):
        suffix = PurePosixPath(urlsplit(response.url).path).suffix.lower()
    if suffix in READERS:
        return str(suffix)
    if response.media_type.startswith("text/") or response.media_type.endswith(("/xml", "+xml")):
        return ".txt"
    raise PageUnavailable(f"the media type {response.media_type[:50]!r} is not supported")


def _transcode_to_utf8(content: bytes, *charsets: str | None) -> bytes:
    """Decode `content` as a browser does: by its BOM, or else by the first known one of `charsets`, or as UTF-8."""
    encoding = next(filter(None, (webencodings.lookup(charset or "") for charset in charsets)), webencodings.UTF8)
    text: str = webencodings.decode(content, encoding)[0]
    return text.encode()


def _preprocess_html(response: Response) -> tuple[bytes, str, str | None]:
    """Return `(HTML, title, date)` for `response`, with the `<nav>` elements removed from the HTML."""
    from bs4.dammit import EncodingDetector
    from lxml import etree, html

    declared = EncodingDetector.find_declared_encoding(response.content, is_html=True)
    content = _transcode_to_utf8(response.content, response.charset, declared)
    try:
        root = html.document_fromstring(content, html.HTMLParser(encoding="utf-8", huge_tree=True))
    except etree.LxmlError as error:
        raise PageUnavailable("it holds no text") from error
    title = " ".join(root.xpath("string(//title[not(ancestor::svg)])").split())[:TITLE_CHARS]
    date = read_date(dict(_iter_metadata(root)))
    for menu in root.xpath(
        "//nav[not(.//main or .//article or .//h1)]"
    ):  # the XPath skips an unclosed `<nav>`, which contains the page content
        menu.drop_tree()
    if not root.xpath("//body//text()[normalize-space()][not(ancestor::script or ancestor::noscript)]"):
        raise PageUnavailable("it holds no text, unless a script adds it")
    # The BOM takes precedence over the page's own `<meta charset>`.
    return html.tostring(root, encoding="unicode").encode("utf-8-sig"), title, date


def _iter_metadata(root: Any) -> Iterator[tuple[str, Any]]:
    """Yield the names and values of the page's microdata, JSON-LD and `<meta>` tags, in ascending precedence."""
    for element in reversed(
        root.xpath("//*[@itemprop][@datetime or @content]")
    ):  # reversed so that the first value takes precedence, because later values belong to user comments
        yield element.get("itemprop"), element.get("datetime") or element.get("content")
    for script in root.xpath("//script[@type='application/ld+json']"):
        with suppress(ValueError, RecursionError):
            data = json.loads(script.text or "")
            nodes = data.get("@graph", data) if isinstance(data, dict) else data
            for node in nodes if isinstance(nodes, list) else [nodes]:
                if isinstance(node, dict) and _ARTICLE_TYPE.search(str(node.get("@type"))):
                    yield from node.items()
    for meta in root.xpath("//meta[@content][@property or @name]"):
        yield (meta.get("property") or meta.get("name")).removeprefix("citation_"), meta.get("content")
