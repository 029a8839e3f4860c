"""A stored run stays until the run that replaces it is finished."""

import json
import shutil
import threading
from itertools import count
from pathlib import Path

import pytest

import tkgc
from tests.helpers import assert_same_run, write_file

TINY = {"dim": 8, "epochs": 2, "progress": False, "device": "cpu", "schedule": "constant"}


def read_files(directory):
    return {str(file): file.read_bytes() for file in Path(directory).rglob("*") if file.is_file()}


def interrupt(record):
    raise KeyboardInterrupt


def test_diverging_overwrite_keeps_the_old_run(small, caplog):
    tkgc.train("tcomplex", small, out="run", **TINY)
    before = read_files("run")
    with pytest.raises(tkgc.TkgcError, match="NaN or infinite"):
        tkgc.train("tcomplex", small, out="run", overwrite=True, learning_rate=1e30, **TINY)
    assert read_files("run") == before
    assert "run still holds the previous one" in caplog.text


def test_overwrite_that_fails_at_any_write_leaves_one_whole_run(small, monkeypatch):
    old, new = (tkgc.train(model, small, **TINY) for model in ("echo+tcomplex", "teast"))
    replace_file, outcomes = Path.replace, set()
    for failing_write in count():
        writes = count()

        def replace_or_fail(source, destination, failing_write=failing_write, writes=writes):
            if next(writes) == failing_write:
                raise OSError("No space left on device")
            return replace_file(source, destination)

        directory = shutil.copytree(old.path, f"run{failing_write}")
        monkeypatch.setattr(Path, "replace", replace_or_fail)
        try:
            tkgc.train("teast", small, out=directory, overwrite=True, **TINY)
            break
        except OSError:
            stored = tkgc.load_run(directory, "cpu")
            outcomes.add(stored.config.model)
            assert_same_run(stored, new if stored.config.model == "teast" else old)
    assert outcomes == {"echo+tcomplex", "teast"}
    assert {file.name for file in Path(directory).iterdir()} == {file.name for file in new.path.iterdir()}


def test_interrupted_overwrite_keeps_the_old_run_and_resumes_the_new_one(small):
    old = tkgc.train("tcomplex", small, out="run", **TINY)
    with pytest.raises(KeyboardInterrupt):
        tkgc.train("teast", small, out="run", overwrite=True, callbacks=[interrupt], **TINY)
    assert_same_run(tkgc.load_run("run", "cpu"), old)
    assert_same_run(tkgc.train("teast", small, out="run", resume=True, **TINY), tkgc.train("teast", small, **TINY))


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:-64] + 64 * b"\1")])
def test_refused_extension_changes_nothing(small, damage):
    tkgc.train("tcomplex", small, out="run", **TINY)
    damage(Path("run/checkpoint.safetensors"))
    before = read_files("run")
    with pytest.raises(tkgc.TkgcError, match=r"checkpoint\.safetensors is (gone|damaged)"):
        tkgc.train("tcomplex", small, out="run", resume=True, **{**TINY, "epochs": 3})
    assert read_files("run") == before


def test_simultaneous_trainings_get_different_directories():
    from tkgc.runs.train import _create_default_directory

    paths, barrier = [], threading.Barrier(8)

    def create_directory():
        barrier.wait()
        paths.append(_create_default_directory("model"))

    threads = [threading.Thread(target=create_directory) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(paths)) == 8


@pytest.mark.parametrize("name", ["weights.safetensors", "facts.safetensors"])
def test_partly_zeroed_file_is_refused(trained, name):
    file = Path(shutil.copytree(trained.path, "run"), name)
    content = file.read_bytes()
    file.write_bytes(content[:-2000] + bytes(1000) + content[-1000:])
    with pytest.raises(tkgc.TkgcError, match=f"{name} is damaged"):
        tkgc.load_run("run")


@pytest.mark.parametrize("key", ["format", "model", "preset", "settings", "data", "timeline", "source_hash"])
@pytest.mark.parametrize("value", [None, 3.5, []])
def test_record_with_a_wrong_type_gives_no_traceback(trained, cli, key, value):
    shutil.copytree(trained.path, "run")
    write_file("run/run.json", json.dumps(trained.directory.read_record() | {key: value}))
    code, _, error = cli("evaluate", "run")
    assert (code, error.count("\n")) == ((0, 0) if (key, value) == ("source_hash", None) else (1, 1))


def test_export_replaces_only_the_tables_that_it_wrote(small, trained):
    trained.export("out")
    write_file("out/notes.csv", "name,0,1\nmine,1,2\n")
    tkgc.train("complex", small, **TINY).export("out", "tsv", overwrite=True)
    assert sorted(file.name for file in Path("out").glob("[!.]*")) == ["entities.tsv", "notes.csv", "relations.tsv"]
