"""Each fault gives the correct result or a clear error, and loses nothing."""

import json
import os
import pickle
import resource
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tkgc
from tests.helpers import assert_same_run, create_facts, get_width_settings
from tkgc.data.facts import TRAIN, VALID
from tkgc.training.callbacks import Callback

TINY = {"dim": 8, "epochs": 2, "progress": False, "device": "cpu"}


@pytest.mark.parametrize(("model", "kill_count"), [("teast", 50), ("echo+teast", 6)])
def test_run_killed_at_random_times_resumes_to_the_same_result(model, kill_count):
    command = [sys.executable, "-m", "tests.runs.kill_and_resume", model, str(kill_count)]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr
    directory_listings = process.stdout.splitlines()
    assert len(directory_listings) == kill_count
    assert len(set(directory_listings)) > 1


@contextmanager
def limit_file_size(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("size_limit", [100, 10_000, 30_000])
def test_run_resumes_after_a_partial_write(small, cli, size_limit):
    tkgc.convert(small, "facts.csv")
    command = ("train", "teast", "facts.csv", "--out", "run", "--epochs", 2, "--set", "dim=32", "--device", "cpu")
    with limit_file_size(size_limit):
        code, _, error = cli(*command)
    assert (code, "too large" in error.splitlines()[-1]) == (1, True)
    assert cli(*command, "--resume")[0] == 0
    assert_same_run(tkgc.load_run("run", "cpu"), tkgc.train("teast", "facts.csv", **{**TINY, "dim": 32}))


@contextmanager
def drop_privileges():
    is_root = os.geteuid() == 0
    os.seteuid(65534 if is_root else os.geteuid())
    try:
        yield
    finally:
        os.seteuid(0 if is_root else os.geteuid())


def test_read_only_run_can_be_used_but_not_trained_in(trained, cli):
    expected = tkgc.evaluate(tkgc.load_run(trained.path)).mrr
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = shutil.copytree(trained.path, Path(temporary_directory, "run"))
        for path in (*run_directory.iterdir(), run_directory, run_directory.parent):
            path.chmod(0o555)
        before = {file: file.read_bytes() for file in run_directory.iterdir()}
        with drop_privileges():
            assert json.loads(cli("evaluate", run_directory, "--json")[1])["mrr"] == expected
            for out in (run_directory, run_directory.parent / "new"):
                code, _, error = cli("train", "tntcomplex", "demo", "--out", out, "--overwrite")
                assert (code, "Permission denied" in error, str(out) in error) == (1, True, True)
        assert before == {file: file.read_bytes() for file in run_directory.iterdir()}


@pytest.mark.parametrize("file", ["weights.safetensors", "checkpoint.safetensors"])
def test_file_of_the_same_shapes_from_another_run_is_refused(small, file):
    run, other_run = (tkgc.train("tcomplex", small, seed=seed, **TINY) for seed in (0, 1))
    shutil.copy(other_run.path / file, run.path)
    with pytest.raises(tkgc.TkgcError, match=f"{file} is damaged, or belongs to another run"):
        tkgc.train("tcomplex", small, out=run.path, resume=True, **{**TINY, "epochs": 3})


class MarkerPickle:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize("file", ["weights.safetensors", "facts.safetensors", "names.json", "run.json"])
def test_pickle_in_a_run_is_never_opened(trained, file):
    shutil.copytree(trained.path, "run")
    Path("run", file).write_bytes(pickle.dumps(MarkerPickle()))
    with pytest.raises(tkgc.TkgcError, match=file):
        tkgc.load_run("run")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("value", [3, [], {}])
@pytest.mark.parametrize("key", ["model", "preset", "data", "timeline", "source_hash", "warm_start"])
def test_resuming_from_a_record_with_an_invalid_value_is_refused(small, trained, key, value):
    shutil.copytree(trained.path, "run")
    Path("run/run.json").write_text(json.dumps(trained.directory.read_record() | {key: value}))
    with pytest.raises(tkgc.TkgcError, match=r"run\.json is damaged"):
        tkgc.train("tntcomplex", small, out="run", resume=True)


@pytest.mark.parametrize("settings", [{"dim": 10**13}, [], None])
def test_record_with_invalid_settings_is_refused(trained, settings):
    shutil.copytree(trained.path, "run")
    Path("run/run.json").write_text(json.dumps(trained.directory.read_record() | {"settings": settings}))
    with pytest.raises(tkgc.TkgcError, match=r"run\.json is damaged"):
        tkgc.load_run("run")


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("metrics.json", "[]"),
        ("metrics.json", '{"test": {"mrr": 1}}'),
        ("run.json", '{"format": 1}'),
        ("log.jsonl", ""),
        ("log.jsonl", "{}"),
        ("benchmark.json", "{}"),
        ("benchmark.json", '{"format": 1, "planned": 1, "rows": [{}]}'),
    ],
)
def test_report_rejects_damaged_files(trained, file, content):
    shutil.copytree(trained.path, "run", ignore=shutil.ignore_patterns("run.json" * (file == "benchmark.json")))
    Path("run", file).write_text(content)
    with pytest.raises(tkgc.TkgcError, match="is damaged"):
        tkgc.report("run")


def test_oversized_limits_select_everything(small):
    run, query = tkgc.train("echo", small, **TINY), ("Alia", "Visits", None, "2020-01-20")
    assert run.predict(*query, top=10**20).equals(run.predict(*query, top=None))
    assert run.predict(*query, top=1, explain=10**20).equals(run.predict(*query, top=1, explain=len(small)))
    assert tkgc.evaluate(run, memory_mb=np.inf).mrr == run.metrics["test"]["mrr"]


def test_second_process_is_locked_out_while_the_first_trains(small):
    tkgc.convert(small, "facts.csv")
    command = [sys.executable, "-m", "tkgc", "train", "teast", "facts.csv", "--out", "run", "--resume"]
    processes = []

    class StartSecondProcess(Callback):
        def on_epoch_end(self, record):
            if record["epoch"] == 1:
                processes.append(subprocess.run(command, capture_output=True, text=True))

    run = tkgc.train("teast", "facts.csv", out="run", callbacks=[StartSecondProcess()], **TINY)
    assert (processes[0].returncode, "another process is working" in processes[0].stderr) == (1, True)
    assert_same_run(run, tkgc.train("teast", "facts.csv", **TINY))


@pytest.mark.parametrize("model", [*tkgc.list_models(), "echo+ltgq"])
def test_one_timestamp_no_validation_and_a_last_batch_of_one_row(model):
    rows = [(f"e{i}", "r", f"e{(i + 1) % 5}", "2014-01-01", "train" if i else "test") for i in range(6)]
    facts = create_facts(*rows)
    facts = replace(facts, split=np.where(facts.split == VALID, TRAIN, facts.split))
    run = tkgc.train(model, facts, batch_size=2 * facts.sizes["train"] - 1, epochs=2, **get_width_settings(model, 8))
    assert (run.metrics["valid"], run.metrics["test"]["queries"]) == (None, 2)
    assert run.predict("e0", "r", "e1")["time"].tolist() == ["2014-01-01"]


def test_no_training_facts():
    with pytest.raises(tkgc.TkgcError, match="no training facts"):
        tkgc.train("teast", create_facts(("a", "r", "b", 1, "test")))
