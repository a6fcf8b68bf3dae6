"""Finding the elements of a page that its markup or embedded CSS styles as strikethrough, superscript or subscript.

Styles come from tags, `style` attributes, `<style>` rules, and the classes `line-through` and
`text-decoration-line-through`. Text that CSS hides is still read, because tabs and accordions hide their content.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, pairwise
from typing import Any

import tinycss2
from bs4 import BeautifulSoup, Tag
from soupsieve import SelectorSyntaxError, SoupSieve
from soupsieve import compile as compile_selector

from langchain_cove.runtime.errors import InputError

MAX_SELECTOR_MATCHES = 1_000_000
Style = dict[str, str | None]
"""Maps "strike" and "script" to their values. `None` resets a property that an earlier rule set."""

_TAG_STYLES: dict[str, Style] = {
    **{name: {"strike": "line-through"} for name in ("s", "strike", "del")},
    "sup": {"script": "superscript"},
    "sub": {"script": "subscript"},
}
# The strikethrough classes of Tailwind and Bootstrap, which are hard-coded because linked stylesheets are not fetched.
_STRIKE_CLASSES = {"line-through", "text-decoration-line-through"}
_SCRIPTS = {"super": "superscript", "sub": "subscript"}


def find_styled_elements(page: BeautifulSoup) -> Iterator[tuple[Tag, Style]]:
    """Yield each element that sets a style, in document order. Rules inside at-rules such as `@media` are ignored.

    `_TAG_STYLES` overrides CSS, because a stylesheet that resets `<sup>` usually raises it with other properties.
    """
    elements = page(True)
    class_names = {name for element in elements for name in element.get("class") or ()}
    parsed = (rule for sheet in page("style") for rule in _parse_rules(sheet.text, class_names))
    rules = sorted(parsed, key=lambda rule: rule[0])
    setting_selectors = [selector for _, selector, style in rules if any(style.values())]
    _validate_match_count(len(setting_selectors) * len(elements))
    selected_ids = {id(element) for selector in setting_selectors for element in selector.select(page)}
    _validate_match_count(len(rules) * len(selected_ids))
    for element in elements:
        style = {} if _STRIKE_CLASSES.isdisjoint(element.get("class") or ()) else _TAG_STYLES["s"].copy()
        for _, selector, rule_style in rules if id(element) in selected_ids else ():
            style |= rule_style if selector.match(element) else {}
        style |= _parse_style(str(element.get("style", ""))) | _TAG_STYLES.get(element.name, {})
        if any(style.values()):
            yield element, style


def _validate_match_count(count: int) -> None:
    if count > MAX_SELECTOR_MATCHES:
        raise InputError(f"the page's CSS needs more than the limit of {MAX_SELECTOR_MATCHES:,} selector matches")


def _parse_rules(css: str, class_names: set[str]) -> Iterator[tuple[tuple[int, int, int], SoupSieve, Style]]:
    """Yield `(specificity, selector, style)` for each selector in `css` that sets or resets a `Style` property.

    A selector that requires a class outside `class_names` cannot match, and is skipped.
    """
    for rule in tinycss2.parse_stylesheet(css, skip_comments=True, skip_whitespace=True):
        if rule.type == "qualified-rule" and (style := _parse_style(tinycss2.serialize(rule.content))):
            for tokens in (list(group) for is_comma, group in groupby(rule.prelude, _is_comma) if not is_comma):
                required = (name.value for dot, name in pairwise(tokens) if dot == "." and name.type == "ident")
                if not class_names.issuperset(required):
                    continue
                # Skip unsupported selectors, such as pseudo-elements.
                with suppress(SelectorSyntaxError, NotImplementedError):
                    yield _get_specificity(tokens), compile_selector(tinycss2.serialize(tokens)), style


def _is_comma(token: Any) -> bool:
    return bool(token == ",")


def _get_specificity(tokens: list[Any]) -> tuple[int, int, int]:
    types = [token.type for token in tokens]
    return types.count("hash"), tokens.count(".") + tokens.count(":") + types.count("[] block"), types.count("ident")


def _parse_style(css: str) -> Style:
    style: Style = {}
    if "text-decoration" not in (css := css.lower()) and "vertical-align" not in css:  # most blocks need no parsing
        return style
    for declaration in (node for node in tinycss2.parse_blocks_contents(css) if node.type == "declaration"):
        keywords = [token.value for token in declaration.value if token.type == "ident"]
        if declaration.name in ("text-decoration", "text-decoration-line"):
            style["strike"] = "line-through" if "line-through" in keywords else None
        elif declaration.name == "vertical-align":
            style["script"] = _SCRIPTS.get("".join(keywords))
    return style
