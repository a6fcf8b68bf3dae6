"""Formatting a spreadsheet value by its number format (ECMA-376 Part 1, 18.8.31), without rounding it.

For example, 0.07 under `0%` is `7%`, -9.5 under `$0.00;($0.00)` is `-9.5 $`, -500 under `0" CR";0" DR"` is `500 DR`, 0
under `"Yes";"Yes";"No"` is `No`, 2500000 under `0.0,,"M"` is `2.5 M`, and a date under `mmm yyyy` is `2025-03`.
"""

import datetime
import operator
import re
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from typing import Any

_TOKEN = re.compile(
    r"""(?P<condition>\[(?P<operator>[<>=]+)\s*(?P<operand>-?[\d.]+)\])
    | \[\$(?P<currency>[^]-]*)[^]]*\]
    | \[[^]]*\] | [_*].  # a color or padding, which displays no text
    | "(?P<quoted>[^"]*)" | \\(?P<escaped>.)
    | (?P<placeholder>(?i:General) | [0\#?@] | [.,](?=[0\#?]) | (?<=[0\#?,.])[.,] | [Ee][+-] | (?<=\?)/\d*)
    | (?P<symbol>.)""",
    re.VERBOSE | re.DOTALL,
)
_CURRENCY = re.compile(r"\W*[A-Z]{0,2}[$€£¥₹]\W*")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}
_SIGN_CHARACTERS = "-−+() "


@dataclass(frozen=True)
class _Section:
    """A semicolon-delimited section of a number format. `literals` holds the text around its `placeholders`."""

    placeholders: list[str]
    literals: list[str]
    condition: tuple[str, float] | None = None
    percent_count: int = 0

    @property
    def words(self) -> str:
        """The literal text, without signs and currency symbols."""
        texts = (literal.strip(_SIGN_CHARACTERS) for literal in self.literals)
        return "".join(text for text in texts if not _CURRENCY.fullmatch(text))


def format_cell(value: Any, number_format: str) -> str:
    """Format `value` with the words, sign, scale, currency or unit in `number_format`. Dates are ISO 8601."""
    sections = _parse_sections(number_format)
    if isinstance(value, str) and "@" in sections[-1].placeholders:
        return value.join(sections[-1].literals).strip()
    if isinstance(value, datetime.date):
        codes = "".join(match["symbol"] or "" for match in _TOKEN.finditer(number_format)).lower()
        if "y" in codes and not {"d", "h"} & set(codes):  # such as "mmm yyyy", which hides the stored day
            return f"{value:%Y-%m}" if "m" in codes else f"{value:%Y}"
    if type(value) not in (int, float):
        return _format_value(value)
    section = _select_section(sections, value)
    if not section.placeholders:
        text = section.literals[0].strip()
        return text if value or section.words or not text else "0"  # a dash represents zero
    positive = _select_section(sections, 1)
    if value < 0 and section is not positive:
        # A section for negative values has no implicit minus sign. Omit the sign only if a word such as "DR" (debit)
        # replaces it.
        has_sign = any(sign in literal for literal in section.literals for sign in "-−(")
        is_for_negatives = section.condition[1] <= 0 if section.condition else section in sections[1:2]
        if is_for_negatives and section.words not in ("", positive.words) and not has_sign:
            return _format_number(-value, section)
        if not "".join(section.literals).strip(_SIGN_CHARACTERS) and not positive.words:
            # Use the positive section's currency symbol, which the negative section may omit.
            section = replace(section, literals=positive.literals)
    return _format_number(value, section)


@lru_cache(maxsize=256)
def _parse_sections(number_format: str) -> list[_Section]:
    sections = []
    placeholders, literals, condition, percent_count = list[str](), [""], None, 0
    for token in [*_TOKEN.finditer(number_format or "General"), None]:
        if token is None or token["symbol"] == ";":
            sections.append(_Section(placeholders, literals, condition, percent_count))
            placeholders, literals, condition, percent_count = [], [""], None, 0
        elif token["condition"]:
            condition = token["operator"], float(token["operand"])
        elif token["placeholder"]:
            placeholders.append(token["placeholder"])
            literals.append("")
        elif token["symbol"] == "%":
            percent_count += 1
        else:
            literals[-1] += token["currency"] or token["quoted"] or token["escaped"] or token["symbol"] or ""
    return sections


def _select_section(sections: list[_Section], value: float) -> _Section:
    numeric = [section for section in sections[:3] if "@" not in section.placeholders] or _parse_sections("General")
    default_conditions = [(">", 0) if len(numeric) == 3 else (">=", 0), ("<", 0)]
    for section, default in zip(numeric[:-1], default_conditions, strict=False):
        comparison, operand = section.condition or default
        if _COMPARISONS.get(comparison, operator.ne)(value, operand):
            return section
    return numeric[-1]


def _format_number(value: float, section: _Section) -> str:
    pattern = "".join(section.placeholders)
    # Each trailing comma divides the value by 1000, as in the format 0.0,,"M".
    scale = 100**section.percent_count / 1000 ** (len(pattern) - len(pattern.rstrip(",")))
    number = _format_value(abs(value) if scale == 1 else abs(value) * scale)
    prefix, *infixes, suffix = section.literals
    if set(pattern) == {"0"}:
        number = number.zfill(len(pattern))
    is_mask = set(pattern) <= set("0#") and any(map(str.strip, infixes) if "#" in pattern else infixes)
    if is_mask and value >= 0 and number.isdigit():
        # In a digit mask such as (000) 000-0000, the first placeholder takes any excess digits.
        excess = len(number := number.rjust(len(pattern))) - len(pattern)
        digits = [number[: excess + 1], *number[excess + 1 :]]
        return (prefix + "".join(map(operator.add, map(str.strip, digits), [*infixes, suffix]))).strip()
    number = "-" * (value < 0) + number + "%" * section.percent_count
    prefix, suffix = prefix.lstrip(_SIGN_CHARACTERS), _strip_sign(suffix)
    if not prefix.strip(_SIGN_CHARACTERS) or _CURRENCY.fullmatch(prefix) or value < 0:
        prefix, suffix = "", f"{suffix} {prefix.strip(_SIGN_CHARACTERS)}"
    return f"{prefix}{number} {suffix.strip()}".strip()


def _strip_sign(suffix: str) -> str:
    return suffix.strip() if "(" in suffix else suffix.strip(_SIGN_CHARACTERS)


def _format_value(value: Any) -> str:
    match value:
        case None:
            return ""
        case float():
            return f"{Decimal(f'{value:.15g}'):f}"  # spreadsheets store 15 significant digits
        case datetime.datetime():
            return str(value).removesuffix(" 00:00:00")
        case datetime.timedelta():
            minutes, seconds = divmod(abs(value).total_seconds(), 60)
            sign = "-" * (value.days < 0)
            return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{'0' * (seconds < 10)}{seconds:g}"
    return str(value).strip()
