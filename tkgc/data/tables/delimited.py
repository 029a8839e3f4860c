"""Delimited text. Arrow parses the rows of the usual width; the `csv` module parses the sample and any other rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from tkgc.data.tables import cells
from tkgc.data.tables.limits import MEMORY_PER_TEXT_BYTE, require_memory
from tkgc.data.tables.streams import open_bytes, open_text, read_blocks
from tkgc.data.tables.table import SAMPLE_ROW_COUNT, Table
from tkgc.errors import TkgcError

DELIMITERS = "\t;|,"
COMMENT_PATTERN = re.compile(r"[#%]+(\s|$)")
_HEAD_LINE_COUNT = 1000
_HEAD_BLOCK_SIZE = 2**20
_MAX_HEAD_SIZE = 2**23
_ARROW_BLOCK_SIZE = 2**23
_MAX_WHITESPACE_ROW_COUNT = 1_000_000  # each costs a call into Python, unlike an empty line
_TEXT_TYPE = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    is_quoted: bool

    def parse(self, lines: Iterable[str], strict: bool = False) -> Any:
        """Return a `csv.reader`, whose class has no public name."""
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE
        return csv.reader(lines, delimiter=self.delimiter, quoting=quoting, skipinitialspace=True, strict=strict)

    def parse_sample(self, lines: list[str]) -> list[list[str]]:
        return list(islice(self.parse(lines), SAMPLE_ROW_COUNT))


class DelimitedSource:
    """A `TableSource` for CSV, TSV and similar files. Its rows are the records that are not empty lines."""

    headers: list[str] | None = None

    def __init__(self, path: Path, encoding: str, delimiters: str = DELIMITERS) -> None:
        self.name = str(path)
        self.path = path
        self.encoding = encoding
        lines = _read_head(path, encoding)
        with _allow_long_fields():
            self.dialect = _detect_dialect(lines, delimiters)
            rows = self.dialect.parse_sample(lines)
        self.sample = [[_strip_sample_cell(cell) for cell in row] for row in rows]
        self.width = get_modal_width(rows)

    def read_columns(self, indices: Sequence[int], rest_from: int | None = None) -> Table:
        rest = range(self.width if rest_from is None else rest_from, self.width)
        regular_indices = sorted({*rest, *(index for index in indices if index < self.width)})
        line_count = self._scan(regular_indices)
        regular_rows, irregular_texts = self._read_regular_rows(regular_indices)
        with _allow_long_fields():
            irregular_rows = {index: self._parse_irregular_row(text) for index, text in irregular_texts.items()}
            if line_count is not None and line_count != len(regular_rows) + len(irregular_rows):
                self._check_multiline_records()

        max_width = max(map(len, irregular_rows.values()), default=0)
        extra_indices = range(max_width if rest_from is None else rest_from, max_width)
        all_indices = sorted({*indices, *regular_indices, *extra_indices})
        frame = _merge_rows(regular_rows, irregular_rows, all_indices)
        table = Table(frame, self.name, self._describe_row)
        return table.with_columns(
            {index: cells.map_categories(table[index], self._clean_cells) for index in all_indices}
        )

    def _scan(self, indices: list[int]) -> int | None:
        """Enforce the memory limit. Return the number of non-empty lines if a record could span several."""
        total_size = sum(len(cell) + 1 for row in self.sample for cell in row)
        read_size = sum(len(row[index]) + 1 for row in self.sample for index in indices if index < len(row))
        read_blocks_of_file = partial(read_blocks, self.path, max(MEMORY_PER_TEXT_BYTE * read_size / total_size, 2))
        quoted_block_count = sum(b'"' in block for block in read_blocks_of_file())
        return _count_lines(read_blocks_of_file()) if quoted_block_count and self.dialect.is_quoted else None

    def _read_regular_rows(self, indices: list[int]) -> tuple[pa.Table, dict[int, str]]:
        """Return the rows of the usual width, and the text of every other row by its index."""
        irregular_texts = {}
        whitespace_row_count = 0

        def collect_irregular_row(row: pyarrow.csv.InvalidRow) -> str:
            nonlocal whitespace_row_count
            whitespace_row_count += row.text.isspace()
            irregular_texts[row.number - 1] = row.text
            return "skip" if whitespace_row_count <= _MAX_WHITESPACE_ROW_COUNT else "error"

        labels = [str(index) for index in indices or [0]]
        read_options = pyarrow.csv.ReadOptions(
            column_names=[str(index) for index in range(self.width)],
            use_threads=False,  # Arrow numbers the rows only on one thread
            block_size=_ARROW_BLOCK_SIZE,
            encoding=self.encoding.removesuffix("-sig"),
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=self.dialect.delimiter,
            quote_char=self.dialect.is_quoted and '"',
            newlines_in_values=self.dialect.is_quoted,
            invalid_row_handler=collect_irregular_row,
        )
        convert_options = pyarrow.csv.ConvertOptions(
            include_columns=labels, column_types=dict.fromkeys(labels, _TEXT_TYPE)
        )
        try:
            with open_bytes(self.path) as stream:
                return pyarrow.csv.read_csv(stream, read_options, parse_options, convert_options), irregular_texts
        except pa.ArrowInvalid:
            if whitespace_row_count > _MAX_WHITESPACE_ROW_COUNT:
                raise TkgcError(f"{self.name} has over {_MAX_WHITESPACE_ROW_COUNT:,} lines of only spaces") from None
            raise

    def _parse_irregular_row(self, text: str) -> list[str]:
        return [] if COMMENT_PATTERN.match(text) else next(self.dialect.parse([text]), [])

    def _check_multiline_records(self) -> None:
        """Reject a stray quotation mark, which would merge the following lines into one cell."""
        record_lines: list[str] = []

        def record_line(line: str) -> str:
            record_lines.append(line)
            return line

        with open_text(self.path, self.encoding) as file:
            reader = self.dialect.parse(map(record_line, file))
            for _ in reader:
                try:
                    if len(record_lines) > 1:
                        list(self.dialect.parse(record_lines, strict=True))
                except csv.Error:
                    line_number = reader.line_num - len(record_lines) + 1
                    raise TkgcError(f"{self.name}, line {line_number}: a quotation mark is never closed") from None
                record_lines.clear()

    def _describe_row(self, row_index: int) -> str:
        """Find the row's first line. Only messages need it, so it is not stored."""
        with open_text(self.path, self.encoding) as file, _allow_long_fields():
            file.reconfigure(errors="replace")  # type: ignore[attr-defined]
            reader = self.dialect.parse(file)
            line_number = 1
            remaining_count = row_index
            for row in reader:
                if row and remaining_count == 0:
                    break
                remaining_count -= bool(row)
                line_number = reader.line_num + 1
        return f"line {line_number}"

    def _clean_cells(self, texts: pd.Series) -> pd.Series:
        """Remove padding, the guard against formulas, and the quotes that Arrow leaves.

        It leaves them after padding, and in unquoted tab-separated files, whose names may hold bare quotation marks.
        """
        padding_pattern = " +" if self.dialect.is_quoted else " *"
        is_quoted = texts.str.fullmatch(padding_pattern + r'"(?:[^"]|"")*" *')
        texts = texts.str.strip()
        if is_quoted.any():
            texts[is_quoted] = texts[is_quoted].str[1:-1].str.replace('""', '"').str.strip()
        return cells.unguard_formulas(texts)


