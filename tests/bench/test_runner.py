import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

import tkgc
from tests.helpers import write_file

DATA = "demo:entities=20:facts=500:days=60"
TINY = {"datasets": [DATA], "settings": {"dim": 8, "epochs": 2}, "progress": False}
MODELS = """
import os
from pathlib import Path

import torch
from torch import nn

import tkgc


class Plain(tkgc.Scorer):
    def __init__(self, graph, dim: int = 4):
        super().__init__()
        self.entities = nn.Embedding(graph.entities, dim)
        self.relations = nn.Embedding(graph.relations, dim)

    def encode(self, queries):
        return self.entities(queries.subject) * self.relations(queries.relation)


class Raises(Plain):
    def encode(self, queries):
        raise RuntimeError("<b>invalid</b>")


class Dies(Plain):
    def encode(self, queries):
        os.kill(os.getpid(), 9)


class ExhaustsMemory(Plain):
    def encode(self, queries):
        Path("failed.pid").write_text(str(os.getpid()))
        raise torch.OutOfMemoryError("CUDA out of memory")


class RecordsProcess(Plain):
    def encode(self, queries):
        Path("finished.pid").write_text(str(os.getpid()))
        return super().encode(queries)
"""


def get_finish_times(directory):
    return {path: path.stat().st_mtime_ns for path in Path(directory).glob("runs/*/metrics.json")}


def wait_until(predicate, timeout=120):
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_benchmark_leaves_no_worker_and_resumes_with_the_same_results(cli, monkeypatch):
    write_file("faulty.py", MODELS)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    models = ("--models", "tcomplex,teast,faulty:Raises", "--seeds", "0")
    command = ("benchmark", *models, "--datasets", DATA, "--epochs", "12", "--set", "dim=8", "--out")
    with subprocess.Popen([sys.executable, "-m", "tkgc", *command, "killed"], stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: process.poll() is not None or list(Path("killed").glob("runs/teast*/log.jsonl")))
        workers = psutil.Process(process.pid).children()
        process.kill()
        wait_until(lambda: all(map(has_exited, workers)))  # while the parent is still a zombie
    finished_before = get_finish_times("killed")

    exit_code, output, _ = cli(*command, "killed")
    cli(*command, "uninterrupted")

    resumed, expected = (pd.read_csv(f"{name}/results.csv") for name in ("killed", "uninterrupted"))
    assert (exit_code, process.returncode) == (1, -signal.SIGKILL)
    assert resumed["status"].tolist() == ["done", "done", "failed"]
    assert "RuntimeError: <b>invalid</b>" in output
    assert resumed[["model", "seed", "mrr"]].equals(expected[["model", "seed", "mrr"]])
    assert workers
    assert finished_before
    assert finished_before.items() <= get_finish_times("killed").items()


def test_a_dead_or_exhausted_worker_fails_one_run_and_is_replaced(monkeypatch):
    write_file("fatal.py", MODELS)
    monkeypatch.syspath_prepend(".")
    rows = tkgc.benchmark(models=["fatal:Dies", "fatal:ExhaustsMemory", "fatal:RecordsProcess"], out="out", **TINY).rows
    assert rows["status"].tolist() == ["failed", "failed", "done"]
    assert "died" in rows["error"][0]
    assert "out of memory" in rows["error"][1]
    assert Path("failed.pid").read_text() != Path("finished.pid").read_text()


def test_only_an_edited_model_is_trained_again(monkeypatch):
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def run_benchmark(source):
        write_file("edited.py", source)
        sys.modules.pop("edited", None)
        return tkgc.benchmark(models=["edited:Plain", "tcomplex"], out="out", **TINY).rows

    original = run_benchmark(MODELS)
    finish_times = get_finish_times("out")
    assert run_benchmark(MODELS)["run"].equals(original["run"])
    edited = run_benchmark(MODELS.replace(") * self.relations", ") + self.relations"))
    assert (edited["mrr"] == original["mrr"]).tolist() == [False, True]
    assert finish_times.items() < get_finish_times("out").items()


def test_a_time_limit_stops_resumably_and_a_renamed_variant_keeps_its_run():
    options = {"models": ["tcomplex"], "seeds": [3], "out": "out", **TINY}
    assert tkgc.benchmark(variants={"less/N3": {"n3_weight": 0}}, minutes=0, **options).unfinished == 1
    results = tkgc.benchmark(variants={"less/N3": {"n3_weight": 0}}, **options)
    assert results.unfinished == 0
    assert results.rows["run"][0].startswith("runs/tcomplex-demo-entities20-facts500-days60-less-N3-seed3-")

    renamed = tkgc.benchmark(variants={"no N3": {"n3_weight": 0}}, minutes=0, **options).rows
    assert renamed[["variant", "run"]].to_numpy().tolist() == [["no N3", results.rows["run"][0]]]


def test_ray_gives_the_serial_results_and_survives_a_killed_worker(monkeypatch):
    ray = pytest.importorskip("ray")
    from tkgc.models.embedding.tcomplex import TComplEx

    marker = Path("killed").resolve()

    class DiesOnce(TComplEx):
        def start_epoch(self, epoch):
            if not marker.exists() and list(marker.parent.glob("ray/runs/diesonce*/log.jsonl")):
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)

    # Without a cluster config in the home directory, Ray queries cloud metadata addresses.
    monkeypatch.setenv(
        "HOME", str(write_file("home/ray_bootstrap_config.yaml", "provider: {type: local}").parent.resolve())
    )
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    ray.init("local", num_cpus=1, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=2**27)
    try:
        distributed = tkgc.benchmark(models=[DiesOnce, "teast"], out="ray", ray="auto", **TINY).rows
    finally:
        ray.shutdown()
    serial = tkgc.benchmark(models=[DiesOnce, "teast"], out="serial", **TINY).rows
    assert marker.exists()
    assert distributed["status"].tolist() == ["done", "done"]
    assert distributed["mrr"].equals(serial["mrr"])


def test_two_local_workers_give_the_results_of_train():
    models = ["tcomplex", "echo+teast"]
    rows = tkgc.benchmark(models=models, out="out", devices=["cpu", "cpu"], **TINY).rows
    runs = [tkgc.train(model, DATA, device="cpu", progress=False, **TINY["settings"]) for model in models]
    assert rows["mrr"].tolist() == [run.metrics["test"]["mrr"] for run in runs]
