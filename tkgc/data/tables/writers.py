"""Writing a data frame as a table file, in which names stay text."""

import io
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tkgc.data.tables import cells
from tkgc.data.tables.readers import get_suffix
from tkgc.errors import TkgcError, require_choice
from tkgc.files import StrPath, write_atomically

TABLE_FORMATS = ("csv", "tsv", "parquet", "jsonl", "xlsx")
_MAX_SHEET_ROWS = 1_048_575  # below the header
_MAX_SHEET_COLUMNS = 16_384
_MAX_CELL_LENGTH = 32_767
_CHUNK_ROWS = 500_000
_TIME_COLUMNS = ("time", "end")
_FORMAT_ADVICE = "write .csv or .parquet"


def get_table_format(path: Path) -> str:
    """Return the table format that the suffix of `path` names."""
    suffix = get_suffix(path)
    require_choice("file type", suffix, [f".{name}" for name in TABLE_FORMATS])
    return suffix.removeprefix(".")


def write_table(frame: pd.DataFrame, destination: StrPath, table_format: str | None = None) -> None:
    """Write `frame` atomically, in `table_format` or else in the format that the destination's suffix names."""
    destination = Path(destination)
    table_format = table_format or get_table_format(destination)
    is_compressed = destination.suffix.lower() == ".gz"
    if is_compressed and table_format in ("parquet", "xlsx"):
        raise TkgcError(f"{table_format} files are already compressed; remove .gz from {destination.name}")
    with write_atomically(destination) as staged_path:
        if table_format == "parquet":
            frame.to_parquet(staged_path, index=False)
        elif table_format == "jsonl":
            frame.to_json(staged_path, orient="records", lines=True, force_ascii=False, double_precision=15)
        elif table_format == "xlsx":
            _write_workbook(frame, staged_path)
        else:
            write_text_table(frame, staged_path, "\t" if table_format == "tsv" else ",")


def write_text_table(frame: pd.DataFrame, path: Path, separator: str, header: bool = True) -> None:
    """Write delimited text. A missing categorical cell is left out with its separator, so its line ends early."""
    columns = [_format_column(frame[label], separator) for label in frame]
    compression = "gzip" if path.suffix.lower() == ".gz" else None
    with path.open("wb") as file, pa.output_stream(file, compression=compression) as stream:
        if header:
            labels = _escape_texts(pd.Series(frame.columns, dtype="string[pyarrow]"), separator, guard_formulas=True)
            stream.write((separator.join(labels) + "\n").encode())
        for start in range(0, len(frame), _CHUNK_ROWS):
            chunk = [column[start : start + _CHUNK_ROWS].cast(pa.string()) for column in columns]
            lines = pc.binary_join_element_wise(*chunk, separator, null_handling="skip")
            text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
            stream.write(text.as_buffer())
            stream.write(b"\n")


def _format_column(column: pd.Series, separator: str) -> pa.Array:
    """Return the text of each cell. Each distinct value is escaped only once."""
    if column.dtype.kind in "biuf":
        return pa.array(column).cast(pa.string()).fill_null("")
    texts = column.array if column.dtype == "category" else cells.as_text(column)
    escape = partial(_escape_texts, separator=separator, guard_formulas=column.name not in _TIME_COLUMNS)
    return pa.array(cells.map_categories(texts, escape))


def _escape_texts(texts: pd.Series, separator: str, guard_formulas: bool) -> pd.Series:
    if separator == "\t":
        has_delimiter = texts.str.contains(r"[\t\r\n]")
        if has_delimiter.any():
            name = texts[has_delimiter].iloc[0]
            raise TkgcError(f"a tab-separated file cannot hold the name {format_name(name)}; {_FORMAT_ADVICE}")
    if guard_formulas:
        texts = cells.guard_formulas(texts)
    # Any character that the reader could take for the separator is quoted.
    needs_quotes = texts.str.contains('^"' if separator == "\t" else '[",;|\t\r\n]')
    return texts.mask(needs_quotes, '"' + texts.str.replace('"', '""') + '"')


def format_name(name: str, max_length: int = 60) -> str:
    """Return `name` quoted for an error message, and truncated if it is long."""
    return repr(name) if len(name) <= max_length else f"{name[:max_length]!r}... ({len(name):,} characters)"


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook

    row_count, column_count = frame.shape
    if row_count > _MAX_SHEET_ROWS or column_count > _MAX_SHEET_COLUMNS:
        raise TkgcError(
            f"a sheet holds at most {_MAX_SHEET_ROWS:,} rows and {_MAX_SHEET_COLUMNS:,} columns, "
            f"not {row_count:,} and {column_count:,}; {_FORMAT_ADVICE}"
        )
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()
    buffer = io.BytesIO()  # a ZipFile that fails on disk prints a traceback when it is garbage-collected
    try:
        sheet.append([_create_cell(sheet, label) for label in frame.columns])
        for row in frame.itertuples(index=False):
            sheet.append([_create_cell(sheet, value) for value in row])
    except BaseException:
        with suppress(Exception):  # saving is how openpyxl closes the sheet's temporary file
            workbook.save(buffer)
        raise
    workbook.save(buffer)
    path.write_bytes(buffer.getbuffer())


def _create_cell(sheet: Any, value: object) -> object:
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils.exceptions import IllegalCharacterError

    if not isinstance(value, str):
        return value
    # Excel counts UTF-16 code units, and openpyxl would truncate a longer text in silence.
    if len(value.encode("utf-16-le")) > 2 * _MAX_CELL_LENGTH:
        raise TkgcError(
            f"a cell holds at most {_MAX_CELL_LENGTH:,} characters, not {format_name(value)}; {_FORMAT_ADVICE}"
        )
    try:
        cell = WriteOnlyCell(sheet, value)
    except IllegalCharacterError:
        raise TkgcError(f"a sheet cannot hold the name {format_name(value)}; {_FORMAT_ADVICE}") from None
    cell.data_type = "s"  # otherwise a leading = makes it a formula
    return cell
