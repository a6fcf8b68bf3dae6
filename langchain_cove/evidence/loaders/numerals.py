"""Formatting the counter of an automatically numbered list."""

_ROMAN_SYMBOLS = ["m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i"]
_ROMAN_VALUES = [1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1]
_MAX_NON_DECIMAL_NUMBER = 3999


def format_numeral(number: int, first_numeral: str) -> str:
    """Format `number` in the system that starts at `first_numeral`: "a", "A", "i", "I", "01", or else decimal."""
    if first_numeral.lower() not in ("a", "i") or not 0 < number <= _MAX_NON_DECIMAL_NUMBER:
        return f"{number:02}" if first_numeral == "01" else str(number)
    if first_numeral.lower() == "a":  # as in Office, z is followed by aa and bb
        repeat_count, index = divmod(number - 1, 26)
        return chr(ord(first_numeral) + index) * (repeat_count + 1)
    numeral = ""
    for symbol, value in zip(_ROMAN_SYMBOLS, _ROMAN_VALUES, strict=True):
        repeat_count, number = divmod(number, value)
        numeral += symbol * repeat_count
    return numeral.upper() if first_numeral == "I" else numeral
