import json
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
import torch
from torch import nn

import tkgc
from tests.helpers import write_file
from tkgc.bench.study import list_counted_trials, open_study
from tkgc.runs import fitting

DATA = "demo:entities=20:facts=500:days=60"
TINY = {"dim": 4, "epochs": 1}


class Limited(tkgc.Scorer):
    """Runs out of memory above a size, and shares the name `margin` with a training setting."""

    def __init__(self, graph, dim: int = 4, margin: float = 6.0):
        super().__init__()
        self.entities = nn.Embedding(graph.entities, dim)

    def encode(self, queries):
        if self.entities.embedding_dim > 8:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return self.entities(queries.subject)


def read_trials(directory):
    with open_study(Path(directory)) as study:
        return list_counted_trials(study)


def test_tuning_resumes_never_ranks_test_and_writes_settings_that_train_accepts(cli, monkeypatch):
    evaluate_scorer = fitting.evaluate_scorer
    ranked_splits = set()

    def record_split(scorer, task, split, **options):
        ranked_splits.add(split)
        return evaluate_scorer(scorer, task, split, **options)

    monkeypatch.setattr(fitting, "evaluate_scorer", record_split)
    options = ("--out", "study", "--preset", "paper", "--epochs", 3, "--set", "dim=8", "--set", "validate_every=1")
    for trial_count in (2, 8):
        exit_code, _, errors = cli("tune", "tcomplex", DATA, "--trials", trial_count, *options)
        assert exit_code == 0
    assert "searching learning_rate in [0.02, 0.5] (log); n3_weight in" in errors
    trials = read_trials("study")
    assert (len(trials), ranked_splits) == (8, {"valid"})
    assert any(trial.state.name == "PRUNED" for trial in trials)

    best_trial = max((trial for trial in trials if trial.state.name == "COMPLETE"), key=lambda trial: trial.value)
    fixed = {"preset": "paper", "epochs": 3, "dim": 8, "validate_every": 1}
    assert tomllib.loads(Path("study/settings.toml").read_text()) == fixed | best_trial.params
    trained = json.loads(cli("train", "tcomplex", DATA, "--settings", "study/settings.toml", "--json")[1])
    assert trained["valid"]["mrr"] == best_trial.value
    with pytest.raises(tkgc.TkgcError, match="another model, data, settings"):
        tkgc.tune("tcomplex", "demo", out="study")


@pytest.mark.parametrize(("model", "fixed"), [("echo+tcomplex", {"dim": "4"}), (Limited, {"training.margin": 2.0})])
def test_qualified_names_survive_the_settings_file(model, fixed):
    best_settings = tkgc.tune(model, DATA, out="study", trials=2, epochs=1, **fixed)
    stored = tomllib.loads(Path("study/settings.toml").read_text())
    settings = tkgc.train(model, DATA, progress=False, **stored).settings
    assert settings | {"task": "auto"} == best_settings


def test_a_settings_file_may_have_dotted_keys(cli):
    write_file("own.toml", "training.margin = 2.0\nmodel.dim = 4\nepochs = 1")
    assert cli("tune", "tcomplex", DATA, "--settings", "own.toml", "--trials", 1, "--out", "study")[0] == 0
    stored = tomllib.loads(Path("study/settings.toml").read_text())
    assert (stored["training.margin"], stored["model.dim"]) == (2.0, 4)


def test_an_interrupted_search_gives_the_trials_of_an_uninterrupted_one(monkeypatch):
    tkgc.tune("tcomplex", DATA, out="uninterrupted", trials=3, **TINY)
    tkgc.tune("tcomplex", DATA, out="interrupted", trials=1, **TINY)

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(fitting, "evaluate_scorer", interrupt)
        with pytest.raises(KeyboardInterrupt):
            tkgc.tune("tcomplex", DATA, out="interrupted", trials=3, **TINY)
    tkgc.tune("tcomplex", DATA, out="interrupted", trials=3, **TINY)
    resumed, expected = (
        [(trial.params, trial.value) for trial in read_trials(name)] for name in ("interrupted", "uninterrupted")
    )
    assert resumed == expected