def get_modal_width(rows: Iterable[list[str]]) -> int:
    """Return the most frequent number of cells among the rows that are neither blank nor comments."""
    counts = Counter(len(row) for row in rows if "".join(row).strip() and not is_comment(row))
    return max(counts, key=lambda width: (counts[width], width), default=1)


def is_comment(row: list[str]) -> bool:
    return bool(row) and COMMENT_PATTERN.match(row[0]) is not None


@contextmanager
def _allow_long_fields() -> Iterator[None]:
    previous_limit = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


def _read_head(path: Path, encoding: str) -> list[str]:
    """Return the first non-empty lines."""
    head = ""
    character_count = 0
    with open_text(path, encoding) as file:
        while head.count("\n") <= _HEAD_LINE_COUNT and len(head) < _MAX_HEAD_SIZE:
            block = file.read(_HEAD_BLOCK_SIZE)
            if not block:
                break
            character_count += len(block)
            require_memory(path, character_count)
            head = re.sub(r"\n\n+", "\n", head + block).lstrip("\n")
    if head[:16].count("\0") > 3:
        raise UnicodeError("binary data, or UTF-16 without a byte-order mark")
    return [line + "\n" for line in head.split("\n", _HEAD_LINE_COUNT)[:_HEAD_LINE_COUNT] if line]


def _detect_dialect(lines: list[str], delimiters: str) -> Dialect:
    """Choose the delimiter that splits the largest share of the rows into a table."""
    lines = [line for line in lines if line.strip() and not COMMENT_PATTERN.match(line)] or lines

    def get_widths(dialect: Dialect) -> np.ndarray:
        return np.array([len(row) for row in dialect.parse_sample(lines)] or [0])

    widths = {delimiter: get_widths(Dialect(delimiter, delimiter != "\t")) for delimiter in delimiters + " "}
    delimiter = max(delimiters, key=lambda candidate: (widths[candidate] >= 3).mean())
    if (widths[delimiter] >= 3).mean() < 0.5:
        delimiter = next((candidate for candidate in widths if (widths[candidate] >= 2).mean() >= 0.5), delimiter)
    if delimiter != "\t":
        return Dialect(delimiter, is_quoted=True)
    # Names between tabs may hold bare quotation marks, so quoting applies only if it makes the rows regular.
    quoted_widths = get_widths(Dialect("\t", is_quoted=True))
    return Dialect("\t", is_quoted=bool(np.ptp(widths["\t"]) > 0 and np.ptp(quoted_widths) == 0))


def _strip_sample_cell(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].strip() if re.fullmatch(r'"[^"]*"', cell) else cell


def _count_lines(blocks: Iterable[bytes]) -> int:
    """Count the non-empty lines, as the bytes that follow a line break and are not one."""
    line_count = 0
    previous_byte = b"\n"
    for block in blocks:
        data = np.frombuffer(previous_byte + block, np.uint8)
        is_break = (data == ord("\n")) | (data == ord("\r"))
        line_count += int(np.count_nonzero(is_break[:-1] > is_break[1:]))
        previous_byte = block[-1:]
    return line_count


def _merge_rows(regular_rows: pa.Table, irregular_rows: dict[int, list[str]], indices: list[int]) -> pd.DataFrame:
    """Return the columns at `indices`, with the irregular rows at their original positions."""
    irregular_columns = {}
    for index in indices:
        values = [row[index] if index < len(row) else None for row in irregular_rows.values()]
        irregular_columns[str(index)] = pa.array(values, pa.string()).dictionary_encode()
    table = pa.concat_tables([regular_rows, pa.table(irregular_columns)], promote_options="default")
    if irregular_rows:
        is_irregular = np.zeros(len(table), bool)
        is_irregular[list(irregular_rows)] = True
        order = np.where(is_irregular, len(regular_rows) + is_irregular.cumsum(), (~is_irregular).cumsum()) - 1
        table = table.take(order)
    return table.to_pandas().rename(columns=int)
