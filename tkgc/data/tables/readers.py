"""Opening a table file in the format that its name gives."""

import csv
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

import pyarrow as pa

from tkgc.data.options import ReadOptions
from tkgc.data.tables import frames
from tkgc.data.tables.delimited import DELIMITERS, DelimitedSource
from tkgc.data.tables.streams import get_content_suffix
from tkgc.data.tables.table import TableSource
from tkgc.errors import TkgcError

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_DEFAULT_ENCODING = "utf-8-sig"
_UNSUPPORTED_FORMATS = {
    "RDF N-Quads": (".nq", ".nquads"),
    "RDF N-Triples": (".nt",),
    "RDF Turtle": (".ttl", ".trig", ".n3"),
    "RDF/XML": (".rdf", ".owl"),
    "JSON-LD": (".jsonld",),
    "XML": (".xml", ".graphml", ".gexf"),
    "legacy Excel": (".xls", ".xlsb"),
    "OpenDocument": (".ods",),
    "Arrow IPC": (".arrow", ".feather"),
    "NumPy": (".npy", ".npz"),
    "pickle": (".pkl", ".pickle"),
    "SQLite": (".sqlite", ".sqlite3", ".db"),
    "HDF5": (".h5", ".hdf5"),
    "Stata, SPSS or R data": (".dta", ".sav", ".rds", ".rdata"),
    "tar, 7z or RAR archive": (".tar", ".tgz", ".7z", ".rar"),
}
_FORMAT_ERRORS = (ValueError, OSError, EOFError, LookupError, BadZipFile, csv.Error, lzma.LZMAError, zlib.error)


class EncodingError(TkgcError):
    """A text file that is not in the expected encoding."""


def get_suffix(path: Path) -> str:
    """Return the format suffix of a file to write. Of the compressed formats, only gzip is written."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_table(
    path: Path, options: ReadOptions, default_sheet: str | None = None, delimiters: str = DELIMITERS
) -> TableSource:
    """Open `path`. Call this, and read from the result, within `report_read_errors`."""
    suffix = get_content_suffix(path)
    encoding = options.encoding or _DEFAULT_ENCODING
    if encoding.lower().replace("_", "-") in ("utf-8", "utf8"):
        encoding = _DEFAULT_ENCODING
    for format_name, suffixes in _UNSUPPORTED_FORMATS.items():
        if suffix in suffixes:
            raise TkgcError(f"{path}: the {format_name} format is not supported; give a table such as CSV or Parquet")
    if suffix in PARQUET_SUFFIXES:
        return frames.open_parquet(path)
    if suffix in WORKBOOK_SUFFIXES:
        return frames.open_workbook(path, options.sheet, default_sheet)
    if suffix in JSON_SUFFIXES:
        return frames.open_json(path, encoding)
    return DelimitedSource(path, encoding, delimiters)


@contextmanager
def report_read_errors(path: Path, options: ReadOptions) -> Iterator[None]:
    """Convert the errors of the format libraries to errors that name `path`."""
    try:
        yield
    except TkgcError:
        raise
    except (*_FORMAT_ERRORS, pa.ArrowNotImplementedError) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            encoding = options.encoding or "utf-8"
            raise EncodingError(f"{path} is not {encoding} text; name its encoding with --encoding") from None
        raise TkgcError(f"cannot read {path}: {error}") from None