def test_a_trial_that_runs_out_of_memory_fails_alone():
    best_settings = tkgc.tune(Limited, DATA, out="study", trials=5, space={"dim": [4, 16, 32]}, epochs=1)
    trials = read_trials("study")
    assert (len(trials), best_settings["dim"]) == (5, 4)
    assert {(trial.params["dim"] > 8, trial.state.name) for trial in trials} == {(False, "COMPLETE"), (True, "FAIL")}


def test_a_search_whose_trials_all_fail_names_the_cause():
    with pytest.raises(tkgc.TkgcError, match="the last failed with: out of memory"):
        tkgc.tune(Limited, DATA, out="study", trials=2, dim=16)


@pytest.mark.parametrize("name", ["my study", "50%", "a%20b", "what?x=1", "#1"])
def test_the_path_may_contain_url_syntax(name):
    tkgc.tune("tcomplex", DATA, out=f"parent/{name}", trials=1, **TINY)
    assert [path.parent.name for path in Path().rglob("study.db")] == [name]
    assert len(read_trials(f"parent/{name}")) == 1


def test_a_foreign_or_edited_settings_file_is_kept():
    path = write_file("settings.toml", "dim = 3")
    with pytest.raises(tkgc.TkgcError, match=r"settings\.toml was not written by tkgc"):
        tkgc.tune("tcomplex", DATA, out=".", trials=1, **TINY)
    assert (list(Path().iterdir()), path.read_text()) == ([path], "dim = 3")

    path.unlink()
    tkgc.tune("tcomplex", DATA, out=".", trials=1, **TINY)
    path.write_text(path.read_text() + "clip = 1.0\n")
    with pytest.raises(tkgc.TkgcError, match="was edited"):
        tkgc.tune("tcomplex", DATA, out=".", trials=2, **TINY)
    assert (len(read_trials(".")), "clip" in path.read_text()) == (1, True)


def test_a_damaged_or_foreign_database_is_named_and_kept():
    damaged = write_file("damaged/study.db", "not a database " * 50)
    foreign = write_file("foreign/study.db", "")
    with closing(sqlite3.connect(foreign)) as connection:
        connection.execute("CREATE TABLE patients (name)")
    for path in (damaged, foreign):
        content = path.read_bytes()
        with pytest.raises(tkgc.TkgcError, match=r"study\.db"):
            tkgc.tune("tcomplex", DATA, out=path.parent)
        assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"dim": 3}, "list of choices"),
        ({"dim": [0, 4]}, "dim must be"),
        ({"dim": {"low": 8, "high": 4}}, "low <= high"),
        ({"dim": {"low": "4", "high": "8"}}, "needs numbers"),
        ({"n3_weight": {"low": 0, "high": 0.1, "log": True}}, "low > 0"),
        ({}, "is fixed"),
    ],
)
def test_an_invalid_space_is_refused(space, message):
    with pytest.raises(tkgc.TkgcError, match=message):
        tkgc.tune("tcomplex", DATA, out="study", space=space)


def test_a_suite_uses_only_the_trials_within_its_budget():
    suite = {"models": ["tcomplex"], "datasets": [DATA], "settings": TINY}
    suite["tune"] = {"spaces": {"tcomplex": {"learning_rate": [0.3, 1e-6]}}}
    tkgc.benchmark(suite, tune=4, out="out", progress=False)
    (directory,) = Path("out/searches").iterdir()
    trials = read_trials(directory)
    assert max(trial.value for trial in trials) > trials[0].value
    (row,) = tkgc.benchmark(suite, tune=1, out="out", minutes=0).records
    assert json.loads(row["tuning"]) == {"trials": 1, "failed": 0, "settings": trials[0].params}
