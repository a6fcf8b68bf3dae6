"""Finding the tables in a grid of cells, such as a sheet or a CSV file, and formatting each under its own title.

A merged cell counts in every row and column that it covers. A later row starts a new table if it is declared as the
header of an Excel table, repeats the first header, is bold text, or has names above numbers.
"""

from collections.abc import Iterator, Sequence
from itertools import compress, pairwise, zip_longest
from statistics import mode

from langchain_cove.evidence.loaders.tables import NUMBER, Row, format_table

Grid = Sequence[Row]
_MAX_HEADING_CHARS = 140
_SAMPLE_ROWS = 20


class HeaderCell(str):
    """A cell that the file declares as the header of a table."""


class BoldCell(str):
    """A cell in bold type."""


def format_grid(grid: Grid) -> str:
    """Format `grid` as text lines and tables. If there are several tables, each gets a Markdown heading."""
    regions = [region for band in _split_rows(grid) for strip in _split_columns(band) for region in _split_rows(strip)]
    parts = []
    for number, region in enumerate(regions, 1):
        region, header_index = _fill_group_names(region, _find_header(region))
        lines = [" ".join(dict.fromkeys(filter(None, row))) for row in region[:header_index] if any(row)]
        if len(regions) > 1:
            title = " ".join(" - ".join(lines).split())
            lines = [f"### {title}"] if 0 < len(title) <= _MAX_HEADING_CHARS else [f"### Table {number}", *lines]
        parts += [*lines, format_table(region[header_index:])]
    return "\n\n".join(parts)


def _find_header(grid: Grid) -> int:
    """Return the index of the header: the first row with over half the maximum count of non-empty cells.

    The maximum is taken over rows of the modal length, because an unquoted comma adds cells to a CSV line.
    """
    modal_length = mode([len(row) for row in grid if len(row) > 1] or [1])
    max_count = max((_count_cells(row) for row in grid if len(row) == modal_length), default=0)
    # pandas writes the header of a Series as two cells, of which the first is empty.
    is_header = (2 * _count_cells(row) > max_count or list(map(bool, row)) == [False, True] for row in grid)
    return next(compress(range(len(grid)), is_header), len(grid))


def _fill_group_names(grid: Grid, header_index: int) -> tuple[Grid, int]:
    """Return `grid` and its header index, extending a header with repeated names to the row of group names above it.

    Group names are forward-filled, because CSV writes a merged cell in its first column only.
    """
    if not 0 < header_index < len(grid) or _count_cells(groups := grid[header_index - 1]) < 2:
        return grid, header_index
    names = list(filter(None, header := grid[header_index]))
    if len(set(names)) == len(names) or any(map(NUMBER.fullmatch, names)):
        return grid, header_index
    filled: list[str] = []
    for group, _ in zip_longest(groups, header):
        filled.append(group or (filled[-1] if filled else ""))
    return [*grid[: header_index - 1], filled, *grid[header_index:]], header_index - 1


def _count_cells(row: Row) -> int:
    """Count the non-empty cells in `row`. A title merged across all of them counts once."""
    cells = list(filter(None, row))
    return len(cells) if len(set(cells)) > 1 else len(set(cells))


def _split_rows(grid: Grid) -> Iterator[Grid]:
    """Split `grid` into vertically stacked tables, each starting at its title or header.

    An empty row alone does not start a table, because empty rows also separate groups of rows within a table.
    """
    counts = list(map(_count_cells, grid))
    start, header_index = 0, next((index for index, count in enumerate(counts) if count > 1), len(grid))
    for index in range(header_index + 2, len(grid) - 1):
        if counts[index - 1] <= 1 < counts[index] and counts[index + 1] and index > header_index + 1:
            title_index = _find_title(counts, index)
            has_rows = any(
                count > 1 for count in counts[header_index + 1 : min(title_index, header_index + _SAMPLE_ROWS)]
            )
            if has_rows and _starts_table(grid, index, header_index, title_index < index):
                yield grid[start:title_index]
                start, header_index = title_index, index
    yield grid[start:]


def _find_title(counts: Sequence[int], header_index: int) -> int:
    """Return the index of the first title row above `header_index`, or `header_index` if there is no title.

    `counts` holds the number of non-empty cells in each row.
    """
    end = header_index
    while not counts[end - 1]:
        end -= 1
    start = end
    while counts[start - 1] == 1:
        start -= 1
    # A footnote directly follows the previous table, and an empty row separates it from the header.
    is_footnote = end < header_index and counts[start - 1]
    return header_index if start == end or is_footnote else start


def _starts_table(grid: Grid, index: int, previous_index: int, has_title: bool) -> bool:
    """Return whether the row at `index` is a header, and not data of the table whose header is at `previous_index`."""
    row, previous_header = grid[index], grid[previous_index]
    cells = list(filter(None, row))
    if cells == list(filter(None, previous_header)) or isinstance(cells[0], HeaderCell):
        return True
    if has_title and any(cell and not name for cell, name in zip_longest(row[1:], previous_header[1:])):
        return True
    if any(map(NUMBER.match, cells)):
        return False
    if all(isinstance(cell, BoldCell) for cell in cells):
        return True
    # Repeated values, such as "n/a" in every column, indicate a data row.
    if len(set(cells)) < len(cells):
        return False
    # `row` is a header if one of its cells is in a column where the next row has a number. With `has_title`, the first
    # data row of the previous table is checked too.
    neighbors = [grid[index + 1], grid[previous_index + 1]] if has_title else [grid[index + 1]]
    return any(name and NUMBER.match(cell) for other in neighbors for name, cell in zip(row, other, strict=False))


def _split_columns(grid: Grid) -> Iterator[Grid]:
    """Split `grid` into side-by-side tables, at each empty column for which `_is_separate_table` is True."""
    used = sorted({column for row in grid for column in compress(range(len(row)), row)})
    starts = [column for previous, column in pairwise(used) if column > previous + 1]
    start = 0
    for middle, end in pairwise([*starts, None]) if starts else ():
        left, right = (
            [row[first:last] for row in grid[:_SAMPLE_ROWS]] for first, last in ((start, middle), (middle, end))
        )
        if _is_separate_table(left, right):
            yield [row[start:middle] for row in grid]
            start = middle or 0
    yield [row[start:] for row in grid] if start else grid


def _is_separate_table(left: Grid, right: Grid) -> bool:
    left_index, right_index = _find_header(left), _find_header(right)
    if (
        max(left_index, right_index) + 1 >= len(left)
        or min(_count_cells(left[left_index]), _count_cells(right[right_index])) < 2
    ):
        return False
    first_name = next(filter(None, left[left_index]))
    if isinstance(right[right_index][0], HeaderCell):
        return True
    # Groups of numeric columns, such as one per year, share the row labels on their left.
    has_row_labels = not any(row and NUMBER.match(row[0]) for row in right[right_index + 1 :])
    has_title = any(map(any, right[:right_index]))
    return right[right_index][0] == first_name or (has_row_labels and (has_title or left_index != right_index))
