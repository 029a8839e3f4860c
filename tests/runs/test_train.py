import json
import signal
import subprocess
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch

import tkgc
from tests.helpers import assert_same_run, create_facts, create_intervals, has_same_weights, write_file
from tkgc.files import lock_directory
from tkgc.runs import fitting
from tkgc.training.callbacks import Callback
from tkgc.training.trainer import Trainer

TINY = {"dim": 8, "epochs": 4, "progress": False, "device": "cpu"}


class InterruptAfterEpoch(Callback):
    def __init__(self, epoch):
        self.epoch = epoch

    def on_epoch_end(self, record):
        if record["epoch"] == self.epoch:
            raise KeyboardInterrupt


def mock_validation_mrr(monkeypatch, values):
    values, original = iter(values), fitting.evaluate_scorer

    def evaluate(scorer, task, split, **options):
        result, value = original(scorer, task, split, **options), next(values, None)
        return result if value is None else replace(result, rank=np.array([1 / value]))

    monkeypatch.setattr(fitting, "evaluate_scorer", evaluate)


def test_seed_alone_decides_the_result(small):
    state = torch.get_rng_state()
    first, repeated, other = (tkgc.train("ltgq", small, seed=seed, **TINY) for seed in (1, 1, 2))
    assert_same_run(first, repeated)
    assert not has_same_weights(first, other)
    assert torch.get_rng_state().equal(state)
    assert [run.path.name for run in (first, repeated)] == ["ltgq-demo", "ltgq-demo-2"]


@pytest.mark.parametrize("backend", ["pyg", "dgl"])
def test_file_and_its_graph_give_the_same_run(small, backend):
    tkgc.convert(small, "x.csv")
    assert_same_run(tkgc.train("teast", "x.csv", **TINY), tkgc.train("teast", tkgc.load("x.csv", backend), **TINY))


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("ltgq", {"schedule": "one-cycle"}),
        ("ltgq", {"trilinear_rank": 4, "trilinear_every": 3}),
        ("teast", {"schedule": "exponential", "negatives": 5, "neighbours": 2}),
    ],
)
def test_resumed_run_equals_an_uninterrupted_one(small, model, settings):
    with pytest.raises(KeyboardInterrupt):
        tkgc.train(model, small, out="interrupted", callbacks=[InterruptAfterEpoch(2)], **TINY, **settings)
    resumed = tkgc.train(model, small, out="interrupted", resume=True, progress=False, device="cpu")
    assert_same_run(resumed, tkgc.train(model, small, **TINY, **settings))


def test_finished_run_can_be_extended(small):
    settings = {**TINY, "schedule": "exponential"}
    tkgc.train("tcomplex", small, out="run", **{**settings, "epochs": 2})
    extended = tkgc.train("tcomplex", small, out="run", resume=True, **settings)
    assert_same_run(extended, tkgc.train("tcomplex", small, **settings))


