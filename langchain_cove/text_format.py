"""Formatting of numbers and excerpts for plain-text reports."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from langchain_cove.runtime.usage import Usage


def format_usage(usage: "Usage") -> str:
    return f"{usage.calls:,} calls, {usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_share(value: float) -> str:
    """Format `value` with two decimals, never rounding a value below 1 up to 1.00."""
    return f"{value if value == 1 else min(value, 0.99):.2f}"


def truncate_line(text: str, width: int | None = None) -> str:
    """Collapse the whitespace of `text`, and truncate it to `width` characters with an ellipsis."""
    line = " ".join(text.split())
    return line if width is None or len(line) <= width else f"{line[: width - 1]}…"
