from pathlib import Path

import pytest

import tkgc
from tests.helpers import write_file
from tkgc.bench.outputs import OutputFiles
from tkgc.files import write_json

PENDING = {"models": ["tcomplex"], "datasets": ["demo:entities=12:facts=120:days=20"], "minutes": 0, "out": "out"}


@pytest.mark.parametrize("name", ["results.csv", "results.md", "results.tex", "benchmark.json"])
def test_benchmark_refuses_a_directory_with_a_foreign_file(name):
    path = write_file(f"out/{name}", "mine")
    with pytest.raises(tkgc.TkgcError, match=name):
        tkgc.benchmark(**PENDING)
    assert (list(Path("out").iterdir()), path.read_text()) == ([path], "mine")


@pytest.mark.parametrize("pattern", ["results.csv", "results.tex", "tables/*.tex"])
def test_benchmark_replaces_its_own_files_until_one_is_edited(pattern):
    tkgc.benchmark(**PENDING)
    tkgc.benchmark(**PENDING, seeds=[1])
    (path,) = Path("out").glob(pattern)
    edited_text = path.read_text() + "% my note\n"
    path.write_text(edited_text)
    with pytest.raises(tkgc.TkgcError, match="was edited"):
        tkgc.benchmark(**PENDING)
    assert path.read_text() == edited_text


def test_report_replaces_a_foreign_page_only_with_overwrite():
    tkgc.benchmark(**PENDING)
    page = write_file("out/report.html", "<!doctype html>mine")
    with pytest.raises(tkgc.TkgcError, match="was not written by tkgc"):
        tkgc.report("out")
    assert page.read_text() == "<!doctype html>mine"
    tkgc.report("out", overwrite=True)
    assert "not run" in tkgc.report("out").read_text()


def test_only_unedited_obsolete_files_inside_the_directory_are_removed():
    outputs = OutputFiles(Path("out"), "test")
    for name in ("current", "obsolete", "edited"):
        outputs.write_text(name, "text")
    write_file("out/edited", "changed")
    outside = write_file("outside", "text")
    manifest = outputs._read_manifest()
    write_json(Path("out/.tkgc-test.json"), manifest | {"../outside": manifest["current"]})
    outputs.remove_obsolete({"current"})
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == ["current", "edited"]
    assert outside.exists()
