"""Converting a chart's XML to tables, because python-pptx's API rejects 3-D, stock and surface charts."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from langchain_cove.evidence.loaders.number_formats import format_cell
from langchain_cove.evidence.loaders.tables import format_table


def iter_chart_tables(chart: Any) -> Iterator[str]:
    """Yield the tables of `chart`. Series with the same categories or x values are rows of one table."""
    tables = defaultdict[tuple[str, ...], list[list[str]]](list)
    for series in chart.element.iterfind("{*}chart/{*}plotArea/*/{*}ser"):
        names = _read_points(series, "cat") or _read_points(series, "xVal")
        values = _read_points(series, "val") or _read_points(series, "yVal")
        indexes = sorted(names.keys() | values.keys())
        row = [series.findtext("{*}tx//{*}v", ""), *(values.get(index, "") for index in indexes)]
        tables[tuple(names.get(index, str(index + 1)) for index in indexes)].append(row)
    for categories, rows in tables.items():
        yield format_table([["", *categories], *rows])


def _read_points(series: Any, part: str) -> dict[int, str]:
    """Map the index of each point in `part` of `series` to its text. Nested categories use the innermost level."""
    number_format = series.findtext(f"{{*}}{part}//{{*}}formatCode")
    points: dict[int, str] = {}
    for point in series.iterfind(f"{{*}}{part}//{{*}}pt"):
        text = point.findtext("{*}v", "")
        points.setdefault(int(point.get("idx")), _format_number(text, number_format) if number_format else text)
    return points


def _format_number(text: str, number_format: str) -> str:
    from openpyxl.styles.numbers import is_date_format
    from openpyxl.utils.datetime import from_excel

    try:
        number = float(text)
    except ValueError:  # an error value such as #N/A
        return text
    return format_cell(from_excel(number) if is_date_format(number_format) else number, number_format)
