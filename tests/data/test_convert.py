import os
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tkgc
from tests.helpers import create_facts, create_intervals, list_rows, write_file
from tkgc.data.tables.writers import write_table

FILES = ["x.csv", "x.tsv", "x.csv.gz", "x.parquet", "x.jsonl", "x.xlsx", "x.pt", "x.dgl"]
NAMES = st.one_of(
    st.sampled_from(["nan", "007", "=1+1", "'=x", "-5", "-x", "@a", '"q"', '"open', "a,b;c", "subject", "#"]),
    st.text("ab'\"=,;| é", min_size=1, max_size=5).map(str.strip).filter(bool),
)
TIMES = st.sampled_from(
    ["2014-03-05", "2014-03", "1952", "19##", "-0431", "0019", "12000-##", "2014-03-05T10:00:01", ""]
)


@pytest.mark.parametrize(("name", "layout"), [*((file, None) for file in FILES), ("directory", "interval")])
@settings(max_examples=6)
@given(
    st.lists(st.tuples(NAMES, NAMES, NAMES, TIMES, TIMES, st.sampled_from(["train", "test"])), min_size=1, max_size=5)
)
def test_lossless_round_trip(name, layout, facts):
    facts = create_facts(*facts, ("a", "r", "b", "2000-01-01", "2001", "valid"))
    tkgc.convert(facts, name, layout, overwrite=True)
    assert list_rows(tkgc.read(name)) == list_rows(facts)


@pytest.mark.parametrize("layout", ["icews", "ids", "interval"])
@pytest.mark.parametrize(
    "times", [["2014-01-05", "2015-03-01"], ["1952", "2001"], ["2014-03-01T10:00", "2014-03-04"], [0, 24], [1500, 3500]]
)
def test_points_in_each_directory_layout(layout, times):
    facts = create_facts(("a", "r", '"b"', times[0], "train"), ("=c", "q", "a", times[1], "valid"))
    tkgc.convert(facts, "out", layout)
    assert list_rows(tkgc.read("out")) == list_rows(facts)


def test_ids_layout_has_the_standard_format():
    tkgc.convert(
        create_facts(("a", "r", "b", "2014-01-01", "train"), ("b", "r", "a", "2014-01-08", "valid")), "out", "ids"
    )
    contents = [Path("out", name).read_text() for name in ("valid.txt", "entity2id.txt", "stat.txt")]
    assert contents == ["1\t0\t0\t7\n", "a\t0\nb\t1\n", "2\t1\t8\n"]


def test_since_until_layout_warns_about_closed_intervals(caplog):
    facts = create_facts(("a", "r", "b", "2000", "2003", "train"), ("a", "r", "c", "", "", "valid"))
    tkgc.convert(facts, "out", "since-until")
    assert [row[2:5] for row in list_rows(tkgc.read("out"))] == [("b", "", "2003"), ("b", "2000", ""), ("c", "", "")]
    assert "1 facts become two" in caplog.text


@pytest.mark.parametrize("layout", ["icews", "ids"])
def test_layout_without_intervals_refuses_them(layout):
    with pytest.raises(tkgc.TkgcError, match="cannot hold intervals"):
        tkgc.convert(create_intervals(), "out", layout)
    assert not list(Path().iterdir())


def test_overwrite_is_required_and_removes_stale_name_maps(small):
    tkgc.convert(create_intervals(), "out")
    write_file("out/notes.md", "user notes")
    with pytest.raises(tkgc.TkgcError, match="--overwrite"):
        tkgc.convert(small, "out")
    tkgc.convert(small, "out", overwrite=True)
    assert list_rows(tkgc.read("out")) == list_rows(small)
    assert Path("out/notes.md").read_text() == "user notes"


def test_formulas_stay_text():
    facts = create_facts(("=SUM(A1)", "+r", "@b", "2014-01-01", "train"))
    tkgc.convert(facts, "x.csv")
    tkgc.convert(facts, "x.xlsx")
    assert Path("x.csv").read_text() == "subject,relation,object,time,split\n'=SUM(A1),'+r,'@b,2014-01-01,train\n"
    cell = openpyxl.load_workbook("x.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=SUM(A1)", "s")


def test_saved_graph_runs_no_code():
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("executed",)

    with pytest.raises(tkgc.TkgcError, match="not opened"):
        tkgc.read(write_file("x.pt", pickle.dumps(Payload(), protocol=2)))
    assert not Path("executed").exists()


TWO_FACTS = create_facts(("a", "r", "b", "2014-01-01", "train"), ("b", "r", "a", "2014-01-02", "valid"))
ARBITRARY_NAMES = st.one_of(
    st.sampled_from(
        ["a\nb,c,d,e,f", "a\r\nb", "a\rb", " a", "a\0", "_x000D_", "_x005F_a", "1.0", "1", "%a", "#a", "x" * 33_000]
    ),
    st.text("a1.,|;'\" \t\n\r\x1b\x85\u2028\ufeff\xa0e\u0301é", max_size=5),
)


@pytest.mark.parametrize(("name", "layout"), [*((file, None) for file in FILES), ("named", "icews"), ("coded", "ids")])
@settings(max_examples=8)
@given(st.lists(ARBITRARY_NAMES, min_size=3, max_size=3, unique=True))
def test_output_reads_back_equal_or_is_refused(name, layout, names):
    facts = replace(TWO_FACTS, entities=names[:2], relations=names[2:])
    with TemporaryDirectory(dir=".") as directory:
        try:
            tkgc.convert(facts, Path(directory, name), layout)
        except tkgc.TkgcError:
            assert not list(Path(directory).iterdir())
        else:
            assert list_rows(tkgc.read(Path(directory, name))) == list_rows(facts)