def test_interruption_before_any_write_resumes_exactly(small, monkeypatch):
    settings = {**TINY, "epochs": 2}
    expected, original = tkgc.train("tcomplex", small, **settings), Path.replace
    for failing_write in count():
        writes = count()

        def rename(source, destination, failing_write=failing_write, writes=writes):
            if next(writes) == failing_write:
                raise OSError("No space left on device")
            return original(source, destination)

        monkeypatch.setattr(Path, "replace", rename)
        try:
            tkgc.train("tcomplex", small, out=f"interrupted{failing_write}", **settings)
            break
        except OSError:
            assert_same_run(
                tkgc.train("tcomplex", small, out=f"interrupted{failing_write}", resume=True, **settings), expected
            )
    assert failing_write >= 9


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_signalled_process_resumes_exactly(signal_number):
    command = [sys.executable, "-m", "tkgc", "train", "tcomplex", "demo", "--out", "interrupted", "--epochs", "12"]
    with subprocess.Popen(
        [*command, "--set", "dim=8", "--device", "cpu"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if line.startswith("epoch 2/"))
        process.send_signal(signal_number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode in (130, -9)
    settings = {**TINY, "epochs": 12}
    assert_same_run(
        tkgc.train("tcomplex", "demo", out="interrupted", resume=True, **settings),
        tkgc.train("tcomplex", "demo", **settings),
    )


def test_resuming_refuses_a_change_by_name(small):
    tkgc.train("tcomplex", small, out="run", schedule="one-cycle", **TINY)
    for overrides in ({"learning_rate": 0.5}, {"dim": 9}, {"epochs": 6}, {"epochs": 2}, {"preset": "paper"}):
        with pytest.raises(tkgc.TkgcError, match=f"cannot resume with {next(iter(overrides))}="):
            tkgc.train("tcomplex", small, out="run", resume=True, **overrides)
    with pytest.raises(tkgc.TkgcError, match="other data"):
        tkgc.train("tcomplex", "demo", out="run", resume=True)


def test_best_epoch_is_saved_and_tested(small, monkeypatch):
    two_epochs = tkgc.train("tcomplex", small, **{**TINY, "epochs": 2})
    mock_validation_mrr(monkeypatch, [0.2, 0.5, 0.3])
    run = tkgc.train("tcomplex", small, **{**TINY, "epochs": 3})
    assert has_same_weights(tkgc.load_run(run.path, "cpu"), two_epochs)
    assert run.metrics["test"]["mrr"] == two_epochs.metrics["test"]["mrr"]


def test_early_stopping(small, monkeypatch):
    mock_validation_mrr(monkeypatch, [0.2, 0.5, 0.3, 0.5])
    assert len(tkgc.train("tcomplex", small, patience=2, **{**TINY, "epochs": 9}).history) == 4


def test_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_epoch(small, monkeypatch):
    expected, original = tkgc.train("tcomplex", small, **{**TINY, "epochs": 2}), Trainer.run_step

    def run_step(self, queries, answers, epochs_done):
        if epochs_done > 2.5:
            self.scorer.times.weight.data.fill_(torch.nan)
        return original(self, queries, answers, epochs_done)

    monkeypatch.setattr(Trainer, "run_step", run_step)
    with pytest.raises(tkgc.TkgcError, match="NaN or infinite in epoch 3"):
        tkgc.train("tcomplex", small, out="run", **TINY)
    assert has_same_weights(tkgc.load_run("run", "cpu"), expected)
    assert not Path("run/metrics.json").exists()


def test_weights_are_on_disk_before_any_ranking(small, monkeypatch):
    def evaluate(*arguments, **options):
        raise MemoryError

    monkeypatch.setattr(fitting, "evaluate_scorer", evaluate)
    with pytest.raises(MemoryError):
        tkgc.train("tcomplex", small, out="run", **TINY)
    monkeypatch.setattr(Trainer, "run_epoch", lambda *arguments: pytest.fail("trained the first epoch again"))
    with pytest.raises(MemoryError):
        tkgc.train("tcomplex", small, out="run", resume=True, **TINY)


def test_nothing_is_replaced_without_overwrite(small):
    first = tkgc.train("tcomplex", small, out="run", **TINY)
    with pytest.raises(tkgc.TkgcError, match="already holds a run"):
        tkgc.train("teast", small, out="run", **TINY)
    with pytest.raises(tkgc.TkgcError, match="dim must be"):
        tkgc.train("teast", small, out="run", overwrite=True, dim=0)
    with lock_directory(Path("run")), pytest.raises(tkgc.TkgcError, match="another process"):
        tkgc.train("teast", small, out="run", overwrite=True, **TINY)
    assert has_same_weights(tkgc.load_run("run", "cpu"), first)
    assert tkgc.train("teast", small, out="run", overwrite=True, **TINY).config.model == "teast"
    write_file("user_files/names.json", "user data")
    with pytest.raises(tkgc.TkgcError, match="not a run"):
        tkgc.train("teast", small, out="user_files", overwrite=True, **TINY)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rat": 1}, "did you mean 'learning_rate'"),
        ({"dim": 2.5}, "dim must be an integer"),
        ({"epochs": True}, "epochs must be an integer"),
        ({"learning_rate": "nan"}, "learning_rate must be above 0"),
        ({"loss": "hinge"}, "choose from softmax, bce"),
        ({"preset": "fast"}, "unknown preset"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(settings, message):
    with pytest.raises(tkgc.TkgcError, match=message):
        tkgc.train("tcomplex", "demo", **settings)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("negatives", [0, 8])
@pytest.mark.parametrize("loss", ["softmax", "bce", "margin", "adversarial"])
def test_every_loss_learns(small, loss, negatives, precision):
    settings = {
        "loss": loss,
        "negatives": negatives,
        "precision": precision,
        "n3_weight": 0.001,
        "label_smoothing": 0.05,
    }
    run = tkgc.train("tntcomplex", small, **{**TINY, "dim": 16, "epochs": 6}, **settings)
    assert run.metrics["valid"]["mrr"] > 0.5  # random ranking gives 0.18


@pytest.mark.parametrize("protocol", ["endpoints", "averaged", "expanded"])
def test_each_protocol_trains_and_is_named_in_the_results(protocol):
    run = tkgc.train("ltgq", create_intervals(), protocol=protocol, **TINY)
    recorded = json.loads((run.path / "metrics.json").read_text())["test"]
    assert (recorded["protocol"], recorded["mrr"]) == (protocol, tkgc.evaluate(tkgc.load_run(run.path, "cpu")).mrr)


@pytest.mark.parametrize("model", ["ltgq", "teast", "echo"])
def test_one_entity_one_time_and_no_held_out_facts(model):
    run = tkgc.train(model, create_facts(("a", "r", "a", "2014-01-01", "train")), **TINY)
    assert run.metrics == {"valid": None, "test": None}
    with pytest.raises(tkgc.TkgcError, match=r"test split .* is empty"):
        tkgc.evaluate(run)


def test_time_aware_models_beat_a_time_blind_one_on_the_demo():
    aware, blind = (tkgc.train(model, "demo", dim=64, epochs=10, progress=False) for model in ("tntcomplex", "complex"))
    assert aware.metrics["test"]["mrr"] > blind.metrics["test"]["mrr"] + 0.1
