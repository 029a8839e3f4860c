"""A benchmark and two searches that tkgc 0.1 stored, with the commands that made them."""

import json
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

import tkgc
from tests.helpers import write_file
from tkgc.bench.study import open_study

STORED = Path(__file__).parent.parent / "stored/suite-1"
DATA = "demo:entities=12:facts=120:days=20"
SEARCHES = {
    "search": ("stored_model:Diagonal", DATA, "--epochs", 1),
    "forecast-search": ("tcomplex", DATA, "--chronological", "--epochs", 1, "--set", "dim=4"),
}


@pytest.fixture(autouse=True)
def copy_stored_files(monkeypatch):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    sys.modules.pop("stored_model", None)


def edit_model():
    write_file("stored_model.py", Path("stored_model.py").read_text().replace(") * self", ") + self"))
    del sys.modules["stored_model"]


def test_the_benchmark_is_found_finished_with_the_same_metrics():
    stored_rows = json.loads(Path("benchmark/benchmark.json").read_text())["rows"]
    expected = [[row["run"], row["mrr"]] for row in stored_rows]
    for results in (tkgc.load_results("benchmark"), tkgc.benchmark("suite.toml", out="benchmark", minutes=0)):
        assert results.rows[["run", "mrr"]].to_numpy().tolist() == expected
        assert set(results.rows["history"]) == {"train"}
        assert results.rows["reads_history"].tolist()[2:] == [True, True, False]
        assert results.compare("echo", "tcomplex").mrr == pytest.approx(stored_rows[3]["mrr"] - stored_rows[4]["mrr"])


def test_its_report_replaces_the_page_of_that_release():
    write_file("benchmark/report.html", "<!doctype html>\n<title>tkgc: benchmark</title>")
    assert "0.894" in tkgc.report("benchmark").read_text()


def test_added_runs_keep_the_stored_history_unless_it_is_set():
    suite = tomllib.loads(Path("suite.toml").read_text())
    suite["blocks"] = [suite["blocks"][2] | {"models": ["echo", "complex"], "seeds": [0, 1]}]
    rows = tkgc.benchmark(suite, out="benchmark", minutes=0).labelled_rows
    assert (rows["status"].tolist(), set(rows["history"])) == (["done", "pending", "pending", "pending"], {"train"})
    rows = tkgc.benchmark(suite, out="benchmark", minutes=0, settings={"history": "all"}).labelled_rows
    assert (set(rows["status"]), set(rows["history"])) == ({"pending"}, {"all"})


def test_an_edit_after_the_first_reuse_is_noticed():
    assert tkgc.benchmark("suite.toml", out="benchmark", minutes=0).unfinished == 0
    edit_model()
    assert tkgc.benchmark("suite.toml", out="benchmark", minutes=0).unfinished == 2


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_keeps_its_trials_and_continues(name, cli):
    stored_heading = Path(name, "settings.toml").read_text().splitlines()[0]
    assert cli("tune", *SEARCHES[name], "--out", name, "--trials", 2)[0] == 0
    assert Path(name, "settings.toml").read_text().splitlines()[0] == stored_heading
    assert cli("tune", *SEARCHES[name], "--out", name, "--trials", 3)[0] == 0
    with open_study(Path(name)) as study:
        assert len(study.trials) == 3


def test_an_edited_settings_file_of_that_release_is_kept(cli):
    path = Path("search/settings.toml")
    path.write_text(path.read_text().replace("dim = 4", "dim = 5"))
    assert "settings.toml" in cli("tune", *SEARCHES["search"], "--out", "search", "--trials", 2)[2]
    assert "dim = 5" in path.read_text()


def test_a_search_refuses_an_edited_model(cli):
    assert cli("tune", *SEARCHES["search"], "--out", "search", "--trials", 2)[0] == 0
    edit_model()
    exit_code, _, errors = cli("tune", *SEARCHES["search"], "--out", "search", "--trials", 3)
    assert (exit_code, "the source of diagonal has changed" in errors) == (1, True)