@pytest.mark.parametrize("name", ["x.csv", "x.parquet", "x.jsonl", "x.xlsx"])
def test_line_breaks_in_names_are_kept(name):
    facts = create_facts(("a\nb", "r", "c\nd, e", "2014-01-01", "train"), ("a", "r", "c", "2014-01-02", "valid"))
    tkgc.convert(facts, name)
    assert list_rows(tkgc.read(name)) == list_rows(facts)


def test_text_longer_than_a_spreadsheet_cell_is_refused():
    write_table(pd.DataFrame({"name": ["x" * 32_767]}), "longest.xlsx")
    with pytest.raises(tkgc.TkgcError, match="at most 32,767 characters"):
        write_table(pd.DataFrame({"name": ["x" * 32_768]}), "x.xlsx")
    assert [path.name for path in Path().iterdir()] == ["longest.xlsx"]


def test_steps_that_look_like_years_stay_steps_or_are_refused():
    source = write_file("steps.csv", "subject,relation,object,time\na,r,b,1990\nb,r,a,2000\n")
    with pytest.raises(tkgc.TkgcError, match="would read back as dates"):
        tkgc.convert(source, "x.parquet", unit="step")
    for layout in ("icews", "ids", "interval"):
        tkgc.convert(source, layout, layout, unit="step")
        assert not tkgc.read(layout).calendar


@pytest.mark.parametrize(("name", "layout"), [("x.parquet", "csv"), ("x.csv", "pyg"), ("x.xlsx.gz", None)])
def test_suffix_that_contradicts_the_layout_is_refused(small, name, layout):
    with pytest.raises(tkgc.TkgcError):
        tkgc.convert(small, name, layout)
    assert not list(Path().iterdir())


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize("intermediate", [None, "graph.pt", "graph.dgl"])
@pytest.mark.parametrize("relation_ids", [(0, 1), (3, 40)])
def test_ids_and_relation_order_are_kept(intermediate, relation_ids):
    first_id, second_id = relation_ids
    expected = {
        "entity2id.txt": "zoe\t0\nann\t5\nbob\t900\n",
        "relation2id.txt": f"visits\t{first_id}\ncalls\t{second_id}\n",
        "train.txt": f"900\t{second_id}\t0\t1\n5\t{first_id}\t900\t2\n",
        "valid.txt": f"0\t{first_id}\t5\t3\n",
    }
    for name, text in expected.items():
        write_file(f"source/{name}", text)
    if intermediate:
        tkgc.convert("source", intermediate)
    assert tkgc.convert(intermediate or "source", "out", "ids").relations == ["visits", "calls"]
    assert {name: Path("out", name).read_text() for name in expected} == expected
    assert Path("out/stat.txt").read_text() == f"901\t{second_id + 1}\t4\n"


@pytest.mark.parametrize(
    ("source", "destination"),
    [
        ("data/train.csv", "data/train.csv"),
        ("data/train.csv", "data/../data/train.csv"),
        ("data/train.csv", "link.csv"),
        ("data", "data"),
        ("data", "data/train.csv"),
        ("data", "data/test.parquet"),
        ("text/train.txt", "text"),
    ],
)
def test_source_is_never_changed(source, destination):
    write_file("data/train.csv", "subject,relation,object,time,notes\na,r,b,2014-01-01,keep me\n")
    write_file("text/train.txt", "a\tr\tb\t2014-01-01\n")
    Path("link.csv").hardlink_to("data/train.csv")
    expected = read_files(".")
    with pytest.raises(tkgc.TkgcError, match="would change the source"):
        tkgc.convert(source, destination, overwrite=True)
    assert read_files(".") == expected


@pytest.mark.parametrize("name", ["train.csv", "time2id.txt"])
def test_directory_with_another_datasets_file_is_refused(small, name):
    path = write_file(f"out/{name}", "user data")
    with pytest.raises(tkgc.TkgcError, match=name):
        tkgc.convert(small, "out", overwrite=True)
    assert read_files("out") == {path: b"user data"}


CONVERT_WITH_FILE_SIZE_LIMIT = """
import resource, sys
from tkgc.cli.main import main

for limit in (300, 3000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    for name in sys.argv[1:]:
        assert main(["convert", "demo:facts=2000", name, "--overwrite"]) == 1
"""


@pytest.mark.dgl
@pytest.mark.skipif(sys.platform == "win32", reason="needs setrlimit")
def test_failed_write_prints_one_line_and_keeps_the_old_file():
    for name in FILES:
        write_file(name, "old")
    command = [sys.executable, "-B", "-c", CONVERT_WITH_FILE_SIZE_LIMIT, *FILES]
    environment = os.environ | {"PYTHONPATH": str(Path(tkgc.__file__).parent.parent)}
    lines = subprocess.run(command, capture_output=True, text=True, env=environment).stderr.splitlines()
    assert len(lines) == 2 * len(FILES), lines
    for line, name in zip(lines, 2 * FILES, strict=True):
        assert line.startswith("tkgc: ") and name in line
    assert read_files(".") == {Path(name): b"old" for name in FILES}


@pytest.mark.dgl
def test_dgl_file_that_lacks_only_its_last_bytes_is_an_error(small):
    resource = pytest.importorskip("resource")
    tkgc.convert(small, "complete.dgl")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path("complete.dgl").stat().st_size - 1, limits[1]))
    try:
        with pytest.raises(OSError, match=r"truncated\.dgl"):
            tkgc.convert(small, "truncated.dgl")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in Path().iterdir()] == ["complete.dgl"]
