"""Parsing Markdown into a tree of blocks with character offsets."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, get_args

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, table

BlockKind = Literal[
    "root", "quote", "list", "item", "table", "paragraph", "heading", "header", "row", "code", "html", "rule",
    "math", "front_matter",
]  # fmt: skip

TABLE_LOOKAHEAD = 64
"""A line with no `|` in this many leading characters is never a table header, so its sentences can be streamed."""
LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|$)")

_KINDS: dict[str, BlockKind] = {  # keyed by markdown-it token type
    **{kind: kind for kind in get_args(BlockKind)},
    **dict.fromkeys(("bullet_list", "ordered_list"), "list"),
    **dict.fromkeys(("fence", "code_block"), "code"),
    "blockquote": "quote",
    "list_item": "item",
    "tr": "row",
    "html_block": "html",
    "hr": "rule",
}
_MAX_NESTING = 100
_QUOTE_MARKER, _ITEM_MARKER = re.compile(r"[ \t]*>"), re.compile(r"[ \t]*(?P<mark>[-+*]|(?P<number>\d+)[.)])")
_INDENT = re.compile(r"[ \t\ufeff]*")
_MATH_OPENER = re.compile(r"(\$\$|\\\[)(?:[ \t]*$| ?\\begin)")
_MATH_LOOKBEHIND_CHARS = 2000
_YAML_FIELD = r"[\w-]{1,40}:(?: .*)?$"
_FRONT_MATTER = re.compile(
    rf"--- *\n{_YAML_FIELD}(?:\n+{_YAML_FIELD}|\n(?:[ \t#]|- ).*)*+(?:\n+(?:---|\.\.\.) *$)?", re.MULTILINE
)


@dataclass(eq=False)
class Block:
    """A node of the block tree. `start` excludes its ancestors' markers, and `end` excludes trailing whitespace."""

    kind: BlockKind
    start: int
    end: int
    line_start: int
    parent: "Block | None" = None
    children: list["Block"] = field(default_factory=list)
    heading_level: int = 0
    item_number: int | None = None

    def iter_leaves(self) -> Iterator["Block"]:
        if not self.children and self.kind not in ("root", "quote", "item"):
            yield self
        for child in self.children:
            yield from child.iter_leaves()

    def get_path(self) -> list["Block"]:
        """Return the blocks from the top-level ancestor down to this block, excluding the root."""
        return [*self.parent.get_path(), self] if self.parent else []


def _parse_table_with_early_pipe(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    start = state.src.rfind("\n", 0, state.bMarks[line]) + 1
    return "|" in state.src[start : start + TABLE_LOOKAHEAD] and table(state, line, end, silent)


# Like a code fence, math and front matter blocks are identified by their first lines. The rules in mdit-py-plugins
# depend on a closing delimiter at any distance, which would change segments that a stream has already emitted.
def _parse_math(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    start = state.bMarks[line] + state.tShift[line]
    if state.is_code_block(line) or not (opener := _MATH_OPENER.match(state.src, start, state.eMarks[line])):
        return False
    closer = "$$" if opener[1] == "$$" else r"\]"
    if silent:  # the line would interrupt a paragraph, unless it closes a formula that the paragraph opened
        paragraph = state.src[max(0, start - _MATH_LOOKBEHIND_CHARS) : start].rpartition("\n\n")[2]
        return closer != "$$" or paragraph.count(closer) % 2 == 0
    last = line
    while last + 1 < end and state.src.find(closer, max(opener.end(1), state.bMarks[last]), state.eMarks[last]) < 0:
        if not state.isEmpty(last + 1) and state.sCount[last + 1] < state.blkIndent:
            break
        last += 1
    return _push_block(state, "math", line, last + 1)


def _parse_front_matter(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    match = None if line or state.level else _FRONT_MATTER.match(state.src)
    return match is not None and _push_block(state, "front_matter", 0, match[0].count("\n") + 1)


def _push_block(state: StateBlock, kind: BlockKind, line: int, end: int) -> bool:
    state.push(kind, "", 0).map = [line, end]
    state.line = end
    return True


# Link reference definitions are parsed as paragraphs, so that their text belongs to a segment too.
_PARSER = MarkdownIt("commonmark", {"maxNesting": _MAX_NESTING}).enable("table").disable(["inline", "reference"])
_PARSER.block.ruler.at("table", _parse_table_with_early_pipe, {"alt": ["paragraph"]})
_PARSER.block.ruler.before("table", "front_matter", _parse_front_matter)
_PARSER.block.ruler.before("table", "math", _parse_math, {"alt": ["paragraph", "blockquote", "list"]})


def parse_blocks(text: str) -> Block:
    line_starts = [*(line.start() for line in LINE.finditer(text)), len(text)]
    root = block = Block("root", 0, len(text), 0)
    markers_end = 0  # offset after the last blockquote or list marker parsed
    for token in _PARSER.parse(text.removeprefix("\ufeff")):
        kind = _KINDS.get(token.type.removesuffix("_open").removesuffix("_close"))
        if kind and token.nesting < 0:
            if (
                block.item_number is not None and not block.children
            ):  # parse a lone "60." as text, not as an empty list item
                block.children.append(Block("paragraph", block.start, block.end, block.line_start, block))
            block = block.parent or root
        elif kind and token.map:
            line_start, stop = line_starts[token.map[0]], line_starts[token.map[1]]
            if markers_end <= line_start:
                markers_end = line_start
                for _ in (ancestor for ancestor in block.get_path() if ancestor.kind == "quote"):
                    markers_end = skip_pattern(_QUOTE_MARKER, text, markers_end)
            start = min(skip_pattern(_INDENT, text, markers_end), stop)
            kind = "header" if kind == "row" and not block.children else kind
            child = Block(kind, start, start + len(text[start:stop].rstrip()), line_start, block)
            block.children.append(child)
            if kind == "heading":
                child.heading_level = int(token.tag[1])
            if kind in ("quote", "item"):
                markers_end = skip_pattern(_QUOTE_MARKER if kind == "quote" else _ITEM_MARKER, text, start)
                child.item_number = int(token.info) if token.info else None
            if token.level >= _MAX_NESTING - 2 and token.nesting > 0:  # the parser discards deeper content
                child.children.append(Block("html", start, child.end, line_start, child))
            block = child if token.nesting > 0 else block
    return root


def skip_pattern(pattern: re.Pattern[str], text: str, offset: int) -> int:
    match = pattern.match(text, offset)
    return match.end() if match else offset
