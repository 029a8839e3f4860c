"""Opening a file's bytes or text, through any compression."""

import io
import lzma
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import pyarrow as pa

from tkgc.data.tables.limits import require_memory
from tkgc.errors import TkgcError

_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_COMPRESSION_SUFFIXES = (*_ARROW_CODECS, ".xz", ".zip")
_BLOCK_SIZE = 2**22


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix that names the format: `.csv` for `EVENTS.CSV.GZ`."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in _COMPRESSION_SUFFIXES else name.suffix


def get_content_suffix(path: Path) -> str:
    """As `get_format_suffix`, but for a zip archive that of the file inside."""
    if path.suffix.lower() != ".zip":
        return get_format_suffix(path)
    with ZipFile(path) as archive:
        return Path(_get_only_member(archive)).suffix.lower()


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with ZipFile(path) as archive, archive.open(_get_only_member(archive)) as stream:
            yield stream
    else:
        with lzma.open(path) if suffix == ".xz" else pa.input_stream(path, _ARROW_CODECS.get(suffix)) as stream:
            yield stream


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    with open_bytes(path) as stream:
        yield io.TextIOWrapper(stream, encoding=encoding)


def read_blocks(path: Path, memory_per_byte: float) -> Iterator[bytes]:
    """Yield the decompressed bytes, and raise an error as soon as they are known to exceed the memory limit."""
    require_memory(path, path.stat().st_size * memory_per_byte)
    byte_count = 0
    with open_bytes(path) as stream:
        while block := stream.read(_BLOCK_SIZE):
            byte_count += len(block)
            require_memory(path, byte_count * memory_per_byte)
            yield block


def _get_only_member(archive: ZipFile) -> str:
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise TkgcError(f"{archive.filename} is a zip archive of {len(names)} files; extract it first")
    return names[0]
