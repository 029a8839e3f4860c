"""The library's logger. Warnings show by default; the command line also shows the INFO level."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("tkgc")


@contextmanager
def suppress_log() -> Iterator[None]:
    """Discard the records that the calling thread logs within the block."""
    thread_id = threading.get_ident()

    def is_from_other_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread_id

    log.addFilter(is_from_other_thread)
    try:
        yield
    finally:
        log.removeFilter(is_from_other_thread)
