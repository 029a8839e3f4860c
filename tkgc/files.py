"""Atomic writes, directory locks, and reading JSON and TOML files."""

import errno
import json
import os
import shutil
import tomllib
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tkgc.errors import TkgcError

StrPath = str | os.PathLike[str]
STAGING_PREFIX = ".tkgc-partial-"
LOCK_FILE = ".lock"
_LOCK_TIMEOUT_SECONDS = 0.5  # long enough for an exiting process to release its lock
_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def write_atomically(destination: Path, obsolete_names: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a staging path for a file or directory, and move it to `destination` if the block succeeds.

    Args:
        destination: The final path. An existing directory keeps the entries that the new one does not have.
        obsolete_names: Files of an existing directory to delete once the new files are in place, unless rewritten.
    """
    destination = destination.resolve()
    if destination.exists() and not (destination.is_file() or destination.is_dir()):
        raise TkgcError(f"{destination} is not a regular file; choose another name")
    # An existing directory may be a mount point, and a rename cannot cross file systems.
    parent = destination if destination.is_dir() else destination.parent
    try:
        with create_staging_directory(parent) as staging_directory:
            staged_path = staging_directory / destination.name
            yield staged_path
            obsolete_paths = [destination / name for name in obsolete_names if not (staged_path / name).exists()]
            _commit_staged_path(staged_path, destination)
            for path in obsolete_paths:
                path.unlink(missing_ok=True)
    except OSError as error:
        if error.errno not in _NO_SPACE_ERRORS:
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(destination)) from None


def _commit_staged_path(staged_path: Path, destination: Path) -> None:
    renames = list(_plan_renames(staged_path, destination))  # raises on a conflict before any file is replaced
    for source, target in renames:
        if target.exists():
            shutil.copymode(target, source)  # a private file stays private
        source.replace(target)


def _plan_renames(source: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the (source, target) renames that merge `source` into `target`."""
    if target.exists() and source.is_dir() != target.is_dir():
        raise TkgcError(f"{target} is a {'directory' if target.is_dir() else 'file'}; choose another name")
    if not target.is_dir():
        yield source, target
        return
    for child in sorted(source.iterdir()):
        yield from _plan_renames(child, target / child.name)


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a temporary directory in `parent`, after removing those that killed processes left there."""
    import filelock

    parent.mkdir(parents=True, exist_ok=True)
    remove_stale_staging_directories(parent)
    directory = parent / f"{STAGING_PREFIX}{uuid.uuid4().hex[:12]}"
    lock_path = directory.with_suffix(LOCK_FILE)
    try:
        # The lock is taken first, so an unlocked staging directory never belongs to a live process.
        with filelock.FileLock(lock_path):
            try:
                directory.mkdir()
                yield directory
            finally:
                shutil.rmtree(directory, ignore_errors=True)
    finally:
        with suppress(OSError):
            lock_path.unlink()


def remove_stale_staging_directories(parent: Path) -> None:
    """Remove each staging directory in `parent` whose lock no process holds."""
    import filelock

    for path in list(parent.glob(f"{STAGING_PREFIX}*")):
        lock_path = path.with_suffix(LOCK_FILE)
        with suppress(OSError):  # filelock.Timeout for a live process; PermissionError for another user's files
            with filelock.FileLock(lock_path, timeout=0):
                shutil.rmtree(path.with_suffix(""), ignore_errors=True)
            lock_path.unlink()


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory`, and remove its stale staging directories."""
    import filelock

    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / LOCK_FILE).acquire(timeout=_LOCK_TIMEOUT_SECONDS)
    except filelock.Timeout:
        raise TkgcError(f"another process is working in {directory}") from None
    with lock:
        remove_stale_staging_directories(directory)
        yield


def require_new_destination(destination: Path, overwrite: bool) -> None:
    """Raise a TkgcError if `destination` is a file or a non-empty directory, unless `overwrite` is true."""
    if destination.is_dir():
        is_occupied = any(not path.name.startswith(STAGING_PREFIX) for path in destination.iterdir())
    else:
        is_occupied = destination.exists()
    if is_occupied and not overwrite:
        raise TkgcError(f"{destination} exists; choose another name, or pass --overwrite")


def write_text(destination: Path, text: str) -> None:
    """Write `text` atomically, as UTF-8."""
    with write_atomically(destination) as staged_path:
        staged_path.write_text(text, encoding="utf-8")


def write_json(destination: Path, value: Any) -> None:
    """Write `value` atomically, as indented JSON."""
    write_text(destination, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_toml(source: Path) -> dict[str, Any]:
    """Return the parsed TOML file, or raise a TkgcError that names it."""
    try:
        return tomllib.loads(source.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise TkgcError(f"{source} is not valid TOML: {error}") from None


def read_json(source: Path) -> dict[str, Any]:
    """Return the JSON object in the file, or raise a TkgcError that names it."""
    try:
        content = json.loads(source.read_text(encoding="utf-8"))
    except ValueError as error:
        raise TkgcError(f"{source} is damaged: {error}") from None
    if not isinstance(content, dict):
        raise TkgcError(f"{source} is damaged: it is not a JSON object")
    return content
