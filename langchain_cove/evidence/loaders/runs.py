"""Formatting the semantic character styles: superscript, subscript and strikethrough.

An ordinal such as `1st` stays plain. Strikethrough gets one pair of markers per sentence and line.
"""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Literal, NamedTuple

Script = Literal["superscript", "subscript"] | None
# These superscripts get no `^` markers, because they are unambiguous as plain text.
_UNMARKED_SUPERSCRIPTS = {"st", "nd", "rd", "th", "®", "™", "©"}
_SUBSCRIPT_DIGITS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_LINE_CONTENT = re.compile(r"\S(?:.*\S)?")
# Passages are split at line and sentence ends, so a `~~` pair must open and close within one line and sentence.
_SENTENCE_END = re.compile(r"(?<=[.!?])(?=\s)|(?<=[。！？])")


class Run(NamedTuple):
    """A text run with a single style."""

    text: str
    script: Script = None
    is_struck: bool = False


def format_runs(runs: Iterable[Run]) -> str:
    """Join `runs`, as in `10^6^`, `CO₂`, `V_{max}` and `~~struck~~`. Adjacent runs of one style share their markers."""
    parts = []
    for is_struck, group in groupby((run for run in runs if run.text), key=lambda run: run.is_struck):
        scripts = groupby(group, key=lambda run: run.script)
        text = "".join(_mark_script("".join(run.text for run in same), script) for script, same in scripts)
        parts.append(_format_strikethrough(text) if is_struck else text)
    return "".join(parts)


def format_checkbox(is_checked: bool) -> str:
    return "[x]" if is_checked else "[ ]"


def _mark_script(text: str, script: Script) -> str:
    if script == "subscript":
        return _LINE_CONTENT.sub(lambda match: _format_subscript(match[0]), text)
    if script == "superscript" and text.strip() not in _UNMARKED_SUPERSCRIPTS:
        return _LINE_CONTENT.sub(r"^\g<0>^", text)
    return text


def _format_subscript(text: str) -> str:
    return text.translate(_SUBSCRIPT_DIGITS) if text.isascii() and text.isdigit() else f"_{{{text}}}"


def _format_strikethrough(text: str) -> str:
    return "".join(_LINE_CONTENT.sub(r"~~\g<0>~~", part) for part in _SENTENCE_END.split(text)).replace("~~~~", "~~ ~~")
