"""Splitting documents into passages that keep their headings, and searching those passages."""

import os
import re
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from langchain_cove.bm25 import BM25Index
from langchain_cove.document.blocks import Block, parse_blocks
from langchain_cove.document.segments import split_sentences
from langchain_cove.evidence.sources import Source

PASSAGE_CHARS = 600
TITLE_CHARS = 150
_HEADING_MARKERS = re.compile(r"^#+(?!\S)|\s#+$|\n *[-=]+$")


def split_passages(text: str, title: str = "", *, file_name: str = "") -> Iterator[tuple[str, str]]:
    """Yield `(passage, label)` pairs. The label, `title` plus the enclosing headings, is the passage's first line.

    `file_name` is the default top-level heading. A heading with an empty section is its own passage, and a table's
    header is repeated in each of its passages.
    """
    text = text.replace("\r\n", "\n")
    headings, section, level = {0: title, 1: file_name}, list[Block](), 0
    for block in [*parse_blocks(text).children, None]:
        if block and not (block.kind == "heading" and block.end - block.start <= TITLE_CHARS):
            section.append(block)
            continue
        label = ": ".join(dict.fromkeys(filter(None, headings.values())))
        bodies = _merge_chunks(chunk for child in section for chunk in _split_block(text, child))
        yield from ((f"{label}\n{body}" if label else body, label) for body in bodies)
        has_subheading = block and block.heading_level > level
        if level and not section and not has_subheading:
            yield label, label
        if block:
            section, level = [], block.heading_level
            headings = {depth: name for depth, name in headings.items() if depth < level}
            headings[level] = " ".join(_HEADING_MARKERS.sub("", text[block.start : block.end]).split())


def _split_block(text: str, block: Block) -> Iterator[str]:
    """Split `block` into chunks of at most about `PASSAGE_CHARS`, each with its leading whitespace."""
    content = text[block.line_start : block.end]
    if len(content) <= PASSAGE_CHARS:
        yield f"\n{content}"
    elif block.kind == "table" and block.children[1:]:
        header = text[block.line_start : block.children[1].line_start]
        rows = (f"\n{text[row.line_start : row.end]}" for row in block.children[1:])
        yield from (f"\n{header}{body}" for body in _merge_chunks(rows))
    elif block.children:
        yield from (chunk for child in block.children for chunk in _split_block(text, child))
    else:
        offset = 0
        for sentence in split_sentences(content):
            end = content.index(sentence, offset) + len(sentence)
            yield content[offset:end] if offset else f"\n{content[:end]}"
            offset = end


def _merge_chunks(chunks: Iterable[str]) -> Iterator[str]:
    passage = ""
    for chunk in chunks:
        if passage and len(passage) + len(chunk) > PASSAGE_CHARS:
            yield passage.strip()
            passage = ""
        passage += chunk
    if passage.strip():
        yield passage.strip()


def split_sources(sources: Iterable[Source]) -> Iterator[Source]:
    """Split each long source into passages. A short first line is treated as the title."""
    for source in sources:
        if len(source.text) <= PASSAGE_CHARS + TITLE_CHARS:
            yield source
            continue
        title, _, body = source.text.partition("\n")
        is_title = body.strip() and len(title) <= TITLE_CHARS and title[:1].isalnum() and "|" not in title
        passages = split_passages(body, title.strip()) if is_title else split_passages(source.text)
        yield from (source.model_copy(update={"text": text}) for text, _ in passages)


class PassageIndex:
    """A BM25 index of the passages in `sources`."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self.passages = list(dict.fromkeys(split_sources(sources)))
        self._index = BM25Index([passage.text for passage in self.passages])

    def search(self, text: str, count: int) -> list[Source]:
        """Return the top `count` passages. Those with no matching term rank last, because they may be paraphrases."""
        return [self.passages[index] for index in self._index.search(text, count, pad=True)]


class SharedSources(list[Source]):
    """The `context` of a chain. All inputs share it, so its index is built once, on first use."""

    def __init__(self, sources: Iterable[Source]) -> None:
        super().__init__(sources)
        self._index: PassageIndex | None = None
        self._locks: dict[int, threading.Lock] = {}  # keyed by PID, because a fork may inherit a held lock

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedSources, (list(self),)

    def get_index(self) -> PassageIndex:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            self._index = self._index or self.build_index()
            return self._index

    def build_index(self) -> PassageIndex:
        return PassageIndex(self)


def get_passage_index(sources: Iterable[Source]) -> PassageIndex:
    return sources.get_index() if isinstance(sources, SharedSources) else PassageIndex(sources)
