"""Comparison of numbers, dates and times by value, in any spelling. Models compare them unreliably."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, time
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache, partial

from langchain_cove.runtime.errors import require_extra

_SCALES = {"k": 3, "K": 3, "m": 6, "M": 6, "B": 9, "bn": 9, "T": 12, "万": 4, "亿": 8, "億": 8}
_DAY, _MONTH, _YEAR = r"\d{1,2}(?:st|nd|rd|th|er|\.)?", r"[^\W\d]{3,}\.?", r"\d{4}(?!\d)"
_DATE_PATTERNS = [
    re.compile(rf"(?<![\d.,])(?:\d{{4}}[-/年]\d\d?[-/月]\d\d?日?(?!\d)|\d\d?[./-]\d\d?[./-]{_YEAR})"),
    re.compile(rf"(?<![\d.,]){_DAY} (?:\w\w )?{_MONTH},? (?:\w\w )?{_YEAR}"),
    re.compile(rf"\b{_MONTH} {_DAY},? {_YEAR}"),
]
_TIME = re.compile(
    r"(?<![\d.,:])(?P<hour>[01]?\d|2[0-4])(?::(?P<minute>[0-5]?\d)(?::\d\d)?(?!\d)|(?= ?[ap]\.?m\b))"
    r"(?: ?(?P<meridiem>[ap])(?:m\b|\.m\b\.?))?",
    re.IGNORECASE,
)
_NUMBER = re.compile(
    r"(?P<minus>(?<![\w%°)/.,-])(?<!\d )[-−](?=[$€£]?\d)|\bminus )?(?P<currency>[$€£])?"
    r"(?P<digits>\d{1,3}(?:[,.'\u00a0\u202f]\d{3})+(?:[.,]\d{1,9})?(?!\d)|\d{1,30}(?:[.,]\d{1,9})?)"
    rf"(?: 1(?P<zeros>(?:000){{1,4}})\b|(?P<suffix>{'|'.join(_SCALES)})(?![a-zA-Z]))?(?P<percent> ?%)?"
)

Value = Decimal | date | time


@dataclass(frozen=True)
class NumericValue:
    """A number, date or time in a text."""

    span: tuple[int, int]
    values: frozenset[Value]
    """Several if the spelling is ambiguous: outside English, 1,234 may be a decimal. 3/4/2025 is in March or April."""
    parts: frozenset[Value] = frozenset()
    """Other values that it supports: a date supports its year, and -4% supports a fall of 4%."""
    tolerance: Decimal = Decimal(0)
    """Half a unit of its last written digit: 33 million matches 32,768,614, but 500 mg does not match 450."""
    unscaled: frozenset[Decimal] = frozenset()
    """The value without its scale word, such as 5 for "5 million"."""
    is_derivable: bool = False
    """Whether it may follow from other numbers: a small count, a round bound, or a time without am or pm."""
    has_unit: bool = False
    """Whether it has a currency or percent sign."""

    @property
    def amounts(self) -> list[Decimal]:
        return [value for value in self.values if isinstance(value, Decimal)]

    def is_match(self, other: "NumericValue") -> bool:
        if self.values & (other.values | other.parts):
            return True
        return any(abs(a - b) <= min(self.tolerance, abs(a) / 10) for a in self.amounts for b in other.amounts)


def find_numbers(text: str, language: str) -> tuple[NumericValue, ...]:
    """Return the numbers, dates and times in `text`, in digits or in words."""
    return _extract_numbers(_convert_to_digits(text, language, min_value=0), language)


def mask_numbers(statement: str, numbers: Sequence[NumericValue], language: str) -> str:
    """Replace with X the digits of `numbers`, which `find_missing_numbers` found in `statement`. Words stay."""
    normalized = _convert_to_digits(statement, language)
    digits = "|".join(re.escape(normalized[slice(*number.span)].partition(" 1000")[0]) for number in numbers)
    return re.sub(rf"(?<![\d.,])(?:{digits})(?![.,]?\d)", "X", statement)


def find_missing_numbers(statement: str, text: str, language: str, text_language: str) -> list[NumericValue]:
    """Return the numbers in `statement` that no number in `text` equals or rounds to."""
    known = find_numbers(text, text_language)
    known_values = {value for number in known for value in number.values | number.parts}
    known_types = set(map(type, known_values))
    missing = []
    for number in _extract_numbers(_convert_to_digits(statement, language), language):
        # The text may give a date in parts: the day in one sentence, and the year in another.
        may_be_in_parts = not number.amounts and known_types.isdisjoint(map(type, number.values))
        if not ((may_be_in_parts and number.parts <= known_values) or any(map(number.is_match, known))):
            has_opposite_sign = any(-amount in known_values for amount in number.amounts)
            may_share_scale = any(number.values & other.unscaled for other in known)  # as in "12 to 15 million"
            # As in "2 to 4 pm".
            may_share_meridiem = time in map(type, number.values) and any(number.parts == n.values for n in known)
            is_derivable = (number.is_derivable or may_share_scale or may_share_meridiem) and not has_opposite_sign
            missing.append(replace(number, is_derivable=is_derivable))
    return missing


def respell_numbers(text: str, statement: str, language: str) -> str:
    """Replace each date, time and scaled number in `text` with the spelling of its match in `statement`.

    A number that only rounds to its match stays before it, or 4,600,000 would entail "at least 5 million".
    """
    normalized = _convert_to_digits(statement, language)
    spellings = {
        number: _restore_scale_word(normalized[slice(*number.span)], statement)
        for number in _extract_numbers(normalized, language)
        if number.unscaled or not number.amounts
    }
    for other in reversed(_extract_numbers(text, language)) if spellings else []:
        for number, spelling in spellings.items():
            if number.is_match(other) if number.unscaled else number.values & other.values:
                start, end = other.span
                replacement = spelling if number.values & other.values else f"{text[start:end]} ({spelling})"
                text = text[:start] + replacement + text[end:]
                break
    return text


def _restore_scale_word(number: str, statement: str) -> str:
    """Convert "33 1000000" back to "33 million", as `statement` spells it."""
    digits, scale, _ = number.partition(" 1000")
    match = re.search(rf"{re.escape(digits)} \w+", statement) if scale else None
    return match[0] if match else number


@lru_cache(maxsize=64)
def _convert_to_digits(text: str, language: str, min_value: int = 2) -> str:
    """Convert number words to digits: "33 million" gives "33 1000000". By default, skip "one", often a pronoun."""
    with require_extra("local"):
        from text_to_num import alpha2digit
    text = re.sub(r"(?![0-9])\d", lambda digit: str(unicodedata.digit(digit[0])), text).replace("٫", ".")
    with suppress(ValueError):  # text2num does not support the language
        return str(alpha2digit(text.encode(errors="replace").decode(), language, min_value))
    return text


@lru_cache(maxsize=64)
def _extract_numbers(text: str, language: str) -> tuple[NumericValue, ...]:
    """Parse dates, then times, then plain numbers. Each result is masked, so that later patterns skip its digits."""
    numbers = []

    def parse_and_mask(parse: Callable[..., NumericValue | None], match: re.Match[str]) -> str:
        if number := parse(match):
            numbers.append(number)
        return "_" * len(match[0]) if number else match[0]

    for pattern in _DATE_PATTERNS:
        text = pattern.sub(partial(parse_and_mask, partial(_parse_date, language)), text)
    text = _TIME.sub(partial(parse_and_mask, _parse_time), text)
    numbers += (_parse_number(match, language) for match in _NUMBER.finditer(text))
    return tuple(sorted(numbers, key=lambda number: number.span))


def _parse_date(language: str, match: re.Match[str]) -> NumericValue | None:
    with require_extra("local"):
        import dateparser
    dates = set()
    for order in ["YMD"] if match[0][:4].isdigit() else ["DMY", "MDY"]:
        settings = {"STRICT_PARSING": True, "DATE_ORDER": order, "PARSERS": ["absolute-time"]}
        for candidate in dict.fromkeys([language, "en", "zh"]):
            with suppress(ValueError, OverflowError):  # dateparser does not support the language
                if parsed := dateparser.parse(match[0], languages=[candidate], settings=settings):
                    dates.add(parsed.date())
                    break
    parts = frozenset(Decimal(part) for value in dates for part in (value.year, value.day))
    return NumericValue(match.span(), frozenset(dates), parts) if dates else None


def _parse_time(match: re.Match[str]) -> NumericValue:
    hour, minute, meridiem = int(match["hour"]), int(match["minute"] or 0), (match["meridiem"] or "").lower()
    value = time(hour % 12 + 12 * (meridiem == "p") if meridiem else hour % 24, minute)
    parts = frozenset(map(Decimal, [hour, minute] if minute else [hour]))
    return NumericValue(match.span(), frozenset([value]), parts, is_derivable=not meridiem and hour <= 12)


def _parse_number(match: re.Match[str], language: str) -> NumericValue:
    suffix = match["suffix"] if match["suffix"] != "m" or match["currency"] else None  # otherwise "m" means metres
    power = len(match["zeros"] or "") or _SCALES.get(suffix or "", 0)
    values = [-value if match["minus"] else value for value in _parse_digits(match["digits"], language)]
    first = values[0]
    is_decade = match.string.startswith("s", match.end())
    is_year = not power and match["digits"].isdigit() and 1000 < first < 2200 and not is_decade
    is_round, is_small = Fraction(first) * 10**power % 10 == 0, first == int(first) and abs(first) < 10
    end = match.end("zeros" if match["zeros"] else "suffix" if suffix else "digits")
    has_unit = bool(match["percent"] or match["currency"])
    return NumericValue(
        span=(match.start("minus" if match["minus"] else "digits"), end),
        values=frozenset(value.scaleb(power) for value in values),
        parts=frozenset(abs(value).scaleb(power) for value in values if has_unit),
        tolerance=Decimal(0) if is_year else Decimal("0.5").scaleb(int(first.as_tuple().exponent) + power),
        unscaled=frozenset(values if power else []),
        is_derivable=not is_year and (is_round or is_small),
        has_unit=has_unit,
    )


def _parse_digits(digits: str, language: str) -> list[Decimal]:
    """Return the possible values. A lone separator before three digits marks thousands or a fraction.

    Outside English, the convention depends on the country, but a fraction seldom ends in 0.
    """
    *groups, last = re.split(r"[.,]", re.sub(r"[^\d.,]", "", digits))
    integer, fraction = Decimal("".join([*groups, last])), Decimal(f"{''.join(groups) or 0}.{last}")
    if not groups:
        return [integer]
    if len(last) != 3 or groups == ["0"] or len(set(re.findall(r"[.,]", digits))) > 1:
        return [fraction]
    if len(groups) > 1:
        return [integer]
    if language == "en":
        return [fraction if "." in digits else integer]
    return [integer] if last.endswith("0") else [integer, fraction]
