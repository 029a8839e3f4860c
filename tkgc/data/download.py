"""Downloading a benchmark's files on first use, and verifying their hashes."""

import hashlib
import os
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from tkgc.cards import Card
from tkgc.errors import TkgcError
from tkgc.files import write_atomically

_TIMEOUT_SECONDS = 30


def get_data_directory() -> Path:
    return Path(os.environ.get("TKGC_DATA") or "~/.cache/tkgc").expanduser()


def fetch_benchmark(name: str, card: Card) -> Path:
    """Return the benchmark's directory, with every file present and verified."""
    directory = get_data_directory() / name
    for file_name, source in card["files"].items():
        path = directory / file_name
        if not path.exists():
            try:
                _download_file(source["url"], source["hash"], path)
            except (OSError, HTTPException) as error:
                message = f"cannot download {name} ({error}). Put these files in {directory}:"
                raise TkgcError("\n".join([message, *_list_missing_files(directory, card)])) from None
        elif not _has_hash(path, source["hash"]):
            raise TkgcError(
                f"{path} is not the published file. Delete it to download it again, "
                "or give the directory's path to use it as it is"
            )
    return directory


def _list_missing_files(directory: Path, card: Card) -> list[str]:
    return [f"  {source['url']} as {name}" for name, source in card["files"].items() if not (directory / name).exists()]


def _download_file(url: str, expected_hash: str, destination: Path) -> None:
    from rich.console import Console
    from rich.progress import wrap_file

    with urlopen(url, timeout=_TIMEOUT_SECONDS) as response, write_atomically(destination) as temporary_path:
        expected_size = int(response.headers.get("Content-Length", 0))
        label = f"{destination.parent.name}/{destination.name}"
        with (
            wrap_file(response, expected_size, description=label, console=Console(stderr=True)) as body,
            temporary_path.open("wb") as file,
        ):
            shutil.copyfileobj(body, file)
        size = temporary_path.stat().st_size
        if size < expected_size:
            raise OSError(f"the connection closed after {size:,} of {expected_size:,} bytes")
        if not _has_hash(temporary_path, expected_hash):
            raise OSError(f"{destination.name} does not have the published hash")


def _has_hash(path: Path, expected_hash: str) -> bool:
    """`expected_hash` is `ALGORITHM:DIGEST`. The algorithm `git-blob` is SHA-1 with Git's object header."""
    algorithm, digest = expected_hash.split(":")
    hasher = hashlib.sha1(b"blob %d\0" % path.stat().st_size) if algorithm == "git-blob" else hashlib.new(algorithm)
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hasher).hexdigest() == digest
