"""Resolving the inherited properties and the automatic numbering of WordprocessingML."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from langchain_cove.evidence.loaders.numerals import format_numeral

_FIRST_NUMERALS = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I", "decimalZero": "01"}
_LEVEL_COUNT = 9
_LEVEL_REFERENCE = re.compile(r"%([1-9])")


def get_attribute(element: Any, name: str) -> str | None:
    """Return the attribute `name` in the namespace of `element`. Strict OOXML uses a different namespace."""
    return element.get(f"{element.tag.partition('}')[0]}}}{name}")  # type: ignore[no-any-return]


def find_value(elements: Iterable[Any], path: str) -> str | None:
    """Return `w:val` at `path` in the first of `elements` that has that path. A flag without a value gives "1"."""
    wildcard_path = "/".join(f"{{*}}{name}" for name in path.split("/"))
    for element in elements:
        if (setting := element.find(wildcard_path)) is not None:
            value = get_attribute(setting, "val")
            return "1" if value is None else value
    return None


def is_enabled(value: str | None) -> bool:
    return value not in (None, "0", "false", "off")


def _index_children(root: Any, tag: str, key: str) -> dict[str | None, Any]:
    return {} if root is None else {get_attribute(child, key): child for child in root.iterfind(f"{{*}}{tag}")}


class Styles:
    """The styles of a document. `root` is the root element of `styles.xml`, or `None` if that file is missing."""

    def __init__(self, root: Any) -> None:
        self._styles = _index_children(root, "style", "styleId")
        self._chains: dict[str | None, list[Any]] = {}

    def get_style_chain(self, style_id: str | None) -> list[Any]:
        """Return the style `style_id`, followed by its `w:basedOn` ancestors, nearest first."""
        if style_id not in self._chains:
            chain, style = [], self._styles.get(style_id)
            while style is not None and style not in chain:
                chain.append(style)
                style = self._styles.get(find_value([style], "basedOn"))
            self._chains[style_id] = chain
        return self._chains[style_id]


class Numbering:
    """The counters of a document's numbered lists, from the root element of `numbering.xml` (ECMA-376 Part 1, 17.9)."""

    def __init__(self, root: Any, styles: Styles) -> None:
        self._styles = styles
        self._instances = _index_children(root, "num", "numId")
        self._definitions = _index_children(root, "abstractNum", "abstractNumId")
        self._counters: dict[Any, dict[int, int]] = {}  # instances of one definition share their counters
        self._used_levels: set[tuple[str | None, int]] = set()

    def generate_label(self, paragraph: Any) -> str | None:
        """Increment the counter of `paragraph` and return its label, such as "4.2", or `None` if it is unnumbered."""
        style_chain = self._styles.get_style_chain(find_value([paragraph], "pPr/pStyle"))
        instance_id = find_value([paragraph, *style_chain], "pPr/numPr/numId")
        if instance_id == "0" or (definition := self._find_definition(instance_id)) is None:
            return None
        level = _find_level_index(paragraph, style_chain, definition)
        overrides = _index_children(self._instances[instance_id], "lvlOverride", "ilvl")
        levels = [list(_iter_level_elements(definition, overrides, index)) for index in range(_LEVEL_COUNT)]

        counters = self._counters.setdefault(definition, {})
        for index in range(level + 1):
            start = find_value(levels[index], "startOverride")
            if start is not None and (instance_id, index) not in self._used_levels:
                counters.pop(index, None)
            self._used_levels.add((instance_id, index))
            if index not in counters:
                counters[index] = int(start or find_value(levels[index], "start") or 0)
            elif index == level:
                counters[index] += 1
        for index in range(level + 1, _LEVEL_COUNT):
            if level < int(find_value(levels[index], "lvlRestart") or index):
                counters.pop(index, None)
        return _format_label(levels, level, counters)

    def _find_definition(self, instance_id: str | None, follow_link: bool = True) -> Any:
        if instance_id not in self._instances:
            return None
        definition = self._definitions.get(find_value([self._instances[instance_id]], "abstractNumId"))
        if definition is not None and follow_link and (style_id := find_value([definition], "numStyleLink")):
            return self._find_definition(find_value(self._styles.get_style_chain(style_id), "pPr/numPr/numId"), False)
        return definition


def _find_level_index(paragraph: Any, style_chain: list[Any], definition: Any) -> int:
    """Return the list level of `paragraph`, or else the first level that a style in `style_chain` defines."""
    linked = {
        find_value([level], "pStyle"): index for index, level in _index_children(definition, "lvl", "ilvl").items()
    }
    inherited = (
        linked.get(get_attribute(style, "styleId")) or find_value([style], "pPr/numPr/ilvl") for style in style_chain
    )
    index = int(find_value([paragraph], "pPr/numPr/ilvl") or next(filter(None, inherited), 0))
    return min(max(index, 0), _LEVEL_COUNT - 1)


def _iter_level_elements(definition: Any, overrides: dict[str | None, Any], index: int) -> Iterator[Any]:
    """Yield the elements that define a list level, in order of precedence."""
    if (override := overrides.get(str(index))) is not None:
        yield from [override, *override.iterfind("{*}lvl")]
    yield from (level for level in definition.iterfind("{*}lvl") if get_attribute(level, "ilvl") == str(index))


def _format_label(levels: list[list[Any]], level: int, counters: dict[int, int]) -> str | None:
    def format_counter(reference: re.Match[str]) -> str:
        index = int(reference[1]) - 1
        number_format = find_value(levels[index], "numFmt") or "decimal"
        if index not in counters or number_format in ("none", "bullet"):
            return ""
        is_decimal = is_enabled(find_value(levels[level], "isLgl")) and number_format != "decimalZero"
        return format_numeral(counters[index], "1" if is_decimal else _FIRST_NUMERALS.get(number_format, "1"))

    if not levels[level] or find_value(levels[level], "numFmt") == "bullet":
        return None
    return _LEVEL_REFERENCE.sub(format_counter, find_value(levels[level], "lvlText") or "")
