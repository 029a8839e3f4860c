"""Refusing a file that is too large to read, before reading it."""

from pathlib import Path

import psutil

from tkgc.errors import TkgcError
from tkgc.memory import format_size, get_memory_capacity

# Upper estimates of the peak memory of reading, in bytes.
MEMORY_PER_TEXT_BYTE = 12
MEMORY_PER_WORKBOOK_BYTE = 4
MEMORY_PER_PARQUET_ROW = 128


def require_memory(path: Path, required_bytes: float) -> None:
    """Raise an error if reading `path` needs more memory than this process may use."""
    capacity = min(get_memory_capacity(), _get_address_space_limit())
    if required_bytes > capacity:
        raise TkgcError(f"{path} holds more than can be read in {format_size(capacity)} of memory; use a part of it")


def _get_address_space_limit() -> int:
    """Return the limit that `ulimit -v` sets, or the largest size if there is none."""
    soft_limit = psutil.Process().rlimit(psutil.RLIMIT_AS)[0] if hasattr(psutil, "RLIMIT_AS") else -1
    return soft_limit if soft_limit > 0 else 2**63
