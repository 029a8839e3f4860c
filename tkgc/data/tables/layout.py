"""Finding a table's header and its first row of data, from the sample."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from tkgc.data.tables.delimited import get_modal_width, is_comment
from tkgc.data.tables.headers import count_recognized_roles, normalize_header
from tkgc.data.tables.table import TableSource
from tkgc.data.time.numbers import NUMBER_PATTERN
from tkgc.data.time.parsing import UNKNOWN_TIME_PATTERN, looks_like_date, looks_like_numeric_date

# The labels that pandas, R, Spark and others give to unnamed columns.
_DEFAULT_HEADER_PATTERN = re.compile(r"(v|x|c|f|col|column|field|unnamed)?(\d{1,4})")
_MAX_FULL_ROWS_ABOVE_HEADER = 20


@dataclass(frozen=True)
class Layout:
    """Where a table's data is.

    Args:
        headers: The column names, or None if the table has none.
        first_row: The index of the first row of data.
        rows: The sample's rows of data.
        index_column_count: 1 if the first column is an unnamed row index, as pandas writes.
    """

    headers: list[str] | None
    first_row: int
    rows: list[list[str]]
    index_column_count: int = 0

    @property
    def width(self) -> int:
        return len(self.headers) if self.headers is not None else get_modal_width(self.rows)

    def get_values(self, index: int) -> list[str]:
        """Return the sample's non-empty cells in one column."""
        return [row[index] for row in self.rows if index < len(row) and row[index]]

    def is_mostly(self, index: int, predicate: Callable[[str], object]) -> bool:
        """Whether `predicate` is true of most of the column's cells, those that mean "unknown" aside."""
        values = [value for value in self.get_values(index)[:50] if not re.fullmatch(UNKNOWN_TIME_PATTERN, value)]
        return sum(bool(predicate(value)) for value in values) > len(values) / 2

    def describe_column(self, index: int) -> str:
        """Return how `--columns` refers to a column: by its header where that is unambiguous, or else by number."""
        header = self.headers[index] if self.headers and index < len(self.headers) else ""
        is_usable = header.isprintable() and re.fullmatch(r"[^,=]*[^,=\d][^,=]*", header)
        return header if is_usable and self.headers and self.headers.count(header) == 1 else str(index + 1)


def is_number(text: str) -> bool:
    return re.fullmatch(NUMBER_PATTERN, text) is not None


def is_number_or_date(text: str) -> bool:
    return is_number(text) or looks_like_date(text)


def detect_layout(source: TableSource, expected_headers: Collection[str]) -> Layout:
    """Locate the header below any titles and comments. `expected_headers` are the names that options give."""
    rows = source.sample
    if source.headers is not None:
        if _are_default_headers(source.headers):
            return Layout(None, 0, rows)
        return Layout(source.headers, 0, rows)

    width = get_modal_width(rows)
    first_row = next((index for index, row in enumerate(rows) if not _is_preamble(row, width)), len(rows))
    expected_keys = {normalize_header(header) for header in expected_headers}
    full_row_indices = [index for index, row in enumerate(rows) if sum(map(bool, row)) >= max(width - 1, 3)]
    search_end = next(iter(full_row_indices[_MAX_FULL_ROWS_ABOVE_HEADER:]), len(rows))
    for index, row in enumerate(rows[:search_end]):
        # In "# src dst time", the comment marker is a cell of its own.
        headers = row[1:] if is_comment(row) and len(row) == width + 1 and len(row[0]) == 1 else row
        if _is_recognized_header(headers, expected_keys, is_first=index == first_row):
            return Layout(headers, index + 1, rows[index + 1 :])

    headerless = Layout(None, first_row, rows[first_row:])
    header_row = next((index for index in range(first_row, len(rows)) if len(rows[index]) >= width - 1), first_row)
    if header_row == len(rows):
        return headerless
    headers = rows[header_row]
    below = Layout(None, header_row + 1, rows[header_row + 1 :])
    index_column_count = int(headers[0] == "")
    if _are_default_headers(headers[index_column_count:]) and _differs_from_ids(below, headers):
        return Layout(None, below.first_row, below.rows, index_column_count)
    if _is_unrecognized_header(headers, below):
        return Layout(headers, below.first_row, below.rows)
    return headerless


def _is_preamble(row: list[str], width: int) -> bool:
    """Whether `row` is blank, a title or a comment. A row such as `#tag,mentions,Ana,2014` is a fact."""
    has_comment_marker = bool(row) and row[0].startswith(("#", "%"))
    if has_comment_marker and (len(row) != width or (is_comment(row) and row[0] != "#")):
        return True
    return sum(map(bool, row)) <= 1 or (is_comment(row) and not any(map(is_number_or_date, row[-1:])))


def _is_recognized_header(row: list[str], expected_keys: set[str], is_first: bool) -> bool:
    role_count = count_recognized_roles(row)
    keys = set(map(normalize_header, row))
    expected_count = len(expected_keys & keys)
    if expected_count >= 2 and expected_count == len(expected_keys):
        return True
    if role_count >= 4 or (role_count == 3 and keys & {"date", "datetime", "time", "timestamp"}):
        return True
    # A fact such as (s, r, o, 2014) names three roles by chance, but a header has no number or date.
    if any(map(is_number_or_date, row)):
        return False
    return role_count + expected_count >= (2 if is_first and len(row) == 2 else 3) or (is_first and expected_count > 0)


def _are_default_headers(row: list[str]) -> bool:
    matches = [_DEFAULT_HEADER_PATTERN.fullmatch(normalize_header(cell)) for cell in row]
    numbers = [int(match[2]) for match in matches if match]
    return len(row) >= 3 and numbers in (list(range(len(row))), list(range(1, len(row) + 1)))


def _differs_from_ids(below: Layout, headers: list[str]) -> bool:
    """Whether the rows below show that `0,1,2,3` is a header, and not a fact of ids with an integer step."""
    if not is_number(headers[-1]):
        return True
    last_index = len(headers) - 1
    has_text = any(below.is_mostly(index, lambda value: not is_number(value)) for index in range(len(headers)))
    last_values = below.get_values(last_index)
    return has_text or (bool(last_values) and all(map(looks_like_numeric_date, last_values)))


def _is_unrecognized_header(row: list[str], below: Layout) -> bool:
    """Whether `row` has a word above a column of numbers or dates, and no such value itself."""
    if any(map(is_number_or_date, row)):
        return False
    return any(
        not re.fullmatch(UNKNOWN_TIME_PATTERN, cell) and below.is_mostly(index, is_number_or_date)
        for index, cell in enumerate(row)
    )
