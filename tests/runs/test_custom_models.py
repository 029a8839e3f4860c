"""Extension points: own settings and losses, callbacks, warm starts, own loops, and edited sources."""

import json
import random
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tkgc
from tests.helpers import write_file
from tkgc.models.source_hash import hash_class
from tkgc.testing import check_scorer

TINY = {"epochs": 2, "progress": False, "device": "cpu"}
SOURCE = """
from torch import nn
import tkgc

SCALE = 1.0

def combine(subject, relation):
    return SCALE * subject * relation

class Edited(tkgc.Scorer):
    def __init__(self, graph, dim: int = 8):
        super().__init__()
        self.entities = nn.Embedding(graph.entities, dim)
        self.relations = nn.Embedding(graph.relations, dim)

    def encode(self, queries):
        return combine(self.entities(queries.subject), self.relations(queries.relation))
"""


class DistMult(tkgc.Scorer):
    def __init__(self, graph, dim: int = 8):
        super().__init__()
        self.entities = nn.Embedding(graph.entities, dim)
        self.relations = nn.Embedding(graph.relations, dim)

    def encode(self, queries):
        return self.entities(queries.subject) * self.relations(queries.relation)


class Shadowing(DistMult):
    def __init__(self, graph, margin=6.0, decay=0.5, task="link", encoding="one-hot", history: int = 3):
        super().__init__(graph)
        self.received = (margin, decay, task, encoding, history)


def test_model_gets_its_own_settings_and_ours_keep_a_prefix(small):
    run = tkgc.train(Shadowing, small, **TINY)
    assert tkgc.load_run(run.path).scorer.received == run.scorer.received == (6.0, 0.5, "link", "one-hot", 3)
    overrides = {"margin": 2, "training.margin": 3, "encoding": "dense", "training.task": "forecast"}
    run = tkgc.load_run(tkgc.train(Shadowing, small, **overrides, **TINY).path)
    assert run.scorer.received == (2.0, 0.5, "link", "dense", 3)
    assert (run.config.training.margin, run.config.training.decay, run.task.graph.forecasts) == (3.0, 0.95, True)
    both = tkgc.train("echo+shadowing", small, margin=2, **{**TINY, "epochs": 1})
    assert (tkgc.load_run(both.path).scorer.partner.received[0], both.config.training.margin) == (2.0, 1.0)


def test_named_loss_terms_are_summed_and_logged(small):
    class WithTerms(DistMult):
        def compute_loss(self, queries, answers):
            return {"ranking": super().compute_loss(queries, answers), "size": self.entities.weight.square().mean()}

    history = tkgc.train(WithTerms, small, **TINY).history
    assert history["loss"].tolist() == pytest.approx((history["ranking"] + history["size"]).tolist())
    assert history["size"].is_monotonic_decreasing


def test_own_cross_entropy_equals_the_default_loss(small):
    class OwnLoss(DistMult):
        def compute_loss(self, queries, answers):
            return F.cross_entropy(self(queries), answers)

    own, default = (tkgc.train(model, small, precision="float32", **TINY).history for model in (OwnLoss, DistMult))
    assert own["loss"].tolist() == pytest.approx(default["loss"].tolist(), rel=1e-4)


def test_callback_can_stop_early_and_tensorboard_gets_each_epoch(small):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    callbacks = [tkgc.TensorBoardLogger("events"), lambda record: record["epoch"] == 2]
    run = tkgc.train(DistMult, small, callbacks=callbacks, **{**TINY, "epochs": 5})
    assert (len(run.history), run.metrics["test"]["queries"]) == (2, 2 * small.sizes["test"])
    events = reader.EventAccumulator("events").Reload().Scalars("valid_mrr")
    assert [event.value for event in events] == pytest.approx(run.history["valid_mrr"].tolist())


@pytest.mark.parametrize("model", ["tntcomplex", "ltgq", "echo+tcomplex"])
def test_warm_start_matches_rows_by_name(small, model):
    source = tkgc.train(model, small, dim=20, **TINY)  # as wide as there are entities
    news = pd.DataFrame([("Aaa", "Aids", "Alia", "2019-12-25", "train")], columns=small.to_frame().columns)
    data = pd.concat([news, small.to_frame().astype(str)])
    run = tkgc.train(model, data, warm_start=source.path, learning_rate=1e-12, **{**TINY, "epochs": 1})
    assert run.facts.entities[0] == "Aaa"
    for kind in ("entities", "relations"):
        expected = source.embeddings(kind)
        pd.testing.assert_frame_equal(run.embeddings(kind).loc[expected.index], expected, atol=1e-6)
    if model != "ltgq":  # its calendar has a row for each year, so that table starts afresh
        assert run.metrics["test"]["mrr"] == pytest.approx(source.metrics["test"]["mrr"], abs=0.05)


