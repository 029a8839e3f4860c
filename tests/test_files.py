import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tkgc import TkgcError
from tkgc.files import STAGING_PREFIX, lock_directory, require_new_destination, write_atomically, write_text

BLOCKED_WRITER = """
import sys
from pathlib import Path
from tkgc.files import write_atomically

with write_atomically(Path("out/result.txt")) as staged_path:
    staged_path.write_text("new")
    print("staged", flush=True)
    sys.stdin.read()
"""


def read_tree(directory):
    return {path.relative_to(directory).as_posix(): path.read_text() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def blocked_writer():
    write_text(Path("out/result.txt"), "old")
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    command = [sys.executable, "-c", BLOCKED_WRITER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout.readline().strip() == b"staged"
        yield process


def test_next_write_removes_the_staging_directory_of_a_killed_process(blocked_writer):
    blocked_writer.kill()
    blocked_writer.wait()
    assert list(Path("out").glob(f"{STAGING_PREFIX}*"))
    write_text(Path("out/other.txt"), "other")
    assert sorted(path.name for path in Path("out").iterdir()) == ["other.txt", "result.txt"]
    assert Path("out/result.txt").read_text() == "old"


def test_staging_directory_of_a_live_process_is_kept(blocked_writer):
    with lock_directory(Path("out")):
        write_text(Path("out/other.txt"), "other")
    blocked_writer.stdin.close()
    assert blocked_writer.wait() == 0
    assert Path("out/result.txt").read_text() == "new"


def test_failed_write_changes_nothing_and_names_the_destination():
    write_text(Path("out/a.txt"), "old")
    write_text(Path("out/b.txt"), "obsolete")
    with pytest.raises(OSError, match=r"out'$"), write_atomically(Path("out"), ["b.txt"]) as staged_path:
        write_text(staged_path / "a.txt", "new")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert read_tree(Path("out")) == {"a.txt": "old", "b.txt": "obsolete"}


def test_directory_is_merged_and_only_obsolete_files_are_deleted():
    for name in ("a.txt", "b.txt", "notes.md", "nested/c.txt"):
        write_text(Path("out", name), "old")
    with write_atomically(Path("out"), ["a.txt", "b.txt"]) as staged_path:
        write_text(staged_path / "a.txt", "new")
        write_text(staged_path / "nested/d.txt", "new")
    expected = {"a.txt": "new", "notes.md": "old", "nested/c.txt": "old", "nested/d.txt": "new"}
    assert read_tree(Path("out")) == expected


def test_conflict_is_found_before_any_file_is_replaced():
    write_text(Path("out/a.txt"), "old")
    write_text(Path("out/b/c.txt"), "old")
    with pytest.raises(TkgcError, match="is a directory"), write_atomically(Path("out")) as staged_path:
        write_text(staged_path / "a.txt", "new")
        write_text(staged_path / "b", "new")
    assert read_tree(Path("out")) == {"a.txt": "old", "b/c.txt": "old"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions and named pipes")
def test_permissions_and_special_files_are_preserved():
    Path("private.txt").touch(0o600)
    write_text(Path("private.txt"), "new")
    assert Path("private.txt").stat().st_mode & 0o777 == 0o600
    os.mkfifo("pipe")
    with pytest.raises(TkgcError, match="not a regular file"):
        write_text(Path("pipe"), "new")


def test_stale_staging_directory_does_not_occupy_a_destination():
    Path("out", f"{STAGING_PREFIX}stale").mkdir(parents=True)
    require_new_destination(Path("out"), overwrite=False)
    Path("out/notes.md").touch()
    with pytest.raises(TkgcError, match="--overwrite"):
        require_new_destination(Path("out"), overwrite=False)
