"""Memory capacity, and the allocator settings of the command line."""

import ctypes
import sys
from pathlib import Path

import psutil

# Parameters of mallopt, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def get_memory_capacity() -> int:
    """Return the bytes of memory and swap, or the container's limit if that is lower."""
    capacity = psutil.virtual_memory().total + psutil.swap_memory().total
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    return capacity if limit == "max" else min(capacity, int(limit))


def format_size(size: int) -> str:
    """Return `size` bytes as text in GiB."""
    return f"{size / 2**30:,.1f} GiB"


def configure_allocator() -> None:
    """Make glibc keep freed memory in this process, where it would unmap each large tensor and fault it in again.

    The change is process-wide and permanent, so only the command line and worker processes call this.
    """
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):  # musl has none
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