def test_warm_start_never_tests_on_facts_that_its_source_trained_on(small, trained):
    run = tkgc.train("tntcomplex", small, split=(60, 20, 20), warm_start=trained, out="run", **TINY)
    seen = set(trained.facts.get_split("train").compute_hashes())
    assert not seen & {*run.facts.get_split("test").compute_hashes(), *run.facts.get_split("valid").compute_hashes()}
    assert tkgc.train("tntcomplex", small, split=(60, 20, 20), out="run", resume=True).metrics == run.metrics
    with pytest.raises(tkgc.TkgcError, match="cannot warm-start teast from a run of tntcomplex"):
        tkgc.train("teast", small, warm_start=trained)


def test_contract_warns_of_an_unused_parameter_and_of_ignored_time():
    class Unused(DistMult):
        def __init__(self, graph):
            super().__init__(graph, dim=16)
            self.times = nn.Embedding(graph.times, 4)

    with (
        pytest.warns(UserWarning, match="ignore time"),
        pytest.warns(UserWarning, match=r"no gradient: times\.weight$"),
    ):
        check_scorer(Unused, epochs=12)


@pytest.mark.parametrize(
    ("old", "new", "is_change"),
    [
        ("subject * relation", "subject + relation", True),
        ("SCALE = 1.0", "SCALE = 2.0", True),
        ("int = 8", "int = 9", True),
        ("    def encode", "    # a comment\n\n    def encode", False),
        ("queries):\n", 'queries):\n        """A docstring."""\n', False),
        ("SCALE = 1.0", "SCALE = 1.0\nUNRELATED = 2", False),
    ],
)
def test_source_hash_follows_behaviour(old, new, is_change):
    hashes = []
    for source in (SOURCE, SOURCE.replace(old, new)):
        exec(source, namespace := {"__name__": "notebook"})
        hashes.append(hash_class(namespace["Edited"]))
    assert (hashes[0] != hashes[1]) == is_change


def test_edited_source_is_reported_by_evaluate_and_refused_by_resume(cli, monkeypatch):
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    train = ("train", "edited:Edited", "demo:facts=200", "--out", "run", "--epochs")
    evaluate = ("evaluate", "run", "--model", "edited:Edited")
    write_file("edited.py", SOURCE)
    assert (cli(*train, 1)[0], cli(*evaluate)[2]) == (0, "")
    write_file("edited.py", SOURCE.replace("subject * relation", "subject + relation"))
    del sys.modules["edited"]
    assert "source of edited has changed" in cli(*evaluate)[2]
    assert "source of edited has changed" in cli(*train, 2, "--resume")[2]
    del sys.modules["edited"]


def test_library_calls_leave_the_callers_state_unchanged(small):
    def get_state():
        backends = torch.backends
        precisions = [
            backend.fp32_precision for backend in (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul)
        ]
        return random.getstate(), torch.get_rng_state().tolist(), precisions

    before = get_state()
    run = tkgc.train("echo", small, epochs=1, dim=8)
    threads = [threading.Thread(target=run.predict, args=("Alia", "Visits", None, "2020-01-20")) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert get_state() == before


def test_ranking_disables_tf32_for_convolutions_and_recurrent_layers(small):
    precisions = set()

    def score_queries(queries):
        precisions.update((torch.backends.cudnn.conv.fp32_precision, torch.backends.cudnn.rnn.fp32_precision))
        return torch.zeros(len(queries), len(small.entities))

    tkgc.evaluate(score_queries, data=small)
    assert precisions == {"ieee"}


def test_memory_budget_covers_activations(small):
    batch_sizes = []

    class Wide(DistMult):
        def encode(self, queries):
            batch_sizes.append(len(queries))
            return super().encode(queries).repeat(1, 2**12).unflatten(1, (-1, 8)).mean(1)

    tkgc.evaluate(Wide(tkgc.Task(small).graph), data=small, memory_mb=8)
    assert max(batch_sizes) * 2**15 * 4 <= 8 * 2**20 / 2


def test_refit_on_all_data_by_time_is_a_forecast(small):
    run = tkgc.train("recurrency", small, chronological=True, split=(100, 0, 0), progress=False)
    assert json.loads(Path(run.path, "run.json").read_text())["settings"]["task"] == "forecast"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda task: tkgc.Task(task.facts, tkgc.TimeSettings(task="forcast")), "forcast"),
        (lambda task: tkgc.Task(task.facts, tkgc.TimeSettings(granularity="yaer")), "yaer"),
        (lambda task: tkgc.Trainer(DistMult(task.graph), task, tkgc.TrainingSettings(loss="hinge")), "hinge"),
        (lambda task: tkgc.Task("demo"), r"tkgc\.read"),
        (lambda task: tkgc.create_model("teast", task), "`graph` of a Task"),
        (lambda task: tkgc.create_model("echo+teast", task.graph), r"needs tkgc\.train"),
    ],
)
def test_parts_of_an_own_loop_reject_invalid_arguments(small, call, message):
    with pytest.raises(tkgc.TkgcError, match=message):
        call(tkgc.Task(small))
