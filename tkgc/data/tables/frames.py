"""Tables with typed cells: data frames, Parquet, workbooks and JSON records."""

import json
import re
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from tkgc.data.tables import cells, limits
from tkgc.data.tables.streams import read_blocks
from tkgc.data.tables.table import SAMPLE_ROW_COUNT, Table
from tkgc.errors import TkgcError, require_choice

_NESTED_TYPES = (list, dict, set, tuple, np.ndarray)


class FrameSource:
    """A `TableSource` for a pandas frame.

    Args:
        frame: The table. Integer column labels mean that any header is among the rows.
        name: The source, for messages.
        row_noun: What messages call a label of the frame's index.
    """

    def __init__(self, frame: pd.DataFrame, name: str = "the data frame", row_noun: str = "row") -> None:
        self.frame = frame
        self.name = name
        self.row_noun = row_noun
        has_headers = frame.columns.inferred_type != "integer"
        self.headers = [str(label).strip() for label in frame.columns] if has_headers else None
        head = frame.head(SAMPLE_ROW_COUNT).astype(object)
        self.sample = [[str(cell).strip() for cell in row] for row in head.where(head.notna(), "").to_numpy()]

    def read_columns(self, indices: Sequence[int], rest_from: int | None = None) -> Table:
        width = self.frame.shape[1]
        indices = sorted({*indices, *range(width if rest_from is None else rest_from, width)})
        frame = self._load_columns(indices).set_axis(indices, axis=1)
        table = Table(frame, self.name, lambda label: f"{self.row_noun} {label}")
        return table.with_columns({index: self._convert_to_text(table, index) for index in indices})

    def _load_columns(self, indices: list[int]) -> pd.DataFrame:
        return self.frame.iloc[:, indices]

    def _convert_to_text(self, table: Table, index: int) -> pd.Categorical:
        column = table.frame[index]
        if column.dtype.kind == "O" and column.dtype != "category" and not pd.api.types.is_string_dtype(column):
            is_nested = np.array([isinstance(cell, _NESTED_TYPES) for cell in column], bool)
            header = self.frame.columns[index]
            table.reject_rows(is_nested, f"{header!r} holds a list or an object; a cell must hold one value")
        return cells.map_categories(cells.as_text(column), lambda texts: texts.str.strip())


class ArrowSource(FrameSource):
    """A `TableSource` that converts only the requested columns of Arrow data.

    Args:
        head: The first rows.
        load_columns: Returns the whole of the columns that it is given by name.
        name: The source, for messages.
    """

    def __init__(self, head: pa.Table, load_columns: Callable[[list[str]], pa.Table], name: str) -> None:
        super().__init__(_convert_arrow_table(head), name)
        self.load_arrow_columns = load_columns

    def _load_columns(self, indices: list[int]) -> pd.DataFrame:
        names = [self.frame.columns[index] for index in indices]
        return _number_rows(_convert_arrow_table(self.load_arrow_columns(names)))


def is_frame(data: Any) -> bool:
    """Whether `data` is a pandas frame, or exports an Arrow stream as polars frames and Arrow tables do."""
    return isinstance(data, pd.DataFrame) or hasattr(type(data), "__arrow_c_stream__")


def open_frame(data: Any) -> FrameSource:
    if isinstance(data, pd.DataFrame):
        has_named_index = any(name is not None and name not in data.columns for name in data.index.names)
        return FrameSource(data.reset_index(allow_duplicates=True) if has_named_index else data)
    try:
        table = pa.table(data)
    except (pa.ArrowException, TypeError, ValueError):
        raise TkgcError(f"cannot read a {type(data).__name__}, which is not a table") from None
    return ArrowSource(table.slice(0, SAMPLE_ROW_COUNT), table.select, "the data frame")


def open_parquet(path: Path) -> FrameSource:
    pd.io.parquet.get_engine("pyarrow")  # registers the Arrow type of pandas periods, which would be read as integers
    with pyarrow.parquet.ParquetFile(path) as file:
        limits.require_memory(path, file.metadata.num_rows * limits.MEMORY_PER_PARQUET_ROW)
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        first_batches = islice(file.iter_batches(SAMPLE_ROW_COUNT), 1)
        head = pa.Table.from_batches(first_batches, file.schema_arrow).select(names)
    return ArrowSource(head, lambda columns: pyarrow.parquet.read_table(path, columns=columns), str(path))


def open_workbook(path: Path, sheet_name: str | None, default_sheet_name: str | None) -> FrameSource:
    """Open the sheet `sheet_name`, or else `default_sheet_name` if it exists, or else the only table."""
    with ZipFile(path) as archive:
        xml_size = sum(member.file_size for member in archive.infolist())
    limits.require_memory(path, xml_size * limits.MEMORY_PER_WORKBOOK_BYTE)
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    if sheet_name is None and default_sheet_name in sheets:
        sheet_name = default_sheet_name
    if sheet_name is None:
        table_names = [name for name, sheet in sheets.items() if sheet.shape[1] >= 3]
        if len(table_names) > 1:
            raise TkgcError(f"{path} has several sheets ({', '.join(table_names)}); choose one with --sheet")
        sheet_name = (table_names or list(sheets))[0]
    require_choice("sheet", sheet_name, sheets)
    return FrameSource(_number_rows(sheets[sheet_name]), str(path))


def open_json(path: Path, encoding: str) -> FrameSource:
    """Open JSON Lines, or one JSON array of objects. Numbers stay as they are written."""
    text = b"".join(read_blocks(path, limits.MEMORY_PER_TEXT_BYTE)).decode(encoding)
    is_array = re.match(r"\s*\[", text) is not None
    line_numbers = None
    if not is_array:
        lines = _find_nonblank_lines(text)
        line_numbers = list(lines)
        text = "[" + ",\n".join(lines.values()) + "]"
    try:
        values = json.loads(text, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        line_number = line_numbers[error.lineno - 1] if line_numbers else error.lineno
        raise TkgcError(f"{path}, line {line_number}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise TkgcError(f"{path} holds JSON that is nested too deeply") from None

    has_line_numbers = line_numbers is not None and len(line_numbers) == len(values)
    row_noun = "line" if has_line_numbers else "record"
    row_labels = pd.Index(line_numbers if has_line_numbers else range(1, len(values) + 1))
    for label, value in zip(row_labels, values, strict=True):
        if not isinstance(value, dict):
            raise TkgcError(f"{path}, {row_noun} {label}: not a JSON object")
    return FrameSource(pd.DataFrame(values, index=row_labels, dtype=object), str(path), row_noun)


def _find_nonblank_lines(text: str) -> dict[int, str]:
    lines: dict[int, str] = {}
    line_number = 1
    position = 0
    for match in re.finditer(r"\S[^\r\n]*", text):
        # A lone carriage return also ends a line.
        line_number += text.count("\n", position, match.start()) or bool(lines)
        position = match.end()
        lines[line_number] = match[0]
    return lines


def _convert_arrow_table(table: pa.Table) -> pd.DataFrame:
    # Nullable integers, since a float would round a large id.
    integer_dtypes = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    return table.to_pandas(ignore_metadata=True, date_as_object=False, types_mapper=integer_dtypes.get)


def _number_rows(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
