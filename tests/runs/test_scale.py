import gzip
import logging
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tkgc
from tests.helpers import create_facts, write_file
from tkgc.ranking.task import Task
from tkgc.runs.config import RunConfig
from tkgc.runs.stages import build_stages
from tkgc.training.trainer import Trainer

TINY = {"dim": 8, "epochs": 2, "progress": False, "device": "cpu", "precision": "float32"}


@pytest.fixture(scope="module")
def many_entities():
    return tkgc.demo(entities=60_000, facts=600, days=20)


@pytest.mark.parametrize("clip", [0, 0.1])
def test_sparse_adagrad_equals_dense(small, clip):
    dense, sparse = (
        tkgc.train("teast", small, negatives=4, clip=clip, sparse_updates=is_sparse, **TINY)
        for is_sparse in (False, True)
    )
    torch.testing.assert_close(sparse.scorer.state_dict(), dense.scorer.state_dict(), atol=1e-3, rtol=0)


def test_sparse_adam_equals_dense_when_every_row_is_used_and_resumes():
    facts, settings = (
        tkgc.demo(entities=4, facts=300),
        {**TINY, "negatives": 3, "optimizer": "adam", "schedule": "constant"},
    )
    dense = tkgc.train("teast", facts, weight_decay=0.1, **settings)
    tkgc.train("teast", facts, out="run", weight_decay=0.1, sparse_updates=True, **{**settings, "epochs": 1})
    sparse = tkgc.train("teast", facts, out="run", resume=True, **settings)
    torch.testing.assert_close(sparse.scorer.state_dict(), dense.scorer.state_dict(), atol=1e-3, rtol=0)


def test_many_entities_switch_to_sampling_and_log_it(many_entities, caplog):
    with caplog.at_level(logging.INFO, "tkgc"):
        run = tkgc.train("tntcomplex", many_entities, preset="small", **TINY)
    assert "1,200 sampled negatives, float32, sparse updates" in caplog.text
    assert run.metrics["test"]["mrr"] > 0.05
    assert RunConfig.create("tntcomplex", "small", many_entities, {"negatives": 0}).training.negatives == 0


class DenseOperationRecorder(TorchDispatchMode):
    """Records each operation that creates or changes a dense tensor with a row for every entity."""

    def __init__(self, entities):
        super().__init__()
        self.entities, self.operation_names = entities, set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        first = args[0] if operation.__name__.startswith("_fused") else result
        for tensor in first if isinstance(first, list | tuple) else [first]:
            if isinstance(tensor, torch.Tensor) and not tensor.is_sparse and self.entities in tensor.shape:
                self.operation_names.add(operation.__name__.partition(".")[0])
        return result


@pytest.mark.parametrize("model", sorted(tkgc.list_models().keys() - {"re-gcn", "recurrency"}))
def test_step_does_no_work_for_each_entity(many_entities, model):
    config = RunConfig.create(model, None, many_entities, {"dim": 4, "negatives": 16})
    task = Task(many_entities, config.time)
    trainer = Trainer(build_stages(config, task)[0].scorer, task, config.training)
    batches = iter(trainer.batches)
    trainer.run_step(*next(batches), 0)
    with DenseOperationRecorder(len(many_entities.entities)) as recorder:
        trainer.run_step(*next(batches), 0)
    assert recorder.operation_names <= {"index_copy_", "detach"}


def test_validation_is_sampled_between_epochs_but_complete_in_the_metrics(small):
    run = tkgc.train("teast", small, validation_size=10, **TINY)
    assert run.history["valid_mrr"].max() == tkgc.evaluate(run, "valid", sample=10).mrr
    assert run.metrics["valid"]["queries"] == 2 * small.sizes["valid"]


def test_epoch_size_bounds_an_epoch(small):
    config = RunConfig.create("teast", None, small, {"epoch_size": 200, "batch_size": 64})
    task = Task(small, config.time)
    batches = iter(Trainer(build_stages(config, task)[0].scorer, task, config.training).batches)
    assert [len(answers) for _, answers in batches] == [64, 64, 72]


@pytest.mark.parametrize("model", [*sorted(tkgc.list_models().keys() - {"recurrency"}), "echo+teast"])
def test_model_that_cannot_fit_is_refused_with_the_setting_to_change(small, model):
    with pytest.raises(tkgc.TkgcError, match=r"needs at least [\d,.]+ GiB.*lower dim=\d+$|can be counted; lower dim"):
        tkgc.train(model, small, dim=10**10, device="cpu")
    assert not list(Path().iterdir())


def test_batch_that_cannot_fit_is_refused(many_entities, monkeypatch):
    monkeypatch.setattr("tkgc.runs.memory_estimate.get_memory_capacity", lambda: 2**27)
    with pytest.raises(tkgc.TkgcError, match=r"0\.2 GiB.*has 0\.1 GiB; lower batch_size=900, or set negatives"):
        tkgc.train("teast", many_entities, negatives=0, batch_size=900, **TINY)


@pytest.mark.parametrize("name", ["x.csv", "x.csv.gz", "x.parquet", "x.xlsx"])
def test_file_over_the_size_limit_is_refused_in_every_format(name, monkeypatch):
    frame = pd.DataFrame([("a", "r", "b", 1)] * 3000, columns=["subject", "relation", "object", "time"])
    if "csv" in name:
        write_file(name, (gzip.compress if name.endswith("gz") else bytes)(frame.to_csv(index=False).encode()))
    else:
        (frame.to_parquet if "parquet" in name else frame.to_excel)(name, index=False)
    assert len(tkgc.read(name)) == 3000
    monkeypatch.setattr("tkgc.data.tables.limits.get_memory_capacity", lambda: 40_000)
    with pytest.raises(tkgc.TkgcError, match=f"{name} holds more than"):
        tkgc.read(name)


@pytest.mark.parametrize("model", ["ltgq", "teast", "echo"])
def test_large_range_of_times_costs_nothing_unless_it_is_expanded(model):
    facts = create_facts(
        ("a", "r", "b", "0001-01-01", "99999-01-01", "train"), ("b", "r", "a", "2000-01-01", "", "valid")
    )
    assert tkgc.train(model, facts, granularity="day", **TINY).task.graph.times == 2
    with pytest.raises(tkgc.TkgcError, match="coarser granularity"):
        tkgc.train(model, facts.take([0, 0, 1]), granularity="day", protocol="expanded", **TINY)
