"""Replacing a command's output files only where it can be shown that the command wrote them."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tkgc.errors import TkgcError
from tkgc.files import read_json, write_atomically, write_json


@dataclass(frozen=True)
class OutputFiles:
    """The files that one command writes in a directory, tracked by their SHA-256 in a hidden manifest.

    Args:
        directory: The directory that file names are relative to.
        command: The command's name. Each has its own manifest, so two commands can share a directory.
        is_legacy_output: Recognizes a file that tkgc 0.1 wrote, since that release kept no manifest.
        overwrite: Replace any file, as the user requested.
    """

    directory: Path
    command: str
    is_legacy_output: Callable[[Path], bool] = lambda path: False
    overwrite: bool = False

    def require_replaceable(self, names: Iterable[str]) -> None:
        """Raise a TkgcError if one of `names` exists and is foreign or was edited."""
        manifest = self._read_manifest()
        for name in names:
            path = self.directory / name
            if self.overwrite or not path.exists():
                continue
            if name in manifest and _compute_checksum(path) not in manifest[name]:
                raise TkgcError(f"{path} was edited after tkgc wrote it; move it, or choose another --out")
            if name not in manifest and not (path.is_file() and self.is_legacy_output(path)):
                raise TkgcError(f"{path} was not written by tkgc {self.command}; move it, or choose another --out")

    def list_names(self) -> list[str]:
        """Return the names of the files that the command has written."""
        return list(self._read_manifest())

    @contextmanager
    def write(self, name: str) -> Iterator[Path]:
        """Yield a staging path, which replaces the file `name` if the block succeeds."""
        path = self.directory / name
        with write_atomically(path) as staged_path:
            yield staged_path
            self.require_replaceable([name])
            # Both versions are listed during the rename, so the manifest is valid if the process is killed.
            checksum = _compute_checksum(staged_path)
            self._record_checksums(name, [checksum, _compute_checksum(path)])
        self._record_checksums(name, [checksum])

    def write_text(self, name: str, text: str) -> None:
        """Write `text` to the file `name`, as UTF-8."""
        with self.write(name) as staged_path:
            staged_path.write_text(text, encoding="utf-8")

    def remove_obsolete(self, current_names: Collection[str]) -> None:
        """Delete the unedited files that the command wrote earlier and that are not in `current_names`."""
        manifest = self._read_manifest()
        for name in manifest.keys() - current_names:
            path = self.directory / name
            # A manifest may come from another user's archive.
            is_inside = path.resolve().is_relative_to(self.directory.resolve())
            if is_inside and _compute_checksum(path) in manifest[name]:
                path.unlink(missing_ok=True)
        write_json(self._manifest_path, {name: manifest[name] for name in manifest if name in current_names})

    @property
    def _manifest_path(self) -> Path:
        return self.directory / f".tkgc-{self.command}.json"

    def _read_manifest(self) -> dict[str, list[str]]:
        return read_json(self._manifest_path) if self._manifest_path.exists() else {}

    def _record_checksums(self, name: str, checksums: list[str]) -> None:
        write_json(self._manifest_path, self._read_manifest() | {name: checksums})


def _compute_checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
